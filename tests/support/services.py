"""Throwaway PostgreSQL, PgBouncer, MariaDB and Redis servers, as root or not."""

import os
import shutil
import socket
import subprocess
import tempfile
from glob import glob
from pathlib import Path
from uuid import uuid4

import psycopg
import pymysql
import pytest
import redis

from .loopback import until


def program(name, *patterns):
    found = shutil.which(name) or next(iter(sorted(path for pattern in patterns for path in glob(pattern))), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, durable=False):
        self.durable = durable
        self.bin = Path(program("initdb", "/usr/lib/postgresql/*/bin/initdb")).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="agents-postgres-"))
        self.port = free_port()
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync={self.durable}"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", str(self.folder / "log"))

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def new_database(self, template="template1"):
        name = f"db_{uuid4().hex[:10]}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    def execute(self, name, sql):
        with psycopg.connect(self.url(name)) as connection:
            connection.execute(sql)

    def _run(self, name, *arguments):
        command = [self.bin / name, *arguments, "-D", self.folder / "data"]
        done = subprocess.run(command, user=self.user, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


class PgBouncer:
    """In transaction mode, with one server connection, so that each client gets what the one before left on it."""

    def __init__(self, postgres):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="agents-pgbouncer-")), free_port()
        self.folder.chmod(0o755)
        (settings := self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=test\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command = [program("pgbouncer", "/usr/sbin/pgbouncer"), settings]
        self.process = subprocess.Popen(command, user=postgres.user, stderr=subprocess.DEVNULL)
        until(self._listens, what="PgBouncer")

    def url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class MariaDB:
    def __init__(self):
        server, install = program("mariadbd", "/usr/sbin/mariadbd"), program("mariadb-install-db")
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="agents-mariadb-")), free_port()
        options = ["--no-defaults", f"--datadir={self.folder}/data", *(["--user=root"] if os.geteuid() == 0 else [])]
        subprocess.run([install, *options, "--auth-root-authentication-method=normal"], check=True, capture_output=True)
        options += [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.folder}/socket"]
        self.process = subprocess.Popen([server, *options, "--character-set-server=utf8mb4"], stderr=subprocess.DEVNULL)
        until((self.folder / "socket").exists, what="MariaDB")

    def url(self, name):
        return f"mysql://root@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"db_{uuid4().hex[:10]}"
        self.execute(None, f"CREATE DATABASE {name}")
        return name

    def execute(self, name, sql):
        with pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database=name, autocommit=True
        ) as connection:
            for statement in sql.split("; "):
                connection.cursor().execute(statement)

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class Redis:
    def __init__(self, *options):
        self.program, self.port, self.options = program("redis-server"), free_port(), options
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        command = [self.program, "--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *self.options]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=tempfile.gettempdir())
        until(self._answers, what="Redis")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

"""The project as real processes: commands, a web server and Celery workers."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import httpx2
import psycopg

from .loopback import until
from .services import free_port

ROOT = Path(__file__).parents[2]
CREATE_ADMIN = """
from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token
user = User.objects.create_superuser("admin", password="admin-password")
Token.objects.create(user=user, key="a" * 40)
"""


class Site:
    python, manager = sys.executable, ROOT / "manage.py"

    def __init__(self, folder, **environment):
        self.folder, self.processes = Path(folder), []
        inherited = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
        own = {"AGENTS_DATA_DIR": str(self.folder / "data"), "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}
        self.environment = {**inherited, **own, **environment}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = httpx2.Client(
            base_url=f"{self.url}/api/v1/", headers={"Authorization": f"Token {'a' * 40}"}, timeout=30
        )

    def manage(self, *arguments, check=True):
        command = [self.python, self.manager, *arguments]
        done = subprocess.run(
            command, env=self.environment, cwd=self.folder, capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def set_up(self):
        self.manage("migrate")
        self.manage("shell", "-c", CREATE_ADMIN)

    def load(self, text):
        (path := self.folder / "definitions.toml").write_text(textwrap.dedent(text))
        self.manage("agents_load", path)

    def spawn(self, *arguments):
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self.python, *arguments],
                env=self.environment,
                cwd=self.folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        self.processes.append(process)
        return process

    def serve(self, command="agents_serve"):
        where = [f"127.0.0.1:{self.port}", "--noreload"] if command == "runserver" else ["--port", str(self.port)]
        return self.listening(self.spawn(self.manager, command, *where))

    def web(self):
        return self.listening(
            self.spawn("-m", "uvicorn", "agentsite.asgi:application", "--port", str(self.port), "--no-access-log")
        )

    def worker(self, *options, wait=True):
        quiet = ["--without-mingle", "--without-gossip", "--loglevel=INFO", f"--hostname=w{len(self.processes)}@test"]
        process = self.spawn("-m", "celery", "-A", "agentsite", "worker", *quiet, *options)
        if wait:
            until(lambda: " ready." in process.log.read_text(), 60, "the worker")
        return process

    def signal(self, process, number=signal.SIGKILL):
        """Signal a process that this site started, and the children that it forked."""
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        if number == signal.SIGKILL:
            process.wait()

    def start(self, agent, task="Go.", **body):
        response = self.api.post("runs/", json={"agent": agent, "task": task, **body})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def get(self, path, **params):
        response = self.api.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    @cached_property
    def logged_in(self):
        """A client with the admin's session."""
        client = httpx2.Client(base_url=self.url, timeout=30)
        client.get("/admin/login/")
        form = {"username": "admin", "password": "admin-password", "csrfmiddlewaretoken": client.cookies["csrftoken"]}
        assert client.post("/admin/login/", data=form).status_code == 302
        return client

    def query(self, sql):
        with psycopg.connect(self.environment["DATABASE_URL"]) as connection:
            return connection.execute(sql).fetchall()

    def wait(self, run_id, statuses=("succeeded", "failed", "cancelled"), timeout=45):
        def reached():
            run = self.get(f"runs/{run_id}/")
            return run if run["status"] in statuses else None

        return until(reached, timeout, f"the run to be one of {statuses}")

    def approvals(self, count=1):
        return until(lambda: len(found := self.get("approvals/")["results"]) >= count and found, 45, "approvals")

    def close(self):
        for process in self.processes:
            self.signal(process)
        self.api.close()

    def logs(self):
        return "".join(f"--- {process.args}\n{process.log.read_text()[-6000:]}" for process in self.processes)

    def listening(self, process, health="/healthz"):
        def healthy():
            assert process.poll() is None, process.log.read_text()
            with suppress(httpx2.TransportError):
                return self.api.get(self.url + health).status_code == 200

        until(healthy, 60, "the web server")
        return process

"""The servers that every system shares, and the systems themselves."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psycopg

from tests.support.loopback import until
from tests.support.services import Postgres, Redis, free_port
from tests.support.site import Site

HERE = Path(__file__).parent
_TELEMETRY_OFF = {"LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}
_TELEMETRY_OFF |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "PYDANTIC_AI_NO_BANNER": "1"}
_SIZE = """SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables"""


def task(steps: int, latency: float = 0) -> str:
    return f"steps={steps} latency={latency}"


class Rig(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.postgres, self.redis, port = Postgres(durable=True), Redis(), free_port()
        self.callback(self.postgres.close)
        self.callback(self.redis.stop)
        self.callback(subprocess.Popen([sys.executable, HERE / "model_server.py", str(port)]).kill)
        self.model_url = f"http://127.0.0.1:{port}"
        self.environment = {"OPENAI_BASE_URL": f"{self.model_url}/v1", "OPENAI_API_KEY": "benchmark", **_TELEMETRY_OFF}


class System:
    """Something that runs agents, with a database of its own."""

    process: Any

    def __init__(self, rig: Rig) -> None:
        self.database = rig.postgres.url(rig.postgres.new_database())

    def run(self, task: str, count: int = 1) -> float:
        """Seconds until this many runs, started together, have all ended."""
        raise NotImplementedError

    def query(self, sql: str, *values: Any) -> list[Any]:
        with psycopg.connect(self.database, autocommit=True, application_name="bench") as connection:
            cursor = connection.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else []

    def connections(self) -> int:
        """Count the system's database connections, without the benchmark's own."""
        others = "datname = current_database() AND backend_type = 'client backend' AND application_name <> 'bench'"
        return int(self.query(f"SELECT count(*) FROM pg_stat_activity WHERE {others}")[0][0])

    def stored_bytes(self) -> int:
        """Tables and indexes, without dead rows."""
        self.query("VACUUM FULL")
        return int(self.query(_SIZE)[0][0])

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


class Peer(System):
    def __init__(self, rig: Rig, name: str) -> None:
        super().__init__(rig)
        command = [os.environ["AGENTS_BENCH_PEERS"], str(HERE / "peers.py"), name, self.database]
        environment = {"PATH": os.environ["PATH"], **rig.environment}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        rig.callback(self.process.kill)

    def run(self, task: str, count: int = 1) -> float:
        print(json.dumps([task, count]), file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


class Ours(System):
    """As in production: a web process, Redis, and one Celery worker."""

    def __init__(self, rig: Rig, slots: int = 200, **environment: str) -> None:
        super().__init__(rig)
        folder = rig.enter_context(tempfile.TemporaryDirectory())
        services = {"DATABASE_URL": self.database, "REDIS_URL": rig.redis.url, "AGENTS_APPS": "benchmarks"}
        self.site = Site(folder, **services, **rig.environment, **environment)
        rig.callback(self.site.close)
        self.site.set_up()
        self.site.web()
        self.process = self.add_worker(slots)

    def add_worker(self, slots: int) -> Any:
        workers = "SELECT name FROM agents_app_worker"
        before = set(self.query(workers))
        process = self.site.worker(f"--concurrency={slots}", "--loglevel=WARNING", wait=False)
        until(lambda: set(self.query(workers)) - before, 60, "the worker")
        return process

    def run(self, task: str, count: int = 1) -> float:
        """Time the runs from when they are queued, because the other libraries have no web server in front."""
        if count == 1:
            ended = self.finish([run_id := self.site.start("bench", task)])
            [[created]] = self.query("SELECT created_at FROM agents_app_run WHERE id = %s", run_id)
            return float(ended - created.timestamp())
        self.site.signal(self.process, signal.SIGSTOP)
        ids, started = [self.site.start("bench", task) for _ in range(count)], time.time()
        self.site.signal(self.process, signal.SIGCONT)
        return self.finish(ids) - started

    def finish(self, ids: list[str]) -> float:
        ended = """SELECT count(finished_at), count(*) FILTER (WHERE output = '"Done."'),
            extract(epoch FROM max(finished_at)) FROM agents_app_run WHERE id = ANY(%s::uuid[])"""
        with psycopg.connect(self.database, autocommit=True, application_name="bench") as connection:
            while (row := connection.execute(ended, [ids]).fetchone()) and row[0] < len(ids):
                time.sleep(0.25)
        assert row is not None
        assert row[1] == len(ids), self.site.logs()
        return float(row[2])

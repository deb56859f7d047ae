"""The systems that run agents: this app, and its peers."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from tests.support.loopback import until
from tests.support.services import Redis
from tests.support.site import Site

from . import processes
from .rig import HERE, Rig

_WORKERS = "SELECT name FROM agents_app_worker"
_SIZE = "SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_stat_user_tables"
# A run ends when its last transaction commits, which is later than its `finished_at`.
_ENDED = """SELECT count(finished_at), count(*) FILTER (WHERE output = '"Done."'),
    extract(epoch FROM max(pg_xact_commit_timestamp(xmin))) FROM agents_app_run WHERE id = ANY(%s::uuid[])"""


class System:
    """Something that runs agents, with a database of its own. It connects to `port` if given, which is a proxy's."""

    process: Any
    ended_at = 0.0
    """When the latest run ended, as `time.time` gives it."""

    def __init__(self, rig: Rig, port: int | None, template: str = "template1") -> None:
        direct = rig.postgres.url(rig.postgres.new_database(template))
        self.database = direct.replace(f":{rig.postgres.port}/", f":{port or rig.postgres.port}/")
        # Kept open, because starting a connection costs PostgreSQL more than a whole step does.
        self._connection = psycopg.connect(direct, autocommit=True, application_name="bench")
        rig.callback(self._connection.close)

    def run(self, task: str, count: int = 1) -> float:
        """Seconds until this many runs, started together, have all ended."""
        raise NotImplementedError

    def signal(self, number: int) -> None:
        """Signal all of the system's processes."""
        self.process.send_signal(number)

    def check(self) -> None:
        """After the last run, assert that the runs did what their figures are said to include."""

    def query(self, sql: str, *values: Any) -> list[Any]:
        cursor = self._connection.execute(sql, values or None, prepare=False)
        return cursor.fetchall() if cursor.description else []

    def connections(self) -> int:
        """Count the system's database connections, without the benchmark's own."""
        others = "datname = current_database() AND backend_type = 'client backend' AND application_name <> 'bench'"
        return int(self.query(f"SELECT count(*) FROM pg_stat_activity WHERE {others}")[0][0])

    def stored_bytes(self) -> int:
        """Tables and indexes, without dead rows."""
        if tables := self.query("SELECT relid::regclass::text FROM pg_stat_user_tables"):
            self.query(f"VACUUM FULL {', '.join(name for [name] in tables)}")
        return int(self.query(_SIZE)[0][0])

    def peak_megabytes(self) -> float:
        return processes.peak_megabytes(self.process.pid)


class Peer(System):
    def __init__(self, rig: Rig, name: str, port: int | None = None) -> None:
        super().__init__(rig, port)
        # The floor must have the very SDK that this app has.
        python = sys.executable if name == "floor" else os.environ["AGENTS_BENCH_PEERS"]
        command = [python, str(HERE / "peers.py"), name, self.database]
        environment = {"PATH": os.environ["PATH"], **rig.environment}
        # Linux shares the CPU out by session, and each of this app's processes has its own.
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True
        )
        rig.callback(self.process.kill)

    def run(self, task: str, count: int = 1) -> float:
        print(json.dumps([task, count]), file=self.process.stdin, flush=True)
        seconds, self.ended_at = float(self.process.stdout.readline()), time.time()
        return seconds


class Ours(System):
    """As in production: a web process, a Redis of its own, and one Celery worker."""

    def __init__(self, rig: Rig, slots: int = 200, port: int | None = None, **environment: str) -> None:
        super().__init__(rig, port, rig.template)
        folder, self.redis = rig.enter_context(tempfile.TemporaryDirectory()), Redis()
        rig.callback(self.redis.stop)
        self.site = Site(folder, DATABASE_URL=self.database, REDIS_URL=self.redis.url, AGENTS_APPS="benchmarks")
        rig.callback(self.site.close)
        # The shell's own telemetry settings would send traces elsewhere.
        inherited = {name: value for name, value in self.site.environment.items() if not name.startswith("OTEL_")}
        self.site.environment = inherited | rig.environment | environment
        self.workers: list[Any] = []
        self._took: dict[tuple[str, int], list[float]] = defaultdict(list)
        self.process = self._spawn_worker(slots)  # It starts up beside the web process.
        self.web = self.site.web()
        until(lambda: self.query(_WORKERS), 60, "the worker")

    def add_worker(self, slots: int) -> Any:
        before, process = set(self.query(_WORKERS)), self._spawn_worker(slots)
        until(lambda: set(self.query(_WORKERS)) - before, 60, "the worker")
        return process

    def _spawn_worker(self, slots: int) -> Any:
        self.workers.append(self.site.worker(f"--concurrency={slots}", "--loglevel=WARNING", wait=False))
        return self.workers[-1]

    def signal(self, number: int) -> None:
        for process in self.site.processes:
            self.site.signal(process, number)

    @contextmanager
    def workers_paused(self) -> Iterator[None]:
        for worker in self.workers:
            self.site.signal(worker, signal.SIGSTOP)
        yield
        for worker in self.workers:
            self.site.signal(worker, signal.SIGCONT)

    def start(self, task: str) -> str:
        return str(self.site.start("bench", task))

    def run(self, task: str, count: int = 1) -> float:
        """Time the runs from when they are queued, because the other libraries have no web server in front."""
        took = self._took[task, count]
        if count == 1:
            ids = [self.start(task)]
        else:
            with self.workers_paused():
                ids, started = [self.start(task) for _ in range(count)], time.time()
        time.sleep(min(took[-3:], default=0))  # Poll only once the runs are due to end. Nothing polls the peers.
        self.ended_at = self.finish(ids)
        if count == 1:
            started = self.query("SELECT created_at FROM agents_app_run WHERE id = %s", ids[0])[0][0].timestamp()
        took.append(self.ended_at - started)
        return took[-1]

    def finish(self, ids: list[str]) -> float:
        """Wait until the runs have succeeded, and return when the last one did."""
        while (row := self.query(_ENDED, ids)[0])[0] < len(ids):
            assert any(worker.poll() is None for worker in self.workers), self.site.logs()
            time.sleep(0.1 if len(ids) == 1 else 0.25)
        assert row[1] == len(ids), self.site.logs()
        return float(row[2])

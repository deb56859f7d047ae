"""Starts and steers the proxy in front of PostgreSQL, and measures what it really adds."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import psycopg

from ..rig import Rig


class Proxy:
    def __init__(self, rig: Rig) -> None:
        command = [sys.executable, str(Path(__file__).with_name("proxy_server.py")), str(rig.postgres.port)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        rig.callback(self._process.kill)
        self.port = int(self._answer())

    def set_delay(self, seconds: float) -> list[float]:
        """Return the times at which round trips began, since the delay was last set."""
        print(seconds, file=self._process.stdin, flush=True)
        return list(self._answer())

    def really_added(self, delay: float) -> float:
        """Return the seconds by which this delay slows a query, against the same proxy with none."""
        times: dict[float, list[float]] = {delay: [], 0: []}
        with psycopg.connect(f"postgresql://test@127.0.0.1:{self.port}/postgres", autocommit=True) as connection:
            for each in [*times] * 10:
                self.set_delay(each)
                for _ in range(30):
                    started = time.perf_counter()
                    connection.execute("SELECT 1", prepare=False)
                    times[each].append(time.perf_counter() - started)
                assert len(self.set_delay(0)) == 30, "The proxy miscounts round trips."
        return median(times[delay]) - median(times[0])

    def delay_that_adds(self, seconds: float) -> float:
        """A sleeping process wakes late, so the proxy must be asked for less."""
        delay = seconds
        for _ in range(3):
            delay = min(max(delay + seconds - self.really_added(delay), seconds / 2), seconds)
        return delay

    def _answer(self) -> Any:
        assert self._process.stdout
        return json.loads(self._process.stdout.readline())

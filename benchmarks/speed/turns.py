"""Systems take turns, so that a change in the machine's load affects them all. Those that wait are frozen."""

import os
import signal
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from ..rig import task
from ..systems import System

_S = TypeVar("_S", bound=System)
ROUNDS = {10: 8, 100: 9}
RUNS_A_TURN = {10: 5, 100: 1}
"""Both by the steps of a run. A turn is long enough for a worker's sweep to fall into it, as it would in production."""


def rounds(usual: int) -> int:
    """AGENTS_BENCH_ROUNDS overrides every part's own number."""
    given = os.environ.get("AGENTS_BENCH_ROUNDS") or str(usual)
    if not given.isdecimal() or int(given) < 1:
        raise SystemExit(f"AGENTS_BENCH_ROUNDS must be a whole number from 1, and is {given!r}.")
    return int(given)


def warm_up(systems: Iterable[System], work: str = task(10), runs: int = 2, together: int = 1) -> None:
    """Have each import its SDK and open its connections, and then freeze it."""

    def warm(system: System) -> None:
        system.run(task(0))
        for _ in range(runs):
            system.run(work, together)
        system.signal(signal.SIGSTOP)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(warm, systems))


@contextmanager
def awake(system: System) -> Iterator[None]:
    system.signal(signal.SIGCONT)
    time.sleep(0.1)  # Its timers are overdue, and all fire at once.
    yield
    system.signal(signal.SIGSTOP)


def in_order(systems: Mapping[str, _S], number: int) -> list[tuple[str, _S]]:
    """Return the systems in the order of this round. Every other one is backwards, so that none is always first."""
    return list(systems.items())[:: -1 if number % 2 else 1]


def step_milliseconds(system: System, steps: int) -> float:
    return system.run(task(steps)) / steps * 1000

"""The processor time that one check may use. Waiting for other threads does not count."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class Unfinished(Exception):
    """A check stopped before it could tell whether the value fits. The message says why."""


@dataclass
class _Clock:
    allowed: float
    read_at: float
    spent: float = 0.0


_current: ContextVar[_Clock] = ContextVar("schema_clock")


@contextmanager
def limited_to(seconds: float) -> Iterator[None]:
    token = _current.set(_Clock(seconds, time.thread_time()))
    try:
        yield
    finally:
        _current.reset(token)


def tick(elsewhere: float = 0.0) -> None:
    """Raise Unfinished if the current check has used up its time. `elsewhere` is what another process used."""
    clock, now = _current.get(), time.thread_time()
    # One pause, such as a full garbage collection, must not use up the time of a quick check.
    clock.spent += min(now - clock.read_at + elsewhere, clock.allowed / 2)
    clock.read_at = now
    if clock.spent > clock.allowed:
        raise Unfinished(f"checking it takes more than {clock.allowed:.1f} s. Make the value or the schema simpler")

"""Runs each tool call on a thread, and bounds the threads that nobody waits for any more.

Python cannot stop a thread, so a tool that hangs keeps its own until the process ends.

A thread is reused only within one claim of one run. Nothing can clear a library's `threading.local`, which would
otherwise carry one account's tenant or user into another's call.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue

from django.db import connections

from ..infra import background

logger = logging.getLogger(__name__)

MAX_HUNG_PER_TOOL, MAX_ABANDONED = 10, 200
_lock = threading.Lock()
_abandoned: dict[threading.Thread, str | None] = {}
"""With each thread, its tool's name if it outlasted its timeout, and None if its run was only cancelled or lost."""
_spare: ContextVar["_SpareThreads | None"] = ContextVar("spare_tool_threads", default=None)


class _SpareThreads:
    """One run's threads that are between two calls."""

    def __init__(self) -> None:
        self.idle: list[_Thread] = []
        self.is_closed = False


class _Thread:
    def __init__(self, spare: _SpareThreads) -> None:
        self.spare = spare
        self.calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.thread = background.spawn("tool", self._serve)

    def _serve(self) -> None:
        # If a call or the cleaning raises, the thread ends without having been offered again.
        while call := self.calls.get():
            call()
            del call  # It holds the result, which may be large.
            _forget_call()
            with _lock:
                if self.spare.is_closed or threading.current_thread() in _abandoned:
                    return
                self.spare.idle.append(self)


def _forget_call() -> None:
    """Drop what Django and asyncio keep for a thread. The language, time zone and the like went with the context."""
    for each in connections.all(initialized_only=True):
        each.close()
        del connections[each.alias]
    asyncio.set_event_loop(None)


@contextmanager
def reused() -> Iterator[None]:
    """Let the calls of one run share threads, which end with the block."""
    spare = _SpareThreads()
    token = _spare.set(spare)
    try:
        yield
    finally:
        _spare.reset(token)
        with _lock:
            spare.is_closed = True
        for each in spare.idle:
            each.calls.put(None)


def start(tool: str, work: Callable[[], object]) -> threading.Thread:
    """Start the work on a new thread, which ends with it."""
    return background.spawn(f"tool {tool}", work)


def start_for_run(tool: str, work: Callable[[], object]) -> threading.Thread:
    """Like `start`, but inside `reused`, take an idle thread of the run. The work still gets a copy of this context."""
    if (spare := _spare.get()) is None:
        return start(tool, work)
    with _lock:
        idle = spare.idle.pop() if spare.idle else None
    chosen, context = idle or _Thread(spare), copy_context()
    chosen.thread.name = f"tool {tool}"
    chosen.calls.put(partial(context.run, work))
    return chosen.thread


def abandon(thread: threading.Thread, hung_tool: str | None) -> None:
    with _lock:
        _abandoned[thread] = hung_tool


def refusal(tool: str) -> str:
    """Return why this process may not start another call of the tool, or "" if it may."""
    with _lock:
        for thread in [each for each in _abandoned if not each.is_alive()]:
            del _abandoned[thread]
        hung, total = list(_abandoned.values()).count(tool), len(_abandoned)
    if hung < MAX_HUNG_PER_TOOL and total < MAX_ABANDONED:
        return ""
    logger.error('The tool "%s" is refused until hung calls return or this process restarts.', tool)
    stuck = f'{hung} earlier calls of "{tool}"' if hung >= MAX_HUNG_PER_TOOL else f"{total} earlier tool calls"
    return f"The call was not made, because {stuck} have still not returned."


def _after_fork() -> None:
    """The child has none of its parent's threads, and one of them may have held the lock."""
    global _lock
    _lock = threading.Lock()
    _spare.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

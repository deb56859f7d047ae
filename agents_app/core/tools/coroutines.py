"""Runs an async tool from synchronous code."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import SyncToAsync, async_to_sync


def run_to_end(coroutine: Awaitable[Any]) -> Any:
    """Unlike with `asyncio.run`, the async ORM then runs on this thread, which has the tool's own connection."""

    async def finish() -> Any:
        return await coroutine

    state = vars(SyncToAsync.threadlocal)
    before = state.copy()
    with _daemon_loop() as loop:
        # Left to itself, asgiref starts a thread that Python waits for at exit, so a hung tool would block shutdown.
        state.update(main_event_loop=loop, main_event_loop_pid=os.getpid())
        try:
            return async_to_sync(finish)()
        finally:
            state.clear()
            state.update(before)


@contextmanager
def _daemon_loop() -> Iterator[asyncio.AbstractEventLoop]:
    started: Future[asyncio.AbstractEventLoop] = Future()
    ended = asyncio.Event()

    async def serve() -> None:
        started.set_result(asyncio.get_running_loop())
        await ended.wait()

    thread = threading.Thread(target=asyncio.run, args=(serve(),), name="async tool", daemon=True)
    thread.start()
    loop = started.result()
    try:
        yield loop
    finally:
        with suppress(RuntimeError):  # A task that raises SystemExit has closed the loop already.
            loop.call_soon_threadsafe(ended.set)
        thread.join()

"""Runs an async tool from synchronous code."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import SyncToAsync, async_to_sync

_CLEANUP_SECONDS = 5


def run_to_end(coroutine: Awaitable[Any]) -> Any:
    """Unlike with `asyncio.run`, the async ORM then runs on this thread, which has the tool's own connection."""

    async def finish() -> Any:
        try:
            return await coroutine
        finally:
            await _end_leftovers()

    state = vars(SyncToAsync.threadlocal)
    before = state.copy()
    with _daemon_loop() as loop:
        state.clear()
        # Left to itself, asgiref starts a thread that Python waits for at exit, so a hung tool would block shutdown.
        state.update(main_event_loop=loop, main_event_loop_pid=os.getpid())
        try:
            return async_to_sync(finish)()
        finally:
            state.clear()
            state.update(before)


async def _end_leftovers() -> None:
    """Do what closing the loop would, but while their `finally` blocks can still use the async ORM."""
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()
    await asyncio.sleep(0)  # A generator that was just dropped gets a task that closes it.
    if closing := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(closing, timeout=_CLEANUP_SECONDS)


@contextmanager
def _daemon_loop() -> Iterator[asyncio.AbstractEventLoop]:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    ended: asyncio.Future[None] = loop.create_future()

    def serve() -> None:
        with runner:
            while not ended.done():
                # These stop the loop when a task raises them. Go on, so that they reach whoever awaits the task.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(ended)

    thread = threading.Thread(target=serve, name="async tool", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(ended.set_result, None)
        thread.join()

"""Runs async tools from synchronous code.

They share one event loop for the life of the process, because a client or a lock works only on the loop that first
used it.
"""

import asyncio
import inspect
import logging
import os
import sys
import threading
import traceback
from collections.abc import AsyncIterable, Awaitable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, async_to_sync

from ..errors import ConfigurationError, ToolError

logger = logging.getLogger(__name__)

_CLEANUP_SECONDS = 5
_CANCELLING_SECONDS = 0.5
_MAX_THREADS = 256
_END = object()
has_time_limit: ContextVar[bool] = ContextVar("has_time_limit", default=False)
"""Whether the caller stops waiting at the deadline. One that calls a tool directly from Python does not."""
_closing: ContextVar[list[asyncio.Task[Any]]] = ContextVar("closing")
"""The tasks that close the async generators which the current call has dropped."""


class _SharedLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(_make_task)
        # The default of a few threads would make all tools queue for `to_thread` and for DNS.
        self.loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS, "async tool"))
        self.thread = threading.Thread(target=self._serve, name="async tools", daemon=True)

    def _serve(self) -> None:
        while True:
            # These stop the loop when a task raises them. Go on, so that they reach whoever awaits the task.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    def check_responds(self, seconds: float) -> None:
        responded = threading.Event()
        self.loop.call_soon_threadsafe(responded.set)
        if not responded.wait(seconds):
            frames = traceback.walk_stack(sys._current_frames()[self.thread.ident or 0])
            where = "\n".join(f"  {frame.f_code.co_filename}:{line}" for frame, line in frames)
            logger.error("An async tool is blocking the event loop. Make it a plain function. It is at:\n%s", where)
            raise ToolError("The call was not made, because another async tool is blocking the event loop.")


_loops: dict[int, _SharedLoop] = {}
"""By process id. A forked child keeps its parent's entry, because closing that loop would disturb the parent."""


def _shared() -> _SharedLoop:
    # No lock, because a fork could copy it while it is held.
    if os.getpid() not in _loops:
        made = _SharedLoop()
        if _loops.setdefault(os.getpid(), made) is made:
            made.thread.start()
        else:
            made.loop.close()
    return _loops[os.getpid()]


def _make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(coroutine, loop=loop, **options)
    if type(coroutine).__name__ == "async_generator_athrow":
        _closing.get([]).append(task)
    return task


def synchronous(value: Any, seconds_left: float, *, may_cancel: bool = False) -> Any:
    """Await what a tool returned if it is awaitable, and turn an async generator into an iterator.

    With `may_cancel`, a call that nobody waits for any more is cancelled, so that it gives back any shared lock.
    """
    if not (inspect.isawaitable(value) or _is_async_only(value)):
        return value
    try:
        _check_may_wait()
        # Give up well before the call times out, which would make its outcome unknown.
        _shared().check_responds(max(seconds_left / 2, 1))
    except (ConfigurationError, ToolError):
        if inspect.iscoroutine(value):
            value.close()
        raise
    while inspect.isawaitable(value):
        value = run_to_end(_within(value, seconds_left) if may_cancel and has_time_limit.get() else value)
    return AsyncItems(value) if _is_async_only(value) else value


async def _within(awaitable: Awaitable[Any], seconds: float) -> Any:
    try:
        # A little late, so that the run first notices the timeout and retries as it does for any other tool.
        async with asyncio.timeout(seconds + _CANCELLING_SECONDS) as limit:
            return await awaitable
    except TimeoutError:
        if not limit.expired():
            raise
        raise ToolError("The call was cancelled, because its time ran out.", code="timeout") from None


def _is_async_only(value: Any) -> bool:
    return isinstance(value, AsyncIterable) and not isinstance(value, Iterable)


def _check_may_wait() -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise ConfigurationError("Async code cannot call an async tool directly. Write await sync_to_async(the_tool)(...).")


def run_to_end(awaitable: Awaitable[Any]) -> Any:
    """Unlike with `asyncio.run`, the async ORM then runs on this thread, which has the tool's own connection.

    Tasks that are left behind keep running, because they may belong to a shared client.
    """

    async def finish() -> Any:
        closing: list[asyncio.Task[Any]] = []
        token = _closing.set(closing)
        try:
            return await awaitable
        finally:
            # A generator that was just dropped gets a task that closes it. Wait while that can still use the async ORM.
            await asyncio.sleep(0)
            _closing.reset(token)
            if closing:
                await asyncio.wait(closing, timeout=_CLEANUP_SECONDS)

    state = vars(SyncToAsync.threadlocal)
    before = state.copy()
    state.clear()
    # Left to itself, asgiref starts a new loop, on a thread that Python waits for at exit.
    state.update(main_event_loop=_shared().loop, main_event_loop_pid=os.getpid())
    try:
        return async_to_sync(finish)()
    finally:
        state.clear()
        state.update(before)


_Requests = asyncio.Queue[tuple[Any, asyncio.Future[Any] | None]]
"""Each holds the executor of the thread that asks, and a future for the next item, or None to stop."""


class AsyncItems(Iterator[Any]):
    """Reads an async generator item by item. One task does all the reading, as timeouts and task groups require."""

    def __init__(self, source: AsyncIterable[Any]) -> None:
        self._source = source
        self._requests: _Requests = asyncio.Queue()
        self._reader: asyncio.Task[None] | None = None

    def __next__(self) -> Any:
        _check_may_wait()
        if (item := run_to_end(self._next())) is _END:
            raise StopIteration
        return item

    def close(self) -> None:
        run_to_end(self._stop())

    def __del__(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.get_loop().call_soon_threadsafe(self._reader.cancel)

    async def _next(self) -> Any:
        self._reader = self._reader or asyncio.create_task(_read(self._source, self._requests))
        item = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((AsyncToSync.executors.current, item))
        await asyncio.wait([item, self._reader], return_when=asyncio.FIRST_COMPLETED)
        if item.done():
            return item.result()
        await self._reader
        return _END

    async def _stop(self) -> None:
        if self._reader and not self._reader.done():
            self._requests.put_nowait((AsyncToSync.executors.current, None))
            await self._reader


async def _read(source: AsyncIterable[Any], requests: _Requests) -> None:
    items = aiter(source)
    try:
        while True:
            # Point the async ORM at the thread that is waiting for this item.
            AsyncToSync.executors.current, wanted = await requests.get()
            if wanted is None or (item := await anext(items, _END)) is _END:
                return
            wanted.set_result(item)
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()

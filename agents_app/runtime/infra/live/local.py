"""The live channel for listeners in the same process."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from uuid import UUID

from ....core.jsonvalues import JSONObject

_BACKLOG = 10_000


class _Local:
    poll_seconds = 1.0

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[UUID, list[Callable[[JSONObject], object]]] = {}
        self._drafts: dict[str, list[JSONObject]] = {}

    def wake(self, root_id: UUID) -> None:
        self._send(root_id, {})

    def write(self, root_id: UUID, piece: JSONObject) -> None:
        self._drafts.setdefault(piece["run"], []).append(piece)
        self._send(root_id, piece)

    def forget(self, run_id: UUID) -> None:
        self._drafts.pop(str(run_id), None)

    def erase(self, run_ids: list[UUID]) -> None:
        for run_id in run_ids:
            self.forget(run_id)

    def written(self, run_ids: list[UUID]) -> list[JSONObject]:
        return [piece for run_id in run_ids for piece in self._drafts.get(str(run_id), ())]

    @asynccontextmanager
    async def listen(self, root_id: UUID) -> AsyncIterator[Callable[[float], Awaitable[list[JSONObject]]]]:
        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[JSONObject] = asyncio.Queue()

        def deliver(message: JSONObject) -> None:
            if inbox.qsize() < _BACKLOG:
                loop.call_soon_threadsafe(inbox.put_nowait, message)

        async def receive(seconds: float) -> list[JSONObject]:
            try:
                # Not wait_for, which before Python 3.12 can swallow a cancellation.
                async with asyncio.timeout(seconds):
                    first = await inbox.get()
            except TimeoutError:
                return []
            return [first, *(inbox.get_nowait() for _ in range(inbox.qsize()))]

        with self._lock:
            self._listeners.setdefault(root_id, []).append(deliver)
        try:
            yield receive
        finally:
            with self._lock:
                self._listeners[root_id].remove(deliver)
                if not self._listeners[root_id]:
                    del self._listeners[root_id]

    def _send(self, root_id: UUID, message: JSONObject) -> None:
        for deliver in list(self._listeners.get(root_id, ())):
            with suppress(RuntimeError):  # The listener's event loop has closed.
                deliver(message)


channel = _Local()

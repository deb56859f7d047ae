"""The live channel between processes, through Redis. A background thread sends, so a run never waits for Redis."""

import asyncio
import json
import logging
import os
import queue
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any
from uuid import UUID

from ....core.jsonvalues import JSONObject

logger = logging.getLogger(__name__)

_TOPIC, _DRAFT = "agents_app:live:{}", "agents_app:draft:{}"
_DRAFT_SECONDS = 900
_BACKLOG = 100_000
_BATCH = 1000
# Collect messages for this long before sending. Each round trip competes with the runs for the GIL.
_GATHERING_SECONDS = 0.05
_IMPATIENT: dict[str, Any] = {"socket_connect_timeout": 1, "socket_timeout": 1, "retry": None}
_lock = threading.Lock()


class _Remote:
    poll_seconds = 5.0

    def __init__(self, url: str) -> None:
        import redis

        self._url, self._errors = url, (redis.RedisError, OSError)
        self._client: Any = redis.Redis.from_url(url, **_IMPATIENT)
        self._outbox: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        threading.Thread(target=self._send_all, name="live channel", daemon=True).start()

    def wake(self, root_id: UUID) -> None:
        self._post(("PUBLISH", _TOPIC.format(root_id), "{}"))

    def write(self, root_id: UUID, piece: JSONObject) -> None:
        key, text = _DRAFT.format(piece["run"]), json.dumps(piece)
        if piece["index"] == 0:  # Clear any text that a dead worker left for this run.
            self._post(("DEL", key))
        self._post(("RPUSH", key, text), ("EXPIRE", key, _DRAFT_SECONDS), ("PUBLISH", _TOPIC.format(root_id), text))

    def forget(self, run_id: UUID) -> None:
        self._post(("DEL", _DRAFT.format(run_id)))

    def written(self, run_ids: list[UUID]) -> list[JSONObject]:
        with suppress(*self._errors), self._client.pipeline(transaction=False) as pipeline:
            for run_id in run_ids:
                pipeline.lrange(_DRAFT.format(run_id), 0, -1)
            return [json.loads(piece) for pieces in pipeline.execute() for piece in pieces]
        return []

    @asynccontextmanager
    async def listen(self, root_id: UUID) -> AsyncIterator[Callable[[float], Awaitable[list[JSONObject]]]]:
        from redis.asyncio import Redis

        async def receive(seconds: float) -> list[JSONObject]:
            found: list[JSONObject] = []
            try:
                if not feed.subscribed:
                    await feed.subscribe(_TOPIC.format(root_id))
                while len(found) < _BATCH and (message := await feed.get_message(timeout=0 if found else seconds)):
                    # A new subscription may have missed messages, so tell the listener to catch up.
                    found.append(json.loads(message["data"]) if message["type"] == "message" else {"missed": True})
            except self._errors:
                await asyncio.sleep(min(seconds, 1))
                found.append({})
            return found

        async with Redis.from_url(self._url, **_IMPATIENT) as client, client.pubsub() as feed:
            with suppress(*self._errors):
                await feed.subscribe(_TOPIC.format(root_id))
                await feed.get_message(timeout=1)
            yield receive

    def _post(self, *commands: tuple[Any, ...]) -> None:
        if self._outbox.qsize() < _BACKLOG:
            for command in commands:
                self._outbox.put(command)

    def _send_all(self) -> None:
        while True:
            waiting = [self._outbox.get(), *(self._outbox.get() for _ in range(self._outbox.qsize()))]
            # Drop duplicate commands, and keep the last of each.
            commands = reversed(dict.fromkeys(reversed(waiting)))
            try:
                with self._client.pipeline(transaction=False) as pipeline:
                    for command in commands:
                        pipeline.execute_command(*command)
                    pipeline.execute()
            except self._errors as error:
                logger.debug("Watchers are left to poll, because Redis failed: %s", error)
                time.sleep(0.25)
            time.sleep(_GATHERING_SECONDS)


@cache
def _in_process(url: str, pid: int) -> _Remote:
    return _Remote(url)


def channel(url: str) -> _Remote:
    # Use one instance for each process. A single sender keeps the pieces in order, and a fork needs its own thread.
    with _lock:
        return _in_process(url, os.getpid())

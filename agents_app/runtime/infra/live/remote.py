"""The live channel between processes, through Redis. A background thread sends, so a run never waits for Redis."""

import asyncio
import json
import logging
import os
import queue
import re
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from uuid import UUID

from celery import current_app
from kombu.utils.url import url_to_parts

from ....core.jsonvalues import JSONObject

logger = logging.getLogger(__name__)

_TOPIC, _DRAFT = "agents_app:live:{}", "agents_app:draft:{}"
_DRAFT_SECONDS = 900
_BACKLOG = 100_000
_BATCH = 1000
# Collect messages for this long before sending. Each round trip competes with the runs for the GIL.
_GATHERING_SECONDS = 0.05
_RESTING_SECONDS = 0.3
_IMPATIENT: dict[str, Any] = {"socket_connect_timeout": 1, "socket_timeout": 1, "retry": None}
_lock = threading.Lock()
_channels: dict[tuple[object, ...], "_Remote | None"] = {}


class _Remote:
    poll_seconds = 5.0

    def __init__(self, url: str, **options: Any) -> None:
        import redis

        self._url, self._options = url, {**options, **_IMPATIENT}
        self._client: Any = redis.Redis.from_url(url, **self._options)
        self._failing = ""
        self._outbox: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        threading.Thread(target=self._send_all, name="live channel", daemon=True).start()

    def wake(self, root_id: UUID) -> None:
        self._post(("PUBLISH", _TOPIC.format(root_id), "{}"))

    def write(self, root_id: UUID, piece: JSONObject) -> None:
        key, text = _DRAFT.format(piece["run"]), json.dumps(piece)
        if piece["order"] == 0:  # Clear any text that a dead worker left for this run.
            self._post(("DEL", key))
        self._post(("RPUSH", key, text), ("EXPIRE", key, _DRAFT_SECONDS), ("PUBLISH", _TOPIC.format(root_id), text))

    def forget(self, run_id: UUID) -> None:
        self._post(("DEL", _DRAFT.format(run_id)))

    def erase(self, run_ids: list[UUID]) -> None:
        if run_ids:
            with self._attempt("erase"):
                self._client.delete(*map(_DRAFT.format, run_ids))

    def written(self, run_ids: list[UUID]) -> list[JSONObject]:
        with self._attempt("read"), self._client.pipeline(transaction=False) as pipeline:
            for run_id in run_ids:
                pipeline.lrange(_DRAFT.format(run_id), 0, -1)
            return [json.loads(piece) for pieces in pipeline.execute() for piece in pieces]
        return []

    @asynccontextmanager
    async def listen(self, root_id: UUID) -> AsyncIterator[Callable[[float], Awaitable[list[JSONObject]]]]:
        from redis.asyncio import Redis

        async def receive(seconds: float) -> list[JSONObject]:
            found: list[JSONObject] = []
            with _keeping_cancellation(), self._attempt("listen"):
                if not feed.subscribed:
                    await feed.subscribe(_TOPIC.format(root_id))
                while len(found) < _BATCH and (message := await feed.get_message(timeout=0 if found else seconds)):
                    # A new subscription may have missed messages, so tell the listener to catch up.
                    found.append(json.loads(message["data"]) if message["type"] == "message" else {"missed": True})
                return found
            await asyncio.sleep(min(seconds, 1))
            return [*found, {}]

        async with Redis.from_url(self._url, **self._options) as client, client.pubsub() as feed:
            with _keeping_cancellation(), self._attempt("listen"):
                await feed.subscribe(_TOPIC.format(root_id))
                await feed.get_message(timeout=1)
            yield receive

    @contextmanager
    def _attempt(self, action: str) -> Iterator[None]:
        """Swallow a failure. Only the first is logged, until the same action has worked again."""
        try:
            yield
        except Exception as error:
            if not self._failing:
                self._failing = action
                _warn(error)
        else:
            if self._failing == action:
                self._failing = ""

    def _post(self, *commands: tuple[Any, ...]) -> None:
        if self._outbox.qsize() < _BACKLOG:
            for command in commands:
                self._outbox.put(command)

    def _send_all(self) -> None:
        while True:
            waiting = [self._outbox.get(), *(self._outbox.get() for _ in range(self._outbox.qsize()))]
            # Drop duplicate commands, and keep the last of each.
            commands = reversed(dict.fromkeys(reversed(waiting)))
            with self._attempt("send"), self._client.pipeline(transaction=False) as pipeline:
                for command in commands:
                    pipeline.execute_command(*command)
                pipeline.execute()
            time.sleep(_RESTING_SECONDS if self._failing else _GATHERING_SECONDS)


@contextmanager
def _keeping_cancellation() -> Iterator[None]:
    """Raise a cancellation that the block swallowed. redis-py uses `wait_for`, which can do that before Python 3.12."""
    task = asyncio.current_task()
    before = task.cancelling() if task else 0
    yield
    if task and task.cancelling() > before:
        raise asyncio.CancelledError


def channel(live_url: str) -> _Remote | None:
    """Return the channel through the Redis at `live_url`, or else through Celery's broker if that is Redis."""
    # Use one instance for each process. A single sender keeps the pieces in order, and a fork needs its own thread.
    key = (live_url or str((current_app.conf.broker_write_url, current_app.conf.broker_use_ssl)), os.getpid())
    with _lock:
        if key not in _channels:
            try:
                _channels[key] = _at_url(live_url) if live_url else _at_broker()
            except Exception as error:  # A wrong setting must not fail runs.
                _channels[key] = None
                _warn(error)
        return _channels[key]


def _at_url(url: str) -> _Remote | None:
    if not url.startswith(("redis://", "rediss://", "unix://")):
        return None
    # Celery's manual writes CERT_NONE where redis-py takes only "none".
    return _Remote(re.sub(r"(?<=[?&]ssl_cert_reqs=)CERT_(\w+)", lambda match: match[1].lower(), url))


def _at_broker() -> _Remote | None:
    """Connect as Celery does. Its connection object has merged the URL with settings such as `broker_use_ssl`."""
    broker: Any = current_app.connection_for_write()
    if broker.transport_cls not in ("redis", "rediss"):
        return None
    if str(broker.hostname).startswith("socket://"):
        parts: Any = url_to_parts(broker.hostname)
        database = parts.query.get("virtual_host", 0)
        return _Remote("unix://", path=f"/{parts.path}", db=database, username=parts.username, password=parts.password)
    tls = broker.ssl if isinstance(broker.ssl, dict) else {}
    return _Remote(
        "rediss://" if tls or broker.transport_cls == "rediss" else "redis://",
        host=broker.hostname or "127.0.0.1",
        port=broker.port or 6379,
        db=int(str(broker.virtual_host).strip("/") or 0),
        username=broker.userid,
        password=broker.password,
        **tls,
    )


def _warn(error: Exception) -> None:
    logger.warning(
        "Live text cannot go through Redis, so pages show a reply only once it is stored. "
        "Check LIVE_URL or Celery's broker settings. %s: %s",
        type(error).__name__,
        error,
    )

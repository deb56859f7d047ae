"""Wake-ups and a reply's text as it is written, for watchers. All of it is disposable: the database is the truth."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol
from uuid import UUID, uuid4

from celery import current_app

from .... import conf
from ....core.jsonvalues import JSONObject
from . import local, remote

Receive = Callable[[float], Awaitable[list[JSONObject]]]
"""Waits up to this many seconds for messages. An empty message means that there are new events."""


class Channel(Protocol):
    poll_seconds: float
    """How often a watcher looks for events of which it was not told."""

    def wake(self, root_id: UUID) -> None: ...

    def write(self, root_id: UUID, piece: JSONObject) -> None: ...

    def forget(self, run_id: UUID) -> None: ...

    def written(self, run_ids: list[UUID]) -> list[JSONObject]:
        """The pieces so far of the replies that these runs are waiting for."""

    def listen(self, root_id: UUID) -> AbstractAsyncContextManager[Receive]: ...


def channel() -> Channel:
    url = conf.config().live_url or str(current_app.conf.broker_url)
    return remote.channel(url) if url.startswith(("redis://", "rediss://", "unix://")) else local.channel


class PartialReply:
    """One attempt at a reply. Its pieces are numbered, so that a watcher may get one twice and show it once."""

    def __init__(self, root_id: UUID, run_id: UUID, step: int) -> None:
        self.root_id, self.run_id, self.count = root_id, run_id, 0
        self.about = {"run": str(run_id), "step": step, "attempt": uuid4().hex[:8]}

    def write(self, text: str) -> None:
        if text:
            channel().write(self.root_id, {**self.about, "index": self.count, "text": text})
            self.count += 1

    def close(self) -> None:
        if self.count:
            channel().forget(self.run_id)

"""Pushes notifications and streamed reply text to open pages and event streams.

Any message may be lost, because clients also poll the database.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol
from uuid import UUID, uuid4

from .... import conf
from ....core.jsonvalues import JSONObject
from . import local, remote

Receive = Callable[[float], Awaitable[list[JSONObject]]]
"""Waits up to this many seconds for messages. An empty message means that there are new events."""


class Channel(Protocol):
    poll_seconds: float
    """How often a listener polls the database, in case a notification was lost."""

    def wake(self, root_id: UUID) -> None: ...

    def write(self, root_id: UUID, piece: JSONObject) -> None: ...

    def forget(self, run_id: UUID) -> None: ...

    def written(self, run_ids: list[UUID]) -> list[JSONObject]:
        """Return the text so far of the replies that these runs are receiving."""

    def listen(self, root_id: UUID) -> AbstractAsyncContextManager[Receive]: ...


def channel() -> Channel:
    return remote.channel(conf.config().live_url) or local.channel


class PartialReply:
    """Publishes one reply's text as it arrives. The pieces are numbered, so that a client can drop duplicates."""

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

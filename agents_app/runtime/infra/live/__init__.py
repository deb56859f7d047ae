"""Pushes notifications and streamed reply text to open pages and event streams.

Any message may be lost, because clients also poll the database.
"""

import threading
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Protocol
from uuid import UUID, uuid4

from .... import conf
from ....core.actions import AskModel
from ....core.jsonvalues import JSONObject
from ....core.llm.formats.watching import watched_by
from ....core.reading.drafts import DraftReader, Role
from . import local, remote

Receive = Callable[[float], Awaitable[list[JSONObject]]]
"""Waits up to this many seconds for messages. An empty message means that there are new events."""


class Channel(Protocol):
    poll_seconds: float
    """How often a listener polls the database, in case a notification was lost."""

    def wake(self, root_id: UUID) -> None: ...

    def write(self, root_id: UUID, piece: JSONObject) -> None: ...

    def forget(self, run_id: UUID) -> None: ...

    def erase(self, run_ids: list[UUID]) -> None:
        """Like `forget`, but done on return, since the process may be about to exit."""

    def written(self, run_ids: list[UUID]) -> list[JSONObject]:
        """Return the text so far of the replies that these runs are receiving."""

    def listen(self, root_id: UUID) -> AbstractAsyncContextManager[Receive]: ...


@conf.cached_with_config
def channel() -> Channel:
    return remote.channel(conf.config().live_url) or local.channel


class PartialReply:
    """Publishes one reply as it arrives. The pieces are numbered, so that a client can drop duplicates.

    Each piece has its `order`, and `adds`: what it adds to the reply's parts, as `[part, role, text]`. A piece of the
    model's text also has that `text` as it came, and its `index` among such pieces.
    """

    def __init__(self, root_id: UUID, run_id: UUID, step: int) -> None:
        self.root_id, self.run_id, self.count = root_id, run_id, 0
        self.about: JSONObject = {"run": str(run_id), "step": step, "attempt": uuid4().hex[:8]}
        self.stopped = threading.Event()
        """Once set, nothing more is published. The run may have been erased."""
        self._texts = 0
        self._reader: DraftReader | None = None
        self._adds: list[tuple[int, Role, str]] = []

    def watching(self, asked: AskModel, last_event: int) -> AbstractContextManager[None]:
        """Return the context in which to ask the model. `last_event` is the tree's last event before the request."""
        self.about["after"] = last_event
        self._reader = DraftReader(asked, lambda *added: self._adds.append(added))
        return watched_by(self)

    def write(self, text: str) -> None:
        if text:
            if self._reader:
                self._reader.on_text(text)
            self._publish(index=self._texts, text=text)
            self._texts += 1

    def on_arguments(self, call: int, name: str, piece: str) -> None:
        if self._reader:
            self._reader.on_arguments(call, name, piece)
        if self._adds:
            self._publish()

    def on_message(self, *, is_commentary: bool) -> None:
        if self._reader:
            self._reader.on_message(is_commentary=is_commentary)

    def close(self) -> None:
        if self.count:
            channel().forget(self.run_id)

    def _publish(self, **as_it_came: object) -> None:
        adds, self._adds = self._adds, []
        if self.stopped.is_set():
            return
        channel().write(self.root_id, {**self.about, "order": self.count, "adds": adds, **as_it_came})
        self.count += 1

"""Follows a conversation's typed updates, and streams what an encoder makes of the customer's view of them."""

import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Protocol

from django.core.handlers.asgi import ASGIRequest
from django.db.models import Q, QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import translation

from ..core.jsonvalues import clean
from ..core.reading.drafts import Role
from ..models import Run, ToolCall
from ..runtime.infra import live
from ..runtime.infra.db import release_pooled_connection
from ..runtime.updates.following import off_the_loop
from ..runtime.updates.reader import Batch, Reader, present
from ..runtime.updates.types import DraftEnded, TextAdded
from . import drafts, projection
from .types import Exchange

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 10
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.15, 1.0
_HEADERS = {
    "Cache-Control": "no-cache, no-store, no-transform",
    "X-Accel-Buffering": "no",
    # Otherwise Django's GZipMiddleware holds the frames back until the stream ends.
    "Content-Encoding": "identity",
}


class Encoder(Protocol):
    """Writes one response. It runs on the event loop, so it must not query."""

    is_done: bool

    def write(self, exchanges: list[Exchange]) -> str:
        """Return the frames for the present state, which is often the same as the last."""

    def cut_short(self) -> str:
        """Return the last frames of a stream that ran out of time or lost the database. The run goes on."""


class Watch:
    """The exchanges of a thread from one turn on, with the answer that is being written."""

    def __init__(self, turns: QuerySet[Run], first: int, *, with_drafts: bool) -> None:
        earliest = turns.filter(Q(finished_at=None) | Q(turn=first)).order_by("turn").values_list("turn", flat=True)
        self._turns = turns.filter(turn__gte=min(earliest.first() or first, first))
        self._all, self._first, self._with_drafts = turns, first, with_drafts
        self._reader = Reader(self._turns, present(self._turns))
        self._language = translation.get_language()
        self._stored: list[Exchange] | None = None
        self._draft: TextAdded | None = None
        self._text = self._model = ""
        self._notes: dict[str, str] = {}
        """By reply, the last characters of what it wrote that is not its answer."""
        self._markers: set[str] = set()
        live.channel()  # The first call imports Redis's client, which must not happen on an event loop.

    def read(self) -> list[Exchange]:
        if self._hear(self._reader.read()):
            self._load()
        return self._shown()

    def poll(self) -> Iterator[list[Exchange]]:
        """Yield the exchanges again and again. The longer nothing changes, the longer the pause between two reads."""
        last, changed_at = None, time.monotonic()
        while True:
            exchanges = self.read()
            release_pooled_connection()
            yield exchanges
            if exchanges != last:
                last, changed_at = exchanges, time.monotonic()
            time.sleep(min(max((time.monotonic() - changed_at) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    async def follow(self) -> AsyncIterator[list[Exchange]]:
        """Yield the exchanges whenever they may have changed, and at least every few seconds."""
        async with aclosing(self._reader.follow()) as batches:
            async for batch in batches:
                if self._hear(batch):
                    await off_the_loop(self._load)
                yield self._shown()

    def _hear(self, batch: Batch) -> bool:
        """Keep the root's draft of its answer, and return whether the rows must be read again."""
        is_stale = self._stored is None or batch.is_idle
        for update in batch.updates:
            if isinstance(update, TextAdded):
                if update.source.is_root and update.role == Role.ANSWER and self._with_drafts:
                    is_same = self._draft and self._draft.draft == update.draft
                    self._draft, self._text = update, (self._text if is_same else "") + update.text
                    is_stale = is_stale or not is_same
                elif update.source.is_root:
                    reply = _reply_of(update)
                    self._notes[reply] = (self._notes.get(reply, "") + update.text)[-len(drafts.END_OF_THINKING) :]
                continue
            is_stale = True
            if isinstance(update, DraftEnded) and update.source.is_root:
                self._draft, self._text = None, ""
        return is_stale

    def _load(self) -> None:
        with translation.override(self._language):
            found = projection.exchanges(self._turns)
        wanted = set(self._turns.filter(turn__gte=self._first).values_list("pk", flat=True))
        self._stored = [each for each in found if each.run in wanted]
        if self._draft:
            self._model = self._turns.filter(pk=self._draft.source.run).values_list("model", flat=True).first() or ""
            calls = ToolCall.objects.filter(run__root__in=self._all, source_markers__isnull=False)
            self._markers = {marker for own in calls.values_list("source_markers", flat=True) for marker in own}

    def _shown(self) -> list[Exchange]:
        if not (draft := self._draft):
            return list(self._stored or ())
        has_thought = self._notes.get(_reply_of(draft)) == drafts.END_OF_THINKING
        text = drafts.showable(self._text, self._model, has_thought=has_thought)
        return [
            projection.with_draft(each, text, self._markers) if each.run == draft.source.run else each
            for each in self._stored or ()
        ]


def _reply_of(update: TextAdded) -> str:
    """Return what the ids of one reply's drafts have in common."""
    return update.draft.rpartition("-")[0]


def stream(
    request: HttpRequest,
    watch: Watch,
    encoder: Encoder,
    *,
    seconds: float,
    content_type: str = "text/event-stream",
    heartbeat: str = ": heartbeat\n\n",
) -> StreamingHttpResponse:
    """Send the encoder's frames until it is done, or for `seconds`. Under WSGI this occupies a thread."""
    writer = _Writer(encoder, seconds, heartbeat)
    frames = writer.follow(watch) if isinstance(request, ASGIRequest) else writer.poll(watch)
    return StreamingHttpResponse(frames, content_type=content_type, headers=_HEADERS)


class _Writer:
    def __init__(self, encoder: Encoder, seconds: float, heartbeat: str) -> None:
        self._encoder, self._heartbeat = encoder, heartbeat
        self._sent = time.monotonic()
        self._deadline = self._sent + seconds
        self._has_ended = False

    async def follow(self, watch: Watch) -> AsyncIterator[str]:
        try:
            async with aclosing(watch.follow()) as states:  # type: ignore[type-var]
                async for exchanges in states:
                    if frames := self._frames(exchanges):
                        yield frames
                    if self._has_ended:
                        return
        except Exception:
            yield self._break_off()

    def poll(self, watch: Watch) -> Iterator[str]:
        try:
            for exchanges in watch.poll():
                if frames := self._frames(exchanges):
                    yield frames
                if self._has_ended:
                    return
        except Exception:
            yield self._break_off()

    def _frames(self, exchanges: list[Exchange]) -> str:
        frames, now = self._encoder.write(exchanges), time.monotonic()
        self._has_ended = self._encoder.is_done or now > self._deadline
        if self._has_ended and not self._encoder.is_done:
            frames += self._encoder.cut_short()
        if not frames and now - self._sent < _HEARTBEAT_SECONDS:
            return ""
        self._sent = now
        return clean(frames) or self._heartbeat

    def _break_off(self) -> str:
        logger.exception("A chat's stream broke off. Its run goes on.")
        return self._encoder.cut_short()

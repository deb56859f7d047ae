"""Reads the updates of a conversation, or of one run's tree, from a cursor."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db.models import Max, Q, QuerySet

from ...core.jsonvalues import JSONObject
from ...core.memory import references
from ...models import Event, Run
from ..infra import live
from ..infra.db import release_connections
from . import stored
from .cursor import Cursor
from .drafts import Output
from .types import Source, TurnStarted, Update

BATCH = 200
# These two keep a cursor short enough for a URL. Later turns are read later, and other replies once they are stored.
_MOST_TURNS, _MOST_DRAFTS = 50, 20
# A new turn is a new tree, and wakes no listener of the others.
_NEW_TURN_SECONDS = 2.0
# Each piece of text costs a pass over the reply so far, so collect them for this long.
_GATHERING_SECONDS = 0.04
_ENDS_A_REQUEST = (Event.Kind.RUN, Event.Kind.STEP, Event.Kind.RETRY)


@dataclass(frozen=True)
class Batch:
    updates: list[Update]
    cursor: Cursor
    has_more: bool = False
    is_idle: bool = False
    """Whether every turn has ended and been read. Only a new turn or a resume can bring more."""


def present(turns: QuerySet[Run]) -> Cursor:
    """Return the cursor after all that is stored. Take it before reading the rows, so that no change is missed."""
    latest = turns.aggregate(latest=Max("turn"))["latest"]
    if latest is None:
        return Cursor()
    changing = turns.filter(Q(finished_at=None, turn__lt=latest) | Q(turn=latest)).order_by("turn")
    events = dict(changing.values_list("turn", "last_event")[:_MOST_TURNS])
    return Cursor(events, max(events, default=latest))


class Reader:
    """Follows `turns`: the root runs of one thread, or a single root run. Access is the caller's to check."""

    def __init__(self, turns: QuerySet[Run], cursor: Cursor | None = None) -> None:
        self.cursor = cursor or Cursor()
        self._turns = turns
        self._active: UUID | None = None
        self._replies: dict[str, tuple[Source, list[JSONObject]]] = {}
        """The replies that are being received, by their attempt."""

    def read(self) -> Batch:
        """Return what is new, without waiting."""
        output = Output(self.cursor)
        wanted = self._turns.filter(Q(turn__in=self.cursor.events) | Q(turn__gt=self.cursor.latest)).order_by("turn")
        roots = list(wanted.only("agent", "parent", "turn", "status", "waiting_for", "last_event")[:_MOST_TURNS])
        has_more, self._replies = False, {}
        for root in roots:
            if has_more := len(output.updates) >= BATCH or not self._read_turn(output, root):
                break
        # Only the last turn can be resumed, so an earlier one that has ended and been read will not change.
        done = {root.turn for root in roots if root.is_finished and root.turn < output.cursor.latest}
        done &= {root.turn for root in roots if output.cursor.events.get(root.turn, -1) >= root.last_event}
        events = {turn: number for turn, number in output.cursor.events.items() if turn not in done}
        self.cursor = replace(output.cursor, events=events)
        self._active = next((root.pk for root in roots if not root.is_finished), None)
        has_more = has_more or bool(done and len(roots) == _MOST_TURNS)
        return Batch(output.updates, self.cursor, has_more, not (has_more or self._active))

    async def follow(self) -> AsyncGenerator[Batch, None]:
        """Yield batches as things happen, for as long as the caller reads. It holds no database connection.

        An empty batch comes every few seconds, so that the caller can send a heartbeat or stop.
        """
        channel, read = live.channel(), sync_to_async(self._read_and_release)
        pause = min(channel.poll_seconds, _NEW_TURN_SECONDS)
        while True:
            yield (batch := await read())
            if batch.has_more:
                continue
            if (root_id := self._active) is None:
                await asyncio.sleep(pause)
                continue
            async with channel.listen(root_id) as receive:
                read_at = 0.0  # Read once more, for what happened before the subscription began.
                while self._active == root_id:
                    left = read_at + pause - time.monotonic()
                    if left <= 0 or batch.has_more or not (heard := self._hear(await receive(left))):
                        batch, read_at = await read(), time.monotonic()
                    else:
                        batch = heard
                    yield batch
                    await asyncio.sleep(_GATHERING_SECONDS)

    def _read_and_release(self) -> Batch:
        try:
            return self.read()
        finally:
            release_connections()

    def _read_turn(self, output: Output, root: Run) -> bool:
        """Add a turn's updates, and return whether that was all of them."""
        if root.turn > output.cursor.latest:
            if not (asked := Run.objects.filter(pk=root.pk).values_list("task", "inputs", "files").first()):
                return True
            output.cursor = replace(output.cursor, latest=root.turn, events={**output.cursor.events, root.turn: 0})
            source = stored.source_of(root, root.turn)
            output.add(TurnStarted, source, task=asked[0], inputs=asked[1], files=references(asked[2]))
        if (after := output.cursor.events[root.turn]) < root.last_event:
            events = list(Event.objects.filter(root=root, number__gt=after)[:BATCH])
            stored.add_events(output, root, events)
            if len(events) == BATCH:
                return False
        if not root.is_finished and root.waiting_for != Run.Wait.THREAD:
            self._read_replies(output, root)
        return True

    def _read_replies(self, output: Output, root: Run) -> None:
        """Add the text of the requests that are in flight at the cursor.

        The channel can still hold text of a request that has ended, and can be ahead of the events that were read.
        """
        position = output.cursor.events[root.turn]
        running = Run.objects.filter(root=root, status=Run.Status.RUNNING).order_by("depth", "created_at")
        runs = {str(run.pk): run for run in running.only("agent", "parent")[:_MOST_DRAFTS]}
        replies = _replies(live.channel().written([run.pk for run in runs.values()])) if runs else []
        if not replies:
            return
        since = Event.objects.filter(root=root, number__gt=min(pieces[0]["after"] for pieces in replies))
        since = since.filter(number__lte=position, kind__in=_ENDS_A_REQUEST, run_id__in=runs).order_by()
        ended = dict(since.values_list("run_id").annotate(Max("number")))
        for pieces in replies:
            run = runs[pieces[0]["run"]]
            if ended.get(run.pk, 0) <= pieces[0]["after"] <= position:
                self._replies[pieces[0]["attempt"]] = (source := stored.source_of(run, root.turn), pieces)
                output.add_reply(source, pieces)

    def _hear(self, messages: list[JSONObject]) -> Batch | None:
        """Return the updates for messages that only continue known replies. Anything else needs the database."""
        if not messages:
            return None
        grown = set()
        for message in messages:
            _, pieces = self._replies.get(message.get("attempt", ""), (None, None))
            if pieces is None or message["order"] > len(pieces):
                return None
            if message["order"] == len(pieces):
                pieces.append(message)
                grown.add(message["attempt"])
        output = Output(self.cursor)
        for attempt in sorted(grown):
            output.add_reply(*self._replies[attempt])
        self.cursor = output.cursor
        return Batch(output.updates, self.cursor)


def _replies(written: Iterable[JSONObject]) -> list[list[JSONObject]]:
    """Group pieces by their reply, each up to its first lost piece. Those of an older release's worker are left out."""
    attempts: dict[str, dict[int, JSONObject]] = defaultdict(dict)
    for piece in written:
        if "after" in piece:
            attempts[piece["attempt"]][piece["order"]] = piece
    whole = ([found[n] for n in takewhile(found.__contains__, range(len(found)))] for found in attempts.values())
    return [pieces for pieces in whole if pieces]

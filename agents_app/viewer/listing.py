"""The list of runs, with one row for each conversation. It reads about as many runs as it shows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import reduce
from operator import or_
from typing import Any
from uuid import UUID

from django.db.models import Count, Max, Min, Q, QuerySet, Sum, prefetch_related_objects
from django.db.models.functions import Coalesce
from django.urls import reverse

from ..models import Run

ROWS = 50
_BATCH = 500
_COLUMNS = (
    *("root", "parent", "thread", "turn", "origin", "agent", "task", "inputs", "provider", "model"),
    *("status", "waiting_for", "error_code", "error_message", "total_cost", "created_at", "account"),
    *("customer", "owner", "shadow", "parent_call"),
)


@dataclass(frozen=True)
class Place:
    """Where a page of the list ends. The id orders the runs that began at the same instant."""

    time: datetime
    run: UUID

    @property
    def older(self) -> Q:
        return Q(created_at__lte=self.time) & (Q(created_at__lt=self.time) | Q(pk__lt=self.run))


@dataclass(frozen=True)
class Row:
    first: Run
    current: Run
    """The turn that is under way, or else the last."""
    turns: int
    latest_at: datetime
    cost: Decimal | None
    match: Run | None = None
    """The newest run that the filters found. It may be an earlier turn, or a sub-agent's."""
    other_matches: int = 0

    @property
    def url(self) -> str:
        if self.turns == 1:
            return self.first.get_absolute_url()
        return reverse("agents_app:conversation", args=[self.first.thread])

    @property
    def shown(self) -> Run:
        """The run whose status, error and model the row shows."""
        return self.match or self.current

    @property
    def time(self) -> datetime:
        return self.match.created_at if self.match else self.latest_at


@dataclass(frozen=True)
class _Hit:
    place: Place
    root: UUID
    thread: str
    """Empty for a run that is no turn of a conversation, and so has a row of its own."""

    @property
    def key(self) -> str | UUID:
        return self.thread or self.root


def page_of(found: QuerySet[Run], after: Place | None, *, is_filtered: bool) -> tuple[list[Row], Place | None]:
    """Return the conversations that these runs belong to, newest run first, and where the next page begins."""
    hits: dict[str | UUID, _Hit] = {}
    for hit in _hits(found, after):
        hits.setdefault(hit.key, hit)
        if len(hits) > ROWS:
            break
    listed = list(hits.values())[:ROWS]
    return _rows(found, listed, is_filtered), listed[-1].place if len(hits) > ROWS else None


def _hits(found: QuerySet[Run], after: Place | None) -> Iterator[_Hit]:
    """Yield the runs, newest first, except those of conversations that an earlier page has shown."""
    newest = found.order_by("-created_at", "-pk").values_list("created_at", "pk", "root", "root__thread", "root__turn")
    place = after
    while True:
        batch = [
            _Hit(Place(time, pk), root, thread if turn else "")
            for time, pk, root, thread, turn in (newest.filter(place.older) if place else newest)[:_BATCH]
        ]
        seen = _counts(found.exclude(after.older), batch) if after else {}
        yield from (hit for hit in batch if hit.key not in seen)
        if len(batch) < _BATCH:
            return
        place = batch[-1].place


def _counts(found: QuerySet[Run], hits: list[_Hit]) -> dict[str | UUID, int]:
    """Count the runs in each of these hits' conversations."""
    threads, alone = {hit.thread for hit in hits if hit.thread}, {hit.root for hit in hits if not hit.thread}
    in_threads = found.filter(root__thread__in=threads, root__turn__gt=0).order_by().values_list("root__thread")
    in_trees = found.filter(root__in=alone).order_by().values_list("root")
    return dict([*in_threads.annotate(Count("pk")), *in_trees.annotate(Count("pk"))])


def _rows(found: QuerySet[Run], hits: list[_Hit], is_filtered: bool) -> list[Row]:
    # All turns of a thread have one owner and one account, so whoever sees one of them may see the rest.
    sums = _sums([hit.thread for hit in hits if hit.thread])
    threads_by_turn = defaultdict(set)
    for thread, each in sums.items():
        threads_by_turn[each["first"]].add(thread)
        threads_by_turn[each["current"]].add(thread)
    ends = [Q(thread__in=threads, turn=turn) for turn, threads in threads_by_turn.items()]
    named = Q(pk__in=[pk for hit in hits for pk in (hit.root, hit.place.run)])
    runs = {run.pk: run for run in Run.objects.filter(reduce(or_, ends, named)).order_by().only(*_COLUMNS)}
    prefetch_related_objects([run for run in runs.values() if run.customer], "owner")
    turns = {(run.thread, run.turn): run for run in runs.values()}
    # Drafts have the task of their run, so they would be counted as further matches of every search.
    counts = _counts(found.filter(shadow=""), hits) if is_filtered else {}
    # A sub-agent is newer than the turn that called it. If both match, the turn says more.
    matching = set(found.filter(pk__in=[hit.root for hit in hits]).values_list("pk", flat=True)) if counts else set()
    rows = []
    for hit in hits:
        if not (hit.root in runs and hit.place.run in runs):
            continue  # It was pruned a moment ago.
        root = runs[hit.root]
        match = (root if hit.root in matching else runs[hit.place.run]) if is_filtered else None
        others = max(counts.get(hit.key, 0) - (0 if match and match.shadow else 1), 0)
        if total := sums.get(hit.thread):
            first, current = (turns.get((hit.thread, total[end]), root) for end in ("first", "current"))
            cost = total["spent"] if total["priced"] == total["turns"] else None
            rows.append(Row(first, current, total["turns"], total["latest_at"], cost, match, others))
        else:
            rows.append(Row(root, root, 1, root.created_at, root.total_cost, match, others))
    return rows


def _sums(threads: list[str]) -> dict[str, Any]:
    turns = Run.objects.filter(thread__in=threads, turn__gt=0).order_by().values("thread")
    sums = turns.annotate(
        turns=Count("pk"),
        first=Min("turn"),
        current=Coalesce(Min("turn", filter=Q(finished_at=None)), Max("turn")),
        latest_at=Max("created_at"),
        spent=Sum("total_cost"),
        priced=Count("total_cost"),
    )
    return {each["thread"]: each for each in sums}

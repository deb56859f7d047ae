"""The one lock per run tree. Every change to a run happens under it, and never across other I/O."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db import connection, models, transaction
from django.db.models import F
from django.db.models.functions import Now
from django.dispatch import Signal

from ..models import Allowance, Event, Run
from . import dispatch, live
from .database import short_transaction

_PAYLOADS = ("task", "inputs", "output", "pins", "instructions")
_WORKING = models.Q(status=Run.Status.RUNNING) | models.Q(waiting_for__in=[Run.Wait.RETRY, Run.Wait.BUDGET])


class TreeBusy(Exception):
    """Another transaction holds the lock, and the caller chose not to wait."""


class Tree:
    def __init__(self, root: Run, now: datetime) -> None:
        self.root = root
        self.now = now
        """The database's time, which is the only clock that all workers share."""
        self._runs = {root.pk: root}
        self._events: list[Event] = []
        self._to_wake: list[UUID] = []

    def run(self, run_id: UUID) -> Run:
        """One object per run, so that every part of a transition sees the others' changes."""
        if run_id not in self._runs:
            self._runs[run_id] = Run.objects.defer(*_PAYLOADS).get(pk=run_id, root=self.root)
        return self._runs[run_id]

    def runs(self, **filters: Any) -> list[Run]:
        found = Run.objects.defer(*_PAYLOADS).filter(root=self.root, **filters).order_by("created_at")
        return [self._runs.setdefault(run.pk, run) for run in found]

    def lineage(self, run: Run) -> list[Run]:
        """The run and its ancestors, nearest first."""
        return [run, *self.lineage(self.run(run.parent_id))] if run.parent_id else [run]

    @cached_property
    def allowances(self) -> dict[int, Allowance]:
        return Allowance.objects.filter(root=self.root).in_bulk()

    def after(self, seconds: float) -> datetime:
        return self.now + timedelta(seconds=seconds)

    def update(self, row: models.Model, **values: Any) -> None:
        for name, value in values.items():
            setattr(row, name, value)
        type(row)._base_manager.filter(pk=row.pk).update(**values)

    def spend(self, allowance: Allowance, tokens: int, cost: Decimal) -> None:
        self.update(allowance, tokens=allowance.tokens + tokens, cost=allowance.cost + cost)

    def emit(self, run_id: UUID, kind: str, **details: Any) -> None:
        number = self.root.last_event + len(self._events) + 1
        self._events.append(
            Event(root=self.root, number=number, run_id=run_id, kind=kind, created_at=self.now, **details)
        )

    def wake(self, run: Run) -> None:
        self._to_wake.append(run.pk)

    def announce(self, signal: Signal, **details: Any) -> None:
        if not self.root.trial_id:  # A receiver may well have side effects.
            transaction.on_commit(lambda: signal.send_robust(sender=Run, **details), robust=True)

    def close(self) -> None:
        if self.root.has_clocks and any(event.kind == Event.Kind.RUN for event in self._events):
            self._keep_time()
        if self._events:
            Event.objects.bulk_create(self._events)
            self.update(self.root, last_event=self._events[-1].number)
            transaction.on_commit(lambda: live.channel().wake(self.root.pk), robust=True)
        transaction.on_commit(lambda: dispatch.wake(self._to_wake), robust=True)

    def _keep_time(self) -> None:
        """A clock runs while any run under it works. So it stops when they all wait for a person."""
        queued = models.Q(status=Run.Status.QUEUED) & ~models.Q(parent=None, started_at=None)
        working = Run.objects.filter(_WORKING | queued, root=self.root).values_list("allowances", flat=True)
        ticking = {allowance_id for ids in working for allowance_id in ids}
        for allowance in self.allowances.values():
            if allowance.pk in ticking and allowance.seconds_left is not None and allowance.deadline is None:
                self.update(allowance, deadline=self.after(allowance.seconds_left))
            elif allowance.pk not in ticking and allowance.deadline is not None:
                self.update(allowance, deadline=None, seconds_left=(allowance.deadline - self.now).total_seconds())


@contextmanager
def locked(root_id: UUID, *, wait: bool = True) -> Iterator[Tree]:
    with short_transaction():
        roots = Run.objects.filter(pk=root_id).order_by()
        features = connection.features
        if features.has_select_for_update:
            roots = roots.select_for_update(no_key=features.has_select_for_no_key_update, skip_locked=not wait)
        else:
            # SQLite locks on the first write. Reading first would fail at once if another writer got there.
            roots.update(last_event=F("last_event"))
        try:
            root = roots.defer(*_PAYLOADS).annotate(now=Now()).get()
        except Run.DoesNotExist:
            if wait:
                raise
            raise TreeBusy from None
        tree = Tree(root, root.now)
        yield tree
        tree.close()

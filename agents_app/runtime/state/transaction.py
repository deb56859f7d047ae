"""The transaction that locks a run tree. Every change to a run is made under that lock, with no other I/O."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connection, models, transaction
from django.db.models import F
from django.db.models.functions import Now
from django.dispatch import Signal
from django.utils.functional import cached_property

from ...models import AccountLimit, Allowance, Event, ProviderPace, Run, ToolDefinition, Webhook
from ..infra import live, wakeups
from ..infra.batched_sql import CompiledQuery, Writes
from ..infra.db import idle_limit
from .policy import policy_of

PAYLOADS = ("task", "inputs", "output", "pins", "instructions")
SWITCHES = {
    "any_off": models.Exists(ToolDefinition.objects.filter(is_active=False)),
    "any_hook": models.Exists(Webhook.objects.all()),
    "any_slowed": models.Exists(ProviderPace.objects.filter(slowed_until__gt=Now())),
    "any_limit": models.Exists(AccountLimit.objects.filter(account=models.OuterRef("account"))),
}
_NOTICEABLE_WAIT = 0.1
_WORKING = models.Q(status=Run.Status.RUNNING) | models.Q(waiting_for__in=[Run.Wait.RETRY, Run.Wait.BUDGET])


class TreeBusy(Exception):
    """Another transaction holds the lock, and the caller chose not to wait."""


class Tree:
    """A root run and its descendants, inside the transaction that holds their lock."""

    def __init__(self, root: Any) -> None:
        self.root: Run = root
        self.any_tool_is_off: bool = root.any_off
        self.has_webhooks: bool = root.any_hook
        self.any_model_is_slowed: bool = root.any_slowed
        self.has_account_limit: bool = root.any_limit
        """These are read by the locking query, which usually saves a query for each."""
        self.now: datetime = root.now
        """The database's time, which is the only clock that all workers share."""
        self.read_at = time.monotonic()
        """This process's clock when `now` was read."""
        self.is_being_erased = False
        """If set, nobody is told that its runs have ended."""
        self.writes = Writes()
        self.insert, self.update = self.writes.insert, self.writes.update
        self._runs: dict[UUID, Run] = {root.pk: root}
        self._events: list[Event] = []
        self._to_wake: list[UUID] = []

    def run(self, run_id: UUID) -> Run:
        """Load a run of this tree.

        Each has one shared instance, so that all code in the transaction sees its changes.
        """
        if run_id not in self._runs:
            [self._runs[run_id]] = _RUN(run_id)
        return self._runs[run_id]

    def runs(self, *conditions: models.Q, **filters: Any) -> list[Run]:
        found = Run.objects.defer(*PAYLOADS).filter(*conditions, root=self.root, **filters).order_by("created_at")
        return [self._runs.setdefault(run.pk, run) for run in found]

    def budget_users(self) -> list[Run]:
        """The runs that have reserved part of a budget, or that wait to."""
        return self.runs(models.Q(reserved_tokens__gt=0) | models.Q(waiting_for=Run.Wait.BUDGET))

    def standings_far_from_limits(self) -> list[Any] | None:
        """The account's standings, if the commit itself will check that it is far from its limits.

        None means that the caller must lock the account and look.
        """
        return None

    def lineage(self, run: Run) -> list[Run]:
        """The run and its ancestors, nearest first."""
        return [run, *self.lineage(self.run(run.parent_id))] if run.parent_id else [run]

    @cached_property
    def allowances(self) -> dict[int, Allowance]:
        return {allowance.pk: allowance for allowance in _ALLOWANCES(self.root.pk)}

    def after(self, seconds: float) -> datetime:
        return self.now + timedelta(seconds=seconds)

    def spend(self, allowance: Allowance, tokens: int, cost: Decimal) -> None:
        self.update(allowance, tokens=allowance.tokens + tokens, cost=allowance.cost + cost)

    def emit(self, run_id: UUID, kind: str, **details: Any) -> None:
        """Add an event, which tells pages and API clients what changed."""
        event = Event(
            root_id=self.root.pk,
            number=self.root.last_event + 1,
            run_id=run_id,
            kind=kind,
            created_at=self.now,
            **details,
        )
        self._events.append(self.insert(event))
        self.update(self.root, last_event=event.number)

    def wake(self, run: Run) -> None:
        """Wake a worker after the commit, unless the tree's caller is executing it."""
        if not (self.root.inline_until and self.root.inline_until > self.now):
            self._to_wake.append(run.pk)

    def send_signal(self, signal: Signal, run: Run, **details: Any) -> None:
        if policy_of(run).notifies:
            transaction.on_commit(lambda: signal.send_robust(sender=Run, run=run, **details), robust=True)

    def close(self) -> None:
        if self.root.has_clocks and any(event.kind == Event.Kind.RUN for event in self._events):
            self._update_clocks()
        if self._events:
            transaction.on_commit(lambda: live.channel().wake(self.root.pk), robust=True)
        if self._to_wake:
            transaction.on_commit(lambda: wakeups.wake(self._to_wake), robust=True)

    def _update_clocks(self) -> None:
        """Start or pause each time limit.

        A limit counts down only while some run under it is working. Waiting for a person, a worker or a turn at the
        provider costs no time.
        """
        working = Run.objects.filter(_WORKING, root=self.root).values_list("allowances", flat=True)
        ticking = {allowance_id for ids in working for allowance_id in ids}
        for allowance in self.allowances.values():
            if allowance.pk in ticking and allowance.seconds_left is not None and allowance.deadline is None:
                self.update(allowance, deadline=self.after(allowance.seconds_left))
            elif allowance.pk not in ticking and allowance.deadline is not None:
                self.update(allowance, deadline=None, seconds_left=(allowance.deadline - self.now).total_seconds())


def as_roots(runs: models.QuerySet[Run]) -> models.QuerySet[Run]:
    """Select what a `Tree` is made from."""
    return runs.order_by().defer(*PAYLOADS).annotate(now=Now(), **SWITCHES)


@cache
def switches_sql() -> str:
    """Return the `SWITCHES` as PostgreSQL's expressions, for a statement that reads the table of runs."""
    compiler: Any = as_roots(Run.objects.all()).query.get_compiler(DEFAULT_DB_ALIAS)
    compiled = (compiler.compile(compiler.query.annotations[name]) for name in SWITCHES)
    return ", ".join(connection.ops.compose_sql(*each) for each in compiled)  # type: ignore[attr-defined]


def _roots(root_id: UUID, wait: bool) -> models.QuerySet[Run]:
    no_key = connection.features.has_select_for_no_key_update
    return as_roots(Run.objects.filter(pk=root_id)).select_for_update(no_key=no_key, skip_locked=not wait)


_ROOT = {wait: CompiledQuery(partial(_roots, wait=wait)) for wait in (True, False)}
_RUN = CompiledQuery(lambda pk: Run.objects.filter(pk=pk).order_by().defer(*PAYLOADS))
_ALLOWANCES = CompiledQuery(lambda pk: Allowance.objects.filter(root=pk))


@contextmanager
def locked(root_id: UUID, *, wait: bool = True, savepoint: bool = True) -> Iterator[Tree]:
    """Open a transaction and lock the tree, by locking the row of its root run. `savepoint` is as for `atomic`."""
    opening = idle_limit()
    with transaction.atomic(savepoint=savepoint):
        if not connection.features.has_select_for_update:
            # SQLite has no row locks, so take its write lock first. Upgrading from a read would fail if it is
            # contended.
            Run.objects.filter(pk=root_id).update(last_event=F("last_event"))
        asked = time.monotonic()
        found = _ROOT[wait](root_id, *opening)
        if found and time.monotonic() - asked > _NOTICEABLE_WAIT:
            # The timestamp predates the wait for the lock. Read it again, or leases expire early.
            found = _ROOT[wait](root_id)
        if not found:
            raise Run.DoesNotExist if wait else TreeBusy
        tree = Tree(found[0])
        with tree.writes.batched():
            yield tree
            tree.close()

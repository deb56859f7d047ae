"""The queue of runs, from which a worker claims the most deserving."""

import time
import zlib
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Now

from .... import conf
from ....core.priority import BULK, INTERACTIVE
from ....models import Run
from ...infra import wakeups
from ...infra.batched_sql import Statement, send
from ...infra.db import short_transaction
from .. import leases
from ..fair_order import FairOrder, running
from ..leases import Lease
from ..transaction import TreeBusy, locked
from . import in_one_statement

order = FairOrder()
lacking: set[str] = set()
"""The versions of agents that this process has found it has no code for."""
_TRIES_AT_A_BUSY_TREE = 10
# A run that was queued more recently than this probably has a message on its way.
_DELIVERY = timedelta(seconds=0.5)


@dataclass(frozen=True)
class Slots:
    """A worker, and how many runs it can execute at once."""

    worker: str
    count: int

    def free(self) -> int:
        return max(self.count - running().filter(worker=self.worker).count(), 0)

    def free_for_bulk(self) -> int:
        """Bulk runs leave a quarter of the slots, and at least one of two, to more urgent work."""
        allowed = max(self.count - max(self.count // 4, 1), 1)
        return max(allowed - running().filter(worker=self.worker, priority=BULK).count(), 0)


class _Lacks(NamedTuple):
    """All that the queue's queries depend on. They are built once, because that takes longer than running them."""

    versions: tuple[str, ...]
    patience: float

    @classmethod
    def now(cls) -> "_Lacks":
        return cls(tuple(lacking), conf.config().deploy_wait_seconds if lacking else 0)


def claim_next(slots: Slots | None = None) -> Lease | None:
    """Take the most deserving queued run that this worker may have."""
    if connection.vendor == "postgresql":
        worker, priorities = slots.worker if slots else "", order.priorities()
        try:
            return in_one_statement.claim(order, priorities, _claimable_sql(_Lacks.now()), worker)
        except in_one_statement.NotPlain as first:
            run_id, root_id = first.run_id, first.root_id
        if run_id and root_id:
            # If another slot gets there first, look again below, with a lock that keeps the slots apart.
            with suppress(TreeBusy), locked(root_id, wait=False) as tree:
                if lease := leases.take(tree, run := tree.run(run_id), worker):
                    order.served_first(run, priorities)
                    return lease
    for priority, group in order.groups(_claimable(_Lacks.now())):
        if priority == BULK and slots and not slots.free_for_bulk():
            continue
        if lease := _claim_first(group, slots):
            return lease
    return None


def wake_for_more(slots: Slots, most: int) -> None:
    """Make sure that the broker holds messages for up to `most` runs that this worker could take.

    This covers every message that was lost, or that reached a worker which could not use it.
    """
    found = _undelivered(most)
    bulk = [pk for pk, priority in found if priority == BULK]
    wakeups.top_up([pk for pk, priority in found if priority != BULK] + (bulk and bulk[: slots.free_for_bulk()]))


def interactive_run_waits() -> bool:
    return bool(_undelivered(1, INTERACTIVE))


def _undelivered(most: int, priority: str = "") -> list[tuple[UUID, str]]:
    """Return the id and the priority of runs whose message should have arrived by now, the bulk ones last."""
    sql, values = _undelivered_sql(_Lacks.now(), priority, connection.vendor)
    return [(UUID(str(row[0])), row[1]) for row in send([(f"{sql} LIMIT %s", [*values, most])], fetch=True)]


@lru_cache(maxsize=8)
def _undelivered_sql(lacks: _Lacks, priority: str, vendor: str) -> Statement:
    """`vendor` only keys the cache."""
    runs = _claimable(lacks).filter(queued_at__lt=Now() - _DELIVERY)
    runs = runs.filter(priority=priority) if priority else runs
    # This order follows the index, and "bulk" is last in it.
    sql, values = runs.order_by("-priority").values_list("pk", "priority").query.sql_with_params()
    return sql, list(values)


@lru_cache(maxsize=8)
def _claimable(lacks: _Lacks) -> QuerySet[Run]:
    inline = Run.objects.filter(inline_until__gt=Now()).values("pk")
    queued = Run.objects.filter(status=Run.Status.QUEUED).exclude(root__in=inline).order_by()
    if not lacks.versions:
        return queued
    # Claim a run whose code is missing once, to give it its notice, and again when its time is up, to fail it.
    return queued.exclude(version__in=lacks.versions, missing_since__gt=Now() - timedelta(seconds=lacks.patience))


@lru_cache(maxsize=8)
def _claimable_sql(lacks: _Lacks) -> Statement:
    sql, values = _claimable(lacks).values(*in_one_statement.COLUMNS).query.sql_with_params()
    return sql, list(values)


def _claim_first(group: QuerySet[Run], slots: Slots | None) -> Lease | None:
    has_row_locks = connection.features.has_select_for_update
    heads = group.values_list("pk", "root_id")
    if has_row_locks:
        heads = heads.select_for_update(skip_locked=True, no_key=True)
    tries = 0
    while True:
        try:
            with short_transaction() if has_row_locks else nullcontext():
                if (head := heads.first()) is None:
                    return None
                # Never wait here. The holder of the tree's lock may want the row that was just locked.
                with locked(head[1], wait=False) as tree:
                    run = tree.run(head[0])
                    if run.priority == BULK and slots and not _has_room_for_bulk(slots):
                        return None
                    if lease := leases.take(tree, run, slots.worker if slots else ""):
                        order.served(run)
                        return lease
        except TreeBusy:
            tries += 1
            if head and tries % _TRIES_AT_A_BUSY_TREE == 0:
                heads = heads.exclude(root=head[1])
            time.sleep(0.01)


def _has_room_for_bulk(slots: Slots) -> bool:
    """Count one claim at a time, or all of a worker's slots could see room at once. SQLite has one writer anyway."""
    if connection.vendor == "postgresql":
        send([("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(f"agents_app {slots.worker}".encode())])])
    return slots.free_for_bulk() > 0

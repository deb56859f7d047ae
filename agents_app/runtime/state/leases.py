"""Leases, which give a run to one worker at a time.

Claiming a run increments its `epoch`. Every later write checks the epoch, so a worker that lost the run cannot write.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeVar
from uuid import UUID

from django.db import connection
from django.db.models import Q
from django.db.models.functions import Now

from ... import conf, signals
from ...models import Event, Run, Step
from ..infra import background
from ..infra.batched_sql import CompiledQuery
from ..infra.db import despite_outage, short_transaction, threads_share_data
from .transaction import Tree, locked

T = TypeVar("T")
OWN_WORK_SECONDS = 60
"""How long a worker may take over anything that has no timeout of its own, such as loading a run or a commit."""


class LeaseLost(Exception):
    """The run was cancelled, ran out of time, or went to another worker."""


@dataclass(eq=False)
class Lease:
    run_id: UUID
    root_id: UUID
    epoch: int
    lost: threading.Event = field(default_factory=threading.Event)
    busy_until: float = 0.0
    run: Run | None = None
    """The whole row as the claim left it, if the claim has read it. It then has what a `Tree` is made from."""
    only_step: Step | None = None
    """The task's step, if the claim has seen that the run has no other."""
    is_untouched: bool = False
    """Whether the run is new, and no receiver of `run_started` has had the chance to stop it."""
    taken_at: float = field(default_factory=time.monotonic)

    def keep_for(self, seconds: float) -> None:
        """Let the heartbeat renew the lease for this long. A run that hangs for longer goes to another worker."""
        self.busy_until = time.monotonic() + seconds


_STATE = CompiledQuery(lambda pk: Run.objects.filter(pk=pk).order_by().only("root", "status", "epoch"))


def claim(run_id: UUID) -> Lease | None:
    """Take this one run, whatever its place in the queue. Return None if it is not queued."""
    if not (found := _STATE(run_id)) or found[0].status != Run.Status.QUEUED:
        return None
    with locked(found[0].root_id) as tree:
        return take(tree, tree.run(run_id))


def take(tree: Tree, run: Run, worker: str = "") -> Lease | None:
    """Give the run to this worker. Return None if another had the lock first, and took it."""
    if run.status != Run.Status.QUEUED:
        return None
    due_at = tree.after(conf.config().lease_seconds)
    tree.update(run, status=Run.Status.RUNNING, epoch=run.epoch + 1, due_at=due_at, worker=worker)
    tree.emit(run.pk, Event.Kind.RUN, status=run.status)
    if run.started_at is None:
        tree.update(run, started_at=tree.now)
        tree.send_signal(signals.run_started, run=run)
    return Lease(run.pk, tree.root.pk, run.epoch)


def confirm(lease: Lease) -> None:
    """Raise LeaseLost unless this worker still holds the run. It takes no lock."""
    if not any(run.epoch == lease.epoch for run in _STATE(lease.run_id)):
        raise LeaseLost


def patiently(lease: Lease, work: Callable[[], T]) -> T:
    """Do work that needs the database, and keep the lease while waiting for the database to come back."""

    def attempt() -> T:
        lease.keep_for(OWN_WORK_SECONDS)
        return work()

    return despite_outage(attempt)


@contextmanager
def fenced(lease: Lease) -> Iterator[tuple[Tree, Run]]:
    """Lock the run's tree, and raise LeaseLost unless this worker still holds the run."""
    with locked(lease.root_id) as tree:
        run = tree.run(lease.run_id)
        if run.epoch != lease.epoch or run.status != Run.Status.RUNNING:
            raise LeaseLost
        yield tree, run


def _beat_seconds() -> float:
    return min(conf.config().lease_seconds / 4, 1.0)


class _Heartbeat:
    """Renews all of this process's leases, from one thread and in one transaction."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._held: set[Lease] = set()
        self._stop = threading.Event()

    @property
    def is_idle(self) -> bool:
        return not self._held

    @contextmanager
    def keeping(self, lease: Lease) -> Iterator[None]:
        lease.keep_for(OWN_WORK_SECONDS)
        if not threads_share_data():
            yield
            return
        with self._lock:
            if not self._held:
                self._stop = threading.Event()
                background.repeat("heartbeat", self._beat, _beat_seconds, self._stop)
            self._held.add(lease)
        try:
            yield
        finally:
            with self._lock:
                self._held.discard(lease)
                if not self._held:
                    self._stop.set()

    def _beat(self) -> None:
        with self._lock:
            held = list(self._held)
        running = Run.objects.filter(pk__in=[lease.run_id for lease in held], status=Run.Status.RUNNING).order_by()
        # Leave a fresh lease alone, because a write to the run's row makes its next commit take the lock.
        is_aging = Q(due_at__lt=Now() + timedelta(seconds=conf.config().lease_seconds * 3 / 4 + _beat_seconds()))
        found = list(running.annotate(is_aging=is_aging).values_list("pk", "epoch", "is_aging"))
        current = {(run_id, epoch) for run_id, epoch, _ in found}
        for lease in held:
            if (lease.run_id, lease.epoch) not in current:
                lease.lost.set()
        wanted = {(lease.run_id, lease.epoch) for lease in held if lease.busy_until > time.monotonic()}
        wanted &= {(run_id, epoch) for run_id, epoch, aging in found if aging}
        if wanted:
            with short_transaction():
                if connection.features.has_select_for_update:
                    # Skip locked rows, so that one busy tree does not delay the other leases.
                    no_key = connection.features.has_select_for_no_key_update
                    current = set(running.select_for_update(skip_locked=True, no_key=no_key).values_list("pk", "epoch"))
                due_at = Now() + timedelta(seconds=conf.config().lease_seconds)
                running.filter(pk__in=[run_id for run_id, _ in wanted & current]).update(due_at=due_at)


heartbeat = _Heartbeat()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=heartbeat.reset)

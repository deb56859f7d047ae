"""Executing a run's tree in the calling process."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Exists, Q, QuerySet
from django.db.models.functions import Now

from .. import conf
from ..core.errors import InvalidRequest
from ..models import Run
from ..runtime.control import ledger_totals
from ..runtime.engine import loop
from ..runtime.history import conversations
from ..runtime.infra import background, wakeups, worker_health
from ..runtime.infra.db import release_pooled_connection, threads_share_data
from ..runtime.state.account_limits import reservations
from . import callbacks, sweeper

transaction_allowed: ContextVar[bool] = ContextVar("transaction_allowed", default=False)
MAX_THREADS = 32
_POLL_SECONDS, _POLL_SECONDS_IN_A_TRIAL = 0.05, 1


@contextmanager
def without_workers() -> Iterator[None]:
    """Runs that are started in this block are left alone by workers, because the caller will drive them."""
    if connection.in_atomic_block and not transaction_allowed.get():
        raise InvalidRequest(
            "A run cannot be executed inside a transaction: a rollback would erase the record of its side effects. "
            "Use runs.start(), or agents_app.testing.allow_transaction() in a test."
        )
    with _starting_inline(True):
        yield


def drive(root_id: UUID, on_progress: Callable[[], None] = lambda: None, poll: float = _POLL_SECONDS) -> None:
    """Execute the tree until it has finished, or until all that is left waits for a person."""
    root = Run.objects.filter(pk=root_id)
    # A run that a tool or a signal's receiver starts is a tree of its own, which workers must execute.
    with _starting_inline(False):
        try:
            _drive(root, on_progress, poll)
        finally:
            with suppress(DatabaseError):
                root.update(inline_until=None)
                # A site that only executes runs inline has no worker to do this.
                ledger_totals.keep_up()
        callbacks.call_here(root_id)
    _audit_without_workers(root_id)


def drive_case(root_id: UUID) -> None:
    """Like `drive`, for one of the many trees of a trial. Watching a tree costs more than a short run does."""
    root = Run.objects.filter(pk=root_id)
    # Only the watch enforces a time limit.
    if root.filter(has_clocks=False).exists():
        with _starting_inline(False):
            loop.advance(root_id, is_inline=True)
    if not root.exclude(finished_at=None).update(inline_until=None):
        drive(root_id, poll=_POLL_SECONDS_IN_A_TRIAL)


def _audit_without_workers(root_id: UUID) -> None:
    """Execute the tree's audits here if there is no worker, or a cascade that has turned bad would never be stopped."""
    audits = Run.objects.filter(origin__root=root_id, shadow=Run.Shadow.AUDIT, status=Run.Status.QUEUED)
    for audit_id in list(audits.values_list("pk", flat=True)):
        if not worker_health.worker_alive():
            drive(audit_id)


@contextmanager
def _starting_inline(value: bool) -> Iterator[None]:
    token = wakeups.inline.set(value)
    try:
        yield
    finally:
        wakeups.inline.reset(token)


def _drive(root: QuerySet[Run], on_progress: Callable[[], None], poll: float) -> None:
    if (ids := root.values_list("pk", "thread", "account").first()) is None:  # It has been erased.
        return
    root_id, thread_id, account = ids
    active: dict[UUID, threading.Thread] = {}
    changed, lease, renew_at = threading.Event(), conf.config().lease_seconds, 0.0
    while True:
        changed.clear()
        if time.monotonic() >= renew_at:
            # If this process dies, the claim on the tree runs out, and workers take over.
            root.update(inline_until=Now() + timedelta(seconds=lease))
            renew_at = time.monotonic() + lease / 4
        active = {run_id: thread for run_id, thread in active.items() if thread.is_alive()}
        sweeper.sweep(root_id)
        found = _movable(root_id, thread_id)
        on_progress()
        if not found:
            break
        if account and any(status == Run.Status.WAITING for _, status in found):
            reservations.keep_up()
        queued = [run_id for run_id, status in found if status == Run.Status.QUEUED and run_id not in active]
        if queued and not threads_share_data():
            loop.advance(queued[0], is_inline=True)
            continue
        # The threads need connections, and a small pool has none to spare for a caller that only waits.
        release_pooled_connection()
        for run_id in queued[: MAX_THREADS - len(active)]:
            active[run_id] = background.spawn(f"run {run_id}", partial(_advance, run_id, changed))
        changed.wait(poll)
    release_pooled_connection()
    # Give signal receivers a moment to finish, but do not wait long for an abandoned request.
    patience = time.monotonic() + 2
    for thread in active.values():
        thread.join(max(patience - time.monotonic(), 0))


def _movable(root_id: UUID, thread_id: str) -> list[tuple[UUID, str]]:
    """Return the id and the status of the tree's runs that will move without a person."""
    moving = Q(due_at__isnull=False) | Q(waiting_for__in=[Run.Wait.PACING, Run.Wait.ACCOUNT])
    # A turn that waits for an earlier one counts, unless nothing on the thread can move.
    on_thread = Run.objects.filter(moving, root__thread=thread_id).exclude(waiting_for=Run.Wait.THREAD)
    next_up = conversations.unblocked_turns().filter(thread=thread_id)
    follows = Q(waiting_for=Run.Wait.THREAD) & (Exists(on_thread) | Exists(next_up))
    movable = Run.objects.filter((moving & ~Q(waiting_for=Run.Wait.THREAD)) | follows, root_id=root_id)
    return list(movable.order_by("created_at").values_list("pk", "status"))


def _advance(run_id: UUID, changed: threading.Event) -> None:
    try:
        loop.advance(run_id, is_inline=True)
    finally:
        changed.set()

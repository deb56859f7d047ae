"""Executing a run's tree in the calling process."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from uuid import UUID

from django.db import connection

from ..core.errors import InvalidRequest
from ..models import Run
from ..runtime.engine import loop
from ..runtime.infra import background, wakeups
from ..runtime.infra.db import threads_share_data
from . import sweeper

transaction_allowed: ContextVar[bool] = ContextVar("transaction_allowed", default=False)
_POLL_SECONDS = 0.05


@contextmanager
def without_workers() -> Iterator[None]:
    """Runs that are queued in this block wake no worker, because the caller will drive them."""
    if connection.in_atomic_block and not transaction_allowed.get():
        raise InvalidRequest(
            "A run cannot be executed inside a transaction: a rollback would erase the record of its side effects. "
            "Use runs.start(), or agents_app.testing.allow_transaction() in a test."
        )
    token = wakeups.inline.set(True)
    try:
        yield
    finally:
        wakeups.inline.reset(token)


def drive(root_id: UUID, on_progress: Callable[[], None] = lambda: None) -> None:
    """Execute the tree until it has finished, or until all that is left waits for a person."""
    active: dict[UUID, threading.Thread] = {}
    changed = threading.Event()
    thread_id = Run.objects.values_list("thread", flat=True).get(pk=root_id)
    while True:
        changed.clear()
        active = {run_id: thread for run_id, thread in active.items() if thread.is_alive()}
        sweeper.sweep(root_id)
        movable = Run.objects.filter(root_id=root_id, due_at__isnull=False).order_by("created_at")
        # If nothing else on the thread can move, an earlier turn is waiting for a person. Stop waiting for it.
        if (
            not Run.objects.filter(root__thread=thread_id, due_at__isnull=False)
            .exclude(waiting_for=Run.Wait.THREAD)
            .exists()
        ):
            movable = movable.exclude(waiting_for=Run.Wait.THREAD)
        found = list(movable.values_list("pk", "status"))
        on_progress()
        if not found:
            break
        queued = [run_id for run_id, status in found if status == Run.Status.QUEUED and run_id not in active]
        if queued and not threads_share_data():
            loop.advance(queued[0])
            continue
        for run_id in queued:
            active[run_id] = background.spawn(f"run {run_id}", partial(_advance, run_id, changed))
        changed.wait(_POLL_SECONDS)
    # Give signal receivers a moment to finish, but do not wait long for an abandoned request.
    patience = time.monotonic() + 2
    for thread in active.values():
        thread.join(max(patience - time.monotonic(), 0))


def _advance(run_id: UUID, changed: threading.Event) -> None:
    try:
        loop.advance(run_id)
    finally:
        changed.set()

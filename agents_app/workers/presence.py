"""Each worker's background loop. It reports that the worker is alive, sweeps, empties the outbox and looks for work."""

import logging
import os
import socket
import threading
import time
from datetime import timedelta
from typing import Any
from uuid import uuid4

from celery import Celery
from celery.concurrency import solo
from django.db import Error as DatabaseError
from django.db.models.functions import Now

from .. import conf, webhooks
from ..models import Callback, Delivery, Run, Worker
from ..runtime.engine import loop
from ..runtime.infra import background, own_connections, wakeups
from ..runtime.infra.any_rows import AnyRows
from ..runtime.infra.db import is_outage
from ..runtime.state import run_queue
from . import callbacks, sweeper

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 0.5
FEW_SLOTS = 8
_CHECK_IN_SECONDS = 3
# After the database was away, every lease looks expired. Living workers get this long to renew theirs.
_GRACE_SECONDS = 3
_adopted: tuple[str, Any] | None = None
_look = AnyRows(
    lambda: {
        "deliveries": Delivery.objects.filter(due_at__lte=Now()).order_by("due_at"),
        "callbacks": Callback.objects.filter(due_at__lte=Now()).order_by("due_at"),
        "queued": Run.objects.filter(status=Run.Status.QUEUED).order_by("priority"),
    }
)


def adopt(controller: Any) -> None:
    """Name Celery's worker. Call it before the pool forks, so that all of its processes share the name."""
    global _adopted
    # The last part tells a restarted container from its predecessor, which had the same host name and process id.
    _adopted = f"{socket.gethostname()[:150]}:{os.getpid()}:{uuid4().hex[:6]}", controller
    own_connections.in_worker = True


def slots() -> run_queue.Slots | None:
    """Return the slots of the worker that this process belongs to, if it belongs to one."""
    if _adopted is None:
        return None
    name, controller = _adopted
    most = controller.max_concurrency or controller.concurrency  # The first is set by --autoscale.
    return run_queue.Slots(name, 1 if issubclass(controller.pool_cls, solo.TaskPool) else most)


class Presence:
    def __init__(self, app: Celery, own: run_queue.Slots) -> None:
        self.slots = own
        self._next_check_in = 0.0
        self._reachable_since: float | None = None
        self._stop = threading.Event()
        self._callers = callbacks.Callers()
        if own.count < FEW_SLOTS:
            logger.warning(
                "This worker can execute only %d runs at once. Try --pool threads --concurrency 32.", own.count
            )
        loop.drain(False)
        wakeups.local_app = app
        self._thread = background.repeat("sweep", self._tick, self._interval, self._stop)

    def leave(self) -> None:
        loop.drain()
        self._stop.set()
        self._callers.stop()

    def close(self) -> None:
        self.leave()
        self._thread.join(5)
        self._callers.stop(5)
        with own_connections.for_worker():
            Worker.objects.filter(name=self.slots.worker).delete()

    def _interval(self) -> float:
        return SWEEP_SECONDS if self._next_check_in else 0

    def _tick(self) -> None:
        self._reachable_since = self._reachable_since or time.monotonic()
        try:
            with conf.cached():
                self._check_in()
                found = _look()
                if found["deliveries"]:
                    webhooks.keep_sending()
                spare_leases = time.monotonic() < self._reachable_since + _GRACE_SECONDS
                sweeper.sweep(spare_leases=spare_leases)
                if found["queued"] and (free := self.slots.free()):
                    run_queue.wake_for_more(self.slots, free)
                if found["callbacks"]:
                    self._callers.keep_calling(spare_leases=spare_leases)
        except DatabaseError as error:
            if is_outage(error):
                self._reachable_since = None
            raise

    def _check_in(self) -> None:
        if time.monotonic() >= self._next_check_in:
            self._next_check_in = time.monotonic() + _CHECK_IN_SECONDS
            if not Worker.objects.filter(name=self.slots.worker).update(seen_at=Now()):
                Worker.objects.create(name=self.slots.worker, seen_at=Now())
                Worker.objects.filter(seen_at__lt=Now() - timedelta(days=1)).delete()

"""Each worker's sweep, and the sign of life that tells others it is there."""

import os
import socket
import threading
import time
from datetime import timedelta

from celery import Celery, current_app
from django.db.models.functions import Now

from .. import conf, webhooks
from ..models import Run, Worker
from ..runtime.engine import loop
from ..runtime.infra import background, wakeups
from ..runtime.infra.db import release_connections
from . import sweeper

SWEEP_SECONDS = 0.5
_CHECK_IN_SECONDS = 3
_PRESUMED_DEAD = timedelta(seconds=10)


class Presence:
    def __init__(self, app: Celery) -> None:
        self.name = f"{socket.gethostname()[:150]}:{os.getpid()}"
        self._next_check_in = 0.0
        self._stop = threading.Event()
        loop.drain(False)
        wakeups.local_app = app
        self._thread = background.repeat("sweep", self._tick, self._interval, self._stop)

    def leave(self) -> None:
        loop.drain()
        self._stop.set()

    def close(self) -> None:
        self.leave()
        self._thread.join(5)
        Worker.objects.filter(name=self.name).delete()

    def _interval(self) -> float:
        return SWEEP_SECONDS if self._next_check_in else 0

    def _tick(self) -> None:
        first = not self._next_check_in
        if time.monotonic() >= self._next_check_in:
            self._next_check_in = time.monotonic() + _CHECK_IN_SECONDS
            if not Worker.objects.filter(name=self.name).update(seen_at=Now()):
                Worker.objects.create(name=self.name, seen_at=Now())
                Worker.objects.filter(seen_at__lt=Now() - timedelta(days=1)).delete()
        if first and wakeups.local_app and not wakeups.has_broker(wakeups.local_app):
            # The messages of the last process went with it.
            Run.objects.filter(status=Run.Status.QUEUED).update(due_at=Now())
        webhooks.keep_sending()
        sweeper.sweep()
        release_connections()


def worker_alive() -> bool:
    return Worker.objects.filter(seen_at__gte=Now() - _PRESUMED_DEAD).exists()


def missing_worker_notice() -> str:
    """What to tell someone whose run is queued, if nothing is there to run it."""
    if worker_alive():
        return ""
    command = conf.config().worker_command if wakeups.has_broker(current_app) else "python manage.py agents_serve"
    return f"No worker is running, so queued runs cannot start. Start one with: {command}"


def notice(run: Run) -> str:
    """Why a run may not be moving."""
    needs_worker = not run.is_finished and run.waiting_for != Run.Wait.PERSON
    if not needs_worker or not (missing := missing_worker_notice()):
        return ""
    stalled = Run.objects.filter(root_id=run.root_id, due_at__isnull=False).exclude(
        status=Run.Status.RUNNING, due_at__gt=Now()
    )
    return missing if stalled.exists() else ""

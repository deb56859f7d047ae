"""Each worker's background loop. It reports that the worker is alive, sends webhooks and runs the sweep."""

import os
import socket
import threading
import time
from datetime import timedelta

from celery import Celery
from django.db.models.functions import Now

from .. import webhooks
from ..models import Run, Worker
from ..runtime.engine import loop
from ..runtime.infra import background, wakeups
from ..runtime.infra.db import release_connections
from . import sweeper

SWEEP_SECONDS = 0.5
_CHECK_IN_SECONDS = 3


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
            # An in-memory broker lost its messages at the restart, so resend all queued runs now.
            Run.objects.filter(status=Run.Status.QUEUED).update(due_at=Now())
        webhooks.keep_sending()
        sweeper.sweep()
        release_connections()

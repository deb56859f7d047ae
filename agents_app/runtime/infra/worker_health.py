"""Tells whether a worker is alive, and words the notice that people see when none is."""

from datetime import timedelta

from celery import current_app
from django.db.models.functions import Now

from ... import conf
from ...models import Run, Worker
from . import wakeups

_PRESUMED_DEAD = timedelta(seconds=10)


def worker_alive() -> bool:
    return Worker.objects.filter(seen_at__gte=Now() - _PRESUMED_DEAD).exists()


def missing_worker_notice() -> str:
    """What to tell someone whose run is queued, if nothing is there to run it."""
    if worker_alive():
        return ""
    command = conf.config().worker_command if wakeups.has_broker(current_app) else "python manage.py agents_serve"
    return f"No worker is running, so queued runs cannot start. Start one with: {command}"


def notice(run: Run) -> str:
    """Return the missing-worker notice if this run is stalled for lack of a worker, and otherwise ""."""
    needs_worker = not run.is_finished and run.waiting_for != Run.Wait.PERSON
    if not needs_worker or not (missing := missing_worker_notice()):
        return ""
    stalled = Run.objects.filter(root_id=run.root_id, due_at__isnull=False).exclude(
        status=Run.Status.RUNNING, due_at__gt=Now()
    )
    return missing if stalled.exists() else ""

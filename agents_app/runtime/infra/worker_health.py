"""Tells whether runs are moving, and words the notice that people see when one is not."""

import time
from datetime import timedelta
from functools import lru_cache

from celery import current_app
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from ... import conf
from ...core.jsonvalues import JSONObject
from ...core.llm.pace import without_account
from ...models import Run, Worker
from . import wakeups

BACKLOG_RUNS, BACKLOG_SECONDS = 1000, 60
_PRESUMED_DEAD = timedelta(seconds=10)
_NOTICEABLE_WAIT = timedelta(seconds=5)
_RECHECK_SECONDS = 2


def report() -> JSONObject:
    """Return the body of /healthz."""
    count = _queued().count()
    since = _queued().order_by("due_at").values_list("queued_at", flat=True).first()
    oldest = round(max((timezone.now() - since).total_seconds(), 0), 1) if since else 0
    broker = broker_reachable()
    is_degraded = broker is False or count >= BACKLOG_RUNS or oldest >= BACKLOG_SECONDS
    return {
        "status": "degraded" if is_degraded else "ok",
        "worker": worker_alive(),
        "broker": broker,
        "queued": count,
        "oldest_queued_seconds": oldest,
        "paced": Run.objects.filter(paced_by__gt="", status=Run.Status.WAITING).count(),
    }


def living_workers() -> QuerySet[Worker]:
    return Worker.objects.filter(seen_at__gte=Now() - _PRESUMED_DEAD)


def worker_alive() -> bool:
    return living_workers().exists()


def broker_reachable() -> bool | None:
    """None if the project has no broker."""
    return _ask_broker(int(time.monotonic() / _RECHECK_SECONDS)) if wakeups.has_broker(current_app) else None


def outage_notice() -> str:
    """What to tell someone whose run is queued, if nothing can start it."""
    if broker_reachable() is False:
        return "The broker cannot be reached, so queued runs cannot start until it is back."
    if worker_alive():
        return ""
    command = conf.config().worker_command if wakeups.has_broker(current_app) else "python manage.py agents_serve"
    return f"No worker is running, so queued runs cannot start. Start one with: {command}"


def stall_notice(run: Run) -> str:
    """Return the outage notice if this run is stalled by an outage, and otherwise ""."""
    if run.is_finished or run.waiting_for == Run.Wait.PERSON:
        return ""
    needs_worker = Q(due_at__isnull=False) | Q(waiting_for__in=[Run.Wait.PACING, Run.Wait.THREAD, Run.Wait.ACCOUNT])
    stalled = Run.objects.filter(needs_worker, root_id=run.root_id).exclude(status=Run.Status.RUNNING, due_at__gt=Now())
    return outage_notice() if stalled.exists() else ""


def notice(run: Run) -> str:
    """Say what holds up the run's tree: an outage, missing code, a rate limit or a long queue. Otherwise return ""."""
    if run.is_finished:
        return ""
    if stalled := stall_notice(run):
        return stalled
    held_up = Run.objects.filter(Q(status=Run.Status.QUEUED) | Q(waiting_for=Run.Wait.PACING), root_id=run.root_id)
    first = held_up.only("status", "queued_at", "paced_by", "missing").order_by("queued_at").first()
    if first is None:
        return ""
    if first.missing:
        limit = conf.config().deploy_wait_seconds
        return f"Waiting up to {limit:g} seconds for a worker with newer code. {first.missing['message']}"
    if first.status == Run.Status.WAITING:
        limits = conf.rate_limits(first.paced_by)
        reason = f"is limited to {limits.describe()}" if limits else "has refused requests for coming too fast"
        name = without_account(first.paced_by)
        whose = "" if name == first.paced_by else " on the account's own key"
        return f'Waiting for a turn{whose}, because "{name}" {reason}.'
    if timezone.now() - first.queued_at > _NOTICEABLE_WAIT or _queued()[BACKLOG_RUNS - 1 :].exists():
        return f"Waiting for a free worker. Runs in the queue: {_queued().count():,}."
    return ""


def _queued() -> QuerySet[Run]:
    return Run.objects.filter(status=Run.Status.QUEUED, due_at__isnull=False).order_by()


@lru_cache(maxsize=1)
def _ask_broker(period: int) -> bool:
    """The answer is kept until `period` changes, so that many pages do not each ask."""
    return wakeups.messages_held() is not None

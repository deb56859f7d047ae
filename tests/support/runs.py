"""Short ways to look at runs, and to move them by hand."""

from datetime import timedelta

from django.utils import timezone

from agents_app.models import Allowance, Approval, ProviderPace, Run, ToolCall
from agents_app.runtime.engine import loop
from agents_app.runtime.infra import background
from agents_app.workers import sweeper


def calls(run):
    return list(ToolCall.objects.filter(run=run).order_by("step__number", "position"))


def outcomes(run):
    return [(call.name, call.error_code or call.status) for call in calls(run)]


def fresh(run):
    return Run.objects.get(pk=run.pk)


def open_approvals():
    return list(Approval.objects.filter(decision=""))


def expire_leases():
    """What the passing of time would do to every lease, backoff and pace."""
    ProviderPace.objects.update(requests_at=0, tokens_at=0)
    Run.objects.filter(due_at__isnull=False).update(due_at=timezone.now() - timedelta(seconds=1))
    sweeper.sweep()


def work_off():
    """Be a worker with one slot until nothing is queued."""
    while run := Run.objects.filter(status="queued").order_by("created_at").first():
        loop.advance(run.pk)


def in_a_worker(run):
    return background.spawn("worker", lambda: loop.advance(run.pk))


def pass_deadlines():
    Allowance.objects.exclude(deadline=None).update(deadline=timezone.now() - timedelta(seconds=1))
    sweeper.sweep()

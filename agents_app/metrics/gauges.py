"""What is queued, running and waiting now. Each query follows an index that holds only unfinished rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django.db.models import Count, Min, QuerySet
from django.db.models.functions import Now
from prometheus_client.core import GaugeMetricFamily

from ..core.priority import PRIORITIES
from ..models import Approval, Callback, Delivery, Run
from ..runtime.infra import worker_health


def read() -> Iterator[GaugeMetricFamily]:
    yield GaugeMetricFamily("agents_workers", "Workers that are alive.", worker_health.living_workers().count())
    yield from _runs()
    yield from _approvals()
    pending = {
        kind: model.objects.filter(due_at__isnull=False).count()
        for kind, model in (("webhook", Delivery), ("on_finish", Callback))
    }
    yield _gauge("pending_notifications", "Webhooks and calls of on_finish still to be made.", "kind", pending, pending)


def _runs() -> Iterator[GaugeMetricFamily]:
    with_due_time = Run.objects.filter(due_at__isnull=False)
    queued, ages = _counts_and_ages(with_due_time.filter(status=Run.Status.QUEUED), "priority", "queued_at")
    yield _gauge("queued_runs", "Runs that wait for a worker.", "priority", PRIORITIES, queued)
    yield _gauge("oldest_queued_seconds", "The longest that one of them has waited.", "priority", PRIORITIES, ages)

    running = _counts(with_due_time.filter(status=Run.Status.RUNNING), "priority")
    yield _gauge("running_runs", "Runs that a worker has claimed.", "priority", PRIORITIES, running)

    waiting = _counts(Run.objects.filter(status=Run.Status.WAITING), "waiting_for")
    yield _gauge("waiting_runs", "Runs that wait without a worker.", "reason", Run.Wait.values, waiting)


def _approvals() -> Iterator[GaugeMetricFamily]:
    counts, ages = _counts_and_ages(Approval.objects.filter(decision=""), "kind", "created_at")
    kinds = Approval.Kind.values
    yield _gauge("waiting_approvals", "Approvals and questions that wait for a person.", "kind", kinds, counts)
    yield _gauge("oldest_approval_seconds", "The longest that one of them has waited.", "kind", kinds, ages)


def _counts(rows: QuerySet[Any], by: str) -> dict[str, float]:
    return dict(rows.order_by().values_list(by).annotate(count=Count("*")))


def _counts_and_ages(rows: QuerySet[Any], by: str, since: str) -> tuple[dict[str, float], dict[str, float]]:
    """Ages go by the database's clock, because the web processes' clocks may differ."""
    groups = list(rows.order_by().values_list(by).annotate(count=Count("*"), age=Now() - Min(since)))
    return {key: count for key, count, _ in groups}, {key: max(age.total_seconds(), 0) for key, _, age in groups}


def _gauge(name: str, text: str, label: str, keys: Iterable[str], values: Mapping[str, float]) -> GaugeMetricFamily:
    """Every key gets a series, because an alert cannot compare one that is absent."""
    family = GaugeMetricFamily(f"agents_{name}", text, labels=[label])
    for key in keys:
        family.add_metric([key], values.get(key, 0))
    return family

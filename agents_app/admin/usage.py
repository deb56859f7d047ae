"""Runs, failures, latency, tokens and cost, by agent, backend and day."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db import connection, transaction
from django.db.models import Count, F, Max, Q, QuerySet, Sum
from django.db.models.functions import TruncDate
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils import timezone

from .. import access
from ..display import charts, values
from ..models import Run, Usage
from .base import PagesAdmin, ReadOnly

_PERIODS = (7, 30, 90)


@dataclass
class Figures:
    """Totals for a group of runs. Each run adds only its own spend, so that a sub-agent's is not counted twice."""

    runs: int = 0
    succeeded: int = 0
    failed: int = 0
    unpriced: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    spent: Decimal = Decimal(0)
    took: timedelta = timedelta()
    slowest: float = 0

    def add(self, row: Any) -> None:
        for name in vars(self).keys() - {"slowest"}:
            setattr(self, name, getattr(self, name) + row[name] if row[name] else getattr(self, name))
        self.slowest = max(self.slowest, (row["slowest"] or timedelta()).total_seconds())

    @property
    def failure_rate(self) -> float | None:
        return self.failed / (self.failed + self.succeeded) if self.failed or self.succeeded else None

    @property
    def latency(self) -> float | None:
        return self.took.total_seconds() / self.succeeded if self.succeeded else None


def measure(runs: QuerySet[Run], days: list[date]) -> dict[str, Any]:
    since = timezone.make_aware(datetime.combine(days[0], time()))
    took, succeeded = F("finished_at") - F("created_at"), Q(status=Run.Status.SUCCEEDED)
    groups = runs.filter(created_at__gte=since).order_by()
    rows = groups.values("agent", "backend_name", "provider", "model", day=TruncDate("created_at")).annotate(
        runs=Count("*"),
        succeeded=Count("status", filter=succeeded),
        failed=Count("status", filter=Q(status=Run.Status.FAILED)),
        unpriced=Count("*") - Count("cost"),
        tokens_in=Sum("input_tokens"),
        tokens_out=Sum("output_tokens"),
        spent=Sum("cost"),
        took=Sum(took, filter=succeeded),
        slowest=Max(took, filter=succeeded),
    )
    total, by_agent, by_backend = Figures(), defaultdict[str, Figures](Figures), defaultdict[str, Figures](Figures)
    by_day = defaultdict(Figures, {day: Figures() for day in days})
    for row in _without_sorting(rows):
        served = f"{row['provider']}:{row['model']}"
        backend = f"{row['backend_name']} ({served})" if row["backend_name"] else served
        for figures in (total, by_agent[row["agent"]], by_backend[backend], by_day[row["day"]]):
            figures.add(row)
    return {"total": total, "by_agent": _busiest(by_agent), "by_backend": _busiest(by_backend), "by_day": dict(by_day)}


@transaction.atomic
def _without_sorting(rows: Iterable[Any]) -> list[Any]:
    """Run the query with PostgreSQL's sorting switched off.

    The planner overestimates the number of days, and would sort every run on disk to group them.
    """
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config('enable_sort', 'off', true), set_config('jit', 'off', true)")
    return list(rows)


def _busiest(groups: dict[str, Figures]) -> list[tuple[str, Figures]]:
    return sorted(groups.items(), key=lambda item: (-item[1].runs, item[0]))


def _charts(by_day: dict[date, Figures]) -> list[charts.Bars]:
    labels, days = [f"{day:%b} {day.day}" for day in by_day], by_day.values()
    tokens = {"in": [day.tokens_in for day in days], "out": [day.tokens_out for day in days]}
    runs = {"other": [day.runs - day.failed for day in days], "failed": [day.failed for day in days]}
    return [
        charts.bars("Runs", labels, runs, "{:,.0f}".format),
        charts.bars("Mean latency", labels, {"latency": [day.latency or 0 for day in days]}, values.duration),
        charts.bars("Tokens", labels, tokens, "{:,.0f}".format),
        charts.bars("Cost", labels, {"cost": [float(day.spent) for day in days]}, values.dollars),
    ]


@admin.register(Usage)
class UsageAdmin(ReadOnly, PagesAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", UsageAdmin._report, "usage_changelist")]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.can_list_runs(request.user)

    def _report(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        period = next((days for days in _PERIODS if str(days) == request.GET.get("days")), 30)
        runs, agent = access.listed_runs(request.user), request.GET.get("agent", "").replace("\0", "")
        days = [timezone.localdate() - timedelta(days=ago) for ago in reversed(range(period))]
        found = measure(runs.filter(agent=agent) if agent else runs, days)
        found["charts"] = _charts(found["by_day"])
        found["by_day"] = [(day.isoformat(), each) for day, each in reversed(found["by_day"].items()) if each.runs]
        return self.page(request, "usage", "Usage", periods=_PERIODS, period=period, agent=agent, **found)

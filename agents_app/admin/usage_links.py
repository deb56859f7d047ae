"""The filters of the lists that the usage page's figures link to. They pick the runs as the ledger counts them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Concat
from django.http import HttpRequest
from django.utils import timezone

from ..models import ModelCall, Run

NO_BACKEND = "(none)"
_NAMES = ("agent", "backend", "account", "model", "error")


class Counted(StrEnum):
    """Which runs a figure counts."""

    STARTED = "started"
    FAILED = "failed"
    SUCCEEDED = "succeeded"
    SPENT = "spent"


_WORDS = {
    Counted.STARTED: "Runs started",
    Counted.FAILED: "Failed runs started",
    Counted.SUCCEEDED: "Successful runs started",
    Counted.SPENT: "Runs that made a model request",
}


@dataclass(frozen=True)
class Scope:
    """The period and the names that a figure is for. An empty name stands for all."""

    since: date
    until: date
    agent: str = ""
    backend: str = ""
    model: str = ""
    error: str = ""
    account: str = ""

    def query_string(self) -> str:
        """Return the list's parameters, all but `usage`, which takes a value of `Counted`."""
        return urlencode({f"usage_{name}": value for name, value in vars(self).items() if value})

    def describe(self, counted: Counted) -> str:
        period = f"on {self.since}" if self.since == self.until else f"from {self.since} to {self.until}"
        names = (f"{name} {getattr(self, name)}" for name in _NAMES if getattr(self, name))
        return ", ".join([f"{_WORDS[counted]} {period}", *names])

    def runs(self, runs: QuerySet[Run], counted: Counted) -> QuerySet[Run]:
        zone = timezone.get_default_timezone()
        start, end = (datetime.combine(day, time(), zone) for day in (self.since, self.until + timedelta(days=1)))
        names = {"agent": self.agent, "backend_name": self.backend, "error_code": self.error, "account": self.account}
        runs = runs.filter(**{column: "" if name == NO_BACKEND else name for column, name in names.items() if name})
        served = Concat("provider", Value(":"), "model")
        on_model = Q(served=self.model) if self.model else Q()
        requests = ModelCall.objects.alias(served=served).filter(on_model, run=OuterRef("pk"))
        if counted == Counted.SPENT:
            # This only spares the database a look at older runs' requests. The day allows for clocks that differ.
            was_active = Q(finished_at=None) | Q(finished_at__gte=start - timedelta(days=1))
            return runs.filter(was_active, Exists(requests.filter(started_at__gte=start, started_at__lt=end)))
        runs = runs.alias(served=served).filter(created_at__gte=start, created_at__lt=end)
        if counted == Counted.STARTED:
            return runs.filter(on_model | Exists(requests)) if self.model else runs
        return runs.filter(on_model, status=counted.value)


class UsageFilter(admin.ListFilter):
    """Shows only on a list that was reached from the usage page, and says what the figure counted."""

    title = "usage figure"
    lead = ""

    def __init__(self, request: HttpRequest, params: dict[str, Any], model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.given = {name: params.pop(name)[-1] for name in self.expected_parameters() if name in params}
        self.found = self._read()
        self.words = self.lead + self.found[0].describe(self.found[1]) if self.found else "An incomplete link"
        if self.given and request.method == "GET" and not hasattr(request, "told_of_usage"):
            # The filters are below the list on a phone. A list builds its filters more than once.
            request.told_of_usage = True  # type: ignore[attr-defined]
            if self.found:
                messages.info(request, f"{self.words}. Runs that were pruned still count, but are not listed.")
            else:
                messages.warning(request, "This link is incomplete or damaged. Follow it from the usage page again.")

    def _read(self) -> tuple[Scope, Counted] | None:
        names = {name: self.given.get(f"usage_{name}", "").replace("\0", "") for name in _NAMES}
        try:
            since, until = (date.fromisoformat(self.given[f"usage_{name}"]) for name in ("since", "until"))
            counted = Counted(self.given["usage"])
        except (KeyError, ValueError):
            return None
        # Times on the calendar's first and last days may not convert to UTC.
        is_usable = date.min.year < since.year and since <= until and until.year < date.max.year
        return (Scope(since, until, **names), counted) if is_usable else None

    def expected_parameters(self) -> list[Any]:
        return ["usage", *(f"usage_{name}" for name in ("since", "until", *_NAMES))]

    def has_output(self) -> bool:
        return bool(self.given)

    def choices(self, changelist: Any) -> Iterator[Any]:
        without = changelist.get_query_string(remove=self.expected_parameters())
        yield {"selected": False, "query_string": without, "display": "All"}
        yield {"selected": True, "query_string": changelist.get_query_string(), "display": self.words}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Run]) -> QuerySet[Run]:
        return self.found[0].runs(queryset, self.found[1]) if self.found else queryset.none()


class TrialUsageFilter(UsageFilter):
    lead = "The trials behind this figure. "

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        runs = super().queryset(request, Run.objects.exclude(trial=None))
        return queryset.filter(pk__in=runs.values("trial"))

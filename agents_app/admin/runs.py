"""Runs in the admin: found, cancelled and resumed, but never edited."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.html import format_html
from django.utils.text import Truncator

from .. import access, runs
from ..core.errors import AgentsError
from ..core.jsonvalues import as_text
from ..display import values
from ..models import AgentDefinition, DelegationBackend, Run
from ..runtime.infra import worker_health
from .base import PagesAdmin, ReadOnly
from .usage_links import USAGE_FILTERS

_MOST_AT_ONCE, _REFUSALS_SHOWN = 1000, 10


def _by_name(label: str, column: str, model: Any) -> type[admin.SimpleListFilter]:
    """Make a list filter whose choices are the names of `model`'s rows.

    The stock filter would scan every run to find its choices.
    """

    class Filter(admin.SimpleListFilter):
        title, parameter_name = label, column

        def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
            names = {*model.objects.values_list("name", flat=True), self.value() or ""} - {""}
            return [(name, name) for name in sorted(names)]

        def queryset(self, request: HttpRequest, queryset: Any) -> Any:
            name = self.value()
            return queryset.filter(**{column: name.replace("\0", "")}) if name else queryset

    return Filter


def _as_id(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None


@admin.register(Run)
class RunAdmin(ReadOnly, PagesAdmin):
    list_display = ["summary", "page_link", "status", "cost_text", "owner", "created"]
    view_on_site = False
    list_filter = [
        "status",
        _by_name("agent", "agent", AgentDefinition),
        _by_name("backend", "backend_name", DelegationBackend),
        "waiting_for",
        "priority",
        ("parent", admin.EmptyFieldListFilter),
        "created_at",
        *USAGE_FILTERS,
    ]
    list_select_related = ["owner"]
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    search_fields = ["agent", "task", "error_code"]
    actions = ["cancel", "resume"]
    fields = [
        "page_link",
        "agent",
        "version_link",
        "state",
        "priority",
        "task_text",
        "inputs",
        "output_text",
        "error_text",
        "provider",
        "model",
        "backend_name",
        "owner",
        "parent",
        "total_input_tokens",
        "total_output_tokens",
        "cost_text",
        "created_at",
        "finished_at",
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return access.listed_runs(request.user).defer("pins", "instructions")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        may_read = access.can_view(request.user, AgentDefinition)
        return [name for name in self.fields if may_read or name != "version_link"]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        term = search_term.strip().replace("\0", "")
        if term and (named := queryset.filter(Q(thread=term) | Q(pk=_as_id(term)))).exists():
            return named, False
        return super().get_search_results(request, queryset, term)

    def has_view_permission(self, request: HttpRequest, obj: Run | None = None) -> bool:
        return access.can_list_runs(request.user)

    @admin.action(description="Cancel the selected runs", permissions=["view"])
    def cancel(self, request: HttpRequest, chosen: QuerySet[Run]) -> None:
        unfinished = chosen.filter(status__in=Run.UNFINISHED)
        self._each(request, unfinished, access.require_steer, runs.cancel, "Cancelled")

    @admin.action(description="Resume the selected runs that failed", permissions=["view"])
    def resume(self, request: HttpRequest, chosen: QuerySet[Run]) -> None:
        self._each(request, chosen.filter(status=Run.Status.FAILED), access.require_resume, runs.resume, "Resumed")

    def _each(
        self, request: HttpRequest, chosen: Any, check: Callable[..., None], act: Callable[[Run], Any], verb: str
    ) -> None:
        found, refusals = list(chosen[: _MOST_AT_ONCE + 1]), []
        for run in found[:_MOST_AT_ONCE]:
            try:
                check(request.user, run)
                act(run)
            except AgentsError as error:
                refusals.append(f"{run}: {error}")
        done = len(found[:_MOST_AT_ONCE]) - len(refusals)
        rest = f" At most {_MOST_AT_ONCE:,} are taken at once, so repeat this." if len(found) > _MOST_AT_ONCE else ""
        self.message_user(request, f"{verb}: {done}. Refused: {len(refusals)}.{rest}")
        for refusal in refusals[:_REFUSALS_SHOWN]:
            self.message_user(request, refusal, messages.WARNING)

    @admin.display(description="Version")
    def version_link(self, run: Run) -> str:
        url = reverse("admin:agents_app_version", args=[run.version_id])
        return format_html('<a href="{}">{}</a>', url, run.version_id[:8])

    @admin.display(description="Cost", ordering="total_cost")
    def cost_text(self, run: Run) -> str:
        return values.dollars(run.total_cost)

    @admin.display(description="Steps")
    def page_link(self, run: Run) -> str:
        url = run.get_absolute_url()
        return format_html('<a href="{}">Watch</a>', url) if url else ""

    @admin.display(description="Status")
    def state(self, run: Run) -> str:
        return f"{run.get_status_display()}. {worker_health.notice(run)}"

    @admin.display(description="Run")
    def summary(self, run: Run) -> str:
        return format_html("{} <span>{}</span>", run, Truncator(run.task[:200] or as_text(run.inputs)).chars(60))

    @admin.display(ordering="created_at")
    def created(self, run: Run) -> str:
        return date_format(timezone.localtime(run.created_at), "M j, H:i")

    @admin.display(description="Task")
    def task_text(self, run: Run) -> str:
        return str(run.task)

    @admin.display(description="Output")
    def output_text(self, run: Run) -> str:
        return "" if run.output is None else as_text(run.output)

    @admin.display(description="Error")
    def error_text(self, run: Run) -> str:
        return f"{run.error_code}: {run.error_message}" if run.error_code else ""

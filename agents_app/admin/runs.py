"""Runs in the admin: found, cancelled and resumed, but never edited."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator

from .. import access, finding, runs
from ..core.errors import Conflict
from ..core.jsonvalues import as_text
from ..display import feedback, subjects, values
from ..models import AgentDefinition, DelegationBackend, Run
from ..runtime.control.cancel_resume import check_resumable
from ..runtime.infra import worker_health
from .base import PagesAdmin, ReadOnly
from .bulk import BulkAction
from .cases import adding
from .run_filters import ByFeedback, ByShadow, ErrorModelAndTime, by_name
from .usage_links import UsageFilter


def short_time(moment: datetime) -> str:
    return date_format(timezone.localtime(moment), "M j, H:i")


def _task(run: Run) -> str:
    return Truncator(run.task[:200] or as_text(run.inputs)).chars(60)


def _whose(run: Run) -> str:
    return f"chat with {run.customer_name}" if run.customer else str(run.owner or "")


def _account_link(account: str) -> str:
    if not account:
        return ""
    link = '<a class="account" href="?{}" title="The runs of the account {}">{}</a>'
    return format_html(link, urlencode({"account": account}), account, Truncator(account).chars(24))


def _check_cancel(user: Any, run: Run) -> None:
    access.require_steer(user, run)
    if run.is_finished:
        raise Conflict(f"It has already ended: {run.status}.")


def _cancel(user: Any, run: Run) -> None:
    if (status := runs.cancel(run).status) != Run.Status.CANCELLED:
        raise Conflict(f"It has already ended: {status}.")


def _check_resume(user: Any, run: Run) -> None:
    access.require_resume(user, run)
    check_resumable(run)


def _resume(user: Any, run: Run) -> None:
    runs.resume(run)


_CANCEL = BulkAction(
    name="cancel",
    verb="Cancel",
    done="Cancelled",
    consequence="Their sub-agents stop too, and what their tools did stays done. A cancelled run cannot be resumed.",
    check=_check_cancel,
    act=_cancel,
    describe=_task,
)
_RESUME = BulkAction(
    name="resume",
    verb="Resume",
    done="Resumed",
    consequence="Each goes on from its last step. It spends money, and its tools act for real.",
    check=_check_resume,
    act=_resume,
    describe=lambda run: f"({run.error_code}) {_task(run)}",
)


@admin.register(Run)
class RunAdmin(ReadOnly, PagesAdmin):
    class Media:
        css = {"all": ["agents_app/admin_lists.css"]}

    list_display = ["summary", "state_and_error", "served_by", "cost_text", "created"]
    view_on_site = False
    list_filter = [
        UsageFilter,
        ErrorModelAndTime,
        "status",
        ByFeedback,
        by_name("agent", "agent", AgentDefinition),
        by_name("backend", "backend_name", DelegationBackend),
        ByShadow,
        "waiting_for",
        "priority",
        ("parent", admin.EmptyFieldListFilter),
        "created_at",
    ]
    list_select_related = ["owner"]
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    search_fields = ["task"]  # Any field makes the admin show its search box.
    change_list_template = "agents_app/admin/run_list.html"
    actions = ["cancel", "resume", "save_as_cases"]
    fields = [
        "page_link",
        "agent",
        "version_link",
        "state",
        "priority",
        "task_text",
        "inputs",
        "subject",
        "context_text",
        "output_text",
        "error_text",
        "feedback_text",
        "provider",
        "model",
        "backend_name",
        "cascade_text",
        "user",
        "account",
        "parent",
        "total_input_tokens",
        "total_output_tokens",
        "cost_text",
        "created_at",
        "finished_at",
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return access.visible_runs(request.user).filter(trial=None).defer("pins", "instructions")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        shown: dict[Any, Any] = {
            "version_link": access.can_view(request.user, AgentDefinition),
            "subject": getattr(obj, "shown_subject", None),
            "feedback_text": getattr(obj, "shown_feedback", None),
            "cascade_text": obj and (obj.cascade or obj.shadow),
            "context_text": obj and obj.context and access.can_see_context(request.user),
        }
        return [name for name in self.fields if shown.get(name, True)]

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        if run := super().get_object(request, object_id, from_field):
            run.shown_subject = subjects.describe(request, run)  # The admin gives a read-only field no request.
            run.shown_feedback = feedback.panels(request.user, [run])[run.pk].rows
        return run

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        return finding.search(queryset, search_term), False

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        # The stock filters would send a NUL to PostgreSQL, which fails.
        return not (lookup.endswith("__exact") and "\0" in value) and super().lookup_allowed(lookup, value, request)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Run | None = None) -> bool:
        return access.can_list_runs(request.user)

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(access.STEER_ALL) or access.can_start(request.user)

    def has_resume_permission(self, request: HttpRequest) -> bool:
        return access.can_start(request.user)

    def has_save_as_cases_permission(self, request: HttpRequest) -> bool:
        return adding.may_add(request.user)

    @admin.action(description="Save the selected runs as cases", permissions=["save_as_cases"])
    def save_as_cases(self, request: HttpRequest, chosen: QuerySet[Run]) -> HttpResponse:
        return adding.from_runs(self, request, chosen)

    @admin.action(description="Cancel the selected runs", permissions=["cancel"])
    def cancel(self, request: HttpRequest, chosen: QuerySet[Run]) -> HttpResponse | None:
        return _CANCEL(self, request, chosen)

    @admin.action(description="Resume the selected runs that failed", permissions=["resume"])
    def resume(self, request: HttpRequest, chosen: QuerySet[Run]) -> HttpResponse | None:
        return _RESUME(self, request, chosen)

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
        return format_html("{}{} <span>{}</span>", run, f" ({run.shadow})" if run.shadow else "", _task(run))

    @admin.display(description="Status and error", ordering="status")
    def state_and_error(self, run: Run) -> str:
        state = format_html("{} {}", run.get_status_display(), self.page_link(run))
        if run.status != Run.Status.FAILED:
            return state
        same, message = urlencode({"error_code": run.error_code}), Truncator(run.error_message[:200]).chars(90)
        return format_html('{} <span><a href="?{}">{}</a>: {}</span>', state, same, run.error_code, message)

    @admin.display(description="Model", ordering="model")
    def served_by(self, run: Run) -> str:
        same = urlencode({"model": f"{run.provider}:{run.model}"})
        return format_html('<a href="?{}">{}</a> <span>{}</span>', same, run.model, run.provider)

    @admin.display(description="Started", ordering="created_at")
    def created(self, run: Run) -> str:
        same = urlencode({"hour": finding.hour_of(run.created_at)})
        when = short_time(run.created_at)
        cell = '<a href="?{}" title="The runs of this hour">{}</a> <span>{}</span> {}'
        return format_html(cell, same, when, _whose(run), _account_link(run.account))

    @admin.display(description="User")
    def user(self, run: Run) -> str:
        """Plain text, because the stock field links to the user's page, which few may open."""
        return _whose(run)

    @admin.display(description="Task")
    def task_text(self, run: Run) -> str:
        return str(run.task)

    @admin.display(description="About")
    def subject(self, run: Any) -> str:
        shown: subjects.Subject = run.shown_subject
        return format_html('<a href="{}">{}</a>', shown.url, shown.text) if shown.url else shown.text

    @admin.display(description="Context")
    def context_text(self, run: Run) -> str:
        return as_text(run.context)

    @admin.display(description="Cascade")
    def cascade_text(self, run: Run) -> str:
        role = f"Part of a cascade's {run.shadow}, without side effects. " if run.shadow else ""
        return role + (f"{run.cascade['outcome'].capitalize()}. {run.cascade['reason']}" if run.cascade else "")

    @admin.display(description="Output")
    def output_text(self, run: Run) -> str:
        return "" if run.output is None else as_text(run.output)

    @admin.display(description="Feedback")
    def feedback_text(self, run: Any) -> str:
        lines = []
        for each in run.shown_feedback:
            lines.append(f"{each}, by {each.rater_name}. {each.note}")
            if each.correction is not None:
                lines.append(f"Correction: {values.text_of(each.correction, values.LONGEST_TEXT)}")
        return format_html_join("", "<div>{}</div>", ([line] for line in lines))

    @admin.display(description="Error")
    def error_text(self, run: Run) -> str:
        return f"{run.error_code}: {run.error_message}" if run.error_code else ""

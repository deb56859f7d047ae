"""Runs in the admin, read-only."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator

from .. import access
from ..core.jsonvalues import as_text
from ..models import Run
from ..runtime import presence


@admin.register(Run)
class RunAdmin(admin.ModelAdmin[Run]):
    list_display = ["__str__", "page", "status", "task_summary", "model", "owner", "created_at"]
    list_filter = ["status", "agent"]
    list_select_related = ["owner"]
    search_fields = ["=id", "agent", "task"]
    fields = [
        "page",
        "agent",
        "state",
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
        "total_cost",
        "created_at",
        "finished_at",
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return access.visible_runs(request.user)

    def has_view_permission(self, request: HttpRequest, obj: Run | None = None) -> bool:
        return request.user.has_perm(access.SEE_ALL) or request.user.has_perm(access.START)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    @admin.display(description="Steps")
    def page(self, run: Run) -> str:
        url = run.get_absolute_url()
        return format_html('<a href="{}">Watch</a>', url) if url else ""

    @admin.display(description="Status")
    def state(self, run: Run) -> str:
        return f"{run.get_status_display()}. {presence.notice(run)}"

    @admin.display(description="Task")
    def task_summary(self, run: Run) -> str:
        return Truncator(run.task[:200] or as_text(run.inputs)).chars(40)

    @admin.display(description="Task")
    def task_text(self, run: Run) -> str:
        return str(run.task)

    @admin.display(description="Output")
    def output_text(self, run: Run) -> str:
        return "" if run.output is None else as_text(run.output)

    @admin.display(description="Error")
    def error_text(self, run: Run) -> str:
        return f"{run.error_code}: {run.error_message}" if run.error_code else ""

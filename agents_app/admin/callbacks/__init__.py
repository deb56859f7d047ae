"""The admin for calls of `on_finish`."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import pluralize
from django.utils.html import format_html

from ... import access
from ...models import Callback
from ...runtime.state import callbacks
from ..base import PagesAdmin, ReadOnly
from ..bulk import BulkAction
from ..runs import short_time

_TRY_AGAIN = BulkAction(
    name="try_again",
    verb="Retry",
    done="Queued to be called again",
    consequence="A worker calls each agent's on_finish again. What an earlier attempt did is not undone.",
    check=lambda user, callback: callbacks.check_retriable(callback),
    act=lambda user, callback: callbacks.try_again(callback),
    describe=lambda callback: callback.error,
)


class _Trouble(admin.SimpleListFilter):
    title, parameter_name = "trouble", "trouble"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return [("failing", "Failing or given up"), ("running", "Running now")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        found = {"failing": queryset.exclude(error=""), "running": queryset.exclude(running_since=None)}
        return found.get(self.value() or "", queryset)


@admin.register(Callback)
class CallbackAdmin(ReadOnly, PagesAdmin):
    class Media:
        css = {"all": ["agents_app/admin_lists.css"]}

    list_display = ["__str__", "run_link", "state", "error", "times"]
    list_filter = [_Trouble, "status"]
    fields = ["run_link", "ended_at", "status", "attempts", "error", "running_since", "due_at"]
    show_full_result_count = False
    actions = ["try_again"]

    def get_queryset(self, request: HttpRequest) -> Any:
        found = Callback.objects.filter(run__in=access.visible_runs(request.user)).select_related("run")
        return found.only("run__agent", "ended_at", "status", "attempts", "error", "running_since", "due_at")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(access.SEE_ALL)

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(access.STEER_ALL)

    @admin.action(description="Retry the selected calls", permissions=["retry"])
    def try_again(self, request: HttpRequest, chosen: Any) -> HttpResponse | None:
        return _TRY_AGAIN(self, request, chosen)

    @admin.display(description="Run")
    def run_link(self, callback: Callback) -> str:
        url = callback.run.get_absolute_url()
        return format_html('<a href="{}">{}</a>', url, callback.run) if url else str(callback.run)

    @admin.display(description="Status", ordering="status")
    def state(self, callback: Callback) -> str:
        status = "Retrying" if callback.due_at and callback.error else callback.get_status_display()
        count = callback.attempts
        return format_html(
            "{} <span>{} attempt{}</span>", "Running" if callback.running_since else status, count, pluralize(count)
        )

    @admin.display(description="Run ended", ordering="pk")
    def times(self, callback: Callback) -> str:
        more = f"next try {short_time(callback.next_attempt_at)}" if callback.next_attempt_at else ""
        if callback.running_since:
            more = f"running since {short_time(callback.running_since)}"
        return format_html("{} <span>{}</span>", short_time(callback.ended_at), more)

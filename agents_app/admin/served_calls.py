"""The admin for the calls that came in at `/mcp`."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from .. import access
from ..models import ServedCall
from .base import PagesAdmin, ReadOnly


@admin.register(ServedCall)
class ServedCallAdmin(ReadOnly, PagesAdmin):
    list_display = ["__str__", "owner", "status", "created_at", "finished_at"]
    list_filter = ["tool", ("finished_at", admin.EmptyFieldListFilter)]
    list_select_related = ["owner"]
    fields = ["id", "user", "tool", "arguments", "status", "result", "error", "created_at", "deadline", "finished_at"]
    show_full_result_count = False

    def get_queryset(self, request: HttpRequest) -> Any:
        return access.visible_served_calls(request.user).defer("arguments", "result")

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(access.SEE_ALL) or request.user.has_perm(access.START)

    @admin.display(description="User")
    def user(self, call: ServedCall) -> str:
        """Plain text, because the stock field links to the user's page, which few may open."""
        return str(call.owner or "")

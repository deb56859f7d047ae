"""The admin for tools and their connections."""

from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest
from django.urls import URLPattern

from ..core.errors import AgentsError
from ..core.tools.tool import ToolContext
from ..definitions import mcp_import
from ..models import Connection, ToolDefinition
from . import forms, try_out
from .base import DefinitionAdmin, MirroringAdmin, admin_url, folded, links

_REMOTE_FIELDS = ("connection", "remote_name", "remote_schema")
_SAFETY: Any = ("Safety", {"fields": ["requires_approval", "annotations"]})
_MORE = folded("More", "approval_timeout", "on_unknown", "timeout", "compatible_with", "is_active", "serve_mcp")


def _for_kinds(title: str, kinds: str, *fields: str) -> Any:
    return title, {"fields": fields, "classes": ["for-kind", *(f"kind-{kind}" for kind in kinds.split())]}


@admin.register(ToolDefinition)
class ToolAdmin(MirroringAdmin):
    form = forms.ToolForm
    list_display = ["name", "description", "kind", "connection", "is_active"]
    list_select_related = ["connection"]
    fieldsets = [
        (None, {"fields": ["name", "description", "kind"]}),
        _for_kinds("Connection and arguments", "sql http script", "connection", "parameters"),
        _for_kinds("SQL", "sql", "sql"),
        _for_kinds("HTTP", "http", "method", "path", "base_url"),
        _for_kinds("Script, in one of the two languages", "script", "python", "script"),
        _for_kinds("Django model", "model", "model", "fields", "filters", "owner_field"),
        _SAFETY,
        _MORE,
    ]

    def get_urls(self) -> list[URLPattern]:
        return [self.route("<int:pk>/try/", try_out.tool_page, "tooldefinition_try"), *super().get_urls()]

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str, bool]]:
        trial = [("Try it", admin_url(row, "try"), False)] if self.has_change_permission(request) else []
        return [*trial, *super().tools(request, row)]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        found = super().get_fieldsets(request, obj)
        if obj and obj.kind == ToolDefinition.Kind.MCP:
            found = [(None, {"fields": ["name", "description", *_REMOTE_FIELDS]}), _SAFETY, _MORE]
        return [*found, (None, {"fields": ["used_by"]})] if obj else found

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        is_remote = obj and obj.kind == ToolDefinition.Kind.MCP
        return [*(_REMOTE_FIELDS if is_remote else super().get_readonly_fields(request, obj)), "used_by"]

    def used_by(self, tool: ToolDefinition) -> str:
        return links(tool.agents.all(), "No agent in the admin uses it.")


@admin.register(Connection)
class ConnectionAdmin(DefinitionAdmin):
    form = forms.ConnectionForm
    list_display = ["name", "kind", "location"]
    actions = ["import_tools"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["used_by"] if obj else []

    def used_by(self, connection: Connection) -> str:
        return links(connection.tools.all())

    def response_add(self, request: HttpRequest, obj: Connection, *args: Any, **kwargs: Any) -> Any:
        if obj.kind in (Connection.Kind.MCP, Connection.Kind.MCP_STDIO) and self.has_import_permission(request):
            self.import_tools(request, [obj])
        return super().response_add(request, obj, *args, **kwargs)

    def has_import_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perms(["agents_app.add_tooldefinition", "agents_app.change_tooldefinition"])

    @admin.action(description="Import the tools of the selected MCP servers", permissions=["import"])
    def import_tools(self, request: HttpRequest, connections: Any) -> None:
        for connection in connections:
            try:
                lines = mcp_import.import_tools(connection, ToolContext(user=request.user))
                self.message_user(request, f"{connection.name}: {' '.join(lines) or 'Nothing has changed.'}")
            except AgentsError as error:
                self.message_user(request, f"{connection.name}: {error}", messages.ERROR)

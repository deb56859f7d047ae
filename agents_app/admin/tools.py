"""The admin for tools and their connections."""

from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from .. import access
from ..core.declared.kinds import TOOL_KINDS, DeclaredTool, written_kinds
from ..core.errors import AgentsError, ConfigurationError, Conflict
from ..core.tools.tool import TOOLS, ToolContext, status_line_of
from ..definitions import lookup, mcp_import
from ..models import Connection, ToolDefinition
from . import forms, openapi, try_out
from .base import DefinitionAdmin, MirroringAdmin, admin_url, folded, links
from .bulk import BulkAction
from .editing.tool_form import ToolForm

_MCP_KINDS = (Connection.Kind.MCP, Connection.Kind.MCP_STDIO)
_SAFETY: Any = ("Safety", {"fields": ["requires_approval", "annotations"]})
_CHAT = folded("In a chat", "status_line")
_MORE = folded("More", "approval_timeout", "on_unknown", "timeout", "compatible_with", "is_active", "serve_mcp")


def _for_kinds(title: str, kinds: list[type[DeclaredTool]], *fields: str) -> Any:
    """Return a fieldset that admin.js shows only while one of these kinds is chosen."""
    return title, {"fields": fields, "classes": ["for-kind", *(f"kind-{cls.kind}" for cls in kinds)]}


def _applies(classes: Any, kind: str) -> bool:
    return "for-kind" not in classes or f"kind-{kind}" in classes


def _imported_fields(row: ToolDefinition | None) -> tuple[str, ...]:
    """Return the fields that came from a server, which the form shows read-only. Empty for a tool written by hand."""
    cls = TOOL_KINDS.get(row.kind) if row else None
    return ("connection", *cls.keys) if cls and cls not in written_kinds() else ()


@admin.register(ToolDefinition)
class ToolAdmin(MirroringAdmin):
    form = ToolForm
    change_list_template = "agents_app/admin/tool_list.html"
    list_display = ["name", "description", "kind", "connection", "is_active"]
    list_select_related = ["connection"]
    fieldsets = [
        (None, {"fields": ["name", "description", "kind"]}),
        _for_kinds("Connection", [cls for cls in written_kinds() if cls.connection_type], "connection"),
        _for_kinds("Arguments", [cls for cls in written_kinds() if cls.takes_parameters], "parameters", "definitions"),
        *(_for_kinds(cls.form_title or cls.label, [cls], *cls.keys) for cls in written_kinds()),
        _SAFETY,
        _CHAT,
        _MORE,
    ]
    from_code = ("status_line_in_code",)

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("<int:pk>/try/", try_out.tool_page, "tooldefinition_try"),
            self.route("openapi/", openapi.import_page, "tooldefinition_openapi"),
            *super().get_urls(),
        ]

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str, bool]]:
        can_try = self.has_change_permission(request) and try_out.can_be_tried(row)
        try_it = [("Try it", admin_url(row, "try"), False)] if can_try else []
        return [*try_it, *super().tools(request, row)]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        # An API's tools need its connection, which is either added or one of those that exist.
        can_connect = (
            request.user.has_perm("agents_app.add_connection") or Connection.objects.filter(kind="http").exists()
        )
        may_import_api = self.has_add_permission(request) and can_connect
        return super().changelist_view(request, {"may_import_api": may_import_api, **(extra_context or {})})

    def get_actions(self, request: HttpRequest, action_location: Any = None) -> Any:
        # Django 6.1 looks for this parameter by name. Earlier versions do not take it.
        located = {} if action_location is None else {"action_location": action_location}
        actions = super().get_actions(request, **located)
        unconnected = ToolDefinition.objects.filter(connection=None).exclude(kind=lookup.PYTHON)
        if not (access.can_view(request.user, Connection) or unconnected.exists()):
            actions.pop("export", None)  # An export holds the tool's connection.
        return actions

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        found = super().get_fieldsets(request, obj)
        if imported := _imported_fields(obj):
            found = [(None, {"fields": ["name", "description", *imported]}), _SAFETY, _CHAT, _MORE]
        if obj and not self.has_change_permission(request, obj):
            # A read-only page has no choice of kind, by which admin.js would hide the other kinds' sections.
            found = [part for part in found if _applies(part[1].get("classes", ()), obj.kind)]
        return [*found, (None, {"fields": ["used_by"]})] if obj else found

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*(_imported_fields(obj) or super().get_readonly_fields(request, obj)), "used_by"]

    @admin.display(description="Status line")
    def status_line_in_code(self, row: ToolDefinition) -> str:
        try:
            return str(status_line_of(TOOLS.get(row.name)) or self.get_empty_value_display())
        except ConfigurationError as error:
            return error.message

    def used_by(self, tool: Any) -> str:
        return links(tool.seen_by, tool.agents.all(), "No agent in the admin uses it.")


def _check_is_mcp(user: Any, connection: Connection) -> None:
    if connection.kind not in _MCP_KINDS:
        raise Conflict("It is not an MCP server.")


def _import_tools(user: Any, connection: Connection) -> str:
    return " ".join(mcp_import.import_tools(connection, ToolContext(user=user))) or "Nothing has changed."


_IMPORT = BulkAction(
    name="import_tools",
    verb="Import from",
    done="Imported",
    consequence="New tools are added, and known ones get the server's current arguments. Nothing is deleted.",
    check=_check_is_mcp,
    act=_import_tools,
)


@admin.register(Connection)
class ConnectionAdmin(DefinitionAdmin):
    form = forms.ConnectionForm
    list_display = ["name", "kind", "location"]
    actions = ["import_tools"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["used_by"] if obj else []

    def used_by(self, connection: Any) -> str:
        return links(connection.seen_by, connection.tools.all())

    def added(self, request: HttpRequest, row: Connection) -> None:
        if row.kind in _MCP_KINDS and self.has_import_permission(request):
            try:
                self.message_user(request, f"{row.name}: {_import_tools(request.user, row)}")
            except AgentsError as error:
                self.message_user(request, f"{row.name}: {error}", messages.ERROR)

    def has_import_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perms(["agents_app.add_tooldefinition", "agents_app.change_tooldefinition"])

    @admin.action(description="Import the tools of the selected MCP servers", permissions=["import"])
    def import_tools(self, request: HttpRequest, connections: Any) -> HttpResponse | None:
        return _IMPORT(self, request, connections)

"""The admin for agents, tools, backends, connections and model profiles."""

from typing import Any

from django.contrib import admin, messages
from django.forms import Textarea, TextInput
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html

from ..core.errors import AgentsError
from ..core.tools.tool import ToolContext
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition
from ..runtime import definitions, mcp_import
from . import forms

_TALL = ("instructions", "sql", "parameters", "python", "script")
_ONE_LINE = ("location", "path", "base_url")
_CODE_FIELDS = ("name", "description", "kind")


def _folded(title: str, *fields: str) -> Any:
    return title, {"fields": fields, "classes": ["collapse"]}


def _for_kinds(title: str, kinds: str, *fields: str) -> Any:
    return title, {"fields": fields, "classes": ["for-kind", *(f"kind-{kind}" for kind in kinds.split())]}


_REMOTE_FIELDS = ("connection", "remote_name", "remote_schema")
_SAFETY = _folded(
    "Safety", "annotations", "requires_approval", "approval_timeout", "on_unknown", "timeout", "compatible_with"
)


class _DefinitionAdmin(admin.ModelAdmin[Any]):
    formfield_overrides = forms.OVERRIDES

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        field = super().formfield_for_dbfield(db_field, request, **kwargs)
        if field and db_field.name in _TALL:
            field.widget = Textarea({"rows": 8, "cols": 80})
        if field and db_field.name in _ONE_LINE:
            field.widget = TextInput({"size": 80})
        return field

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        for warning in form.warnings:
            self.message_user(request, warning, messages.WARNING)


class _MirroringAdmin(_DefinitionAdmin):
    """Lists what is written in Python beside the rows. That can be chosen and switched off, but not edited."""

    search_fields = ["name", "description"]
    list_filter = ["kind", "is_active"]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        definitions.mirror_python()
        return super().changelist_view(request, extra_context)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        definitions.mirror_python()
        return super().changeform_view(request, *args, **kwargs)

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj and obj.kind == definitions.PYTHON:
            return [("Defined in Python", {"fields": [*_CODE_FIELDS, "is_active", "serve_mcp"]})]
        return super().get_fieldsets(request, obj)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return _CODE_FIELDS if obj and obj.kind == definitions.PYTHON else ()

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) and not definitions.is_code(obj)


class DelegationInline(admin.StackedInline[Delegation, AgentDefinition]):
    model = Delegation
    fk_name = "parent"
    form = forms.DelegationForm
    formset = forms.DelegationFormSet
    formfield_overrides = forms.OVERRIDES
    extra = 0
    fieldsets = [
        (None, {"fields": ["agent", "backend", "tool_name", "description"]}),
        _folded("More", "inline_backend", "inputs", "budget", "requires_approval", "approval_timeout"),
    ]


@admin.register(AgentDefinition)
class AgentAdmin(_MirroringAdmin):
    form = forms.AgentForm
    list_display = ["name", "description", "kind", "provider", "model", "is_active", "start"]
    filter_horizontal = ["tools"]
    fieldsets = [
        (
            None,
            {
                "fields": [
                    "name",
                    "description",
                    "kind",
                    "instructions",
                    "provider",
                    "model",
                    "tools",
                    "is_active",
                    "serve_mcp",
                ]
            },
        ),
        _folded("Model options", "options", "fallbacks"),
        _folded("Contract", "input_schema", "output_schema"),
        _folded(
            "Limits", "max_steps", "max_corrections", "max_repeats", "planning_interval", "budget", "delegation_budget"
        ),
    ]

    def get_inlines(self, request: HttpRequest, obj: Any = None) -> Any:
        return [] if obj and obj.kind == definitions.PYTHON else [DelegationInline]

    @admin.display(description="")
    def start(self, agent: AgentDefinition) -> str:
        try:
            return format_html('<a href="{}?agent={}">Start a run</a>', reverse("agents_app:runs"), agent.name)
        except NoReverseMatch:
            return ""


@admin.register(ToolDefinition)
class ToolAdmin(_MirroringAdmin):
    form = forms.ToolForm
    list_display = ["name", "description", "kind", "connection", "is_active"]
    list_select_related = ["connection"]
    fieldsets = [
        (None, {"fields": ["name", "description", "kind", "is_active", "serve_mcp"]}),
        _for_kinds("Connection and arguments", "sql http script", "connection", "parameters"),
        _for_kinds("SQL", "sql", "sql"),
        _for_kinds("HTTP", "http", "method", "path", "base_url"),
        _for_kinds("Script, in one of the two languages", "script", "python", "script"),
        _for_kinds("Django model", "model", "model", "fields", "filters", "owner_field"),
        _SAFETY,
    ]

    class Media:
        js = ["agents_app/tool_form.js"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj and obj.kind == ToolDefinition.Kind.MCP:
            return [(None, {"fields": ["name", "description", "is_active", "serve_mcp", *_REMOTE_FIELDS]}), _SAFETY]
        return super().get_fieldsets(request, obj)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return (
            _REMOTE_FIELDS if obj and obj.kind == ToolDefinition.Kind.MCP else super().get_readonly_fields(request, obj)
        )

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, needed, protected = super().get_deleted_objects(objs, request)
        users = AgentDefinition.objects.filter(tools__in=list(objs)).distinct()
        return deleted, counts, needed, [*protected, *(f"Agent: {agent}" for agent in users)]


@admin.register(DelegationBackend)
class BackendAdmin(_DefinitionAdmin):
    form = forms.BackendForm
    list_display = ["name", "description", "provider", "model"]
    search_fields = ["name", "model"]


@admin.register(Connection)
class ConnectionAdmin(_DefinitionAdmin):
    form = forms.ConnectionForm
    list_display = ["name", "kind", "location"]

    actions = ["import_tools"]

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


@admin.register(ModelProfile)
class ProfileAdmin(_DefinitionAdmin):
    form = forms.ProfileForm
    list_display = ["pattern", "provider", "thinking", "input_price", "output_price"]

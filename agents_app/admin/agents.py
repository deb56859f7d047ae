"""The admin for agents and their delegations."""

from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import NoReverseMatch, URLPattern, reverse
from django.utils.html import format_html

from .. import access
from ..core.errors import ConfigurationError
from ..definitions import graph, lookup
from ..models import AgentDefinition, Delegation
from . import forms, versions
from .base import ColumnWidgets, MirroringAdmin, admin_url, folded

_ACCESS = ("is_active", "is_restricted", "groups", "serve_mcp")


def start_page(**query: str) -> str:
    try:
        return reverse("agents_app:runs", query=query)
    except NoReverseMatch:  # A host project need not mount the pages.
        return ""


class DelegationInline(ColumnWidgets, admin.StackedInline[Delegation, AgentDefinition]):
    model = Delegation
    fk_name = "parent"
    form = forms.DelegationForm
    formset = forms.DelegationFormSet
    extra = 0
    fieldsets = [
        (None, {"fields": ["agent", "backend", "budget"]}),
        folded("How the parent sees it", "tool_name", "description", "inputs"),
        folded("Another model, without a saved backend", "inline_backend"),
        folded("Approval", "requires_approval", "approval_timeout"),
    ]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).select_related("agent", "backend")

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        field: Any = super().formfield_for_foreignkey(db_field, request, **kwargs)
        # Query the choices once, instead of once for every delegation on the page.
        field.choices = list(iter(field.choices))
        return field


@admin.register(AgentDefinition)
class AgentAdmin(MirroringAdmin):
    form = forms.AgentForm
    list_display = ["name", "description", "kind", "provider", "model", "is_active", "start"]
    for_code = _ACCESS
    fieldsets = [
        (None, {"fields": ["name", "description", "kind", "instructions", "provider", "model", "tools", "budget"]}),
        folded("Model options", "options", "fallbacks"),
        folded("Inputs and output", "input_schema", "output_schema"),
        folded("Scheduling", "priority"),
        folded("Limits", "max_steps", "max_corrections", "max_repeats", "planning_interval", "delegation_budget"),
        folded("Who may run it", *_ACCESS),
    ]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("named/<slug:name>/", AgentAdmin._by_name, "agentdefinition_named"),
            self.route("versions/<slug:digest>/", versions.version, "version"),
            self.route("<int:pk>/restore/<int:number>/", versions.restore, "agentdefinition_restore"),
            *super().get_urls(),
        ]

    def get_inlines(self, request: HttpRequest, obj: Any = None) -> Any:
        return [] if obj and obj.kind == lookup.PYTHON else [DelegationInline]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.many_to_many:
            return db_field.formfield(form_class=forms.Checklist)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        return versions.history(self, request, object_id)

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        # Reload the row, because an invalid form has already written its values onto the instance.
        if row := kwargs.get("obj") and AgentDefinition.objects.filter(pk=kwargs["obj"].pk).first():
            try:
                context["graph"] = graph.build(lookup.find_agent(row.name))
            except ConfigurationError as error:
                context["graph_problem"] = error.message
        return super().render_change_form(request, context, *args, **kwargs)

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str, bool]]:
        url = access.can_run(request.user, row.name) and start_page(agent=row.name)
        found = [("Try it", url, False)] if url else []
        if request.user.has_perms([access.TRY, access.START]):
            found.append(
                ("Try other backends", reverse("admin:agents_app_trial_add", query={"target": row.name}), False)
            )
        return [*found, *super().tools(request, row)]

    def _by_name(self, request: HttpRequest, name: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return redirect(admin_url(get_object_or_404(AgentDefinition, name=name)))

    @admin.display(description="Run")
    def start(self, agent: AgentDefinition) -> str:
        url = start_page(agent=agent.name)
        return format_html('<a href="{}">Try it</a>', url) if url and agent.is_active else ""

"""The admin for agents and their delegations."""

from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import NoReverseMatch, URLPattern, reverse
from django.utils.html import format_html

from .. import access
from ..core.audience import audience_of
from ..core.errors import ConfigurationError
from ..definitions import exposure, graph, lookup
from ..models import AgentDefinition
from ..models.definitions import AUDIENCES
from . import forms, versions
from .base import MirroringAdmin, admin_url, folded
from .cascades import ShowsCascades
from .editing import reach
from .editing.agent_form import AgentForm
from .editing.delegations import DelegationInline
from .editing.drafts import numbers

_MAIN = ("name", "description", "kind", "sandbox", "instructions", "provider", "model", "tools", "budget")
_ACCESS = ("is_active", "is_restricted", "groups", "granted_groups", "serve_mcp")
_MOST_DRAWN = 30
"""A tree with more delegations is drawn on a page of its own, since that builds every agent in it."""


def start_page(**query: str) -> str:
    try:
        return reverse("agents_app:runs", query=query)
    except NoReverseMatch:  # A host project need not mount the pages.
        return ""


@admin.register(AgentDefinition)
class AgentAdmin(ShowsCascades, MirroringAdmin):
    form = AgentForm
    list_display = ["name", "description", "kind", "provider", "model", "chat_audience", "is_active"]
    for_code = _ACCESS
    from_code = ("chat_audience",)
    fieldsets = [
        (None, {"fields": _MAIN}),
        folded("Model options", "options", "fallbacks"),
        folded("Default backend", "default_backend"),
        folded("Inputs and output", "input_schema", "output_schema"),
        folded("Guards", "guards"),
        folded("Scheduling", "priority"),
        folded("Limits", "max_steps", "max_corrections", "max_repeats", "planning_interval", "delegation_budget"),
        folded("Who may run it", *_ACCESS, "chat"),
    ]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("named/<slug:name>/", AgentAdmin._by_name, "agentdefinition_named"),
            self.route("<int:pk>/graph/", AgentAdmin._graph_page, "agentdefinition_graph"),
            self.route("versions/<slug:digest>/", versions.version, "version"),
            self.route("<int:pk>/restore/<int:number>/", versions.restore, "agentdefinition_restore"),
            *super().get_urls(),
        ]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets = super().get_fieldsets(request, obj)
        # On a form that can be edited, admin.js hides the sandbox.
        if obj and obj.kind == AgentDefinition.Kind.TOOL_CALLING and not self.has_change_permission(request, obj):
            return [(None, {"fields": [name for name in _MAIN if name != "sandbox"]}), *fieldsets[1:]]
        return fieldsets

    def get_inlines(self, request: HttpRequest, obj: Any = None) -> Any:
        return [] if obj and obj.kind == lookup.PYTHON else [DelegationInline]

    def get_formset_kwargs(self, request: HttpRequest, obj: Any, inline: Any, prefix: str) -> dict[str, Any]:
        opened = numbers(request.GET.getlist("delegation"))
        return {**super().get_formset_kwargs(request, obj, inline, prefix), "opened": opened}

    def get_list_display(self, request: HttpRequest) -> Any:
        url = access.can_start(request.user) and start_page()
        runnable = set(access.runnable_agents(request.user).values_list("pk", flat=True)) if url else set()

        @admin.display(description="Run")
        def start(agent: AgentDefinition) -> str:
            can_try = agent.is_active and agent.pk in runnable
            return format_html('<a href="{}">Try it</a>', start_page(agent=agent.name)) if can_try else ""

        return [*self.list_display, *([start] if runnable else [])]

    @admin.display(description="Chat")
    def chat_audience(self, row: AgentDefinition) -> str:
        return AUDIENCES.get(audience_of(lookup.class_or_row(row)), self.get_empty_value_display())

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.many_to_many:
            return db_field.formfield(form_class=forms.Checklist)
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        return versions.history(self, request, object_id)

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        # Reload the row, because an invalid form has already written its values onto the instance.
        if row := kwargs.get("obj") and AgentDefinition.objects.filter(pk=kwargs["obj"].pk).first():
            is_large = len(reach.below(row)) > _MOST_DRAWN
            context |= {"graph_url": admin_url(row, "graph")} if is_large else _drawn(request, row)
            source = lookup.class_or_row(row)
            context["cautions"] = exposure.side_effect_warnings(source)
            if row.is_active and access.can_chat(request.user, row.name, audience_of(source)):
                context["chat_agent"] = row.name
        return super().render_change_form(request, context, *args, **kwargs)

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str, bool]]:
        url = row.is_active and access.can_run(request.user, row.name) and start_page(agent=row.name)
        found = [("Try it", url, False)] if url else []
        if _can_try_backends(request, row):
            found.append(
                ("Try other backends", reverse("admin:agents_app_trial_add", query={"target": row.name}), False)
            )
        return [*found, *super().tools(request, row)]

    def _by_name(self, request: HttpRequest, name: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return redirect(admin_url(get_object_or_404(AgentDefinition, name=name)))

    def _graph_page(self, request: HttpRequest, pk: str) -> HttpResponse:
        row = self.row(request, pk, self.has_view_permission)
        return self.page(request, "graph", f"Delegations of {row}", original=row, **_drawn(request, row))


def _drawn(request: HttpRequest, row: AgentDefinition) -> dict[str, Any]:
    try:
        tree = graph.build(lookup.find_agent(row.name))
    except ConfigurationError as error:
        return {"graph_problem": error.message}
    may_try = request.user.has_perms([access.TRY, access.START])
    triable = access.runnable_agents(request.user).values_list("name", flat=True) if may_try else ()
    return {"graph": tree, "triable": set(triable)}


def _can_try_backends(request: HttpRequest, row: AgentDefinition) -> bool:
    return request.user.has_perms([access.TRY, access.START]) and access.can_run(request.user, row.name)

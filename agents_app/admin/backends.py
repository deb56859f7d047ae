"""The admin for what serves an agent: backends, providers and model profiles."""

from typing import Any

from django.contrib import admin
from django.db.models import Count
from django.http import HttpRequest
from django.urls import URLPattern, reverse
from django.utils.html import format_html_join

from ..models import DelegationBackend, ModelProfile, Provider
from . import forms, try_out
from .base import DefinitionAdmin, NamedAdmin, PagesAdmin, ReadOnly, folded, link


@admin.register(DelegationBackend)
class BackendAdmin(NamedAdmin):
    form = forms.BackendForm
    list_display = ["name", "description", "provider", "model", "uses"]
    fields = ["name", "description", "provider", "model", "options", "fallbacks"]
    readonly_fields = ["used_by"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).annotate(uses=Count("delegations")).order_by("name")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*self.fields, *(self.readonly_fields if obj else ())]

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str, bool]]:
        url = reverse("admin:agents_app_provider_changelist", query={"backend": row.name})
        return [*([("Try it", url, False)] if try_out.may_try_models(request) else []), *super().tools(request, row)]

    @admin.display(description="Delegations", ordering="uses")
    def uses(self, backend: Any) -> int:
        return int(backend.uses)

    def used_by(self, backend: Any) -> str:
        delegations = backend.delegations.select_related("parent", "agent")
        edges = ((link(backend.seen_by, each.parent), each.agent) for each in delegations)
        return format_html_join("", "<div>{}, to delegate to {}</div>", edges) or "Nothing uses it."


@admin.register(Provider)
class ProviderAdmin(ReadOnly, PagesAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", try_out.provider_page, "provider_changelist")]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return try_out.may_try_models(request)


@admin.register(ModelProfile)
class ProfileAdmin(DefinitionAdmin):
    form = forms.ProfileForm
    list_display = ["pattern", "provider", "thinking", "input_price", "output_price"]
    fieldsets = [
        (None, {"fields": ["pattern", "provider", "context_size", "max_output_tokens"]}),
        ("Prices", {"fields": ["input_price", "output_price", "cache_read_price", "cache_write_price"]}),
        folded("Thinking", "thinking", "efforts", "thinks_by_default", "tools_need_responses"),
        folded(
            "What it takes",
            "endpoint",
            "temperature",
            "forced_tool",
            "stop",
            "structured_output",
            "images",
            "pdf",
            "audio",
        ),
    ]

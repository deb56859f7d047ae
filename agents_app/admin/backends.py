"""The admin for what serves an agent: backends, providers and model profiles."""

from typing import Any

from django.contrib import admin
from django.db.models import Count
from django.http import HttpRequest
from django.urls import URLPattern, reverse
from django.utils.html import format_html_join

from ..definitions.backends import uses
from ..definitions.backends.names import draft_label
from ..models import DelegationBackend, ModelProfile, Provider
from . import forms, try_out
from .base import DefinitionAdmin, PagesAdmin, ReadOnly, folded, link
from .cascades import ShowsCascades
from .editing.backend_form import CASCADE_KEYS, BackendForm

_CASCADE = "Optional. The drafts answer first. The model above is asked only when their answers are not accepted."


@admin.register(DelegationBackend)
class BackendAdmin(ShowsCascades):
    form = BackendForm
    list_display = ["name", "description", "provider", "model", "drafted_by", "uses"]
    readonly_fields = ["used_by"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).annotate(uses=Count("delegations")).order_by("name")

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        may_edit = obj is None or self.has_change_permission(request, obj)
        return [
            (None, {"fields": ["name", "description", "provider", "model", "options", "fallbacks"]}),
            ("Cascade", {"fields": CASCADE_KEYS if may_edit else ["cascade"], "description": _CASCADE}),
            *([(None, {"fields": self.readonly_fields})] if obj else []),
        ]

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str, bool]]:
        url = reverse("admin:agents_app_provider_changelist", query={"backend": row.name})
        return [*([("Try it", url, False)] if try_out.may_try_models(request) else []), *super().tools(request, row)]

    @admin.display(description="Delegations", ordering="uses")
    def uses(self, backend: Any) -> int:
        return int(backend.uses)

    @admin.display(description="Cascade")
    def drafted_by(self, backend: Any) -> str:
        first = (backend.cascade or {}).get("first", ())
        return f"Drafts by {', '.join(map(draft_label, first))}" if first else self.get_empty_value_display()

    def used_by(self, backend: Any) -> str:
        delegations = backend.delegations.select_related("parent", "agent")
        lines = [(link(backend.seen_by, each.parent), f"to delegate to {each.agent}") for each in delegations]
        for use in uses.of(backend):
            lines.append((use.user.name if use.is_in_code else link(backend.seen_by, use.user), use.role))
        return format_html_join("", "<div>{}, {}</div>", lines) or "Nothing uses it."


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

"""What the admin's pages share."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html, format_html_join

from .. import access, submissions
from ..core.errors import HookFailed
from ..definitions import editing, lookup, revisions
from ..models import AgentDefinition
from . import fields, transfer
from .editing import reach, unlinking
from .editing.deleting import SafeDeleting
from .editing.saving import SafeSaving

CODE_FIELDS = ("name", "description", "kind")


def folded(title: str, *names: Any) -> Any:
    return title, {"fields": names, "classes": ["collapse"]}


def admin_url(row: Any, view: str = "change") -> str:
    return reverse(f"admin:agents_app_{row._meta.model_name}_{view}", args=[row.pk])


def link(user: Any, row: Any) -> str:
    """Return the row's name, as a link if the user may open its page."""
    if access.can_view(user, type(row)):
        return format_html('<a href="{}">{}</a>', admin_url(row), row)
    return format_html("{}", row)


def links(user: Any, rows: Any, otherwise: str = "Nothing uses it.") -> str:
    return format_html_join(", ", "{}", ([link(user, row)] for row in rows)) or otherwise


def _explaining_hooks(view: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(view)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return view(*args, **kwargs)
        except HookFailed as error:
            return HttpResponse(error.message, content_type="text/plain; charset=utf-8", status=500)

    return guarded


class PagesAdmin(SafeSaving):
    """An admin that adds custom pages to the stock list and change pages."""

    class Media:
        css = {"all": ["agents_app/admin.css"]}
        js = ["agents_app/admin.js"]

    @property
    def urls(self) -> list[URLPattern]:
        """Make every form of these pages act once, the stock ones too."""
        patterns = self.get_urls()
        for pattern in patterns:
            pattern.callback = submissions.once(_explaining_hooks(pattern.callback))
        return patterns

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        unlinking.unlink(request, context)
        return super().render_change_form(request, context, *args, **kwargs)

    def route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        return path(pattern, self.admin_site.admin_view(partial(view, self)), name=f"agents_app_{name}")

    def page(self, request: HttpRequest, template: str, title: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        context = {**self.admin_site.each_context(request), "opts": self.opts, "title": title, **context}
        context.setdefault("may_list", self.has_view_or_change_permission(request))
        return TemplateResponse(request, f"agents_app/admin/{template}.html", context)

    def row(self, request: HttpRequest, pk: str, allowed: Callable[[HttpRequest], bool]) -> Any:
        if not allowed(request):
            raise PermissionDenied
        if (row := self.get_object(request, pk)) is None:
            raise Http404
        return row


class ReadOnly:
    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class ColumnWidgets(admin.options.BaseModelAdmin[Any]):
    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        field = fields.for_column(db_field, partial(super().formfield_for_dbfield, db_field, request, **kwargs))
        if field and db_field.is_relation:
            # That button would delete the chosen row itself, which is refused while this one uses it.
            field.widget.can_delete_related = False
        return field


class DefinitionAdmin(ColumnWidgets, SafeDeleting, PagesAdmin):
    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        if row := super().get_object(request, object_id, from_field):
            row.seen_by = request.user  # The admin gives a read-only field no request, and some hold links.
        return row

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        # Reload the row, because an invalid form has already written its values onto the instance.
        if row := kwargs.get("obj") and self.get_object(request, kwargs["obj"].pk):
            context["tools"] = self.tools(request, row)
        if "provider" in context["adminform"].form.fields:
            context["known_models"] = fields.known_models()
        return super().render_change_form(request, context, *args, **kwargs)

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str, bool]]:
        """Return the buttons at the top of a row's page, each as (label, URL, whether it sends a POST)."""
        return []

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        # Record the current state first, in case it was last changed outside the admin and has no revision yet.
        if change:
            revisions.record(revisions.affected_by(type(obj).objects.get(pk=obj.pk)))
            editing.follow_rename(obj)
        form.warnings = [*form.warnings, *editing.keep_instructions(obj)]
        super().save_model(request, obj, form, change)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        note = f'{"Changed" if change else "Added"} the {self.opts.verbose_name} "{form.instance}"'
        revisions.record(revisions.affected_by(form.instance), request.user, note)


class NamedAdmin(DefinitionAdmin):
    """The base admin for agents, tools and backends. It adds duplicate, export and import."""

    change_list_template = "agents_app/admin/change_list.html"
    search_fields = ["name", "description"]
    actions = ["export"]

    def get_urls(self) -> list[URLPattern]:
        name = self.opts.model_name
        return [
            self.route("import/", transfer.import_page, f"{name}_import"),
            self.route("<int:pk>/export/", NamedAdmin._export_one, f"{name}_export"),
            self.route("<int:pk>/duplicate/", NamedAdmin._duplicate, f"{name}_duplicate"),
            *super().get_urls(),
        ]

    def tools(self, request: HttpRequest, row: Any) -> list[tuple[str, str, bool]]:
        if getattr(row, "kind", "") == lookup.PYTHON:
            return []
        copy = [("Duplicate", admin_url(row, "duplicate"), True)] if self._can_duplicate(request, row) else []
        export = [("Export", admin_url(row, "export"), False)] if reach.can_export(request.user, row) else []
        return [*copy, *export]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        may_import = self.has_add_permission(request) or self.has_change_permission(request)
        return super().changelist_view(request, {"may_import": may_import, **(extra_context or {})})

    @admin.action(description="Export the selected %(verbose_name_plural)s", permissions=["view"])
    def export(self, request: HttpRequest, rows: Any) -> HttpResponse:
        return transfer.download(self, request, list(rows))

    def _export_one(self, request: HttpRequest, pk: str) -> HttpResponse:
        return transfer.download(self, request, [self.row(request, pk, self.has_view_permission)])

    def _can_duplicate(self, request: HttpRequest, row: Any) -> bool:
        if not self.has_add_permission(request) or lookup.is_python(row):
            return False
        delegates = isinstance(row, AgentDefinition) and row.delegations.exists()
        return not delegates or request.user.has_perm("agents_app.add_delegation")

    def _duplicate(self, request: HttpRequest, pk: str) -> HttpResponse:
        row = self.row(request, pk, self.has_view_permission)
        if request.method != "POST" or not self._can_duplicate(request, row):
            raise PermissionDenied
        copy = editing.duplicate(row, request.user)
        self.log_addition(request, copy, f"Copied from {row.name}.")
        left_out = ["is not served over MCP"] if getattr(row, "serve_mcp", False) else []
        if isinstance(row, AgentDefinition) and row.granted_groups.exists():
            left_out.append("is granted to no group")
        if getattr(row, "chat", ""):
            left_out.append("has no chat")
        unlike = f" Unlike the original, it {' and '.join(left_out)}." if left_out else ""
        self.message_user(request, f'This is a copy of "{row.name}".{unlike}')
        return redirect(admin_url(copy))


class MirroringAdmin(NamedAdmin):
    """Also lists the agents or tools that are written in Python. Those can be switched off here, but not edited."""

    list_filter = ["kind", "is_active"]
    for_code: tuple[str, ...] = ("is_active", "serve_mcp")
    from_code: tuple[str, ...] = ()
    """The admin's methods that show settings which only the code can change."""

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        lookup.mirror_python()
        return super().changelist_view(request, extra_context)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        lookup.mirror_python()
        return super().changeform_view(request, *args, **kwargs)

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj and obj.kind == lookup.PYTHON:
            return [("Defined in Python", {"fields": [*CODE_FIELDS, *self.from_code, *self.for_code]})]
        return super().get_fieldsets(request, obj)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return (*CODE_FIELDS, *self.from_code) if obj and obj.kind == lookup.PYTHON else self.readonly_fields

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) and not lookup.is_python(obj)

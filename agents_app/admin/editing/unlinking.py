"""The stock admin shows a read-only relation as a link, even to someone who may not open it. This shows its name."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.http import HttpRequest


def unlink(request: HttpRequest, context: dict[str, Any]) -> None:
    """Change the context of a change form, for the form itself and for its inlines."""
    _unlink_form(request, context["adminform"])
    context["inline_admin_formsets"] = [_Unlinked(request, each) for each in context["inline_admin_formsets"]]


class _Unlinked:
    """Wraps an inline formset, whose forms exist only while it is iterated."""

    def __init__(self, request: HttpRequest, formset: Any) -> None:
        self._request, self._formset = request, formset

    def __getattr__(self, name: str) -> Any:
        return getattr(self._formset, name)

    def __iter__(self) -> Iterator[Any]:
        return (_unlink_form(self._request, form) for form in self._formset)


def _unlink_form(request: HttpRequest, form: Any) -> Any:
    closed = {
        column.name: _name_of(column)
        for column in form.form.instance._meta.fields
        if column.is_relation
        and column.name in form.readonly_fields
        and not _can_open(request, form.model_admin.admin_site, column.related_model)
    }
    form.readonly_fields = [*form.readonly_fields, *closed.values()]
    form.fieldsets = [
        (title, {**options, "fields": [closed.get(str(name), name) for name in options["fields"]]})
        for title, options in form.fieldsets
    ]
    return form


def _can_open(request: HttpRequest, site: admin.AdminSite, model: Any) -> bool:
    return site.is_registered(model) and site.get_model_admin(model).has_view_or_change_permission(request)


def _name_of(column: Any) -> Any:
    @admin.display(description=column.verbose_name)
    def name(row: Any) -> str:
        return str(getattr(row, column.name) or "-")

    return name

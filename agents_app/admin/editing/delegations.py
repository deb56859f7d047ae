"""The delegations on an agent's form. Many are listed a line each, which keeps the page and its post small."""

from typing import Any, cast

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.functional import cached_property

from ...core.backend import Backend
from ...core.delegation import Delegation as DelegationTool
from ...core.tools.builtin import FINAL_ANSWER
from ...definitions import backends, catalog, from_rows, lookup, model_selection
from ...definitions.backends import names
from ...models import AgentDefinition, Delegation, DelegationBackend
from ..base import ColumnWidgets, folded
from ..forms import DefinitionForm
from .choices import QuickSelect
from .drafts import REMOVE, most_open, numbers


class DelegationForm(DefinitionForm):
    def clean(self) -> Any:
        if self.cleaned_data.get("backend") and self.cleaned_data.get("inline_backend"):
            self.add_error("inline_backend", "A saved backend is chosen above. Keep that or these inputs, not both.")
        return super().clean()

    def check(self, row: Delegation) -> None:
        if row.pk and not (self.changed_data or row.parent.is_active):
            return  # A faulty delegation must not keep its parent from being switched off.
        if row.inline_backend:
            with self.at("inline_backend"):
                model_selection.check_providers(backends.resolved(Backend.build(row.inline_backend)))
            if "inline_backend" in self.changed_data:
                row.inline_backend = names.to_store(row.inline_backend, catalog.current().names(DelegationBackend))
        delegation = DelegationTool(row.agent.name, **from_rows.read_delegation(row))
        model_selection.check_providers(delegation.backend)
        lookup.delegation_spec(delegation)


class DelegationFormSet(forms.BaseInlineFormSet[Any, Any, Any]):
    """Has a form only for the delegations that are open. The others are `listed`, and can only be deleted."""

    def __init__(self, *args: Any, opened: list[int], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stored = cast("QuerySet[Delegation]", self.queryset)
        if self.is_bound:
            opened = numbers([self.data.get(f"{self.add_prefix(n)}-id") for n in range(self.total_form_count())])
        if self.is_bound or self.stored.count() > most_open():
            self.queryset = self.stored.filter(pk__in=opened)

    @cached_property
    def listed(self) -> list[Delegation]:
        return list(self.stored.exclude(pk__in=[row.pk for row in self.get_queryset()]))

    @cached_property
    def removed(self) -> list[Delegation]:
        ticked = set(numbers(self.data.getlist(REMOVE))) if self.is_bound and self.can_delete else ()  # type: ignore[attr-defined]
        return [row for row in self.listed if row.pk in ticked]

    def clean(self) -> None:
        super().clean()
        kept = (str(row) for row in self.listed if row not in self.removed)
        taken = {FINAL_ANSWER, *getattr(self.instance, "chosen_tools", ())}
        typed = [
            str(form.instance)
            for form in self.forms
            if not form.errors and form.cleaned_data.get("agent") and not form.cleaned_data.get("DELETE")
        ]
        for name in (*kept, *typed):
            if name in taken:
                raise forms.ValidationError(f'The name "{name}" is taken. Give that delegation another tool name.')
            taken.add(name)

    def save(self, commit: bool = True) -> Any:
        removed = self.removed  # Read before new rows are added.
        saved = super().save(commit)
        for row in removed:
            self.deleted_objects.append(row)
            self.delete_existing(row, commit)
        return saved


class DelegationInline(ColumnWidgets, admin.StackedInline[Delegation, AgentDefinition]):
    model = Delegation
    fk_name = "parent"
    form = DelegationForm
    formset = DelegationFormSet
    template = "agents_app/admin/delegations.html"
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
        field: Any = super().formfield_for_foreignkey(db_field, request, widget=QuickSelect, **kwargs)
        # Query the choices once, instead of once for every delegation on the page.
        field.choices = [("", field.empty_label), *field.queryset.values_list("pk", "name")]
        return field

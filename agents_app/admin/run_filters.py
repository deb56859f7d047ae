"""The filters beside the admin's list of runs."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from .. import access, finding
from ..models import Run


def by_name(label: str, column: str, model: Any) -> type[admin.SimpleListFilter]:
    """Make a list filter whose choices are the names of `model`'s rows.

    The stock filter would scan every run to find its choices.
    """

    class Filter(admin.SimpleListFilter):
        title, parameter_name = label, column

        def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
            if request.user.has_perm(access.SEE_ALL):
                known = model.objects.values_list("name", flat=True)
            else:  # Other people's agents and backends are not theirs to know.
                known = access.listed_runs(request.user).order_by().values_list(column, flat=True).distinct()
            return [(name, name) for name in sorted({*known, self.value() or ""} - {""})]

        def queryset(self, request: HttpRequest, queryset: Any) -> Any:
            name = self.value()
            return queryset.filter(**{column: name.replace("\0", "")}) if name else queryset

    return Filter


class ByFeedback(admin.SimpleListFilter):
    title = parameter_name = "feedback"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return [(kind, kind.capitalize()) for kind in finding.FEEDBACK]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        kind = self.value()
        return finding.with_feedback(queryset, kind, access.visible_feedback(request.user)) if kind else queryset


class ByShadow(admin.SimpleListFilter):
    """Also keeps audits out of the list unless they are asked for."""

    title, parameter_name = "drafts and audits", "shadow"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return [("none", "Neither"), (Run.Shadow.DRAFT, "Only drafts"), (Run.Shadow.AUDIT, "Only audits")]

    def choices(self, changelist: Any) -> Any:
        first, *others = super().choices(changelist)
        return [{**first, "display": "All but audits"}, *others]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if not (chosen := self.value()):
            return queryset.exclude(shadow=Run.Shadow.AUDIT)
        shadow = {"none": "", **{each: each for each in Run.Shadow.values}}.get(chosen)
        return queryset.none() if shadow is None else queryset.filter(shadow=shadow)


class ErrorModelAndTime(admin.ListFilter):
    title = "error, model, account and time"
    template = "agents_app/admin/run_filter.html"

    def __init__(self, request: HttpRequest, params: dict[str, Any], model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.used_parameters = {name: params.pop(name)[-1] for name in self.expected_parameters() if name in params}
        self.form = finding.Filters(self.used_parameters, auto_id="find_%s")
        self.error_codes = finding.error_codes(access.listed_runs(request.user))

    def has_output(self) -> bool:
        return True

    def expected_parameters(self) -> list[Any]:
        return list(finding.Filters.base_fields)

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return self.form.apply(queryset)

    def choices(self, changelist: Any) -> Any:
        """Give the template the list's other parameters, which the form must keep."""
        others = changelist.filter_params.items()
        return [(name, each) for name, values in others if name not in self.form.fields for each in values]

    @property
    def shown(self) -> finding.Filters:
        """The form to show, in which an hour has become its From and To."""
        return finding.Filters(initial=self.form.cleaned_data, auto_id="find_%s") if self.form.is_valid() else self.form

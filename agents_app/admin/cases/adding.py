"""The pages that add cases to a set: from a file, from corrections, and from chosen runs."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from ... import access, case_sets, limits
from ...core.errors import AgentsError
from ...models import CaseSet, Run
from ...trials.cases import files
from ..base import PagesAdmin, admin_url


class _IntoSet(forms.Form):
    case_set = forms.ModelChoiceField(CaseSet.objects.all(), required=False, to_field_name="name", label="Add to")
    name = forms.CharField(required=False, max_length=64, label="Or a new set")

    def __init__(self, user: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.user = user
        if not user.has_perm(case_sets.ADD):
            del self.fields["name"]

    def clean(self) -> None:
        chosen, name = self.cleaned_data.get("case_set"), self.cleaned_data.get("name")
        if not self.errors and bool(chosen) == bool(name):
            raise forms.ValidationError("Choose a set, or name a new one, but not both.")
        if name and CaseSet.objects.filter(name=name).exists():
            self.add_error("name", "There is already a set with this name. Choose it above.")
        self.cleaned_data["name"] = chosen.name if chosen else name


class _FromFile(_IntoSet):
    file = forms.FileField(help_text=f"At most {files.MAX_CASES:,} cases and {files.LARGEST_FILE // 10**6} MB.")
    replace = forms.BooleanField(required=False, help_text="First remove the set's cases that are not from runs.")


class _FromCorrections(_IntoSet):
    agent = forms.ChoiceField(help_text="The agents that have a correction which you may read.")

    def __init__(self, user: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(user, *args, **kwargs)
        corrected = access.visible_feedback(user).filter(correction__isnull=False, run__in=access.visible_runs(user))
        names = corrected.order_by("run__agent").values_list("run__agent", "run__agent").distinct()
        self.fields["agent"].choices = list(names)  # type: ignore[attr-defined]


def may_add(user: Any) -> bool:
    return bool(user.has_perm(case_sets.CHANGE))


def from_file(admin: PagesAdmin, request: HttpRequest) -> HttpResponse:
    def add(name: str, file: Any, replace: bool, **_: Any) -> case_sets.Added:
        cases = files.read(file.read(files.LARGEST_FILE + 1), file.name)
        return case_sets.add_cases(name, cases, request.user, replace=replace)

    about = (
        "JSON Lines with task, inputs and expected, or CSV with the columns task, inputs.FIELD, and expected or "
        "expected.FIELD. If a line cannot be read, nothing is added."
    )
    return _page(admin, request, _FromFile, add, "Import cases", about)


def from_corrections(admin: PagesAdmin, request: HttpRequest) -> HttpResponse:
    def add(name: str, agent: str, **_: Any) -> case_sets.Added:
        return case_sets.add_corrections(name, agent, request.user)

    about = "Each run with a correction in its feedback becomes a case that expects the latest correction."
    return _page(admin, request, _FromCorrections, add, "Collect corrections", about)


def from_runs(admin: PagesAdmin, request: HttpRequest, chosen: QuerySet[Run]) -> HttpResponse:
    def add(name: str, **_: Any) -> case_sets.Added:
        return case_sets.add_runs(name, chosen, request.user)

    about = (
        f"Runs chosen: {chosen.count():,}. Each case expects its run's latest correction, or else its output. "
        "A run that failed, or was rated bad without a correction, gives a case without an expected answer."
    )
    kept = [
        (key, each) for key in ("action", "select_across", "_selected_action") for each in request.POST.getlist(key)
    ]
    return _page(admin, request, _IntoSet, add, "Save runs as cases", about, kept)


def _page(
    admin: PagesAdmin,
    request: HttpRequest,
    form_class: type[_IntoSet],
    add: Callable[..., case_sets.Added],
    title: str,
    about: str,
    kept: Any = (),
) -> HttpResponse:
    if not may_add(request.user):
        raise PermissionDenied
    sent = (request.POST, request.FILES) if "add" in request.POST else ()
    form, problem = form_class(request.user, *sent, initial={"case_set": request.GET.get("set")}), ""
    if form.is_valid():
        try:
            limits.count_write(request.user)
            result = add(**form.cleaned_data)
        except AgentsError as error:
            problem = error.message
        else:
            told = " ".join(result.lines())
            admin.log_change(request, result.case_set, told)
            admin.message_user(request, told, messages.WARNING if result.skipped else messages.SUCCESS)
            return redirect(admin_url(result.case_set))
    return admin.page(request, "add_cases", title, form=form, about=about, kept=kept, problem=problem)

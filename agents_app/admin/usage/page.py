"""Runs, failures, latency, tokens and cost in any period, by agent, model, backend, account or day."""

from dataclasses import replace
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, QueryDict
from django.urls import URLPattern, reverse
from django.utils import timezone

from ... import access
from ...display import usage
from ...display.usage import By, Purpose, Row
from ...models import Run, Trial, Usage
from ..base import PagesAdmin, ReadOnly
from ..usage_links import Counted, Scope
from . import by_day, export, table
from .query import GROUPINGS, UsageForm, quick_ranges

_KEPT = ("agent", "by", "sort")
_OTHER_COSTS = (
    ("Cost of audits", Purpose.AUDIT),
    ("Cost of trials", Purpose.TRIAL),
    ("Cost of try-outs", Purpose.TRY_OUT),
)


@admin.register(Usage)
class UsageAdmin(ReadOnly, PagesAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", UsageAdmin._report, "usage_changelist")]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.can_list_runs(request.user)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def _report(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        form = UsageForm(request.GET)
        context: dict[str, Any] = {"ranges": quick_ranges(), "zone": timezone.get_default_timezone_name()}
        # What stays the same when another period is chosen. A wrong value is dropped, or it would follow every link.
        context["kept"] = kept = QueryDict(mutable=True)
        kept.update({name: form.data[name] for name in _KEPT if form.data.get(name) and name not in form.errors})
        if not form.is_valid():
            context["problem"] = " ".join(str(error) for errors in form.errors.values() for error in errors)
            return self.page(request, "usage", "Usage", form=form, **context)
        asked = form.cleaned_data
        scope, by = Scope(asked["since"], asked["until"], asked["agent"]), asked["by"]
        question = usage.Question(request.user, scope.since, scope.until, scope.agent)
        if request.GET.get("csv") == "failures":
            return export.failures(usage.failures(question), scope)
        rows = table.in_order(usage.rows(question, by), asked["sort"])
        if "csv" in request.GET:
            return export.figures(rows, by, scope)
        context |= {"form": UsageForm(initial=asked), "scope": scope, "by": by, "groupings": GROUPINGS}
        context["sees_all"] = request.user.has_perm(access.SEE_ALL)
        context["account"] = "" if context["sees_all"] else access.visible_account(request.user)
        if rows:
            links = table.Links(self._list_of(request, Run), self._list_of(request, Trial))
            context |= _figures(question, rows, by, scope, links) | {"headings": _headings(by, asked["sort"])}
        return self.page(request, "usage", "Usage", **context)

    def _list_of(self, request: HttpRequest, model: type[Model]) -> str:
        site = self.admin_site
        if not (site.is_registered(model) and site.get_model_admin(model).has_view_permission(request)):
            return ""
        return reverse(f"admin:agents_app_{model._meta.model_name}_changelist", current_app=site.name)


def _figures(question: usage.Question, rows: list[Row], by: By, scope: Scope, links: table.Links) -> dict[str, Any]:
    days = rows if by == By.DAY else usage.rows(question, By.DAY)
    totals = {purpose: usage.total(row for row in days if row.purpose == purpose) for purpose in Purpose}
    whole = usage.total(days)
    is_mixed = whole != totals[Purpose.RUN]
    failures = usage.failures(question)
    failed = sum(count for _, count in failures)
    return {
        "total": totals[Purpose.RUN],
        "unpriced": whole.unpriced,
        "is_mixed": is_mixed,
        "tiles": links.cells(totals[Purpose.RUN], Purpose.RUN, scope),
        "other_costs": [
            (title, links.cells(totals[purpose], purpose, scope)["cost"])
            for title, purpose in _OTHER_COSTS
            if totals[purpose].requests
        ],
        "footer": links.cells(whole, None if is_mixed else Purpose.RUN, scope),
        "rows": [
            {
                "label": table.label_of(row, by),
                "is_agent": by == By.AGENT and row.purpose == Purpose.RUN and not scope.agent,
                "cells": table.as_row(links.cells(row.figures, row.purpose, table.scope_of(row, by, scope))),
            }
            for row in rows
        ],
        "failures": [
            (code, count, count / failed, links.to_runs(replace(scope, error=code), Counted.FAILED))
            for code, count in failures
        ],
        "charts": by_day.draw(days, scope),
        "days_in_a_bar": by_day.days_in_a_bar(scope),
    }


def _headings(by: By, sort: str) -> list[tuple[str, str, str]]:
    """Return each column's title, the order that a click on it asks for, and its `aria-sort`."""
    headings = []
    for name, title in (("key", by.capitalize()), *((column.name, column.title) for column in table.COLUMNS)):
        order = {name: "ascending", f"-{name}": "descending"}.get(sort, "")
        goes_up = order == "descending" or (name == "key" and not order)
        headings.append((title, name if goes_up else f"-{name}", order))
    return headings

"""An inline that lists the runs about an object. It has no forms, so it cannot get in the way of a save."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

from django import forms
from django.contrib.admin.checks import BaseModelAdminChecks
from django.contrib.admin.options import InlineModelAdmin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.functional import cached_property
from django.utils.text import Truncator

from ... import access, runs
from ...core.jsonvalues import as_text
from ...core.tools.sources import MARKER
from ...display import subjects
from ...models import Run
from ..base import ReadOnly

_MOST_FIELDS = 5
_CITATION = re.compile(rf" ?\[(?:{MARKER.pattern}[,; ]*)+\]")


@dataclass(frozen=True)
class Row:
    run: Run
    url: str
    task: str
    outcome: str


class _Listing(forms.BaseFormSet[Any]):
    """As much of an inline formset as the admin uses. It ignores what is posted."""

    form, renderer, extra, min_num, max_num, absolute_max = forms.Form, None, 0, 0, 0, 0
    can_order = can_delete = False
    new_objects = changed_objects = deleted_objects = ()
    inline: "RunsInline"
    request: HttpRequest

    def __init__(self, *, instance: Any, prefix: str, queryset: QuerySet[Run], **posted: Any) -> None:
        super().__init__(prefix=prefix)
        self.instance, self.queryset = instance, queryset

    @classmethod
    def get_default_prefix(cls) -> str:
        return "agent-runs"

    def is_valid(self) -> bool:
        return True

    def save(self, commit: bool = True) -> list[Run]:
        return []

    def get_queryset(self) -> list[Run]:
        """Return the rows that have forms."""
        return []

    @cached_property
    def rows(self) -> list[Row]:
        needed = ("agent", "status", "task", "inputs", "output", "error_code", "total_cost", "created_at")
        return [self._row(run) for run in self._runs.only(*needed)[: self.inline.max_shown]]

    @cached_property
    def total(self) -> int:
        return self._runs.count() if len(self.rows) == self.inline.max_shown else len(self.rows)

    @cached_property
    def _runs(self) -> QuerySet[Run]:
        return self.queryset.filter(pk__in=runs.about(self.instance).values("pk"))

    def _row(self, run: Run) -> Row:
        url = run.get_absolute_url() or subjects.admin_page(self.request, run, self.inline.admin_site)
        return Row(run, url, _short(run.task or run.inputs), _short(run.error_code or run.output))


def _short(value: Any) -> str:
    """Give an object a line for each field, so that a long one does not hide the rest."""
    if not isinstance(value, dict):
        return "" if value is None else _line(as_text(value))
    lines = [_line(f"{name}: {as_text(item)}") for name, item in islice(value.items(), _MOST_FIELDS)]
    return "\n".join([*lines, "…"] if len(value) > _MOST_FIELDS else lines)


def _line(text: str) -> str:
    """Leave out sources' markers, which mean nothing without the list."""
    return Truncator(" ".join(_CITATION.sub("", text[:1000]).split())).chars(120)


class RunsInline(ReadOnly, InlineModelAdmin[Run, Any]):
    """Put it in the `inlines` of any ModelAdmin. It shows the latest runs that the user may see."""

    model = Run
    max_shown = 20
    verbose_name_plural = "Agent runs"
    template = "agents_app/admin/runs_inline.html"
    checks_class: ClassVar[Any] = BaseModelAdminChecks  # Those of an inline demand a foreign key.

    class Media:
        css = {"all": ["agents_app/admin_lists.css"]}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        return access.visible_runs(request.user)

    def get_formset(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        return type("Listing", (_Listing,), {"inline": self, "request": request})

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return []

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Only a saved object has runs. Which of them the user sees is up to `get_queryset`."""
        return obj is not None

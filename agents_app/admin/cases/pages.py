"""The lists and forms of case sets and of cases. A set can hold thousands, so its cases have a list of their own."""

from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, reverse
from django.utils.html import format_html
from django.utils.text import Truncator

from ... import access, case_sets
from ...core.jsonvalues import as_text, dumps
from ...finding import LONGEST_SEARCH
from ...models import Case, CaseSet
from ...trials.cases import files, records
from ..base import PagesAdmin, admin_url
from . import adding
from .form import CaseForm


def _url(name: str, query: str = "") -> str:
    return reverse(f"admin:agents_app_{name}") + query


def _short(value: Any) -> str:
    return "" if value is None else Truncator(as_text(value)[:200]).chars(80)


class _CasePages(PagesAdmin):
    change_form_template = "agents_app/admin/case_form.html"
    change_list_template = "agents_app/admin/case_list.html"
    # These rows are no definitions, so they are saved in the stock way.
    save_related = admin.ModelAdmin.save_related
    response_add = admin.ModelAdmin.response_add
    response_change = admin.ModelAdmin.response_change

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return super().changelist_view(request, {"may_add": adding.may_add(request.user), **(extra_context or {})})


@admin.register(CaseSet)
class CaseSetAdmin(_CasePages):
    list_display = ["name", "description", "cases_link"]
    search_fields = ["name", "description"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("import/", adding.from_file, "caseset_import"),
            self.route("collect/", adding.from_corrections, "caseset_collect"),
            self.route("<int:pk>/export/", CaseSetAdmin._export, "caseset_export"),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[CaseSet]:
        return case_sets.counted(request.user)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["cases_link"] if obj else []

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return case_sets.can_delete(request.user, obj) if obj else super().has_delete_permission(request)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Count the cases, where the stock page would list each one."""
        counts = {"case sets": len(objs), "cases": sum(each.size for each in objs)}
        lacking = (
            set() if all(case_sets.can_delete(request.user, each) for each in objs) else {"cases that you may not see"}
        )
        return [str(each) for each in objs], counts, lacking, []

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        # Reload the row, because an invalid form has already written its values onto the instance.
        if row := kwargs.get("obj") and self.get_object(request, kwargs["obj"].pk):
            context["tools"] = self._tools(request.user, row)
        return super().render_change_form(request, context, *args, **kwargs)

    @admin.display(description="Cases", ordering="size")
    def cases_link(self, row: Any) -> str:
        label = f"{row.size:,} {'case' if row.size == 1 else 'cases'}"
        return format_html('<a href="{}">{}</a>', _url("case_changelist", f"?case_set__id__exact={row.pk}"), label)

    def _tools(self, user: Any, row: Any) -> list[tuple[str, str]]:
        tools = []
        if row.size and user.has_perm(access.TRY):
            tools.append(("Start a trial", _url("trial_add", f"?cases={row.name}")))
        if adding.may_add(user):
            tools.append(("Add a case", _url("case_add", f"?case_set={row.pk}")))
            tools.append(("Import", _url("caseset_import", f"?set={row.name}")))
            tools.append(("Collect corrections", _url("caseset_collect", f"?set={row.name}")))
        export = admin_url(row, "export")
        return [*tools, ("Export CSV", f"{export}?type=csv"), ("Export JSON Lines", export)]

    def _export(self, request: HttpRequest, pk: str) -> HttpResponse:
        row = self.row(request, pk, self.has_view_permission)
        ending = "csv" if request.GET.get("type") == "csv" else "jsonl"
        return files.download(access.visible_cases(request.user).filter(case_set=row), f"{row.name}.{ending}")


@admin.register(Case)
class CaseAdmin(_CasePages):
    form = CaseForm
    list_display = ["asked", "expects", "case_set"]
    list_filter = ["case_set"]
    list_select_related = ["case_set"]
    search_fields = ["task"]  # Any field makes the admin show its search box.
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def get_queryset(self, request: HttpRequest) -> QuerySet[Case]:
        if not self.has_view_permission(request):  # The stock history page looks for the row before it checks.
            raise PermissionDenied
        return access.visible_cases(request.user)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        for word in search_term[:LONGEST_SEARCH].split():
            stored = dumps(word)[1:-1]  # These columns are kept as JSON text.
            queryset = queryset.filter(Q(*((f"{part}__icontains", stored) for part in records.PARTS), _connector=Q.OR))
        return queryset, False

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        # The stock admin filters by any column, which would let someone guess a context letter by letter.
        return lookup in ("case_set__id__exact", "case_set__isnull")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        may_change = self.has_change_permission(request)
        is_open = may_change and (obj is None or case_sets.can_reword(request.user, obj))
        shown = {
            "made_from": obj and obj.thread,
            "account": obj and obj.account,
            "context_text": obj and obj.context and access.can_see_context(request.user),
        }
        return [
            "case_set",
            *(["task", "inputs"] if is_open else ["task_text", "inputs_text"]),
            "expected" if may_change else "expected_text",
            *filter(shown.get, shown),
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["task_text", "inputs_text", "expected_text", "made_from", "account", "context_text"]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        for name in form.base_fields.keys() - set(self.get_fields(request, obj)):
            del form.base_fields[name]
        return form

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if not change:
            case_sets.give_to(request.user, obj)
        obj.save(update_fields=form.changed_data if change else None)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.can_view(request.user, CaseSet)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(request.user.has_perm(case_sets.CHANGE))

    has_add_permission = has_delete_permission = has_change_permission

    @admin.display(description="Task")
    def asked(self, case: Case) -> str:
        return _short(case.task or case.inputs)

    @admin.display(description="Expected")
    def expects(self, case: Case) -> str:
        return _short(case.expected)

    @admin.display(description="Task")
    def task_text(self, case: Case) -> str:
        return str(case.task)

    @admin.display(description="Inputs")
    def inputs_text(self, case: Case) -> str:
        return as_text(case.inputs or "")

    @admin.display(description="Expected")
    def expected_text(self, case: Case) -> str:
        return "" if case.expected is None else as_text(case.expected)

    @admin.display(description="Made from")
    def made_from(self, case: Case) -> str:
        if case.source is None:
            return "A run that has been pruned."
        url = case.source.get_absolute_url()
        return format_html('<a href="{}">{}</a>', url, case.source) if url else str(case.source)

    @admin.display(description="Context")
    def context_text(self, case: Case) -> str:
        return as_text(case.context)

"""Starting a trial, reading its report, and applying a candidate."""

import hashlib
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from ... import access, limits
from ...core.agents import AGENTS
from ...core.errors import AgentsError
from ...models import Delegation, Trial
from ...runtime.infra import worker_health
from ...trials import applying, report, running, setup
from ..base import PagesAdmin, ReadOnly, admin_url
from ..usage_links import TrialUsageFilter
from . import searching
from .form import TrialForm

_DIFFERENCES_A_PAGE = 50


@admin.register(Trial)
class TrialAdmin(ReadOnly, PagesAdmin):
    list_display = ["__str__", "tried", "status", "owner", "created_at"]
    list_filter = [TrialUsageFilter]
    list_select_related = ["owner"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return access.visible_trials(request.user)

    def get_urls(self) -> list[URLPattern]:
        return [self.route("<uuid:pk>/apply/", TrialAdmin._apply, "trial_apply"), *super().get_urls()]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(access.TRY) or request.user.has_perm(access.SEE_ALL)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perms([access.TRY, access.START])

    @admin.display(description="Candidates")
    def tried(self, trial: Trial) -> str:
        return ", ".join(each["name"] for each in trial.candidates)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        initial = {name: request.GET.get(name) for name in ("target", "cases")}
        form = TrialForm(request.user, request.POST or None, request.FILES or None, initial)
        context: dict[str, Any] = {"form": form}
        if form.is_valid():
            try:
                limits.count_write(request.user)
                context["plan"] = plan = form.plan()
                # Start only the plan whose estimate the user has seen. If the form changed, show a new estimate first.
                context["estimated"] = estimated = _stamp(plan)
                if "start" in request.POST and request.POST.get("estimated") == estimated:
                    return redirect(admin_url(running.start_trial(plan, request.user)))
            except AgentsError as error:
                context["problem"] = error.message
        return self.page(request, "trial_start", "Try other backends", **context)

    def change_view(self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None) -> Any:
        trial = self.row(request, object_id, self.has_view_permission)
        may_cancel = access.can_steer(request.user, trial)
        if request.method == "POST":
            if not may_cancel:
                raise PermissionDenied
            running.cancel(trial)
            return redirect(admin_url(trial))
        found = report.build(trial, access.visible_runs(request.user), access.tried_cases(request.user))
        is_running = trial.status == Trial.Status.RUNNING
        return self.page(
            request,
            "trial",
            f"Trial of {trial}",
            trial=trial,
            report=found,
            **searching.context(request, found),
            **_differences(request, found),
            notice=is_running and worker_health.outage_notice(),
            is_running=is_running,
            # A large report takes long to build, so its page reloads less often.
            reload_seconds=2 + found.planned // 100,
            may_cancel=may_cancel,
            may_apply=request.user.has_perm(access.EDIT_AGENTS) and trial.agent not in AGENTS,
        )

    def _apply(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        trial = self.row(request, str(pk), self.has_view_permission)
        if request.method != "POST" or not request.user.has_perm(access.EDIT_AGENTS):
            raise PermissionDenied
        name = request.POST.get("backend", "")
        try:
            if "recommended" in request.POST:
                agent, name = searching.apply(request, trial)
            else:
                agent = applying.apply(trial, name, request.user)
        except AgentsError as error:
            self.message_user(request, error.message, messages.ERROR)
            return redirect(admin_url(trial))
        if any(each["name"] == name and each.get("edit") for each in trial.candidates):
            self.message_user(request, f"{agent} has the new instructions. History can restore the version before.")
            return redirect(admin_url(agent))
        self.message_user(request, f"{trial} is now served by {name}. History can restore the version before.")
        edges = Delegation.objects.filter(agent=agent).select_related("parent", "agent")
        if not trial.delegation and (own := [f"{e.parent} > {e}" for e in edges if e.backend_id or e.inline_backend]):
            self.message_user(
                request, f"These have a backend of their own, which still wins: {', '.join(own)}.", messages.WARNING
            )
        return redirect(admin_url(agent))


def _stamp(plan: setup.Plan) -> str:
    pinned = [(each.name, each.stored["pins"]["agents"]) for each in plan.entrants]
    seen = [pinned, plan.subject, plan.columns["cases_from"], plan.cases, plan.budget.describe()]
    return hashlib.sha256(repr(seen).encode()).hexdigest()


def _differences(request: HttpRequest, found: report.Report) -> dict[str, Any]:
    """Return one page of the differences that the query asks for. Those that got worse come first."""
    chosen = {name: value for name in ("backend", "change") if (value := request.GET.get(name))}
    shown = [each for each in found.differences if all(getattr(each, name) == chosen[name] for name in chosen)]
    shown.sort(key=lambda each: (each.change != report.Change.WORSE, each.change is None))
    return {"differences": Paginator(shown, _DIFFERENCES_A_PAGE).get_page(request.GET.get("page")), "chosen": chosen}

"""Starting a trial, reading its report, and applying a candidate."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern

from .. import access, limits
from ..core.agents import AGENTS
from ..core.errors import AgentsError
from ..definitions import lookup
from ..display import charts
from ..models import Delegation, DelegationBackend, Trial
from ..runtime.infra import worker_health
from ..trials import applying, report, running, setup
from .base import PagesAdmin, ReadOnly, admin_url
from .forms import Checklist
from .usage_links import TrialUsageFilter

_DIFFERENCES_SHOWN = 200


class TrialForm(forms.Form):
    target = forms.ChoiceField(label="Agent or delegation")
    backends = Checklist(DelegationBackend.objects.all(), required=False, label="Candidates")
    others = forms.CharField(
        required=False, label="Other candidates", help_text="As provider:model, separated by commas."
    )
    runs = forms.IntegerField(initial=20, min_value=1, max_value=setup.MAX_RUNS, label="Recent runs")
    judge = forms.CharField(
        required=False,
        help_text="A saved backend or provider:model that compares free-text answers. Without one they are not scored.",
    )
    max_cost = forms.DecimalField(required=False, min_value=0, label="Budget ($)")
    max_tokens = forms.IntegerField(
        required=False, min_value=1, label="Budget (tokens)", help_text="With neither, the estimate sets one."
    )

    def __init__(self, user: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lookup.mirror_python()
        agents = list(access.runnable_agents(user).values_list("name", flat=True))
        edges = [(row.parent.name, str(row)) for row in Delegation.objects.select_related("parent", "agent")]
        edges += [
            (name, each.name)
            for name in AGENTS.names()
            for cls in AGENTS.entries[name].values()
            for each in cls.delegations
        ]
        delegations = [(f"{parent}/{name}", f"{parent} > {name}") for parent, name in edges if parent in agents]
        choices: Any = [("Delegations", delegations), ("Agents", [(name, name) for name in agents])]
        self.fields["target"].choices = choices  # type: ignore[attr-defined]

    def plan(self, user: Any) -> setup.Plan:
        data = self.cleaned_data
        agent, _, delegation = data["target"].partition("/")
        backends = [*(row.name for row in data["backends"]), *data["others"].replace(",", " ").split()]
        budget = {name: data[name] for name in ("max_cost", "max_tokens") if data[name] is not None}
        chosen = {"delegation": delegation, "runs": data["runs"], "judge": data["judge"], "budget": budget}
        return setup.plan(access.usable_runs(user), agent, backends, **chosen)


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
        form = TrialForm(request.user, request.POST or None, initial={"target": request.GET.get("target")})
        context: dict[str, Any] = {"form": form}
        if form.is_valid():
            try:
                limits.count_write(request.user)
                context["plan"] = plan = form.plan(request.user)
                # Start only the plan whose estimate the user has seen. If the form changed, show a new estimate first.
                context["estimated"] = estimated = (
                    f"{[each.name for each in plan.entrants]} {plan.subject} {plan.cases} {plan.budget.describe()}"
                )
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
        found = report.build(trial, access.visible_runs(request.user))
        is_running = trial.status == Trial.Status.RUNNING
        return self.page(
            request,
            "trial",
            f"Trial of {trial}",
            trial=trial,
            report=found,
            plot=_plot(found),
            differences=found.differences[:_DIFFERENCES_SHOWN],
            notice=is_running and worker_health.outage_notice(),
            is_running=is_running,
            may_cancel=may_cancel,
            may_apply=request.user.has_perm(access.EDIT_AGENTS) and trial.agent not in AGENTS,
        )

    def _apply(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        trial = self.row(request, str(pk), self.has_view_permission)
        if request.method != "POST" or not request.user.has_perm(access.EDIT_AGENTS):
            raise PermissionDenied
        name = request.POST.get("backend", "")
        try:
            agent = applying.apply(trial, name, request.user)
        except AgentsError as error:
            self.message_user(request, error.message, messages.ERROR)
            return redirect(admin_url(trial))
        self.message_user(request, f"{trial} is now served by {name}. History can restore the version before.")
        edges = Delegation.objects.filter(agent=agent).select_related("parent", "agent")
        if not trial.delegation and (own := [f"{e.parent} > {e}" for e in edges if e.backend_id or e.inline_backend]):
            self.message_user(
                request, f"These have a backend of their own, which still wins: {', '.join(own)}.", messages.WARNING
            )
        return redirect(admin_url(agent))


def _plot(found: report.Report) -> charts.Plot | None:
    points = [
        (row.backend, float(row.cost_per_case), row.agreement, row.interval)
        for row in found.candidates
        if row.cost_per_case is not None and row.agreement is not None and row.interval
    ]
    original = found.original.cost_per_case
    return charts.plot(points, None if original is None else float(original)) if points else None

"""The routes under trials/, with their request and response bodies."""

from typing import Any

from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from ... import access
from ...core.errors import InvalidRequest, blaming
from ...core.tomlfiles import parse_toml
from ...models import Trial
from ...models.trials import DEFAULT_MARGIN
from ...trials import applying, report, running, setup
from ...trials.cascades import finding
from .. import definitions, inputs
from ..base import View
from ..describing import ID, PAGING, page_of, route
from ..outputs import OrNull, Shape, value
from .cascades import MARGIN, Margin, Recommended, TrialOption, TrialSearch, values_of

_EXAMPLE = {"agent": "shop_support", "delegation": "classify", "backends": ["shop_tiny"], "budget": {"max_cost": 1}}


def _number(**kwargs: Any) -> s.FloatField:
    return s.FloatField(allow_null=True, **kwargs)


class _Candidates(s.ListField):
    def run_child_validation(self, data: Any) -> Any:
        # DRF would check the length only after it had validated every item.
        if len(data) > setup.MAX_CANDIDATES:
            raise s.ValidationError(f"A trial takes from 1 to {setup.MAX_CANDIDATES} backends.")
        return super().run_child_validation(data)


class StartTrial(inputs.Input):
    agent = inputs.Text()
    delegation = inputs.Text(default="", allow_blank=True, help_text="The tool name of one of the agent's delegations.")
    backends = _Candidates(child=inputs.BackendChoice(), default=list, max_length=setup.MAX_CANDIDATES)
    runs = s.IntegerField(default=20, min_value=1, max_value=setup.MAX_RUNS)
    cases = inputs.Text(default=None, allow_null=True, help_text="A case set, to take instead of recent runs.")
    instructions = inputs.Text(
        default=None, allow_null=True, trim_whitespace=False, help_text="Other instructions, as a candidate."
    )
    definition = inputs.Text(
        default=None, allow_null=True, trim_whitespace=False, help_text="A definition file's TOML, as a candidate."
    )
    compare = s.ListField(child=inputs.Text(), default=list, help_text="Score only these fields, by dotted path.")
    margin = s.FloatField(default=DEFAULT_MARGIN, help_text="The share by which a recommendation may be worse.")
    full = inputs.Text(default="", allow_blank=True, help_text="The candidate that is the full model.")
    judge = inputs.BackendChoice(default=None, allow_null=True, help_text="The backend that compares free text.")
    budget = s.DictField(default=None, allow_null=True, help_text="max_cost, max_tokens or both.")


class Apply(Margin):
    backend = inputs.Text(default="", help_text="A candidate, as the report names it.")
    recommended = s.BooleanField(default=False, help_text="Save the recommendation as a backend, and apply that.")


class EntrantEstimate(Shape):
    backend = s.CharField(source="name")
    tokens = s.IntegerField()
    cost = _number()


class Estimate(Shape):
    cases = s.IntegerField()
    candidates = EntrantEstimate(many=True)
    baseline = EntrantEstimate(allow_null=True, help_text="The live agent, unless a candidate answers for it.")
    judge = EntrantEstimate(allow_null=True)
    note = OrNull()
    tokens = s.IntegerField()
    cost = _number()
    budget = s.DictField(source="budget.to_dict")


class TrialSummary(Shape):
    id = s.UUIDField()
    agent = s.CharField()
    delegation = OrNull()
    status = s.ChoiceField(Trial.Status.values)
    problem = OrNull()
    budget = s.DictField()
    created_at = s.DateTimeField(format="iso-8601")


class ReportRow(Shape):
    backend = s.CharField()
    model = s.CharField()
    cases = s.IntegerField()
    success_rate = _number()
    schema_validity = _number(help_text="The share whose first answer fitted the output schema.")
    agreement = _number(help_text="A share of the scored cases, or null if there are none.")
    scored = s.IntegerField()
    interval = s.ListField(child=s.FloatField(), allow_null=True, help_text="Wilson's, at 95%.")
    field_agreement = s.DictField(child=s.FloatField())
    accuracy = _number(help_text="A share of the graded cases, or null if none has an expected answer.")
    graded = s.IntegerField()
    accuracy_interval = s.ListField(child=s.FloatField(), allow_null=True, help_text="Wilson's, at 95%.")
    field_accuracy = s.DictField(child=s.FloatField())
    better = s.IntegerField(help_text="Cases that it gets right and the baseline gets wrong.")
    worse = s.IntegerField(help_text="Cases that it gets wrong and the baseline gets right.")
    edit = OrNull(help_text="instructions or definition, if it is not only a backend.")
    diverged = s.IntegerField()
    skipped = s.IntegerField(help_text="Cases that left out a side effect of the original.")
    cut_short = s.IntegerField(help_text="Cases that the trial's budget stopped, which are not counted.")
    steps = _number(help_text="The mean.")
    median_latency = _number(help_text="Seconds that a case waited for its model.")
    slowest_latency = _number()
    cost = _number(help_text="Of all its cases.")
    cost_per_case = _number()


class UnmadeCall(Shape):
    name = s.CharField()
    arguments = value()


class Difference(Shape):
    backend = s.CharField()
    case = s.CharField(source="key", help_text="The same for each candidate's answer to one case.")
    task = s.CharField()
    inputs = s.DictField()
    original_run = s.UUIDField(source="source.pk", allow_null=True)
    run = s.UUIDField(source="run.pk")
    original_output = value(source="source.output")
    output = value(source="run.output")
    agrees = s.BooleanField(allow_null=True)
    expected = value()
    correct = s.BooleanField(allow_null=True)
    change = s.CharField(allow_null=True, help_text="better or worse than the baseline, by the expected answer.")
    differing_fields = s.ListField(child=s.CharField())
    reason = OrNull(help_text="The judge's.")
    diverged = UnmadeCall(many=True)
    skipped = s.ListField(child=s.CharField())


class AppliedCandidate(Shape):
    backend = s.CharField()
    by = s.CharField(allow_null=True)
    at = s.DateTimeField(format="iso-8601")
    version = s.IntegerField(help_text="The number of the agent's version that it made.")


class TrialReport(TrialSummary):
    planned = s.IntegerField(help_text="Cases for each candidate.")
    cases_from = OrNull(help_text="The case set or the file. Null for a trial on runs.")
    compare = s.ListField(child=s.CharField(), allow_null=True, help_text="Null for the whole output.")
    note = OrNull()
    scoring = s.CharField(help_text="exact, model-judged or unscored.")
    judge = s.CharField(allow_null=True)
    spent = _number()
    original = ReportRow(allow_null=True, help_text="The baseline. Null if the live agent could not start.")
    candidates = ReportRow(many=True)
    differences = Difference(many=True)
    applied = AppliedCandidate(many=True, help_text="Oldest first.")
    cascades = TrialOption(many=True, help_text="Every cascade of the candidates, cheapest first.")
    recommended = Recommended(allow_null=True)
    verdict = s.CharField(help_text="What is recommended and how sure that is, or why nothing is.")
    search = TrialSearch()


def report_data(found: report.Report, searched: finding.Finding) -> Any:
    judge = found.trial.judge and found.trial.judge["model"]
    return TrialReport({**vars(found.trial), **vars(found), **values_of(searched), "judge": judge}).data


class Trials(View):
    @route("List trials, newest first", {200: page_of(TrialSummary)}, *PAGING)
    def list(self, request: Request) -> Response:
        return self.page(access.visible_trials(request.user).defer("candidates"), TrialSummary, "-created_at")

    @route("Start a trial", {202: TrialReport}, body=StartTrial, example=_EXAMPLE)
    def create(self, request: Request) -> Response:
        return self._show(running.start_trial(self._plan(), request.user), 202)

    @route("Estimate a trial without starting it", {200: Estimate}, body=StartTrial, example=_EXAMPLE)
    @action(detail=False, methods=["post"])
    def estimate(self, request: Request) -> Response:
        return Response(Estimate(self._plan()).data)

    @route("Read a trial's report so far", {200: TrialReport}, ID, MARGIN)
    def retrieve(self, request: Request, pk: str) -> Response:
        return self._show(self._trial(pk), margin=self._margin())

    @route("Cancel a trial", {200: TrialReport}, ID, write=True)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        access.require_steer(request.user, trial := self._trial(pk))
        running.cancel(trial)
        return self._show(trial)

    @route(
        "Apply a candidate, or the recommendation",
        {200: definitions.Agent},
        ID,
        MARGIN,
        body=Apply,
        example={"backend": "shop_tiny"},
    )
    @action(detail=True, methods=["post"])
    def apply(self, request: Request, pk: str) -> Response:
        trial = self._trial(pk)
        access.require(request.user, access.EDIT_AGENTS)
        data = self.body(Apply)
        if bool(data["backend"]) == data["recommended"]:
            raise InvalidRequest('Give either "backend", with the name of a candidate, or "recommended": true.')
        if data["recommended"]:
            searched = finding.find(self._report(trial).table, self._margin(data["margin"]))
            row, _ = applying.apply_recommended(trial, searched, request.user)
        else:
            row = applying.apply(trial, data["backend"], request.user)
        row.refresh_from_db()
        return Response(definitions.Agent(row, context={"request": request}).data)

    def _plan(self) -> setup.Plan:
        access.require(self.request.user, access.TRY)
        data = self.body(StartTrial)
        access.require(self.request.user, access.START)
        access.require_run(self.request.user, data["agent"])
        user = self.request.user
        if data["cases"] is not None:
            data["cases"] = setup.Cases.saved(data["cases"], access.usable_cases(user))
        if data["definition"] is not None:
            with blaming("definition"):
                parsed = parse_toml(data["definition"].encode())
            data["definition"] = setup.Definition.from_data(user, parsed, "definition")
        return setup.plan(access.usable_runs(user), user=user, feedback=access.visible_feedback(user), **data)

    def _trial(self, pk: str) -> Trial:
        return get_object_or_404(access.visible_trials(self.request.user), pk=pk)

    def _margin(self, otherwise: float | None = None) -> float | None:
        return self.query(Margin)["margin"] if "margin" in self.request.GET else otherwise

    def _report(self, trial: Trial) -> report.Report:
        return report.build(trial, access.visible_runs(self.request.user), access.tried_cases(self.request.user))

    def _show(self, trial: Trial, status: int = 200, margin: float | None = None) -> Response:
        found = self._report(trial)
        return Response(report_data(found, finding.find(found.table, margin)), status)

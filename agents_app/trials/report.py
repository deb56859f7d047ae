"""Builds a trial's report, which compares each candidate with the original runs."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from statistics import fmean, median
from typing import Any

from django.db.models import QuerySet, Sum

from ..core.jsonvalues import same
from ..core.llm.prices import total_cost
from ..core.tools.builtin import FINAL_ANSWER, OFF_SCHEMA
from ..models import ModelCall, Run, Step, ToolCall, Trial, TrialCase
from ..runtime.engine.replay import RecordedCalls
from ..runtime.state.policy import DIVERGED
from . import running, scoring

_ABSENT = object()


@dataclass
class Row:
    backend: str
    model: str
    cases: int
    success_rate: float | None
    schema_validity: float | None
    steps: float | None
    median_latency: float | None
    slowest_latency: float | None
    cost: Decimal | None
    scored: int = 0
    agreement: float | None = None
    interval: tuple[float, float] | None = None
    diverged: int = 0
    skipped: int = 0
    cut_short: int = 0
    field_agreement: dict[str, float] = field(default_factory=dict)

    @property
    def by_field(self) -> list[tuple[str, float]]:
        """`field_agreement` as pairs. A template cannot use `.items` if an output field is named "items"."""
        return list(self.field_agreement.items())

    @property
    def cost_per_case(self) -> Decimal | None:
        return self.cost / self.cases if self.cases and self.cost is not None else None


@dataclass(frozen=True)
class Difference:
    backend: str
    source: Run
    run: Run
    agrees: bool | None
    differing_fields: list[str]
    reason: str
    diverged: list[ToolCall]
    skipped: list[str]


@dataclass(frozen=True)
class Applied:
    backend: str
    by: str | None
    at: datetime
    version: int
    """The number of the agent's version that it made."""


@dataclass(frozen=True)
class Report:
    trial: Trial
    planned: int
    scoring: str
    """"exact", "model-judged" or "unscored"."""
    spent: Decimal | None
    original: Row
    candidates: list[Row]
    differences: list[Difference]
    applied: list[Applied]


def build(trial: Trial, visible: QuerySet[Run]) -> Report:
    """Build the report from only those cases whose original run is in `visible`."""
    cases, cut = list(running.cases_of(trial).filter(source__in=visible)), running.cut_short(trial)
    ended = (Run.Status.SUCCEEDED, Run.Status.FAILED)
    done = [(case, case.run) for case in cases if case.run and case.run.status in ended and case.run.pk not in cut]
    sources = list({case.source_id: case.source for case, _ in done}.values())
    facts = _Facts(trial, sources, [run for _, run in done])
    rows = [
        _candidate(facts, entrant, [pair for pair in done if pair[0].candidate == place])
        for place, entrant in enumerate(trial.candidates)
    ]
    for case in (case for case in cases if case.run_id in cut):
        rows[case.candidate].cut_short += 1
    exact = all(scoring.is_exact(trial, case) for case in cases)
    made = [run for case in cases for run in (case.run, case.judge_run) if run]
    return Report(
        trial=trial,
        planned=len(cases) // len(trial.candidates),
        scoring="exact" if exact else "model-judged" if trial.judge else "unscored",
        spent=total_cost([run.total_cost for run in made]),
        original=facts.row("original", ", ".join(sorted({f"{run.provider}:{run.model}" for run in sources})), sources),
        candidates=rows,
        differences=list(filter(None, (_difference(facts, case, run) for case, run in done))),
        applied=[Applied(**{**each, "at": datetime.fromisoformat(each["at"])}) for each in trial.applied or ()],
    )


class _Facts:
    """The data that the report needs about all the runs, read with a fixed number of queries."""

    def __init__(self, trial: Trial, sources: list[Run], cases: list[Run]) -> None:
        self.trial, self.record, runs = trial, RecordedCalls(sources), [*sources, *cases]
        steps = list(Step.objects.filter(run__in=runs, kind=Step.Kind.ACTION).values_list("run", "prompt"))
        self.steps = Counter(run_id for run_id, _ in steps)
        refused = ToolCall.objects.filter(run__in=runs, name=FINAL_ANSWER).exclude(error_code="")
        self.corrected = {run_id for run_id, prompt in steps if prompt.startswith(OFF_SCHEMA)}
        self.corrected |= set(refused.values_list("run", flat=True))
        waits = ModelCall.objects.filter(run__in=runs).order_by().values_list("run").annotate(Sum("seconds"))
        self.seconds: dict[Any, float] = dict(waits)
        calls = ToolCall.objects.filter(run__trial=trial)
        self.diverged: dict[Any, list[ToolCall]] = defaultdict(list)
        for call in calls.filter(error_code=DIVERGED, attempts=0).select_related("run").defer("run__pins"):
            self.diverged[call.run.root_id].append(call)
        # A replayed delegation cost nothing here. Count its recorded cost, since real use would pay it.
        replayed = calls.exclude(replay_of=None)
        self.prices: dict[Any, Decimal | None] = dict(
            Run.objects.filter(parent_call__in=replayed.values("replay_of")).values_list("parent_call", "total_cost")
        )
        self.replayed: dict[Any, list[Any]] = defaultdict(list)
        for root_id, recorded in replayed.values_list("run__root", "replay_of"):
            self.replayed[root_id].append(recorded)

    def skipped(self, source: Run, run: Run) -> list[str]:
        """Return the original's side effects that a successful case never asked for."""
        if run.status != Run.Status.SUCCEEDED:
            return []
        left = self.record.of(source.pk) - self.record.with_all_below(self.replayed[run.pk])
        return sorted(name for pk in left if (name := self.record.writes.get(pk)))

    def cost(self, run: Run) -> Decimal | None:
        return total_cost([run.total_cost, *(self.prices.get(pk, Decimal(0)) for pk in self.replayed[run.pk])])

    def row(self, backend: str, model: str, runs: list[Run]) -> Row:
        succeeded = [run.status == Run.Status.SUCCEEDED for run in runs]
        valid = [good and run.pk not in self.corrected for good, run in zip(succeeded, runs, strict=True)]
        seconds = [self.seconds.get(run.pk, 0.0) for run in runs]
        return Row(
            backend=backend,
            model=model,
            cases=len(runs),
            success_rate=_mean(succeeded),
            schema_validity=_mean(valid) if scoring.has_schema(self.trial) else None,
            steps=_mean([self.steps[run.pk] for run in runs]),
            median_latency=median(seconds) if runs else None,
            slowest_latency=max(seconds, default=None),
            cost=total_cost([self.cost(run) for run in runs]),
        )


def _candidate(facts: _Facts, entrant: dict[str, Any], done: list[tuple[TrialCase, Run]]) -> Row:
    row = facts.row(entrant["name"], entrant["model"], [run for _, run in done])
    verdicts = [verdict for case, _ in done if (verdict := scoring.agrees(facts.trial, case)) is not None]
    row.scored, row.agreement = len(verdicts), _mean(verdicts)
    row.interval = scoring.interval(sum(verdicts), len(verdicts)) if verdicts else None
    row.diverged = sum(run.pk in facts.diverged for _, run in done)
    row.skipped = sum(bool(facts.skipped(case.source, run)) for case, run in done)
    matches = defaultdict(list)
    for case, run in done:
        for name, match in _compared(case.source, run).items():
            matches[name].append(match)
    row.field_agreement = {name: fmean(found) for name, found in matches.items()}
    return row


def _difference(facts: _Facts, case: TrialCase, run: Run) -> Difference | None:
    agrees, diverged = scoring.agrees(facts.trial, case), facts.diverged.get(run.pk, [])
    alike = run.status == Run.Status.SUCCEEDED and same(run.output, case.source.output)
    skipped = facts.skipped(case.source, run)
    if (agrees or alike) and not (diverged or skipped):
        return None
    judged = case.judge_run
    reason = "" if judged is None else judged.output["reason"] if agrees is not None else judged.error_message
    differing = [name for name, match in _compared(case.source, run).items() if not match]
    return Difference(
        facts.trial.candidates[case.candidate]["name"], case.source, run, agrees, differing, reason, diverged, skipped
    )


def _compared(source: Run, run: Run) -> dict[str, bool]:
    before = scoring.fields_of(source.output)
    after = scoring.fields_of(run.output) if run.status == Run.Status.SUCCEEDED else {}
    return {name: same(before.get(name, _ABSENT), after.get(name, _ABSENT)) for name in {**before, **after}}


def _mean(values: list[Any]) -> float | None:
    return fmean(values) if values else None

"""Builds a trial's report, which compares each candidate with the baseline and with the expected answers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from statistics import fmean, median
from typing import Any

from django.db.models import QuerySet

from ..core.llm.prices import total_cost
from ..models import Case, Run, ToolCall, Trial
from . import answers, scoring
from .answers import Answer, Entrant, Table


class Change(StrEnum):
    BETTER = "better"
    WORSE = "worse"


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
    expected: int = 0
    """How many of the planned cases have an expected answer."""
    graded: int = 0
    accuracy: float | None = None
    accuracy_interval: tuple[float, float] | None = None
    field_accuracy: dict[str, float] = field(default_factory=dict)
    better: int = 0
    worse: int = 0
    is_baseline: bool = False
    edit: str = ""
    can_apply: bool = False

    @property
    def by_field(self) -> list[tuple[str, float]]:
        """`field_agreement` as pairs. A template cannot use `.items` if an output field is named "items"."""
        return list(self.field_agreement.items())

    @property
    def accuracy_by_field(self) -> list[tuple[str, float]]:
        return list(self.field_accuracy.items())

    @property
    def cost_per_case(self) -> Decimal | None:
        return self.cost / self.cases if self.cases and self.cost is not None else None


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A candidate's case that disagrees, is wrong, got better, diverged or skipped a write."""

    backend: str
    key: str
    task: str
    inputs: Any
    source: Run | None
    """The baseline's run."""
    run: Run
    agrees: bool | None
    expected: Any
    correct: bool | None
    change: Change | None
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
    agent: str = ""
    """The agent that was changed. Earlier releases did not record it."""


@dataclass(frozen=True)
class Report:
    trial: Trial
    planned: int
    scoring: str
    """"exact", "model-judged" or "unscored"."""
    spent: Decimal | None
    original: Row | None
    """None if the live agent could not start."""
    candidates: list[Row]
    differences: list[Difference]
    applied: list[Applied]
    table: Table

    @property
    def rows(self) -> list[Row]:
        """Each entrant once, the baseline first unless it is a candidate."""
        is_apart = self.original is not None and not any(row.is_baseline for row in self.candidates)
        return [self.original, *self.candidates] if self.original and is_apart else self.candidates

    @property
    def done(self) -> int:
        return max(row.cases for row in self.candidates)

    @property
    def has_expected(self) -> bool:
        return bool(self.candidates[0].expected)


def build(trial: Trial, visible: QuerySet[Run], visible_cases: QuerySet[Case] | None = None) -> Report:
    """Build the report from only those cases that the reader may see, as `answers.build` does."""
    table, scorer = answers.build(trial, visible, visible_cases), scoring.Scorer(trial)
    rows = {id(entrant): _row(table, scorer, entrant) for entrant in table.entrants}
    cells = [entrant.answers[key].row for entrant in table.entrants if entrant.stored for key in table.keys]
    has_text = any(
        scorer.is_free_text(answer.output) for answer in (table.baseline or table.candidates[0]).answers.values()
    )
    differences = (_difference(table, scorer, entrant, key) for key in table.keys for entrant in table.candidates)
    return Report(
        trial=trial,
        planned=len(table.keys),
        scoring="exact" if not has_text else "model-judged" if trial.judge else "unscored",
        spent=total_cost([run.total_cost for row in cells for run in (row.run, row.judge_run, row.grader_run) if run]),
        original=rows.get(id(table.baseline)),
        candidates=[rows[id(entrant)] for entrant in table.candidates],
        differences=list(filter(None, differences)),
        applied=applied(trial),
        table=table,
    )


def applied(trial: Trial) -> list[Applied]:
    return [Applied(**{**each, "at": datetime.fromisoformat(each["at"])}) for each in trial.applied or ()]


def _row(table: Table, scorer: scoring.Scorer, entrant: Entrant) -> Row:
    facts, keys = table.facts, table.keys
    if not entrant.stored:  # Count only the recorded runs that have been tried, so that the costs can be compared.
        keys = [key for key in keys if any(each.answers[key].finished for each in table.candidates)]
    done = [(key, answer, answer.run) for key in keys if (answer := entrant.answers[key]).finished and answer.run]
    seconds = [facts.seconds(run) for _, _, run in done]
    valid = [answer.succeeded and run.pk not in facts.corrected for _, answer, run in done]
    row = Row(
        backend=entrant.name,
        model=entrant.model,
        cases=len(done),
        success_rate=_mean([answer.succeeded for _, answer, _ in done]),
        schema_validity=_mean(valid) if scorer.has_schema else None,
        steps=_mean([facts.steps(run) for _, _, run in done]),
        median_latency=median(seconds) if done else None,
        slowest_latency=max(seconds, default=None),
        cost=total_cost([answer.cost for _, answer, _ in done]),
        expected=sum(answer.row.expected is not None for answer in entrant.answers.values()),
        field_accuracy=_shares(scoring.accuracy_by_field(run, answer.row.expected) for _, answer, run in done),
        diverged=sum(run.pk in facts.diverged for _, _, run in done),
        cut_short=sum(answer.run.pk in table.cut_short for answer in entrant.answers.values() if answer.run),
        is_baseline=entrant is table.baseline,
        edit=entrant.stored.get("edit", ""),
        can_apply=entrant.can_apply,
    )
    row.graded, row.accuracy, row.accuracy_interval = _share(answer.correct for _, answer, _ in done)
    if any(entrant is each for each in table.candidates):
        row.scored, row.agreement, row.interval = _share(answer.agrees for _, answer, _ in done)
        row.field_agreement = _shares(scorer.agreement_by_field(run, _baseline(table, key)) for key, _, run in done)
        row.skipped = sum(bool(facts.skipped(answer.row.source, run)) for _, answer, run in done)
        changes = [_change(table, key, answer) for key, answer, _ in done]
        row.better, row.worse = changes.count(Change.BETTER), changes.count(Change.WORSE)
    return row


def _difference(table: Table, scorer: scoring.Scorer, entrant: Entrant, key: str) -> Difference | None:
    answer, baseline = entrant.answers[key], _baseline(table, key)
    if not (answer.finished and (run := answer.run)):
        return None
    row, change = answer.row, _change(table, key, answer)
    diverged, skipped = table.facts.diverged.get(run.pk, []), table.facts.skipped(row.source, run)
    is_alike = answer.succeeded and (baseline is None or answer.agrees or scorer.alike(baseline.output, run.output))
    if is_alike and answer.correct is not False and not (change or diverged or skipped):
        return None
    content = row.source or row.case
    assert content is not None
    judged = [each for each in (row.grader_run, row.judge_run) if each]
    return Difference(
        backend=entrant.name,
        key=key,
        task=content.task,
        inputs=content.inputs,
        source=baseline,
        run=run,
        agrees=answer.agrees,
        expected=row.expected,
        correct=answer.correct,
        change=change,
        differing_fields=[name for name, match in scorer.agreement_by_field(run, baseline).items() if not match],
        reason=" ".join(each.output["reason"] if scoring.succeeded(each) else each.error_message for each in judged),
        diverged=diverged,
        skipped=skipped,
    )


def _baseline(table: Table, key: str) -> Run | None:
    answer = table.baseline and table.baseline.answers[key]
    return answer.run if answer and answer.finished else None


def _change(table: Table, key: str, answer: Answer) -> Change | None:
    before = table.baseline and table.baseline.answers[key].correct
    if before is None or answer.correct is None or before == answer.correct:
        return None
    return Change.BETTER if answer.correct else Change.WORSE


def _share(verdicts: Iterable[bool | None]) -> tuple[int, float | None, tuple[float, float] | None]:
    """Return how many were scored, the share of those that hold, and its interval."""
    scored = [each for each in verdicts if each is not None]
    return len(scored), _mean(scored), scoring.interval(sum(scored), len(scored)) if scored else None


def _shares(cases: Iterable[dict[str, bool]]) -> dict[str, float]:
    verdicts = defaultdict(list)
    for by_field in cases:
        for name, holds in by_field.items():
            verdicts[name].append(holds)
    return {name: fmean(found) for name, found in verdicts.items()}


def _mean(values: list[Any]) -> float | None:
    return fmean(values) if values else None

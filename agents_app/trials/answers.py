"""One table of what each entrant of a trial answered on each case. The report and the search for a cascade read it."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from django.db.models import Q, QuerySet

from ..core.jsonvalues import JSONObject
from ..models import Case, Run, Trial, TrialCase
from . import scoring
from .facts import Facts
from .running.rows import baseline_of, by_case, cut_short, rows_of


@dataclass(frozen=True, kw_only=True)
class Answer:
    """Unless it is finished, the other fields say nothing."""

    finished: bool = False
    """False while it runs, and if it was cancelled or cut short by the trial's budget."""
    succeeded: bool = False
    output: Any = None
    cost: Decimal | None = None
    acted: bool = False
    """Whether it asked for or replayed a side effect or a wait for a person. As a draft it would have escalated."""
    correct: bool | None = None
    """None without an expected answer."""
    agrees: bool | None = None
    """With the baseline. None if the baseline has no answer, or if it is free text that no judge has compared."""
    run: Run | None = None
    row: TrialCase


@dataclass(frozen=True, kw_only=True)
class Entrant:
    name: str
    model: str
    stored: JSONObject = field(default_factory=dict)
    """Its entry in `Trial.entrants`. Empty for recorded runs."""
    answers: dict[str, Answer] = field(default_factory=dict)
    """By the key of each case."""

    @property
    def backend(self) -> JSONObject | None:
        """As it was pinned. It is empty for an agent's own model, and None for recorded runs."""
        return self.stored.get("backend")

    @property
    def is_edit(self) -> bool:
        """Whether it ran on other instructions or definitions, and not only on another backend."""
        return bool(self.stored.get("edit"))

    @property
    def can_apply(self) -> bool:
        return bool(self.stored.get("can_apply", bool(self.stored)))


@dataclass(frozen=True, kw_only=True)
class Table:
    trial: Trial
    keys: list[str]
    """The cases, in their order. Every entrant has an answer for each."""
    fields: list[str]
    """The dotted paths that are compared. Empty for the whole output."""
    baseline: Entrant | None
    """The recorded runs, or the live agent, which may be one of `candidates`. None if the live agent cannot start."""
    candidates: list[Entrant]
    facts: Facts
    cut_short: set[Any]

    @property
    def entrants(self) -> list[Entrant]:
        """Each one once, the baseline first unless it is a candidate."""
        if self.baseline is None or any(each is self.baseline for each in self.candidates):
            return self.candidates
        return [self.baseline, *self.candidates]


def build(trial: Trial, visible: QuerySet[Run], visible_cases: QuerySet[Case] | None = None) -> Table:
    """Build the table from only those cases that the reader may see.

    A saved case is shown if its runs are in `visible`, and if it is in `visible_cases` where that is given.
    """
    groups = _whole_groups(trial, visible, visible_cases)
    sources = [source for rows in groups.values() if (source := rows[0].source)]
    facts, scorer, cut = Facts(trial, sources), scoring.Scorer(trial), cut_short(trial)
    entrants = [Entrant(name=each["name"], model=each["model"], stored=each) for each in trial.entrants]
    models = ", ".join(sorted({f"{run.provider}:{run.model}" for run in sources}))
    recorded = Entrant(name=scoring.ORIGINAL, model=models)

    def answer(row: TrialCase, run: Run | None, **scores: bool | None) -> Answer:
        assert run is not None
        figures = {"output": run.output, "cost": facts.cost(run), "acted": facts.acted(run), **scores}
        return Answer(row=row, run=run, finished=True, succeeded=scoring.succeeded(run), **figures)

    for key, rows in groups.items():
        baseline, expected = baseline_of(trial, rows), rows[0].expected
        if source := rows[0].source:
            recorded.answers[key] = answer(
                rows[0], source, correct=scoring.matches_expected(source, expected), agrees=True
            )
        for row in rows:
            run, found = row.run, Answer(row=row, run=row.run)
            if run and run.status in (Run.Status.SUCCEEDED, Run.Status.FAILED) and run.pk not in cut:
                correct = scorer.is_correct(run, expected, row.grader_run)
                found = answer(row, run, correct=correct, agrees=scorer.agrees(run, baseline, row.judge_run))
            entrants[row.candidate].answers[key] = found
    return Table(
        trial=trial,
        keys=list(groups),
        fields=scorer.fields,
        baseline=entrants[trial.baseline["place"]] if trial.baseline else None if trial.cases_from else recorded,
        candidates=entrants[: len(trial.candidates)],
        facts=facts,
        cut_short=cut,
    )


def _whole_groups(
    trial: Trial, visible: QuerySet[Run], visible_cases: QuerySet[Case] | None
) -> dict[str, list[TrialCase]]:
    """Return the rows by case. A case that has lost a row to an erasure is left out, so that all are compared alike."""
    rows = rows_of(trial.cases.all())
    if not trial.cases_from:
        rows = rows.filter(source__in=visible)
    else:
        rows = rows.filter(Q(run=None) | Q(run__in=visible.filter(trial=trial)))
        rows = rows if visible_cases is None else rows.filter(case__in=visible_cases.filter(trial=trial))
    width = len(trial.entrants)
    return {key: group for key, group in by_case(rows).items() if len(group) == width}

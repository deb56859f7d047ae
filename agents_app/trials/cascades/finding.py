"""Turns a trial's answers into its options and its recommendation. It makes no request."""

import json
from collections.abc import Set
from dataclasses import dataclass, field, replace
from decimal import Decimal

from ...core.jsonvalues import JSONObject
from ...core.llm.prices import total_cost
from ...models import Trial
from ..answers import Answer, Entrant, Table
from ..scoring import Scorer, check_margin
from . import backends, search, wording
from .choosing import Choice, Status, choose
from .search import Option, Record

_NOT_COMPARED = Choice(status=Status.NOT_COMPARED)


@dataclass(frozen=True, kw_only=True, eq=False)
class Point:
    """An option with its figures. Costs are those of all the cases."""

    option: Option
    accuracy: float | None
    agreement: float | None
    """With the full model."""
    quality: float | None
    accepted: float | None
    relative_cost: float | None
    """With audits, as a share of the full model's."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    margin: float
    verdict: str
    choice: Choice = _NOT_COMPARED
    measure: str | None = None
    """"accuracy" or "agreement"."""
    cases: int = 0
    full: Point | None = None
    points: list[Point] = field(default_factory=list)
    """Cheapest first."""
    recommended: Point | None = None
    measured: backends.Measured | None = None
    backend_name: str = ""
    """The name under which the recommendation is saved, unless another backend has it."""

    @property
    def cascades(self) -> list[Point]:
        return [each for each in self.points if each.option.first]

    @property
    def entry(self) -> JSONObject | None:
        """The recommendation, as an entry of `delegation_backends` in a definition file."""
        return self.measured.entry(self.backend_name) if self.measured else None


def find(table: Table, margin: float | None = None) -> Finding:
    margin = table.trial.margin if margin is None else check_margin(margin)
    plain = [each for each in table.entrants if backends.plain_backend(each)]
    if table.trial.status == Trial.Status.RUNNING:
        return Finding(margin=margin, verdict="The search for a cascade waits until the trial has ended.")
    if not plain or len(table.entrants) < 2:
        return Finding(margin=margin, verdict=wording.NO_BACKENDS)
    if not (keys := [key for key in table.keys if all(each.answers[key].finished for each in table.entrants)]):
        return Finding(margin=margin, verdict="No case was finished by every candidate, so nothing can be compared.")
    cases = _Cases(table, keys, plain)

    records = {each.name: cases.record(each) for each in table.entrants}
    singles = {name: search.single(record) for name, record in records.items()}
    cascades = [] if cases.is_free_text else list(search.cascades([records[x.name] for x in plain], table.fields))
    # Edits and candidates that are already cascades are shown with the rest, but cannot be recommended.
    options, full = [*(singles[each.name] for each in plain), *cascades], singles[cases.full.name]
    points = {each: cases.point(each, full) for each in (*singles.values(), *cascades)}
    obstacle = wording.NO_BACKENDS if options == [full] else _obstacle(points[full])
    choice = _NOT_COMPARED
    if not obstacle:
        choice = choose(options, full, cases.contents, margin, by_accuracy=cases.by_accuracy)
    measure = "accuracy" if cases.by_accuracy else "agreement"
    said = [obstacle or wording.verdict(choice, full, margin, measure), *_notes(cases, options, full)]
    found = Finding(
        margin=margin,
        verdict=" ".join(said),
        choice=choice,
        measure=measure,
        cases=len(keys),
        full=points[full],
        points=sorted(points.values(), key=lambda each: _by_cost(each.option)),
    )
    if choice.status != Status.RECOMMENDED or (option := choice.option) is None:
        return found
    name = f"{table.trial.subject[:50]}_{'cascade' if option.first else 'backend'}"
    measured = backends.measured(table, option.first, option.final)
    return replace(found, recommended=points[option], measured=measured, backend_name=name)


class _Cases:
    """The cases that every entrant finished, by place, and how they are scored."""

    def __init__(self, table: Table, keys: list[str], plain: list[Entrant]) -> None:
        self.table, self._keys, self._scorer = table, keys, Scorer(table.trial)
        self._graded = _in_all([self._correct(each) for each in table.entrants])
        # A few corrections among many recorded runs are too few to choose by.
        self.by_accuracy = len(self._graded) * 2 >= len(keys)
        self.full = self._full(plain)
        self._agrees = {each.name: self._agreement(each) for each in table.entrants}
        self._compared = _in_all(list(self._agrees.values()))
        outputs = [each.output for each in self._answers(self.full) if each.succeeded]
        self.is_free_text = not self._scorer.has_schema and any(isinstance(each, str) for each in outputs)

    @property
    def contents(self) -> dict[int, str]:
        rows = [answer.row for answer in self._answers(self.full)]
        asked = {at: rows[at].source or rows[at].case for at in (self._graded if self.by_accuracy else self._compared)}
        return {at: json.dumps([each.task, each.inputs], sort_keys=True) for at, each in asked.items() if each}

    def record(self, entrant: Entrant) -> Record:
        answers = self._answers(entrant)
        return Record(
            name=entrant.name,
            drafts={place: each.output for place, each in enumerate(answers) if each.succeeded and not each.acted},
            costs=[each.cost for each in answers],
            correct={place for place in self._graded if answers[place].correct},
            agreeing={place for place in self._compared if self._agrees[entrant.name][place]},
        )

    def point(self, option: Option, full: Option) -> Point:
        accuracy, agreement = _share(option.correct, self._graded), _share(option.agreeing, self._compared)
        cost = option.cost_with_audits
        return Point(
            option=option,
            accuracy=accuracy,
            agreement=agreement,
            quality=accuracy if self.by_accuracy else agreement,
            accepted=option.accepted / len(self._keys) if option.first else None,
            relative_cost=float(cost / full.cost) if cost is not None and full.cost else None,
        )

    def _answers(self, entrant: Entrant) -> list[Answer]:
        return [entrant.answers[key] for key in self._keys]

    def _correct(self, entrant: Entrant) -> list[bool | None]:
        return [each.correct for each in self._answers(entrant)]

    def _full(self, plain: list[Entrant]) -> Entrant:
        if named := [each for each in self.table.entrants if each.name == self.table.trial.full]:
            return named[0]
        if self.table.baseline and not self.by_accuracy:
            return self.table.baseline
        # A model that keeps failing can cost the most through its retries. Anything would be as good as that one.
        right = {each.name: self._correct(each).count(True) for each in plain}
        able = [each for each in plain if right[each.name] * 2 >= max(right.values())]
        costs = {each.name: total_cost([answer.cost for answer in self._answers(each)]) for each in able}
        # The live agent may well be the costliest if its price is unknown.
        unpriced = [each for each in able if each is self.table.baseline and costs[each.name] is None]
        return unpriced[0] if unpriced else max(able, key=lambda each: costs[each.name] or 0)

    def _agreement(self, entrant: Entrant) -> list[bool | None]:
        def agrees(answer: Answer, full: Answer) -> bool | None:
            if not full.succeeded or answer is full:
                return full.succeeded or None
            if self.full is self.table.baseline:  # A judge may have compared these.
                return answer.agrees
            if self._scorer.is_free_text(full.output):
                return None
            return answer.succeeded and self._scorer.alike(full.output, answer.output)

        return list(map(agrees, self._answers(entrant), self._answers(self.full)))


def _obstacle(full: Point) -> str:
    name = full.option.name
    if full.quality is None:
        return f"Nothing is recommended, because no answer could be scored against {name}. {wording.HOW_TO_SCORE}"
    if not full.quality:
        return f"Nothing is recommended, because the full model, {name}, got no case right."
    if full.option.cost is None:
        return f"Nothing is recommended, because the price of the full model, {name}, is unknown. {wording.ADD_PRICE}"
    return ""


def _notes(cases: _Cases, options: list[Option], full: Option) -> list[str]:
    notes = [wording.FREE_TEXT] if cases.is_free_text and len(options) > 1 else []
    if unpriced := [each.name for each in options if not each.first and each.cost is None and each is not full]:
        notes.append(f"Left out, because the price is unknown: {', '.join(unpriced)}. {wording.ADD_PRICE}")
    pairs = [each for each in options if len(each.first) > 1]
    if pairs and not cases.table.fields and not any(each.accepted for each in pairs):
        notes.append(wording.NEVER_ALIKE)
    return notes


def _in_all(verdicts: list[list[bool | None]]) -> set[int]:
    """Return the places that have a verdict in each of the lists."""
    return {place for place, found in enumerate(zip(*verdicts, strict=True)) if None not in found}


def _share(hits: Set[int], cases: Set[int]) -> float | None:
    return len(hits) / len(cases) if cases else None


def _by_cost(option: Option) -> tuple[Decimal, int]:
    cost = option.cost_with_audits
    return Decimal("Infinity") if cost is None else cost, len(option.first)

"""Choosing a trial's cases and candidates, and estimating its cost, before anything is spent."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet

from ... import conf
from ...core.backend import Backend
from ...core.budget import Budget
from ...core.errors import ConfigurationError, InvalidRequest, UnknownName, shorten, suggest
from ...core.jsonvalues import JSONObject
from ...core.llm.prices import total_cost
from ...models import Feedback, Run
from ...models.trials import DEFAULT_MARGIN
from ...runtime.control import start
from .. import scoring
from . import edits, estimate, material
from .edits import Definition as Definition
from .entrants import LIVE, Entrant, Pinner, Subject, find_subject
from .fields import Fields
from .material import MAX_RUNS as MAX_RUNS
from .material import Cases as Cases
from .material import Item

MAX_CANDIDATES = 5


@dataclass(frozen=True, kw_only=True)
class Plan:
    subject: str
    items: list[Item]
    candidates: list[Entrant]
    baseline: Entrant | None
    """The live agent, if it has runs of its own to pay for."""
    judge: Entrant | None
    budget: Budget
    note: str
    columns: JSONObject
    """The values of the trial's row."""

    @property
    def cases(self) -> int:
        return len(self.items)

    @property
    def expected(self) -> int:
        """How many cases have an expected answer."""
        return sum(item.case is not None and item.case.expected is not None for item in self.items)

    @property
    def entrants(self) -> list[Entrant]:
        return [*self.candidates, *filter(None, [self.baseline, self.judge])]

    @property
    def tokens(self) -> int:
        return sum(each.tokens for each in self.entrants)

    @property
    def cost(self) -> Decimal | None:
        return total_cost([each.cost for each in self.entrants])


@conf.cached()
def plan(
    visible: QuerySet[Run],
    agent: str,
    backends: Sequence[Any] = (),
    *,
    delegation: str = "",
    runs: int = 20,
    cases: Cases | None = None,
    instructions: str | None = None,
    definition: Definition | None = None,
    compare: Sequence[str] = (),
    judge: Any = None,
    budget: Any = None,
    margin: float = DEFAULT_MARGIN,
    full: str = "",
    user: Any = None,
    feedback: QuerySet[Feedback] | None = None,
) -> Plan:
    """For a user, pass the runs, the cases and the feedback that they may use."""
    limits = _limits(budget)
    _check_sizes(runs, len(backends) + (instructions is not None) + (definition is not None), margin)
    edited = definition.subject(agent, delegation) if definition else None
    live, note = _live(agent, delegation, is_needed=bool(backends or instructions is not None or not edited))
    subject = live or edited
    assert subject is not None
    start.check_active(subject.name)
    recorded = material.recorded(visible, subject.name, agent, delegation)
    items = material.of_cases(cases, user) if cases else _recent(recorded, runs, subject.name, delegation)
    pinner = Pinner(limits, list(dict.fromkeys(item.content.account for item in items)))

    candidates = [pinner.on_backend(subject, backend) for backend in backends]
    if instructions is not None:
        candidates.append(edits.with_instructions(pinner, subject, instructions, user))
    if definition and edited:
        candidates.append(definition.pin(pinner, edited))
    candidates = candidates or [pinner.as_it_is(subject, LIVE).storing(can_apply=False)]
    baseline = None
    if cases and live:
        baseline, note = _baseline(pinner, live, candidates)
    apart = [baseline] if baseline and baseline.stored["place"] == len(candidates) else []
    entrants = [*candidates, *apart]
    _check_names([each.name for each in entrants], full)

    fields = Fields([each.subject.spec.output_schema for each in entrants], compare)
    material.check(items, entrants, fields, cases.name if cases else "", user)
    if cases:
        contents = [item.case for item in items if item.case]
        priced = [estimate.priced(x, estimate.of_cases(x.subject.spec, contents, recorded)) for x in entrants]
    else:
        note = _with_corrections(items, feedback, fields)
        requests = estimate.of_runs([item.source for item in items if item.source])
        priced = [estimate.priced(each, requests) for each in entrants]
    judging = _judge(judge, limits, subject, items, len(entrants)) if judge else None
    limits = limits or estimate.default_budget([*priced, *filter(None, [judging])], is_on_cases=bool(cases))
    return Plan(
        subject=subject.name,
        items=items,
        candidates=priced[: len(candidates)],
        baseline=priced[-1] if apart else None,
        judge=judging,
        budget=limits,
        note=note,
        columns={
            "agent": agent,
            "delegation": delegation,
            "subject": subject.name,
            "cases_from": shorten(cases.name, 200) if cases else "",
            "candidates": [each.stored for each in candidates],
            "baseline": baseline and baseline.stored,
            "note": note or None,
            "compare": fields.asked or (list(fields.named) if cases else None) or None,
            "margin": margin,
            "full": full,
            "judge": judging and judging.stored,
            "budget": limits.to_dict(),
            "edge_budget": subject.edge_budget and subject.edge_budget.to_dict(),
        },
    )


def _limits(budget: Any) -> Budget | None:
    limits = Budget.parse(budget, "budget") if budget else None
    if limits and (
        not limits.limits_spend or limits.reached(0, Decimal(0)) or limits.to_dict().keys() - {"max_tokens", "max_cost"}
    ):
        raise InvalidRequest("A trial's budget takes max_cost, max_tokens or both, above zero.")
    return limits


def _check_sizes(runs: int, candidates: int, margin: float) -> None:
    if not 1 <= runs <= MAX_RUNS:
        raise InvalidRequest(f"A trial takes from 1 to {MAX_RUNS} runs.")
    if candidates > MAX_CANDIDATES:
        raise InvalidRequest(f"A trial takes from 1 to {MAX_CANDIDATES} backends and edits.")
    scoring.check_margin(margin)


def _check_names(names: list[str], full: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidRequest(f'The candidate "{shorten(repeated[0], 80)}" is named twice.')
    if full and full not in names:
        raise InvalidRequest(f"The full model must be one of the candidates. {suggest(full, names)}")


def _live(agent: str, delegation: str, *, is_needed: bool) -> tuple[Subject | None, str]:
    """A definition file can be tried even where its agent is new, or is broken."""
    try:
        return find_subject(agent, delegation), ""
    except (ConfigurationError, InvalidRequest, UnknownName) as error:
        if is_needed:
            raise
        return None, _no_baseline(error.message)


def _no_baseline(reason: str) -> str:
    return f"The live agent cannot start, so there is no baseline to compare with. {reason}"


def _recent(recorded: QuerySet[Run], count: int, subject: str, delegation: str) -> list[Item]:
    if not (sources := list(recorded.defer("pins", "instructions")[:count])):
        through = f' through the delegation "{delegation}"' if delegation else ""
        raise InvalidRequest(f'You can see no successful run of "{subject}"{through} to try.', code="no_runs")
    return [Item(source=source) for source in sources]


def _baseline(pinner: Pinner, live: Subject, candidates: list[Entrant]) -> tuple[Entrant | None, str]:
    """Return the live agent with the place of its answers. A candidate that is just the same answers for it."""
    try:
        own = pinner.as_it_is(live, scoring.ORIGINAL)
    except ConfigurationError as error:
        return None, _no_baseline(error.message)
    for place, each in enumerate(candidates):
        if each.identity == own.identity and not each.stored.get("edit"):
            return each.storing(place=place), ""
    return own.storing(place=len(candidates), can_apply=False), ""


def _with_corrections(items: list[Item], feedback: QuerySet[Feedback] | None, fields: Fields) -> str:
    unused = material.add_corrections(items, Feedback.objects.all() if feedback is None else feedback, fields)
    return f"Corrections that do not fit the compared fields, and are not used: {unused}." if unused else ""


def _judge(backend: Any, limits: Budget | None, subject: Subject, items: list[Item], entrants: int) -> Entrant | None:
    """Return None if there is no free text for it to compare."""
    texts: list[tuple[Any, Any]] = []
    for item in [] if subject.spec.output_schema else items:
        if item.source is None or isinstance(item.source.output, str):
            texts.append((item.content, item.source and item.source.output))
        if item.case and isinstance(item.case.expected, str):
            texts.append((item.content, item.case.expected))
    spec, accounts = scoring.judge_spec(), list(dict.fromkeys(content.account for content, _ in texts))
    judge = Pinner(limits, accounts).on_backend(Subject(spec.name, {spec.name: spec}, Backend()), backend)
    return estimate.priced(judge, estimate.of_judge(texts, entrants)) if texts else None

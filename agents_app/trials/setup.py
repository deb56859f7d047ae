"""Choosing a trial's cases and candidates, and estimating its cost, before anything is spent."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet

from ..core.backend import Backend
from ..core.budget import Budget
from ..core.errors import InvalidRequest, suggest
from ..core.jsonvalues import JSONObject, as_text, dumps
from ..core.llm.prices import cost_of, total_cost
from ..core.llm.types import Usage
from ..core.spec import AgentSpec
from ..definitions import lookup, model_selection, pinning
from ..definitions.compile import agent_class
from ..models import ModelCall, Run
from ..runtime.control import start
from . import scoring

MAX_RUNS, MAX_CANDIDATES = 200, 5
# The default budget is this many times the estimate, because a candidate may take more steps than the original.
_HEADROOM = 3
_JUDGE_TOKENS = (200, 60)


@dataclass(frozen=True)
class Entrant:
    """A candidate or the judge. It is pinned once, so that every case runs on the same definitions and model."""

    name: str
    stored: JSONObject
    specs: list[AgentSpec]
    tokens: int
    cost: Decimal | None


@dataclass(frozen=True)
class Plan:
    agent: str
    delegation: str
    subject: str
    sources: list[Run]
    candidates: list[Entrant]
    judge: Entrant | None
    asked: Budget | None
    edge_budget: Budget | None

    @property
    def cases(self) -> int:
        return len(self.sources)

    @property
    def entrants(self) -> list[Entrant]:
        return [*self.candidates, *([self.judge] if self.judge else [])]

    @property
    def tokens(self) -> int:
        return sum(each.tokens for each in self.entrants)

    @property
    def cost(self) -> Decimal | None:
        return total_cost([each.cost for each in self.entrants])

    @property
    def budget(self) -> Budget:
        largest = max(each.tokens for each in self.entrants)
        return self.asked or Budget(max_tokens=max(_HEADROOM * largest * len(self.entrants), 10_000))


def plan(
    visible: QuerySet[Run],
    agent: str,
    backends: Sequence[Any],
    *,
    delegation: str = "",
    runs: int = 20,
    judge: Any = None,
    budget: Any = None,
) -> Plan:
    limits = _limits(budget)
    if not 1 <= runs <= MAX_RUNS:
        raise InvalidRequest(f"A trial takes from 1 to {MAX_RUNS} runs.")
    if not 1 <= len(backends) <= MAX_CANDIDATES:
        raise InvalidRequest(f"A trial takes from 1 to {MAX_CANDIDATES} backends.")
    subject, edge_budget = _subject(agent, delegation)
    start.check_active(subject.name)
    found = visible.filter(agent=subject.name, status=Run.Status.SUCCEEDED, trial=None, origin=None, shadow="")
    if delegation:
        found = found.filter(parent__agent=agent, parent_call__name=delegation)
    if not (sources := list(found.defer("pins", "instructions")[:runs])):
        through = f' through the delegation "{delegation}"' if delegation else ""
        raise InvalidRequest(f'You can see no successful run of "{subject.name}"{through} to try.', code="no_runs")
    requests = ModelCall.objects.filter(run__in=sources, error_code="").values_list("input_tokens", "output_tokens")
    usages = [Usage(input_tokens=sent, output_tokens=received) for sent, received in requests]
    specs = pinning.reachable(subject)
    priced = edge_budget if edge_budget and edge_budget.max_cost is not None else limits
    accounts = [run.account for run in sources]
    candidates = [_entrant(specs, subject.name, backend, priced, usages, accounts) for backend in backends]
    if len({each.name for each in candidates}) < len(candidates):
        raise InvalidRequest("A backend is named twice.")
    texts = [] if specs[subject.name].output_schema else [run for run in sources if isinstance(run.output, str)]
    judging = _judge(judge, limits, texts * len(candidates)) if judge else None
    return Plan(agent, delegation, subject.name, sources, candidates, judging if texts else None, limits, edge_budget)


def without_fallbacks(backend: Backend) -> Backend:
    """Remove the backend's fallbacks, whose answers would be credited to the candidate."""
    return Backend(backend.provider, backend.options, fallbacks=[], cascade=backend.cascade)


def _limits(budget: Any) -> Budget | None:
    limits = Budget.parse(budget, "budget") if budget else None
    if limits and (
        not limits.limits_spend or limits.reached(0, Decimal(0)) or limits.to_dict().keys() - {"max_tokens", "max_cost"}
    ):
        raise InvalidRequest("A trial's budget takes max_cost, max_tokens or both, above zero.")
    return limits


def _subject(agent: str, delegation: str) -> tuple[lookup.Source, Budget | None]:
    """Return the agent to try. For a delegation, that is its sub-agent, with the delegation's limits as a budget."""
    source = lookup.find_agent(agent)
    if not delegation:
        return source, None
    spec, targets = lookup.agent_spec(source)
    edges = {each.tool_name: (target, each.budget) for each, target in zip(spec.delegations, targets, strict=True)}
    if delegation not in edges:
        raise InvalidRequest(f'"{agent}" has no delegation "{delegation}". {suggest(delegation, edges)}')
    target, budget = edges[delegation]
    if budget is None:
        return target, None
    seconds = min(filter(None, [budget.max_duration, budget.timeout]), default=None)
    return target, Budget(max_tokens=budget.max_tokens, max_cost=budget.max_cost, max_duration=seconds)


def _judge(backend: Any, limits: Budget | None, cases: list[Run]) -> Entrant:
    spec, (sent, received) = scoring.judge_spec(), _JUDGE_TOKENS
    sizes = (len(run.task) + len(dumps(run.inputs)) + 2 * len(run.output) for run in cases)
    usages = [Usage(input_tokens=sent + size // 4, output_tokens=received) for size in sizes]
    return _entrant({spec.name: spec}, spec.name, backend, limits, usages, [run.account for run in cases])


def _entrant(
    specs: dict[str, AgentSpec], agent: str, named: Any, limits: Budget | None, usages: list[Usage], accounts: list[str]
) -> Entrant:
    """Pin a backend and estimate its cost, as the original's tokens at this model's uncached prices."""
    backend, saved = lookup.find_backend(named)
    if not (saved or backend.overrides):
        raise InvalidRequest("A backend must be a saved one, or name a provider, a model or an option.")
    # Each case runs on its account's key. Refuse the trial if one has none, or the candidate would get the blame.
    checked = [
        pinning.pin_specs(specs, agent, without_fallbacks(backend), limits, account)
        for account in dict.fromkeys(accounts or [""])
    ]
    pins = checked[0].pins
    selection = model_selection.select(agent_class(specs[agent]), backend, pins)
    name, model = saved or as_text(named), f"{selection.model.provider.name}:{selection.model.model_id}"
    stored = {"name": name, "model": model, "backend": backend.to_dict(), "saved": saved, "pins": pins}
    cost = total_cost([cost_of(usage, selection.profile) for usage in usages])
    return Entrant(name, stored, list(specs.values()), sum(usage.tokens for usage in usages), cost)

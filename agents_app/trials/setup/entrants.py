"""Pins what a trial's cases run on: the candidates, the baseline and the judge."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ...core.backend import Backend
from ...core.budget import Budget
from ...core.errors import InvalidRequest, suggest
from ...core.jsonvalues import JSONObject, as_text
from ...core.llm.profiles import Profile
from ...core.spec import AgentSpec
from ...definitions import lookup, model_selection, pinning
from ...definitions.compile import agent_class

LIVE = "live"
"""The name of the agent as it is."""


@dataclass(frozen=True)
class Subject:
    """The agent that is run, in one state of the definitions. For a delegation, that is its sub-agent."""

    name: str
    specs: dict[str, AgentSpec]
    backend: Backend
    """What serves it in real use."""
    saved: str = ""
    edge_budget: Budget | None = None
    fixed_inputs: JSONObject | None = None

    @property
    def spec(self) -> AgentSpec:
        return self.specs[self.name]


@dataclass(frozen=True)
class Entrant:
    """It is pinned once, so that every case runs on the same definitions and model."""

    name: str
    stored: JSONObject
    subject: Subject
    profiles: list[Profile]
    """Its model's, and then those of its drafts."""
    identity: list[Any]
    """Equal for two entrants that would send the same requests."""
    tokens: int = 0
    cost: Decimal | None = None

    def storing(self, **more: Any) -> "Entrant":
        return replace(self, stored={**self.stored, **more})


def find_subject(agent: str, delegation: str) -> Subject:
    source = lookup.find_agent(agent)
    if not delegation:
        return Subject(source.name, pinning.reachable(source), *lookup.backend_for(source))
    spec, targets = lookup.agent_spec(source)
    edges = {each.tool_name: (target, each) for each, target in zip(spec.delegations, targets, strict=True)}
    if delegation not in edges:
        raise InvalidRequest(f'"{agent}" has no delegation "{delegation}". {suggest(delegation, edges)}')
    target, edge = edges[delegation]
    backend, budget = Backend.build(edge.backend), _for_one_call(edge.budget)
    return Subject(target.name, pinning.reachable(target), backend, edge.backend_name, budget, edge.inputs)


def without_fallbacks(backend: Backend) -> Backend:
    """Remove the backend's fallbacks, whose answers would be credited to the candidate."""
    return Backend(backend.provider, backend.options, fallbacks=[], cascade=backend.cascade)


@dataclass(frozen=True)
class Pinner:
    limits: Budget | None
    accounts: list[str]

    def on_backend(self, subject: Subject, named: Any) -> Entrant:
        backend, saved = lookup.find_backend(named)
        if not (saved or backend.overrides):
            raise InvalidRequest("A backend must be a saved one, or name a provider, a model or an option.")
        return self.as_it_is(replace(subject, backend=backend, saved=saved), saved or as_text(named))

    def as_it_is(self, subject: Subject, name: str) -> Entrant:
        backend, edge_budget = subject.backend, subject.edge_budget
        priced = edge_budget if edge_budget and edge_budget.max_cost is not None else self.limits
        # Each case runs on its account's key. Refuse the trial if one has none, or the candidate would get the blame.
        checked = [
            pinning.pin_specs(subject.specs, subject.name, without_fallbacks(backend), priced, account)
            for account in self.accounts or [""]
        ]
        pins, cls = checked[0].pins, agent_class(subject.spec)
        chosen = [model_selection.select(cls, each, pins) for each in (backend, *backend.drafts)]
        models = [f"{each.model.provider.name}:{each.model.model_id}" for each in chosen]
        stored = {"name": name, "model": models[0], "backend": backend.to_dict(), "saved": subject.saved, "pins": pins}
        rule = backend.cascade and (backend.cascade.agree_on, backend.cascade.accept)
        identity = [pins["agents"], models, [dict(each.agent.options) for each in chosen], rule]
        return Entrant(name, stored, subject, [each.profile for each in chosen], identity)


def _for_one_call(budget: Budget | None) -> Budget | None:
    if budget is None:
        return None
    seconds = min(filter(None, [budget.max_duration, budget.timeout]), default=None)
    return Budget(max_tokens=budget.max_tokens, max_cost=budget.max_cost, max_duration=seconds)

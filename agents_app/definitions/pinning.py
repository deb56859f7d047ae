"""Pins the specs, models and profiles of every agent that a new run can reach.

Later edits then leave the run alone. A tree that cannot work is refused here, before it starts.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..core.agents import AGENTS, MultiStepAgent
from ..core.backend import Backend
from ..core.budget import Budget
from ..core.errors import ConfigurationError, blaming
from ..core.jsonvalues import JSONObject, dumps
from ..core.llm.prices import is_priced
from ..core.llm.types import Request
from ..core.schemas import output_models
from ..core.spec import AgentSpec
from ..models import AgentDefinition, AgentVersion, Run, ToolDefinition
from . import catalog, lookup, model_selection
from .compile import agent_class, pinned_spec

NOT_SET_UP = ("missing_key", "unpriced_model")
"""The codes of the errors that a key or a price would mend, without any change to the agent."""

_Reader = Callable[[lookup.Source], tuple[AgentSpec, list[lookup.Source]]]


@dataclass(frozen=True)
class Pinned:
    specs: dict[str, AgentSpec]
    pins: JSONObject


def store_versions(specs: Iterable[AgentSpec]) -> None:
    versions = [AgentVersion(digest=spec.digest, name=spec.name, spec=spec.to_dict()) for spec in specs]
    # Insert in a fixed order, so that two requests with the same versions cannot deadlock.
    AgentVersion.objects.bulk_create(sorted(versions, key=lambda version: version.digest), ignore_conflicts=True)


def reachable(source: lookup.Source, read: _Reader | None = None) -> dict[str, AgentSpec]:
    specs: dict[str, AgentSpec] = {}
    sources: dict[str, lookup.Source] = {}
    level = [source]
    while level:
        lookup.prefetch(each for each in level if each.name not in sources)
        below = []
        for source in level:
            if source.name not in sources:
                sources[source.name] = source
                specs[source.name], targets = (read or lookup.agent_spec)(source)
                below += targets
            elif sources[source.name] != source:
                raise ConfigurationError(f'Two different agents in this tree are named "{source.name}". Rename one.')
        level = below
    return specs


def pin(source: lookup.Source, backend: Backend, budget: Budget | None = None, account: str = "") -> Pinned:
    return pin_specs(reachable(source), source.name, backend, budget, account)


def pin_specs(
    specs: dict[str, AgentSpec], name: str, backend: Backend, budget: Budget | None, account: str = ""
) -> Pinned:
    pins: JSONObject = {"agents": {name: spec.digest for name, spec in specs.items()}, "rows": _row_ids(specs)}
    _check_tree(specs, name, backend, budget, pins, account)
    return Pinned(specs, pins)


def _row_ids(specs: dict[str, AgentSpec]) -> dict[str, dict[str, int]]:
    """Return the ids of the stored tools and sub-agents, so that a run still finds their switches after a rename."""
    tools = {tool.name for spec in specs.values() for tool in spec.tools if tool.declared}
    targets = {each.agent for spec in specs.values() for each in spec.delegations}
    agents = {name for name, spec in specs.items() if name in targets and spec.kind != lookup.PYTHON}
    return {
        "tool": dict(ToolDefinition.objects.filter(name__in=tools).values_list("name", "pk")),
        "agent": dict(AgentDefinition.objects.filter(name__in=agents).values_list("name", "pk")),
    }


def note_default(pins: JSONObject, *, is_default: bool) -> None:
    """Record whether the root's backend is its agent's default one, which nobody chose for this run."""
    pins.pop("default_backend", None)
    if is_default:
        pins["default_backend"] = True


def has_chosen_backend(run: Run) -> bool:
    """Whether a caller or a delegation gave the run its backend. A run that continues it then keeps that backend."""
    return bool(run.backend or run.backend_name) and not (run.pins or {}).get("default_backend")


def row_id(pins: JSONObject, noun: str, name: str) -> int | None:
    """Return the id of the row that this "tool" or "agent" had when it was pinned, if the pins hold it."""
    found: int | None = pins.get("rows", {}).get(noun, {}).get(name)
    return found


def reuse_pins(run: Run, backend: Backend, budget: Budget | None) -> Pinned:
    """Return an existing run's pins, after checking them against the current keys and prices."""
    pins = deepcopy(run.root.pins)
    specs = {name: pinned_spec(digest) for name, digest in pins["agents"].items()}
    _check_tree(specs, run.agent, backend, budget, pins, run.account)
    return Pinned(specs, pins)


class Rehearsal:
    """Finds out which agents could start in a snapshot. What many of their trees share is checked only once."""

    def __init__(self, snapshot: catalog.Snapshot) -> None:
        self.snapshot = snapshot
        self._read: Any = cache(lookup.agent_spec)
        self._checked: dict[tuple[int, str, bool], ConfigurationError | None] = {}

    def problem(self, source: lookup.Source, *, with_sub_agents: bool = True) -> ConfigurationError | None:
        """Return what would refuse a run of this agent, or None."""
        try:
            with catalog.reading(self.snapshot):
                # A class that shares its name with another class can be started only as a class.
                if isinstance(source, AgentDefinition) or len(AGENTS.entries[source.name]) == 1:
                    source = lookup.find_agent(source.name)
                specs, default = reachable(source, self._read), lookup.backend_for(source)[0]
                for spec, backend, priced in _served(specs, source.name, default, None):
                    if (problem := self._check(spec, backend, priced)) or not with_sub_agents:
                        return problem
        except ConfigurationError as error:
            return error
        except Exception as error:  # An agent's own Python code may raise anything, and must not block every change.
            return ConfigurationError(f"{type(error).__name__}: {error}")
        return None

    def _check(self, spec: AgentSpec, backend: Backend, priced: bool) -> ConfigurationError | None:
        key = (id(spec), dumps(backend.to_dict()), priced)
        if key not in self._checked:
            try:
                _check_models(agent_class(spec), backend, priced, {})
                self._checked[key] = None
            except ConfigurationError as error:
                self._checked[key] = error
        return self._checked[key]


def _check_tree(
    specs: dict[str, AgentSpec], name: str, backend: Backend, budget: Budget | None, pins: JSONObject, account: str
) -> None:
    for spec, served_by, priced in _served(specs, name, backend, budget):
        _check_models(agent_class(spec), served_by, priced, pins, account)


def _served(
    specs: dict[str, AgentSpec], name: str, backend: Backend, budget: Budget | None
) -> Iterator[tuple[AgentSpec, Backend, bool]]:
    """Yield each agent of the tree, root first, with its backend and whether a cost limit applies to it."""
    seen = set()
    waiting = [(name, backend, _limits_cost(budget))]
    while waiting:
        name, backend, priced = waiting.pop()
        spec = specs[name]
        priced = priced or _limits_cost(spec.budget)
        if (key := (name, dumps(backend.to_dict()), priced)) in seen:
            continue
        seen.add(key)
        yield spec, backend, priced
        for delegation in spec.delegations:
            below = priced or _limits_cost(spec.delegation_budget) or _limits_cost(delegation.budget)
            waiting.append((delegation.agent, Backend.build(delegation.backend), below))


def _check_models(
    cls: type[MultiStepAgent], backend: Backend, priced: bool, pins: JSONObject, account: str = ""
) -> None:
    if backend.cascade:
        with blaming(f'Agent "{cls.name}": cascade'):
            backend.cascade.check_fields(output_models.schema_of(cls.output_schema))
    for draft, served_by in enumerate([backend, *backend.drafts]):
        for fallback, each in enumerate(model_selection.with_fallbacks(cls, served_by)):
            which = (f", draft {draft}" if draft else "") + (f", fallback {fallback}" if fallback else "")
            with blaming(f'Agent "{cls.name}"{which}') if draft else nullcontext():
                _check_model(model_selection.select(cls, each, pins, account), priced, which)


def _limits_cost(budget: Budget | None) -> bool:
    return budget is not None and budget.max_cost is not None


def _check_model(selection: model_selection.Selection, needs_price: bool, which: str) -> None:
    model = selection.model
    with blaming(f'Agent "{selection.agent.name}"{which}'):
        model.check()
        model.fit(Request(messages=(), options=dict(selection.agent.options)), profile=selection.profile)
        if needs_price and not is_priced(selection.profile):
            raise ConfigurationError(
                f"max_cost cannot be enforced, because the price of {model.provider.name}:{model.model_id} is unknown. "
                "Add a model profile with its prices in the admin, or limit max_tokens instead.",
                code="unpriced_model",
            )

"""Builds the admin's delegation graph.

For each agent it shows the model and the budgets that a run would get now, where each was set, and any warnings.
"""

from dataclasses import dataclass, field

from .. import conf
from ..core.backend import Backend
from ..core.budget import Budget
from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject
from ..core.llm.prices import is_priced
from ..core.llm.providers import ALIASES
from ..core.llm.types import Request
from ..core.spec import AgentSpec, DelegationSpec
from ..models import AgentDefinition, ToolDefinition
from . import backends, lookup, model_selection, pinning
from .compile import agent_class


@dataclass(frozen=True)
class Fact:
    label: str
    value: str
    source: str


@dataclass
class Node:
    """An agent, with the delegation that leads to it."""

    spec: AgentSpec
    delegation: DelegationSpec | None
    facts: list[Fact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)
    repeated: bool = False
    """Whether its own delegations are drawn elsewhere."""


def build(source: lookup.Source) -> Node:
    return _Graph(pinning.reachable(source)).node(source.name, None, [])


class _Graph:
    def __init__(self, specs: dict[str, AgentSpec]) -> None:
        self.specs = specs
        self.pins: JSONObject = {}
        self.drawn: set[str] = set()
        self.agents_off = set(AgentDefinition.objects.filter(is_active=False).values_list("name", flat=True))
        self.tools_off = set(ToolDefinition.objects.filter(is_active=False).values_list("name", flat=True))

    def node(self, name: str, delegation: DelegationSpec | None, above: list[Node]) -> Node:
        node = Node(self.specs[name], delegation)
        budgets = _budgets([*above, node])
        self._serve(node, needs_price=any(budget.max_cost is not None for budget, _ in budgets))
        node.facts += [Fact("Budget", budget.describe(), source) for budget, source in budgets]
        if not budgets:
            node.facts.append(Fact("Budget", "none", ""))
        path = [each.spec.name for each in above]
        node.warnings += self._structure(node.spec, path)
        node.repeated = name in self.drawn and bool(node.spec.delegations)
        if name not in self.drawn:
            self.drawn.add(name)
            node.children = [self.node(each.agent, each, [*above, node]) for each in node.spec.delegations]
        return node

    def _structure(self, spec: AgentSpec, path: list[str]) -> list[str]:
        found = [f'The tool "{tool.name}" is switched off.' for tool in spec.tools if tool.name in self.tools_off]
        depth = conf.config().max_depth
        if spec.name in self.agents_off:
            found.append(f'"{spec.name}" is switched off.')
        if spec.name in path:
            cycle = " > ".join([*path[path.index(spec.name) :], spec.name])
            found.append(f"This is a cycle: {cycle}. Delegations are refused beyond a depth of {depth}.")
        elif len(path) == depth + 1:
            found.append(f"This lies deeper than {depth} delegations, so calls to it are refused.")
        return found

    def _serve(self, node: Node, *, needs_price: bool) -> None:
        backend, source = _backend_of(node)
        provider, model = self._models(node, backend, "", needs_price)
        sources = _sources(node.spec, backend, source)
        node.facts += [Fact("Provider", provider, sources[0]), Fact("Model", model, sources[1])]
        if backend.cascade:
            drafts = [self._models(node, each, f"Draft {n}: ", needs_price) for n, each in enumerate(backend.drafts, 1)]
            node.facts.append(Fact("Drafts", ", ".join(map(":".join, drafts)), source))
            node.facts.append(Fact("Agree on", ", ".join(backend.cascade.agree_on) or "the whole output", ""))
            if backend.cascade.agree_on and not node.spec.output_schema:
                node.warnings.append("It has no output schema. A draft without the fields to agree on is escalated.")
            try:
                backends.check_fields(backend, node.spec)
            except ConfigurationError as error:
                node.warnings.append(error.message)

    def _models(self, node: Node, backend: Backend, which: str, needs_price: bool) -> tuple[str, str]:
        """Return the backend's provider and model, and add the warnings about them and its fallbacks to the node."""
        provider, model = backend.provider or node.spec.provider or "default", "unknown"
        for number, each in enumerate(model_selection.with_fallbacks(agent_class(node.spec), backend)):
            prefix = f"{which}Fallback {number}: " if number else which
            try:
                selection = model_selection.select(agent_class(node.spec), each, self.pins)
                if not number:
                    provider, model = selection.model.provider.name, selection.model.model_id
                node.warnings += [prefix + warning for warning in _adjustments(selection, needs_price)]
                selection.model.check()
            except ConfigurationError as error:
                node.warnings.append(prefix + error.message)
        return provider, model


def _backend_of(node: Node) -> tuple[Backend, str]:
    """Return the backend that serves the node, and where it was set."""
    spec, edge = node.spec, node.delegation
    try:
        default = lookup.find_backend(spec.default_backend)
    except ConfigurationError as error:
        default = Backend(), ""
        node.warnings.append(f"Its default backend cannot be used. {error.message}")
    backend, saved = (Backend.build(edge.backend), edge.backend_name) if edge else default
    if spec.default_backend and (backend.to_dict(), saved) == (default[0].to_dict(), default[1]):
        own = f'the default backend of "{spec.name}"'
        return backend, f'"{saved}", {own}' if saved else own
    return backend, f'the backend "{saved}"' if saved else "this delegation"


def _sources(spec: AgentSpec, backend: Backend, override: str) -> tuple[str, str]:
    """Where the provider and the model come from."""
    own = f'the agent "{spec.name}"'
    asked = backend.provider or spec.provider or ("" if spec.own_model else "default")
    provider = override if backend.provider else own if spec.provider or spec.own_model else ""
    model = f'the "{asked}" alias' if asked in ALIASES else "the provider's default"
    if asked in ALIASES:
        provider = f"{model}, named by {provider}" if provider else model
    if "model" in backend.options:
        model = override
    elif (spec.model or spec.own_model) and not backend.provider:
        model = own
    return provider, model


def _budgets(path: list[Node]) -> list[tuple[Budget, str]]:
    """Every budget that the last agent's spend counts against, nearest first."""
    found: list[tuple[Budget | None, str]] = []
    for parent, node in zip([None, *path], path, strict=False):
        if parent and node.delegation:
            which = "this delegation" if node is path[-1] else f'the delegation "{node.delegation.tool_name}"'
            found.append((parent.spec.delegation_budget, f'all delegations of "{parent.spec.name}"'))
            found.append((node.delegation.budget, which))
        found.append((node.spec.budget, f'the agent "{node.spec.name}"'))
    return [(budget, source) for budget, source in reversed(found) if budget]


def _adjustments(selection: model_selection.Selection, needs_price: bool) -> list[str]:
    tools = tuple(tool.schema for tool in selection.agent.toolbox.values())
    request = Request(messages=(), tools=tools, options=dict(selection.agent.options))
    fitted = selection.model.fit(request, profile=selection.profile, routing=conf.config().routing == "auto")
    nouns = {"drop_tool": "tool", "drop_parameter": "option"}
    found = [
        f'The {nouns[each.action]} "{each.subject}" will be dropped. {each.reason}'
        for each in (*fitted.decisions, *selection.decisions)
        if each.action in nouns
    ]
    if not is_priced(selection.profile):
        effect = "Runs are refused, because a cost limit applies." if needs_price else "Its cost will be unknown."
        found.append(f"{selection.model.model_id} has no known price. {effect} Add a model profile with its prices.")
    return found

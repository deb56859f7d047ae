"""Where the code that starts a run reads definition rows: the database, or a snapshot of it in memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.db.models import Prefetch, prefetch_related_objects

from ..core.agents import AGENTS
from ..core.registry import UNLISTED
from ..core.spec import ToolSpec
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition
from . import from_rows

MODELS: tuple[Any, ...] = (AgentDefinition, ToolDefinition, DelegationBackend, Connection, Delegation, ModelProfile)


def classes() -> list[Any]:
    """Return the agents that this process's code defines."""
    found = (item for name in AGENTS.names() for item in AGENTS.entries[name].items())
    return [cls for module, cls in found if not module.startswith(UNLISTED)]


def spec_prefetches() -> list[Any]:
    """What to prefetch for an agent's spec."""
    return [
        Prefetch("tools", ToolDefinition.objects.select_related("connection")),
        Prefetch("delegations", Delegation.objects.select_related("agent", "backend")),
    ]


class Catalog:
    """The rows as they are in the database now."""

    def named(self, model: Any, name: str) -> Any:
        return model.objects.filter(name=name).first()

    def names(self, model: Any) -> list[str]:
        return list(model.objects.values_list("name", flat=True))

    def prefetch(self, agents: list[AgentDefinition]) -> None:
        prefetch_related_objects(agents, *spec_prefetches())

    def tools_of(self, agent: AgentDefinition) -> Iterable[ToolDefinition]:
        return agent.tools.all()

    def delegations_of(self, agent: AgentDefinition) -> Iterable[Delegation]:
        return agent.delegations.all()

    def tool_spec(self, row: ToolDefinition) -> ToolSpec:
        return from_rows.read_tool(row)

    def profiles(self, providers: list[str]) -> Iterable[ModelProfile]:
        return ModelProfile.objects.filter(provider__in=providers)


class Snapshot(Catalog):
    """All rows as they were at one moment. It takes seven queries, however many rows there are."""

    def __init__(self) -> None:
        self.rows: dict[Any, dict[int, Any]] = {model: model.objects.in_bulk() for model in MODELS}
        named = (AgentDefinition, ToolDefinition, DelegationBackend)
        self._by_name: dict[Any, Any] = {model: {row.name: row for row in self.rows[model].values()} for model in named}
        self._tool_specs: dict[int, ToolSpec] = {}
        self._tools: dict[int, list[ToolDefinition]] = defaultdict(list)
        self._delegations: dict[int, list[Delegation]] = defaultdict(list)
        agents, tools = self.rows[AgentDefinition], self.rows[ToolDefinition]
        # A link may be newer than the rows above, if another process wrote it without taking the lock.
        for tool in tools.values():
            tool.connection = self.rows[Connection].get(tool.connection_id)
        links = AgentDefinition.tools.through.objects.order_by("tooldefinition__name")
        for agent_id, tool_id in links.values_list("agentdefinition_id", "tooldefinition_id"):
            if tool_id in tools:
                self._tools[agent_id].append(tools[tool_id])
        for edge in self.rows[Delegation].values():
            if edge.agent_id in agents:
                edge.agent, edge.backend = agents[edge.agent_id], self.rows[DelegationBackend].get(edge.backend_id)
                self._delegations[edge.parent_id].append(edge)

    def named(self, model: Any, name: str) -> Any:
        return self._by_name[model].get(name)

    def names(self, model: Any) -> list[str]:
        return list(self._by_name[model])

    def prefetch(self, agents: list[AgentDefinition]) -> None:
        """Do nothing, because everything is loaded."""

    def tools_of(self, agent: AgentDefinition) -> list[ToolDefinition]:
        return self._tools[agent.pk]

    def delegations_of(self, agent: AgentDefinition) -> list[Delegation]:
        return self._delegations[agent.pk]

    def tool_spec(self, row: ToolDefinition) -> ToolSpec:
        if row.pk not in self._tool_specs:
            # A Python agent may hold a row of its own, which can be out of date.
            self._tool_specs[row.pk] = from_rows.read_tool(self.rows[ToolDefinition].get(row.pk, row))
        return self._tool_specs[row.pk]

    def profiles(self, providers: list[str]) -> Iterable[ModelProfile]:
        return [row for row in self.rows[ModelProfile].values() if row.provider in providers]


_DATABASE = Catalog()
_current: ContextVar[Catalog] = ContextVar("catalog", default=_DATABASE)


def current() -> Catalog:
    return _current.get()


@contextmanager
def reading(snapshot: Snapshot) -> Iterator[None]:
    """Find agents, tools and profiles in the snapshot during this block."""
    token = _current.set(snapshot)
    try:
        yield
    finally:
        _current.reset(token)

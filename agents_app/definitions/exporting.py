"""Writing definitions as a file that `agents_load` reads back."""

from collections.abc import Iterable
from typing import Any

from .. import conf
from ..core.declared.connections import AnyConnection, connection_entry
from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject
from ..core.spec import DelegationSettings, ToolSpec
from ..core.tomlfiles import write_toml
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ToolDefinition
from . import from_rows, lookup


class Document:
    def __init__(self) -> None:
        self.sections: dict[str, dict[Any, JSONObject]] = {
            name: {} for name in ("connections", "tools", "delegation_backends", "agents")
        }

    def add_tool(self, spec: ToolSpec, connection_name: str, **extra: Any) -> None:
        if spec.declared is None:
            return
        entry = {**spec.declared.to_dict(), **extra}
        if spec.connection:
            entry["connection"] = self.add_connection(connection_name, spec.connection)
        if self.sections["tools"].setdefault(spec.name, entry) != entry:
            raise ConfigurationError(f'Two different tools are named "{spec.name}". Rename one.')

    def add_connection(self, name: str, config: AnyConnection) -> str:
        """Add it, and return its name in the file. The name gets a number if another connection of its type has it."""
        added, entry = self.sections["connections"], connection_entry(config)
        wanted, number = name, 1
        while added.setdefault((name, type(config)), {"name": name, **entry}) != {"name": name, **entry}:
            number += 1
            name = f"{wanted}-{number}"
        return name

    def as_toml(self, **head: Any) -> str:
        content = {**head, **{name: list(entries.values()) for name, entries in self.sections.items() if entries}}
        if conf.secrets().redact(content) != content:
            raise ConfigurationError("These definitions hold the value of a secret. Refer to it as ${NAME} instead.")
        return write_toml(content)


def export(names: Iterable[str] = ()) -> str:
    """Export the named agents and all that they use, or everything if none is named.

    Agents and tools that are written in Python appear only by name.
    """
    document = Document()
    agents = [lookup.find_agent(name) for name in names]
    if not agents:
        agents += AgentDefinition.objects.exclude(kind=lookup.PYTHON)
        for connection in Connection.objects.all():
            document.add_connection(connection.name, from_rows.read_connection(connection))
        add_rows(document, ToolDefinition.objects.all(), DelegationBackend.objects.all())
    add_trees(document, agents)
    return document.as_toml()


def add_trees(document: Document, agents: Iterable[lookup.Source]) -> None:
    waiting = list(agents)
    while waiting:
        row = waiting.pop(0)
        if not isinstance(row, AgentDefinition):
            raise ConfigurationError(f'"{row.name}" is written in Python. Save it with --folder instead.')
        if row.kind != lookup.PYTHON and row.name not in document.sections["agents"]:
            waiting += add_agent(document, row)


def add_agent(document: Document, row: AgentDefinition) -> list[AgentDefinition]:
    """Add the agent with its tools and backends, and return its sub-agents."""
    document.sections["agents"][row.name] = agent_entry(row)
    add_rows(document, row.tools.all(), [each.backend for each in row.delegations.all() if each.backend])
    return [each.agent for each in row.delegations.all()]


def add_rows(document: Document, tools: Iterable[ToolDefinition], backends: Iterable[DelegationBackend]) -> None:
    for tool in tools:
        if tool.kind != lookup.PYTHON:
            document.add_tool(
                from_rows.read_tool(tool),
                tool.connection.name if tool.connection else "",
                **_non_empty(tool, "serve_mcp"),
            )
    for backend in backends:
        document.sections["delegation_backends"][backend.name] = _backend(backend)


def entry_of(row: AgentDefinition | ToolDefinition | DelegationBackend) -> JSONObject | None:
    """Return the row as an entry of a definition file, or None if it is written in Python."""
    if isinstance(row, DelegationBackend):
        return _backend(row)
    if row.kind == lookup.PYTHON:
        return None
    if isinstance(row, AgentDefinition):
        return agent_entry(row)
    declared = from_rows.read_tool(row).declared
    connection = {"connection": row.connection.name} if row.connection else {}
    return {**declared.to_dict(), **_non_empty(row, "serve_mcp"), **connection} if declared else None


def _backend(row: DelegationBackend) -> JSONObject:
    return _non_empty(row, "name", "description", "provider", "model", "options", "fallbacks")


def agent_entry(row: AgentDefinition) -> JSONObject:
    lookup.prefetch([row])
    delegations = list(map(_delegation, row.delegations.all()))
    granted = sorted(group.name for group in row.granted_groups.all())
    linked = {"granted_groups": granted, "tools": [tool.name for tool in row.tools.all()], "delegations": delegations}
    return {
        **from_rows.read_agent(row).to_dict(),
        **_non_empty(row, "kind", "serve_mcp"),
        **({"groups": sorted(group.name for group in row.groups.all())} if row.is_restricted else {}),
        **{k: v for k, v in linked.items() if v},
    }


def _delegation(row: Delegation) -> JSONObject:
    backend = row.backend.name if row.backend else row.inline_backend
    return {
        "agent": row.agent.name,
        **_non_empty(row, *DelegationSettings.model_fields),
        **({"backend": backend} if backend else {}),
    }


def _non_empty(row: Any, *names: str) -> JSONObject:
    return {name: getattr(row, name) for name in names if getattr(row, name)}

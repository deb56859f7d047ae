"""Writing definitions as a file that `agents_load` reads back, here or on another installation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..core.backend import Backend, default_backend_of
from ..core.errors import ConfigurationError, blaming
from ..core.jsonvalues import JSONObject
from ..core.spec import DelegationSettings
from ..core.tools.tool import flatten
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition, Webhook
from . import from_rows, lookup
from .backends import names as backend_names
from .transfer import profiles, switches
from .transfer.document import Document as Document


def export(names: Iterable[str] = ()) -> str:
    return document_of(names).as_toml()


def document_of(names: Iterable[str] = ()) -> Document:
    """Collect the named agents and all that they use, or everything if none is named.

    Agents and tools that are written in Python appear only by name, with their switches.
    """
    document = Document()
    agents = [lookup.find_agent(name) for name in names]
    if not agents:
        agents += AgentDefinition.objects.exclude(kind=lookup.PYTHON)
        for connection in Connection.objects.all():
            with blaming(f'Connection "{connection.name}"'):
                document.add_connection(connection.name, from_rows.read_connection(connection))
        # Python code that is on and open to all need not exist on the other side, unless something here uses it.
        tools = ToolDefinition.objects.select_related("connection")
        wanted = (row for row in tools if row.kind != lookup.PYTHON or (lookup.is_python(row) and switches.of(row)))
        add_rows(document, wanted, DelegationBackend.objects.all())
        for row in AgentDefinition.objects.filter(kind=lookup.PYTHON):
            if lookup.is_python(row) and (found := document.switches_of(row)):
                document.sections["python_agents"][row.name] = {"name": row.name, **found}
        document.sections["model_profiles"] |= {row.pk: profiles.entry_of(row) for row in ModelProfile.objects.all()}
    add_trees(document, agents)
    return document


def add_trees(document: Document, agents: Iterable[lookup.Source]) -> None:
    level: list[lookup.Source] = []
    for agent in agents:
        if not isinstance(agent, AgentDefinition):
            raise ConfigurationError(f'"{agent.name}" is written in Python. Save it with --folder instead.')
        if agent.kind != lookup.PYTHON:
            level.append(agent)
    seen = set()
    while level:
        lookup.prefetch(level)
        below: list[lookup.Source] = []
        for agent in level:
            if agent.name not in seen:
                seen.add(agent.name)
                if isinstance(agent, AgentDefinition) and agent.kind != lookup.PYTHON:
                    below += add_agent(document, agent)
                else:
                    with _noting(document, f'Python agent "{agent.name}"'):
                        below += _add_python_agent(document, agent)
        level = below
    for name in Webhook.objects.filter(agent__name__in=seen).values_list("agent__name", flat=True):
        document.note(f'The webhooks of the agent "{name}" are not in this file.')


def add_agent(document: Document, row: AgentDefinition) -> list[lookup.Source]:
    """Add the agent with its tools, backends and profiles, and return its sub-agents."""
    document.add_agent({**agent_entry(row), **document.switches_of(row)})
    add_rows(document, row.tools.all(), [each.backend for each in row.delegations.all() if each.backend])
    with _noting(document, f'Agent "{row.name}"'):
        add_own_models(document, row)
    for edge in row.delegations.all():
        if edge.backend or edge.inline_backend:
            with _noting(document, f'Agent "{row.name}"'):
                add_serving(document, lookup.class_or_row(edge.agent), from_rows.read_delegation(edge)["backend"])
    return [each.agent for each in row.delegations.all()]


def _add_python_agent(document: Document, agent: lookup.Source) -> list[lookup.Source]:
    """Add its name, and the stored things that its code refers to. Return its sub-agents."""
    cls: Any = lookup.find_agent(agent.name) if isinstance(agent, AgentDefinition) else agent
    row = AgentDefinition.objects.filter(name=cls.name).first()
    document.sections["python_agents"][cls.name] = {"name": cls.name, **(document.switches_of(row) if row else {})}
    add_tools_named(document, [getattr(tool, "name", tool) for tool in flatten(cls.tools)])
    add_own_models(document, cls)
    targets = [lookup.find_agent(edge.agent) for edge in cls.delegations]
    for edge, target in zip(cls.delegations, targets, strict=True):
        add_serving(document, target, edge.backend)
    return targets


def add_own_models(document: Document, agent: lookup.Source) -> None:
    """Add the agent's default backend, and the profiles of the models that serve it when no other is chosen."""
    document.add_profiles(agent, Backend())
    if default := default_backend_of(agent):
        add_serving(document, agent, default)


def add_serving(document: Document, agent: lookup.Source, backend: Any) -> None:
    """Add the saved backends that this one names, and the profiles of the models that it gives the agent."""
    _add_named(document, backend)
    document.add_profiles(agent, lookup.find_backend(backend)[0])


def _add_named(document: Document, backend: Any) -> None:
    add_rows(document, [], DelegationBackend.objects.filter(name__in=backend_names.found_in(backend)))


def add_tools_named(document: Document, names: list[str]) -> None:
    """Add the rows of a Python agent's tools. One in Python comes with the agent's code, so only a switch is added."""
    rows = ToolDefinition.objects.filter(name__in=names)
    add_rows(document, [row for row in rows if row.kind != lookup.PYTHON or switches.of(row)], [])


def add_rows(document: Document, tools: Iterable[ToolDefinition], backends: Iterable[DelegationBackend]) -> None:
    for tool in tools:
        if tool.kind == lookup.PYTHON:
            document.sections["python_tools"][tool.name] = {"name": tool.name, **switches.of(tool)}
        elif tool.name not in document.sections["tools"]:
            connection = tool.connection.name if tool.connection else ""
            document.add_tool(from_rows.read_tool(tool), connection, **switches.of(tool))
    for backend in backends:
        if backend.name not in document.sections["delegation_backends"]:
            document.sections["delegation_backends"][backend.name] = _backend(backend)
            _add_named(document, {"cascade": backend.cascade})
            if backend.provider or backend.cascade:
                with _noting(document, f'Backend "{backend.name}"'):
                    found = lookup.find_backend(from_rows.read_backend(backend))[0]
                    # Without a provider, the models depend on the agent that is served.
                    for each in (found, *found.drafts):
                        if each.provider:
                            document.add_profiles(None, each)


@contextmanager
def _noting(document: Document, where: str) -> Iterator[None]:
    """Note an error and go on, so that one broken reference does not prevent a backup of everything else."""
    try:
        yield
    except ConfigurationError as error:
        document.note(f"{where} is broken, so what it uses may be missing: {error.message}")


def entry_of(row: AgentDefinition | ToolDefinition | DelegationBackend) -> JSONObject | None:
    """Return the row as an entry of a definition file, without its switch. Return None if it is written in Python."""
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
    return _non_empty(row, "name", "description", "provider", "model", "options", "fallbacks", "cascade")


def agent_entry(row: AgentDefinition) -> JSONObject:
    lookup.prefetch([row])
    delegations = list(map(_delegation, row.delegations.all()))
    linked = {"tools": [tool.name for tool in row.tools.all()], "delegations": delegations}
    return {
        **from_rows.read_agent(row).to_dict(),
        **_non_empty(row, "kind"),
        **{key: value for key, value in switches.of(row).items() if key != "is_active"},
        **{k: v for k, v in linked.items() if v},
    }


def _delegation(row: Delegation) -> JSONObject:
    backend = row.backend.name if row.backend else row.inline_backend
    return {
        "agent": row.agent.name,
        **_non_empty(row, *DelegationSettings.model_fields),
        # An empty condition holds for every call.
        **({"requires_approval": {}} if row.requires_approval == {} else {}),
        **({"backend": backend} if backend else {}),
    }


def _non_empty(row: Any, *names: str) -> JSONObject:
    return {name: getattr(row, name) for name in names if getattr(row, name)}

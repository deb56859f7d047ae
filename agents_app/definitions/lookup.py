"""Finding agents and tools, whether rows or Python, and turning them into specs."""

from collections.abc import Callable, Iterable
from typing import Any

from django.db.models import Q

from ..core.agents import AGENTS, MultiStepAgent, has_on_finish
from ..core.audience import audience_of
from ..core.backend import Backend, default_backend_of
from ..core.delegation import Delegation
from ..core.errors import ConfigurationError, UnknownName, blaming, shorten
from ..core.guards.guard import names_of
from ..core.llm.model import Model
from ..core.registry import Registry
from ..core.sandbox.choice import sandbox_of
from ..core.schemas import output_models
from ..core.spec import AgentSettings, AgentSpec, DelegationSpec, ToolSpec
from ..core.tools.builtin import FINAL_ANSWER
from ..core.tools.tool import TOOLS, Tool, as_tool, flatten
from ..core.validation import check_name
from ..models import AgentDefinition, ToolDefinition
from . import backends, catalog, from_rows, instructions

Source = AgentDefinition | type[MultiStepAgent]
PYTHON = "python"
find_backend = backends.find
spec_prefetches = catalog.spec_prefetches


def find_agent(agent: str | type[MultiStepAgent]) -> Source:
    if isinstance(agent, type) and issubclass(agent, MultiStepAgent):
        if vars(agent).get("name"):
            # Register it again, so that this class wins over any other with the same name and module.
            AGENTS.add(agent.name, agent.__module__, agent)
        elif agent not in getattr(agent.__base__, "_variants", {}).values():
            raise ConfigurationError(f"{agent.__name__} needs a name of its own. Give the class a `name` attribute.")
        return agent
    found: Source = _find(agent, AgentDefinition, AGENTS)
    return found


def find_tool(tool: str | Tool | type[Tool] | ToolDefinition) -> ToolSpec:
    found: Any = TOOLS.get(tool.name) if isinstance(tool, ToolDefinition) and tool.kind == PYTHON else tool
    found = _find(found, ToolDefinition, TOOLS) if isinstance(found, str) else found
    if isinstance(found, ToolDefinition):
        return catalog.current().tool_spec(found)
    instance = as_tool(found)
    if isinstance(instance, Delegation):
        raise ConfigurationError(f'"{instance.name}" is a delegation. List it in delegations, and not in tools.')
    instance.check()
    return ToolSpec(name=instance.name, module=instance.module)


def backend_for(source: Source, chosen: Any = None) -> tuple[Backend, str]:
    """Return the backend that was chosen, or else the agent's default one, with its saved name or ""."""
    backend, name = find_backend(chosen)
    if name or backend.overrides or not default_backend_of(source):
        return backend, name
    with blaming(f'Agent "{source.name}": default_backend'):
        return find_backend(source.default_backend)


def is_python(row: Any) -> bool:
    """Whether the row mirrors Python code that still exists. If the code is gone, a file may reuse the name."""
    return getattr(row, "kind", "") == PYTHON and row.name in (AGENTS if isinstance(row, AgentDefinition) else TOOLS)


def class_or_row(row: AgentDefinition) -> Source:
    """Return the Python class that the row mirrors, or else the row itself."""
    return next(iter(AGENTS.entries[row.name].values())) if is_python(row) else row


def is_active(model: type[AgentDefinition | ToolDefinition], name: str, row_id: int | None = None) -> bool:
    """`row_id` is the row that had this name earlier, and may have been renamed since."""
    return not model.objects.filter(Q(name=name) | Q(pk=row_id), is_active=False).exists()


def prefetch(sources: Iterable[Source]) -> None:
    catalog.current().prefetch([source for source in sources if isinstance(source, AgentDefinition)])


def agent_spec(source: Source) -> tuple[AgentSpec, list[Source]]:
    """The agent's spec, and the agents that it delegates to."""
    tools: Iterable[Any]
    if isinstance(source, AgentDefinition):
        prefetch([source])
        values: dict[str, Any] = {**dict(from_rows.read_agent(source)), "kind": source.kind}
        tools, edges = catalog.current().tools_of(source), catalog.current().delegations_of(source)
        pinned = [delegation_spec(_stored_delegation(row), row.agent) for row in edges]
    else:
        values, tools = _class_values(source), flatten(source.tools)
        pinned = [delegation_spec(delegation) for delegation in source.delegations]
    values["instructions"] = values["instructions"] or instructions.template_source(source.name)
    instructions.check(values["instructions"], source.name)
    values["prompts"] = instructions.overrides(source.name, values["instructions"])
    values["tools"] = [find_tool(tool) for tool in tools if getattr(tool, "name", tool) != FINAL_ANSWER]
    spec = AgentSpec.parse({**values, "delegations": [spec for spec, _ in pinned]}, f'Agent "{source.name}"')
    return spec, [target for _, target in pinned]


def delegation_spec(delegation: Delegation, row: AgentDefinition | None = None) -> tuple[DelegationSpec, Source]:
    if not isinstance(delegation, Delegation):
        raise ConfigurationError(f"{shorten(repr(delegation))} is not a delegation. Wrap it in delegate_to().")
    target: Source = _row_or_code(row, AGENTS) if row else find_agent(delegation.agent)
    delegation.accept(target.input_schema)
    delegation.check()
    if name := delegation.backend_name:
        backend = backends.resolved(delegation.backend)
    else:
        backend, name = backend_for(target, delegation.backend)
    with blaming(f'Delegation "{delegation.name}"'):
        backends.check_fields(backend, target)
    spec = DelegationSpec(
        agent=target.name,
        tool_name=delegation.name,
        description=delegation.description or target.description or f'Hand a task to the agent "{target.name}".',
        backend=backend.to_dict(),
        backend_name=name,
        input_schema=target.input_schema,
        inputs=delegation.fixed_inputs,
        budget=delegation.budget,
        # A function cannot be stored, so store True. Compiling puts the function back if the class still has it.
        requires_approval=True if callable(delegation.requires_approval) else delegation.requires_approval,
        approval_timeout=delegation.approval_timeout,
    )
    return spec, target


def mirror_python() -> None:
    """Give each agent and tool in code a row, so that rows can refer to it."""
    registries: list[tuple[Any, Registry[Any]]] = [(AgentDefinition, AGENTS), (ToolDefinition, TOOLS)]
    for model, registry in registries:
        known = {row.name: row for row in model.objects.filter(name__in=registry.names())}
        for name in registry.names():
            description = next(iter(registry.entries[name].values())).description
            if name not in known:
                model.objects.get_or_create(name=name, defaults={"kind": PYTHON, "description": description})
            elif known[name].kind == PYTHON and known[name].description != description:
                model.objects.filter(name=name).update(description=description)


def _find(name: Any, model: Any, registry: Registry[Any]) -> Any:
    row = catalog.current().named(model, name) if _is_accepted(check_name, name) else None
    if row:
        return _row_or_code(row, registry)
    if isinstance(name, str) and name in registry:
        return registry.get(name)
    known = {*catalog.current().names(model), *registry.names()}
    raise UnknownName(registry.kind, name, known)


def _row_or_code(row: Any, registry: Registry[Any]) -> Any:
    if row.kind == PYTHON:
        return registry.get(row.name)
    if row.name in registry:
        raise ConfigurationError(
            f'The {registry.kind} "{row.name}" is defined both in the admin and in Python. Rename one.'
        )
    return row


def _is_accepted(check: Callable[[Any], object], value: Any) -> bool:
    try:
        check(value)
    except ConfigurationError:
        return False
    return True


def _stored_delegation(row: Any) -> Delegation:
    delegation = Delegation(row.agent.name, **from_rows.read_delegation(row))
    delegation.backend_name = row.backend.name if row.backend else ""
    return delegation


def _class_values(cls: type[MultiStepAgent]) -> dict[str, Any]:
    own_model = isinstance(cls.model, Model)
    values = {name: getattr(cls, name) for name in AgentSettings.model_fields if name != "sandbox"}
    values["sandbox"] = sandbox_of(cls)
    values |= {"provider": cls.provider or "", "model": "" if own_model else cls.model or ""}
    values |= {"chat": audience_of(cls), "default_backend": default_backend_of(cls)}
    with blaming(f'Agent "{cls.name}"'):
        values |= {"output_schema": output_models.schema_of(cls.output_schema), "has_on_finish": has_on_finish(cls)}
    values["guards"] = names_of(cls.guards)
    return {**values, "kind": PYTHON, "module": cls.__module__, "own_model": own_model}

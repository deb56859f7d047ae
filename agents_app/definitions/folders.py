"""Saves an agent to a folder, and loads it back. The folder holds only data, and no code."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import conf
from ..connectors.sql.exported_files import SqliteFinder
from ..connectors.tools import build_tool
from ..core.agents import AGENTS, MultiStepAgent
from ..core.backend import Backend
from ..core.definition_files import (
    FORMAT_VERSION,
    MANIFEST,
    AgentEntry,
    DefinitionFile,
    DelegationEntry,
    read_definitions,
)
from ..core.delegation import Delegation
from ..core.errors import ConfigurationError, blaming
from ..core.guards.guard import GUARDS, find_guards
from ..core.jsonvalues import JSONObject, jsonable
from ..core.llm.model import Model
from ..core.llm.options import portable, saveable
from ..core.llm.providers import ALIASES
from ..core.registry import UNLISTED
from ..core.spec import AgentSettings, AgentSpec, DelegationSettings
from ..core.tools.function import FunctionTool
from ..core.tools.tool import TOOLS, flatten
from ..models import AgentDefinition
from . import exposure, lookup, pinning
from .backends import names as backend_names
from .compile import KINDS, agent_class, guards_of
from .exporting import Document, add_agent, add_own_models, add_serving, add_tools_named

logger = logging.getLogger(__name__)


def save(agent: Any, folder: Path, metadata: Mapping[str, Any]) -> Path:
    source = lookup.find_agent(agent)
    document = Document(folder)
    specs = pinning.reachable(source)
    for spec in specs.values():
        if spec.kind == lookup.PYTHON:
            _add_class(document, spec, specs)
        else:  # Export the row, so that importing it again reuses its saved connections and backends.
            add_agent(document, AgentDefinition.objects.get(name=spec.name))
            document.sections["agents"][spec.name].setdefault("instructions", "")
    text = document.as_toml(manifest={"version": FORMAT_VERSION, "agent": source.name}, metadata=jsonable(metadata))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Write to a temporary file and rename it, so that a failure cannot corrupt an earlier save.
        (draft := folder / f"{MANIFEST}.new").write_text(text, encoding="utf-8")
        draft.replace(folder / MANIFEST)
    except OSError as error:
        raise ConfigurationError(f"{folder}: cannot be written: {error.strerror}.") from None
    return folder


def load(folder: Path, model: Model | str | None) -> type[MultiStepAgent]:
    if isinstance(model, str) and model.partition(":")[0] not in (*conf.providers(), *ALIASES):
        raise ConfigurationError(f'model must be a Model or "provider:model", and "{model}" names no provider.')
    # No stored connection is consulted, because a folder may be loaded before the database can be used.
    file = read_definitions(folder, find_sqlite=SqliteFinder())
    module = f"{UNLISTED}{folder.resolve()}"
    with blaming(str(folder)):
        classes = {entry.name: _class(entry, file, module, model) for entry in file.agents}
        if file.main_agent not in classes:
            raise ConfigurationError("its [manifest] names no agent that it defines.")
        for entry in file.agents:  # Link them once all classes exist, because delegations may form a cycle.
            edges = [each for each in entry.delegations if each.agent not in _off(file.agents)]
            classes[entry.name].delegations = [_delegation(each, file, classes) for each in edges]
    for entry in file.agents:
        if entry.chat:
            logger.warning('%s: the agent "%s" %s', folder, entry.name, exposure.describe(entry.chat))
    return classes[file.main_agent]


def _off(entries: Iterable[Any]) -> set[str]:
    """Return the names of what is switched off. A class has no switch, so it is built without them."""
    return {entry.name for entry in entries if entry.is_active is False}


def _add_class(document: Document, spec: AgentSpec, specs: dict[str, AgentSpec]) -> None:
    cls = agent_class(spec)
    row = AgentDefinition.objects.filter(name=spec.name).first()
    # Save the backends as the code has them. The spec has their names replaced, and the sub-agents' defaults filled in.
    written = AGENTS.get(spec.name, spec.module)
    backends = [each.backend for each in written.delegations]
    entry = _entry(spec, cls, backends)
    document.add_agent({**entry, **(document.switches_of(row) if row else {})})
    add_own_models(document, cls)
    for delegation, backend in zip(spec.delegations, backends, strict=True):
        add_serving(document, agent_class(specs[delegation.agent]), backend)
    for own in flatten(cls.tools):
        # A folder holds only the name, which could otherwise load the same method of another object.
        if isinstance(own, FunctionTool) and not TOOLS.holds(own.name, own):
            raise ConfigurationError(
                f'The tool "{own.name}" cannot be saved, because its name does not lead to it. Make it a function, '
                'or register an object\'s method under a name of its own: tool(service.method, name="...").'
            )
    for tool in spec.tools:
        if tool.declared is None and tool.name not in TOOLS:
            raise ConfigurationError(f'The tool "{tool.name}" has no registered name. Register its collection first.')
    for guard in guards_of(spec):
        if GUARDS.get(guard.name) is not guard:
            raise ConfigurationError(f'The guard "{guard.name}" cannot be saved, because another has its name.')
    add_tools_named(document, [tool.name for tool in spec.tools])


def _entry(spec: AgentSpec, cls: type[MultiStepAgent], backends: list[Backend]) -> JSONObject:
    stored = spec.model_dump(mode="json", exclude_defaults=True, by_alias=True)
    entry = {name: value for name, value in stored.items() if name in AgentSettings.model_fields}
    if isinstance(model := cls.model, Model):  # Save the model's name, but never its host or key.
        entry |= {"provider": model.provider.name, "model": model.model_id}
        entry["options"] = {**saveable(model.options, model.provider.options), **spec.options}
    kept = (*DelegationSettings.model_fields, "agent")
    delegations = [{name: v for name, v in each.items() if name in kept} for each in stored.get("delegations", ())]
    for delegation, backend in zip(delegations, backends, strict=True):
        delegation |= {"backend": backend.to_dict()} if backend.overrides else {}
    return {**entry, "kind": cls.kind, "tools": [tool.name for tool in spec.tools], "delegations": delegations}


def _class(entry: AgentEntry, file: DefinitionFile, module: str, model: Model | str | None) -> type[MultiStepAgent]:
    declared = {tool.name: build_tool(file.tool_spec(tool)) for tool in file.tools}
    body = {name: getattr(entry, name) for name in AgentSettings.model_fields}
    names = [name for name in entry.tools if name not in _off([*file.tools, *file.python_tools])]
    body |= {"__module__": module, "tools": [declared.get(name) or TOOLS.get(name) for name in names]}
    body["guards"] = find_guards(entry.guards)
    body["default_backend"] = _written_out(entry.default_backend, file) if model is None else None
    if model is not None:
        provider, _, name = model.partition(":") if isinstance(model, str) else (None, None, model)
        body |= {"provider": provider, "model": name, "options": portable(entry.options), "fallbacks": []}
    return type(entry.name, (KINDS[entry.kind],), body)


def _delegation(entry: DelegationEntry, file: DefinitionFile, classes: dict[str, type[MultiStepAgent]]) -> Delegation:
    settings = {name: getattr(entry, name) for name in DelegationSettings.model_fields}
    return Delegation(classes.get(entry.agent, entry.agent), backend=_written_out(entry.backend, file), **settings)


def _written_out(backend: Any, file: DefinitionFile) -> Any:
    """Replace the names of the folder's own backends with their tables, because a class is loaded without rows."""
    tables = {
        each.name: each.model_dump(exclude={"name", "description"}, exclude_defaults=True) for each in file.backends
    }
    named = tables.get(backend, backend) if isinstance(backend, str) else backend
    return backend_names.replaced(named, tables.get)

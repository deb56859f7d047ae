"""Definition rows as specs. The admin, files and runs all check a row by reading it here."""

from typing import Any

from django.db import models

from ..core.backend import Backend
from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject
from ..core.spec import AgentSettings, DelegationSettings, ToolSpec
from ..core.tools.connections import Database, Service
from ..core.tools.declared import ToolEntry
from ..core.validation import Checked
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ToolDefinition

LOCATION_KEY = {"sqlite": "file_path", "postgres": "url", "http": "base_url"}


def read_connection(row: Connection) -> Database | Service:
    if not isinstance(row.settings, dict):
        raise ConfigurationError("settings must be a JSON object.")
    values = {**row.settings, LOCATION_KEY[row.kind]: row.location}
    return Service.parse(values) if row.kind == Connection.Kind.HTTP else Database.parse({**values, "type": row.kind})


def read_tool(row: ToolDefinition) -> ToolSpec:
    entry = ToolEntry.parse(_values(row, ToolEntry), f'Tool "{row.name}"')
    connection = read_connection(row.connection) if row.connection else None
    if entry.kind == "sql" and isinstance(connection, Database):
        return ToolSpec(name=row.name, declared=entry, database=connection)
    if entry.kind == "http" and isinstance(connection, Service):
        return ToolSpec(name=row.name, declared=entry, service=connection)
    wanted = "a database" if entry.kind == "sql" else "an HTTP"
    raise ConfigurationError(f'Tool "{row.name}" needs {wanted} connection.')


def read_backend(row: DelegationBackend) -> Backend:
    named = {"provider": row.provider, "model": row.model, "fallbacks": row.fallbacks}
    if not isinstance(row.options, dict):
        raise ConfigurationError("options must be a JSON object.")
    return Backend.build({"options": row.options, **{key: value for key, value in named.items() if value}})


def read_agent(row: AgentDefinition) -> AgentSettings:
    return AgentSettings.parse(_values(row, AgentSettings), f'Agent "{row.name}"')


def read_delegation(row: Delegation) -> JSONObject:
    """The arguments that `delegate_to` would be given for this row."""
    if row.backend and row.inline_backend:
        raise ConfigurationError("Choose a saved backend or write an inline one, not both.")
    settings = DelegationSettings.parse(_values(row, DelegationSettings), f'Delegation to "{row.agent.name}"')
    return {
        **dict(settings),
        "backend": read_backend(row.backend) if row.backend else Backend.build(row.inline_backend),
    }


def _values(row: models.Model, shape: type[Checked]) -> dict[str, Any]:
    return {name: value for name in shape.model_fields if (value := getattr(row, name)) not in (None, "")}

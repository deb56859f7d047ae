"""Converts definition rows to specs and back. Reading a row here is what validates it."""

from typing import Any

from django.db import models

from ..core.backend import Backend
from ..core.declared.connections import AnyConnection, parse_connection
from ..core.declared.entry import ToolEntry
from ..core.errors import ConfigurationError, blaming
from ..core.jsonvalues import JSONObject
from ..core.spec import AgentSettings, DelegationSettings, ToolSpec
from ..core.validation import Checked
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ToolDefinition


def read_connection(row: Connection) -> AnyConnection:
    return parse_connection(row.kind, row.location, row.settings)


def columns(model: Any, entry: Checked) -> JSONObject:
    """Return the entry as column values. A key that the entry leaves out gets the column's default."""
    given = entry.to_dict()
    own = [each for each in model._meta.fields if each.name in type(entry).model_fields and not each.is_relation]
    return {column.name: given.get(column.name, column.get_default()) for column in own}


def read_tool(row: ToolDefinition) -> ToolSpec:
    with blaming(f'Tool "{row.name}"'):
        return ToolSpec.of(
            ToolEntry.parse(_values(row, ToolEntry)), read_connection(row.connection) if row.connection else None
        )


def read_backend(row: DelegationBackend) -> Backend:
    named = {"provider": row.provider, "model": row.model, "fallbacks": row.fallbacks, "cascade": row.cascade}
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

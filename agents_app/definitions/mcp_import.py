"""Giving each tool of an MCP server a row, so that agents can choose it and runs can pin it."""

from ..connectors import mcp
from ..core.declared.connections import MCPServer
from ..core.errors import ConfigurationError
from ..core.tools.tool import ToolContext, check_condition
from ..models import Connection, ToolDefinition
from . import dependents, editing, from_rows, lookup


def import_tools(connection: Connection, context: ToolContext | None = None) -> list[str]:
    """Create or update a row for each of the server's tools. Return a line that describes each change."""
    server = from_rows.read_connection(connection)
    if not isinstance(server, MCPServer):
        raise ConfigurationError(f'"{connection.name}" is not an MCP server.')
    lines: list[str] = []
    entries = {entry.remote_name: entry for entry in mcp.list_tools(server, context=context, skip=lines.append)}
    with dependents.protected():
        lookup.mirror_python()
        for row in connection.tools.all():
            if (entry := entries.pop(row.remote_name, None)) is None:
                lines.append(f'The server no longer lists "{row.name}".')
            elif row.remote_schema != entry.remote_schema:
                # Update only the schema. A server must not be able to remove an approval, or to mark a tool as safe to
                # retry.
                row.remote_schema = entry.remote_schema
                row.save(update_fields=["remote_schema"])
                lines.append(f'Updated the arguments of "{row.name}".')
                lines += _keep_condition_valid(row)
        names = _free_names([entry.name for entry in entries.values()])
        for entry in entries.values():
            values = {**from_rows.columns(ToolDefinition, entry), "name": names[entry.name]}
            row = connection.tools.create(kind=entry.kind, **values)
            renamed = f', since the name "{entry.name}" is taken' if row.name != entry.name else ""
            lines.append(f'Added "{row.name}"{renamed}.')
    return lines


def _keep_condition_valid(row: ToolDefinition) -> list[str]:
    """Ask for every call if the approval condition names a lost argument. It could not be saved or imported."""
    try:
        check_condition(row.requires_approval, row.remote_schema or {})
    except ConfigurationError as error:
        row.requires_approval = True
        row.save(update_fields=["requires_approval"])
        return [f'Every call to "{row.name}" now needs approval, because its {error.message}']
    return []


def _free_names(wanted: list[str]) -> dict[str, str]:
    """Return a name for each that no row has, and that none of the others wants."""
    names = {name: name for name in wanted}
    for name in sorted(wanted):
        names[name] = editing.free_name(ToolDefinition, name, *(set(names.values()) | set(wanted)) - {name})
    return names

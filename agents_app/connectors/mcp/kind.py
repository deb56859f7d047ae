"""The kind of declared tool that calls an MCP server."""

from dataclasses import replace
from typing import Any

from ...core.declared.connections import MCPServer
from ...core.declared.entry import ToolEntry
from ...core.declared.kinds import GRACE_SECONDS, DeclaredTool, tool_kind
from ...core.jsonvalues import JSONObject
from ...core.llm.types import ToolSchema
from ...core.schemas import with_arguments_on_top
from ...core.tools.tool import Tool, ToolContext
from . import asking, content, sharing
from .listing import FULL_NAME

_REPORTING_SECONDS = 0.5


@tool_kind
class MCPTool(DeclaredTool):
    kind, label = "mcp", "MCP"
    keys = ("remote_name", "remote_schema")
    marker_keys = ("remote_name",)
    takes_parameters = False
    has_closed_schema = False
    connection_type = MCPServer
    connection: MCPServer

    def __init__(self, entry: ToolEntry, connection: MCPServer) -> None:
        super().__init__(entry, connection)
        self.origin = f"the MCP server {connection.stdio or connection.url}"
        self._servers_schema = dict(entry.input_schema)
        self._servers_name = self._servers_schema.pop(FULL_NAME, entry.remote_name)
        in_condition = entry.requires_approval if isinstance(entry.requires_approval, dict) else ()
        self.input_schema = with_arguments_on_top(self._servers_schema, in_condition)

    @property
    def schema(self) -> ToolSchema:
        # In `input_schema`, the arguments of a combined schema appear twice.
        return replace(super().schema, parameters=self._servers_schema)

    def default_timeout(self) -> float:
        return Tool.timeout + GRACE_SECONDS

    def run(self, arguments: Any, context: ToolContext) -> Any:
        values = self.validate(arguments)
        if self.entry.remote_schema:
            # Leave the server's defaults to the server. To a partial update, a null is not the same as no value.
            values = {name: values[name] for name in arguments}
        return self.invoke(values, context)

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        # Stop just before the caller does, because only the session knows whether the request was sent.
        seconds = min(self.entry.timeout or Tool.timeout, context.seconds_left)
        limited = context.within(seconds - min(_REPORTING_SECONDS, seconds / 10))
        with sharing.link_to(self.connection, limited) as link:
            reply = asking.ask(link, limited, "tools/call", lambda sdk: sdk.call_tool(self._servers_name, arguments))
        return content.result_of(reply, link.secrets)

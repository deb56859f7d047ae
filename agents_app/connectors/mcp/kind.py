"""The kind of declared tool that calls an MCP server."""

from typing import Any

from ..core.declared.connections import MCPServer
from ..core.declared.entry import ToolEntry
from ..core.declared.kinds import GRACE_SECONDS, DeclaredTool, tool_kind
from ..core.jsonvalues import JSONObject
from ..core.schemas import check_closed
from ..core.tools.tool import Tool, ToolContext
from . import mcp


@tool_kind
class MCPTool(DeclaredTool):
    kind, label = "mcp", "MCP"
    keys = ("remote_name", "remote_schema")
    marker_keys = ("remote_name",)
    takes_parameters = False
    connection_type = MCPServer
    connection: MCPServer

    def __init__(self, entry: ToolEntry, connection: MCPServer) -> None:
        super().__init__(entry, connection)
        self.origin = f"the MCP server {connection.stdio or connection.url}"

    @classmethod
    def check_entry(cls, entry: ToolEntry) -> None:
        check_closed(entry.input_schema)

    def default_timeout(self) -> float:
        return Tool.timeout + GRACE_SECONDS

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        limited = context.within(self.entry.timeout or Tool.timeout)
        return mcp.call_tool(self.connection, self.entry.remote_name, arguments, limited)

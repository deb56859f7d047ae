"""Declared entries as working tools."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .. import conf
from ..core.declared.connections import AnyConnection, Database, MCPServer, Service
from ..core.declared.entry import ToolEntry
from ..core.declared.placeholders import path_placeholders
from ..core.errors import ConfigurationError, blaming
from ..core.jsonvalues import JSONObject
from ..core.schemas import unchecked_formats
from ..core.spec import ToolSpec
from ..core.tools.builtin import FINAL_ANSWER
from ..core.tools.compatibility import Compatibility
from ..core.tools.tool import TOOLS, Tool, ToolContext, as_tool
from . import mcp, scripts, sql
from .urls import fill_path, query_value

# A connector's own limit should fire first, because it knows whether anything took effect.
_GRACE_SECONDS = 15


class _DeclaredTool(Tool, register=False):
    def __init__(self, entry: ToolEntry, longest: float) -> None:
        self.entry = entry
        self.name = entry.name
        self.description = entry.description
        self.input_schema = entry.input_schema
        self.read_only = entry.read_only
        self.idempotent = bool(entry.annotations.idempotent_hint)
        self.destructive = entry.annotations.destructive_hint
        self.open_world = entry.annotations.open_world_hint
        self.timeout = entry.timeout or longest + _GRACE_SECONDS
        self.requires_approval = entry.requires_approval
        self.approval_timeout = entry.approval_timeout
        self.on_unknown = entry.on_unknown
        self.compatible_with = Compatibility.from_dict(entry.compatible_with)


class SQLTool(_DeclaredTool, register=False):
    def __init__(self, entry: ToolEntry, database: Database) -> None:
        super().__init__(entry, database.query_timeout_ms / 1000)
        self.database = database

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        query = sql.Query(
            sql=self.entry.sql,
            values=arguments,
            types={parameter.name: parameter.type for parameter in self.entry.parameters},
            read_only=self.read_only,
            timeout=min(self.database.query_timeout_ms / 1000, context.seconds_left),
            max_rows=self.database.max_rows,
        )
        return sql.run_query(self.database, query)


class HTTPTool(_DeclaredTool, register=False):
    def __init__(self, entry: ToolEntry, service: Service) -> None:
        limits = service.http
        retries = limits.retries if entry.read_only or entry.annotations.idempotent_hint else 0
        super().__init__(entry, limits.timeout_seconds * (retries + 1) + limits.retry_backoff_ms / 1000 * 2**retries)
        self.service = service

    def validate(self, arguments: Any) -> JSONObject:
        values = super().validate(arguments)
        self._path(values)  # So that nobody is asked to approve a call that cannot be made.
        return values

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        from . import http

        in_path = path_placeholders(self.entry.path)
        rest = {name: value for name, value in arguments.items() if name not in in_path}
        body = None
        if self.entry.method in ("POST", "PUT", "PATCH"):
            whole = "body" in self.input_schema["properties"]
            body, rest = (rest.pop("body", None), rest) if whole else (rest or None, {})
        call = http.Call(
            method=self.entry.method,
            path=self._path(arguments),
            query={name: query_value(name, value) for name, value in rest.items()},
            body=body,
            repeatable=self.is_repeatable,
        )
        return http.send(self.service, call, context)

    def _path(self, arguments: JSONObject) -> str:
        return fill_path(self.entry.path, arguments, [p.name for p in self.entry.parameters if p.allow_slash])


class ScriptTool(_DeclaredTool, register=False):
    def __init__(self, entry: ToolEntry, service: Service) -> None:
        super().__init__(entry, scripts.DEFAULT_SECONDS)
        self.timeout = (entry.timeout or scripts.DEFAULT_SECONDS) + _GRACE_SECONDS
        self.service = service

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        return scripts.run(self.entry, self.service, arguments, context)


class ModelTool(_DeclaredTool, register=False):
    def __init__(self, entry: ToolEntry) -> None:
        from .orm import Lookup

        super().__init__(entry, Tool.timeout)
        self.lookup = Lookup(entry)
        self.input_schema = self.lookup.input_schema

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        return self.lookup.run(arguments, context)


class MCPTool(_DeclaredTool, register=False):
    def __init__(self, entry: ToolEntry, server: MCPServer) -> None:
        super().__init__(entry, Tool.timeout)
        self.server = server
        self.origin = f"the MCP server {server.stdio or server.url}"

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        return mcp.call_tool(
            self.server, self.entry.remote_name, arguments, context.within(self.entry.timeout or Tool.timeout)
        )


def build_tool(spec: ToolSpec) -> Tool:
    entry = spec.declared
    if entry is None:
        return as_tool(TOOLS.get(spec.name, spec.module))
    if spec.service:
        service = spec.service.model_copy(update={"base_url": entry.base_url or spec.service.base_url})
        return HTTPTool(entry, service) if entry.kind == "http" else ScriptTool(entry, service)
    if spec.database:
        return SQLTool(entry, spec.database)
    if spec.mcp:
        return MCPTool(entry, spec.mcp)
    with blaming(f'tool "{entry.name}"'):
        return ModelTool(entry)


def check_tool(spec: ToolSpec) -> list[str]:
    """The checks that are too slow for every run, made when a tool is saved. Returns warnings."""
    if spec.name == FINAL_ANSWER:
        raise ConfigurationError(f'Every agent already has a tool named "{FINAL_ANSWER}".')
    build_tool(spec).check()
    with blaming(f'tool "{spec.name}"'):
        found = scripts.check(spec.declared) if spec.declared else []
    unchecked = unchecked_formats(spec.declared.input_schema) if spec.declared else []
    return [*found, *(f'tool "{spec.name}": the format "{name}" is unknown, and is not checked.' for name in unchecked)]


def connection_warnings(config: AnyConnection) -> list[str]:
    """What would stop its tools from working now, though it may be put right before they run."""
    checks: list[Callable[[], object]] = []
    if isinstance(config, Database):
        if config.type == "sqlite":
            sql.check_sqlite_path(Path(config.file_path))
        checks.append(partial(sql.check_database, config))
    if isinstance(config, MCPServer):
        checks.append(partial(mcp.check_server, config))
    location = config.base_url if isinstance(config, Service) else config.url
    needed = [location or "", *([] if isinstance(config, Database) else config.auth.needed)]
    checks += [partial(conf.secrets().resolve, value) for value in needed]
    warnings = []
    for check in checks:
        try:
            check()
        except ConfigurationError as error:
            warnings.append(error.message)
    if isinstance(config, Service) and config.auth.type == "oauth_passthrough" and not conf.config().oauth_token_hook:
        warnings.append('oauth_passthrough needs AGENTS["OAUTH_TOKEN_HOOK"], which is not set.')
    return warnings

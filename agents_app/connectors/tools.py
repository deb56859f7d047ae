"""Declared entries as working tools."""

from pathlib import Path
from typing import Any

from .. import conf
from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject
from ..core.spec import ToolSpec
from ..core.tools.compatibility import Compatibility
from ..core.tools.connections import Database, Service
from ..core.tools.declared import ToolEntry
from ..core.tools.placeholders import path_placeholders
from ..core.tools.tool import TOOLS, Tool, ToolContext
from . import sql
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
        )
        return sql.run_query(self.database, query, conf.secrets())


class HTTPTool(_DeclaredTool, register=False):
    def __init__(self, entry: ToolEntry, service: Service) -> None:
        limits = service.http
        retries = limits.retries if entry.read_only or entry.annotations.idempotent_hint else 0
        super().__init__(entry, limits.timeout_seconds * (retries + 1) + limits.retry_backoff_ms / 1000 * 2**retries)
        self.service = service.model_copy(update={"base_url": entry.base_url or service.base_url})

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
            body, rest = (rest.pop("body"), rest) if "body" in rest else (rest or None, {})
        call = http.Call(
            method=self.entry.method,
            path=self._path(arguments),
            query={name: query_value(name, value) for name, value in rest.items()},
            body=body,
            repeatable=self.is_repeatable,
        )
        return http.send(self.service, call, conf.secrets(), context)

    def _path(self, arguments: JSONObject) -> str:
        return fill_path(self.entry.path, arguments, [p.name for p in self.entry.parameters if p.allow_slash])


def build_tool(spec: ToolSpec) -> Tool:
    if spec.declared and spec.database:
        return SQLTool(spec.declared, spec.database)
    if spec.declared and spec.service:
        return HTTPTool(spec.declared, spec.service)
    found = TOOLS.get(spec.name, spec.module)
    return found() if isinstance(found, type) else found


def connection_warnings(config: Database | Service) -> list[str]:
    """What would stop its tools from working now, though it may be put right before they run."""
    if isinstance(config, Database) and config.type == "sqlite":
        sql.check_sqlite_path(path := Path(config.file_path))
        return [] if config.file_path == ":memory:" or path.is_file() else [f"The SQLite file {path} does not exist."]
    if isinstance(config, Database):
        needed = [config.url or ""]
    else:
        needed = [config.base_url, *(config.auth.values if config.auth.required else ())]
    warnings = []
    for value in needed:
        try:
            conf.secrets().resolve(value)
        except ConfigurationError as error:
            warnings.append(error.message)
    return warnings

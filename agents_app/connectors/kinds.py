"""The kinds of declared tool, one class each. `DeclaredTool` explains their attributes."""

from typing import Any

from django.utils.functional import cached_property

from ..core.declared.connections import Database, Service
from ..core.declared.entry import ToolEntry
from ..core.declared.kinds import GRACE_SECONDS, DeclaredTool, tool_kind
from ..core.declared.parameters import Parameter
from ..core.declared.placeholders import is_plain_select, path_placeholders, sql_placeholders, writing_verb
from ..core.declared.placement import check_placement
from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject
from ..core.tools.tool import Tool, ToolContext
from . import scripts, sql
from .http_arguments import Call, build_call
from .urls import refusal


@tool_kind
class SQLTool(DeclaredTool):
    kind, label = "sql", "SQL"
    keys = marker_keys = ("sql",)
    declared_with = '"sql"'
    connection_type = Database
    connection: Database

    @classmethod
    def is_read_only(cls, entry: ToolEntry) -> bool:
        return entry.annotations.read_only_hint is not False

    @classmethod
    def check_connection(cls, entry: ToolEntry, connection: Database) -> None:
        dialect = sql.dialect_of(connection)
        entry.check_declared(sql_placeholders(entry.sql, dialect), "the SQL uses :{}")
        # No database of ours stops a write here, and a write that passed for read-only would be repeated after a crash.
        if (
            connection.connector
            and entry.annotations.read_only_hint is None
            and not is_plain_select(entry.sql, dialect)
        ):
            raise ConfigurationError("on a connector, anything but a plain SELECT must set annotations.read_only_hint.")

    def check_on_save(self) -> list[str]:
        arrays = [parameter.name for parameter in self.entry.parameters if parameter.json_type == "array"]
        dialect = sql.dialect_of(self.connection)
        warnings = [
            f'tool "{self.name}": the list :{name} is bound as one value there. Write IN (:{name}) to match its items.'
            for name in sql.not_expanded(self.entry.sql, arrays, dialect)
        ]
        if self.read_only and (verb := writing_verb(self.entry.sql, dialect)):
            advice = "A tool that writes must set annotations.read_only_hint to false."
            warnings.append(f'tool "{self.name}": {verb} changes data, but the tool counts as read-only. {advice}')
        return warnings

    def default_timeout(self) -> float:
        return self.connection.query_timeout_ms / 1000 + GRACE_SECONDS

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        query = sql.Query(
            sql=self.entry.sql,
            values=arguments,
            types={parameter.name: parameter.json_type for parameter in self.entry.parameters},
            read_only=self.read_only,
            timeout=min(self.connection.query_timeout_ms / 1000, context.seconds_left),
            max_rows=self.connection.max_rows,
        )
        return sql.run_query(self.connection, query, context)


class _ServiceTool(DeclaredTool):
    """A tool that calls an HTTP service. Its entry may replace the service's base URL."""

    connection_type = Service
    connection: Service

    def __init__(self, entry: ToolEntry, connection: Service) -> None:
        super().__init__(entry, connection.model_copy(update={"base_url": entry.base_url or connection.base_url}))

    @classmethod
    def check_connection(cls, entry: ToolEntry, connection: Service) -> None:
        if connection.connector and entry.base_url:
            raise ConfigurationError('its connector has its own address. Remove "base_url".')


@tool_kind
class HTTPTool(_ServiceTool):
    kind, label = "http", "HTTP"
    keys = ("method", "path", "base_url", "headers")
    marker_keys = ("path",)
    exclusive_keys = ("headers",)
    declared_with = '"method" with "path"'

    @classmethod
    def is_read_only(cls, entry: ToolEntry) -> bool:
        stated = entry.annotations.read_only_hint
        return entry.method in ("GET", "HEAD") if stated is None else stated

    @classmethod
    def check_entry(cls, entry: ToolEntry) -> None:
        entry.check_declared(path_placeholders(entry.path), "the path uses {{{}}}")
        check_placement(entry.path, entry.placed_parameters)

    def default_timeout(self) -> float:
        limits = self.connection.http
        retries = limits.retries if self.is_repeatable else 0
        return limits.timeout_seconds * (retries + 1) + limits.retry_backoff_ms / 1000 * 2.0**retries + GRACE_SECONDS

    def validate(self, arguments: Any) -> JSONObject:
        from . import http

        values = super().validate(arguments)
        # Refuse a bad value now, so that nobody is asked to approve a call that cannot be made.
        http.encode_body(self.connection, self._call(values | self._stand_ins))
        self._check_whole_body(values)
        return values

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        from . import http

        return http.send(self.connection, self._call(arguments), context)

    @cached_property
    def _parameters(self) -> list[Parameter]:
        return self.entry.placed_parameters

    @cached_property
    def _stand_ins(self) -> JSONObject:
        """Values for the parts of the URL that the context fills, so that the model's can be checked without it."""
        return {each.name: "0" for each in self._parameters if each.from_context and each.place in ("path", "query")}

    def _check_whole_body(self, values: JSONObject) -> None:
        """Refuse a body that repeats a name which the context fills. Many servers read the URL and the body as one."""
        taken = {each.sent_keys[0] for each in self._parameters if each.name in self._stand_ins}
        for each in self._parameters:
            body = None if each.sent_keys else values.get(each.name)
            if isinstance(body, dict) and (repeated := taken & body.keys()):
                raise refusal(each.name, f'"{min(repeated)}" is set by the server, so leave it out')

    def _call(self, arguments: JSONObject) -> Call:
        entry = self.entry
        return build_call(
            entry.method, entry.path, self._parameters, arguments, entry.headers or {}, self.is_repeatable
        )


@tool_kind
class ScriptTool(_ServiceTool):
    kind, label = "script", "Script"
    keys = marker_keys = ("python", "script")
    declared_with = '"python", "script"'
    form_title = "Script, in one of the two languages"

    def __init__(self, entry: ToolEntry, connection: Service) -> None:
        super().__init__(entry, connection)
        # The sandbox enforces the entry's timeout. Wait longer than that, so that its own error arrives first.
        self.timeout = (entry.timeout or scripts.DEFAULT_SECONDS) + GRACE_SECONDS

    def check_on_save(self) -> list[str]:
        return scripts.check(self.entry)

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        return scripts.run(self.entry, self.connection, arguments, context)


@tool_kind
class ModelTool(DeclaredTool):
    kind, label = "model", "Django model"
    keys = ("model", "fields", "filters", "owner_field")
    marker_keys = ("model",)
    exclusive_keys = ("fields", "filters", "owner_field")
    declared_with = '"model"'

    def __init__(self, entry: ToolEntry, connection: None) -> None:
        from .orm import Lookup

        super().__init__(entry, connection)
        self.lookup = Lookup(entry)
        self.input_schema, self.context_parameters = self.lookup.input_schema, self.lookup.context_parameters

    @classmethod
    def is_read_only(cls, entry: ToolEntry) -> bool:
        return True

    @classmethod
    def check_entry(cls, entry: ToolEntry) -> None:
        if not entry.fields or not all(parameter.from_context for parameter in entry.parameters):
            raise ConfigurationError(
                'a model tool needs "fields", and has "filters" in place of "parameters" without from_context'
            )
        if both := [parameter.name for parameter in entry.parameters if parameter.name in entry.filters]:
            raise ConfigurationError(f'the parameter "{both[0]}" comes from the context. Remove it from "filters"')

    def default_timeout(self) -> float:
        return Tool.timeout + GRACE_SECONDS

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        return self.lookup.run(arguments, context)

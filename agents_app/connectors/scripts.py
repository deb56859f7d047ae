"""Scripts, which make several calls to one service through `api`."""

from typing import Any

from ..core.declared.connections import Service
from ..core.declared.entry import ToolEntry
from ..core.errors import ConfigurationError, OutcomeUnknown, ToolError
from ..core.jsonvalues import JSONObject, jsonable
from ..core.sandbox import Abort, Limits, javascript, python
from ..core.tools.context import changed
from ..core.tools.tool import ToolContext
from .http_arguments import Call
from .urls import script_request

MAX_CALLS = 50
DEFAULT_SECONDS = 30
_VERBS = ("get", "post", "put", "patch", "delete")
_PYTHON_API = "class _Api:\n{}api = _Api()".format(
    "".join(f"    def {verb}(self, path, data=None):\n        return _host('{verb}', path, data)\n" for verb in _VERBS)
)
_JAVASCRIPT_API = "const api = {{ {} }};".format(
    ", ".join(f"{verb}: async (path, data) => _host('{verb}', path, data ?? null)" for verb in _VERBS)
)


def check(entry: ToolEntry) -> list[str]:
    """Raise if the script does not compile. Returns warnings."""
    if entry.python:
        python.check(entry.python)
    elif entry.script and not javascript.is_installed():
        return [javascript.MISSING]
    elif entry.script:
        javascript.check(entry.script)
    return []


def run(entry: ToolEntry, service: Service, arguments: JSONObject, context: ToolContext) -> Any:
    limits = Limits(seconds=min(entry.timeout or DEFAULT_SECONDS, context.seconds_left))
    api = _Api(service, context.within(limits.seconds))
    engine, prelude = (python, _PYTHON_API) if entry.python else (javascript, _JAVASCRIPT_API)
    try:
        return engine.run(
            entry.python or entry.script, prelude=prelude, inputs={"args": arguments}, host=api, limits=limits
        )
    except ToolError as error:
        if not api.writes:
            raise
        raise type(error)(f"{error} It had already sent: {', '.join(api.writes)}.", code=error.code) from None


class _Api:
    def __init__(self, service: Service, context: ToolContext) -> None:
        self.service, self.context = service, context
        self.count = 0
        self.writes: list[str] = []

    def __call__(self, verb: Any = None, path: Any = None, data: Any = None, *rest: Any) -> Any:
        from . import http

        self.count += 1
        if self.count > MAX_CALLS:
            raise Abort(ToolError(f"A script may make at most {MAX_CALLS} calls."))
        if verb not in _VERBS or not isinstance(path, str):
            raise ToolError("An api call takes a path, and optionally an object.")
        try:
            path, query, body = script_request(verb, path, given := jsonable(data))
        except ValueError as error:
            raise ToolError(f"The call cannot be made: {error}.") from None
        call = Call(
            method=verb.upper(), path=path, query=query, body=body, arguments=given if isinstance(given, dict) else {}
        )
        if verb != "get":
            self.writes.append(f"{call.method} {path}")
        own = changed(self.context, idempotency_key=f"{self.context.idempotency_key}-{self.count}")
        try:
            return http.send(self.service, call, own)
        except OutcomeUnknown as error:
            if verb == "get":
                raise ToolError(error.message) from None
            raise Abort(error) from None  # Abort the script, because one that caught this error could repeat the write.
        except ConfigurationError as error:
            raise Abort(error) from None

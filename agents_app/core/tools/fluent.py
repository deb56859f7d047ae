"""Shorthand methods on strings, lists and dicts. They live on subclasses, so no built-in type is patched."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, overload

from ..errors import ConfigurationError, suggest
from .paths import dig
from .result import ToolResult
from .tool import TOOLS, Tool, as_tool

_DEFAULTS = {"search": "web_search", "visit": "visit_webpage", "calculate": "calculate"}
_OPERATIONS = ("select", "reject", "map", "sort_by", "group_by", "unique", "take", "drop", "pluck")
_scoped: ContextVar[Mapping[str, Tool]] = ContextVar("fluent_tools", default=MappingProxyType({}))


class FluentString(str):
    def search(self, **arguments: Any) -> Any:
        return self._through("search", arguments)

    def visit(self, **arguments: Any) -> Any:
        return self._through("visit", arguments)

    def calculate(self, **arguments: Any) -> Any:
        return self._through("calculate", arguments)

    def _through(self, role: str, arguments: dict[str, Any]) -> Any:
        return (_scoped.get().get(role) or as_tool(TOOLS.get(_DEFAULTS[role])))(str(self), **arguments)


class FluentList(list[Any]):
    def to_tool_result(self, tool_name: str = "", **metadata: Any) -> ToolResult:
        return ToolResult(list(self), tool_name=tool_name, metadata=metadata)

    def transform(self, operations: Iterable[Any]) -> ToolResult:
        """Apply operations in turn. Each is a name, a name with its arguments, or a function of the result.

        A dict at the end of the arguments holds those that go by name, as in `("sort_by", "id", {"reverse": True})`.
        """
        result = self.to_tool_result()
        for operation in operations:
            if callable(operation):
                result = ToolResult(operation(result))
                continue
            if isinstance(operation, Mapping):
                raise ConfigurationError('Write an operation as a tuple, such as ("select", {"active": True}).')
            name, *arguments = [operation] if isinstance(operation, str) else operation
            if name not in _OPERATIONS:
                raise ConfigurationError(f'Unknown operation "{name}". {suggest(name, _OPERATIONS)}')
            named: Any = arguments.pop() if arguments and isinstance(arguments[-1], Mapping) else {}
            result = getattr(result, name)(*arguments, **named)
        return result


class FluentDict(dict[Any, Any]):
    def dig_path(self, path: str, default: Any = None) -> Any:
        return dig(self, path, default)

    def query(self, path: str) -> ToolResult:
        """What a JMESPath expression finds, such as "orders[?total > `9`].id"."""
        import jmespath

        return ToolResult(jmespath.search(path, dict(self)), metadata={"path": path})


class _Fluent:
    @overload
    def __call__(self, value: str) -> FluentString: ...
    @overload
    def __call__(self, value: list[Any] | tuple[Any, ...]) -> FluentList: ...
    @overload
    def __call__(self, value: Mapping[Any, Any]) -> FluentDict: ...
    def __call__(self, value: Any) -> Any:
        value = value.unwrap() if isinstance(value, ToolResult) else value
        if isinstance(value, str):
            return FluentString(value)
        if isinstance(value, list | tuple):
            return FluentList(value)
        if isinstance(value, Mapping):
            return FluentDict(value)
        raise TypeError(f"fluent() takes a string, a list or a dict, not {type(value).__name__}.")

    @contextmanager
    def tools(self, **by_role: Tool | type[Tool]) -> Iterator[None]:
        """Use these tools for `search`, `visit` and `calculate`, in this block and this thread or task only."""
        if unknown := by_role.keys() - _DEFAULTS.keys():
            role = unknown.pop()
            raise ConfigurationError(f'Unknown role "{role}". {suggest(role, _DEFAULTS)}')
        token = _scoped.set({**_scoped.get(), **{role: as_tool(tool) for role, tool in by_role.items()}})
        try:
            yield
        finally:
            _scoped.reset(token)


fluent = _Fluent()

"""Turning whatever a call returns or raises into a result."""

from collections.abc import Callable, Iterator
from typing import Any

from .lazy import LazyToolResult
from .result import ToolResult, as_tool_error


def capture(name: str, perform: Callable[[], Any]) -> ToolResult | LazyToolResult:
    try:
        return _wrap(name, perform())
    except Exception as error:
        return ToolResult(tool_name=name, error=as_tool_error(error))


def _wrap(name: str, value: Any) -> ToolResult | LazyToolResult:
    if isinstance(value, LazyToolResult):
        return value
    if isinstance(value, ToolResult):
        return ToolResult(value, tool_name=name, metadata=value.metadata, error=value.error)
    if isinstance(value, Iterator):
        return LazyToolResult.from_iterable(value, tool_name=name)
    return ToolResult(value, tool_name=name)

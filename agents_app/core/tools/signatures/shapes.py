"""The shapes of functions by which a type checker tells `self` and the context from a tool's arguments."""

from typing import Any, ParamSpec, Protocol

from ..tool import ToolContext

P = ParamSpec("P")


class Method(Protocol[P]):
    def __call__(_, /, self: Any, *args: P.args, **kwargs: P.kwargs) -> Any: ...


class ClassMethod(Protocol[P]):
    def __call__(_, /, cls: Any, *args: P.args, **kwargs: P.kwargs) -> Any: ...


class ContextSecond(Protocol):
    def __call__(self, a: Any, /, context: ToolContext, *args: Any, **kwargs: Any) -> Any: ...


class ContextThird(Protocol):
    def __call__(self, a: Any, b: Any, /, context: ToolContext, *args: Any, **kwargs: Any) -> Any: ...

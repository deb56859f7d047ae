"""Tools made from functions, methods and other callables."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from types import MethodType
from typing import (
    Annotated,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
    get_args,
    get_origin,
    overload,
)

from pydantic import ValidationError

from ..errors import ConfigurationError, ToolError, blaming, shorten, suggest
from ..jsonvalues import JSONObject
from ..validation import explain
from .signatures.callables import Described, describe
from .signatures.hints import Hints
from .signatures.parameters import Parameters
from .signatures.shapes import ClassMethod, ContextSecond, ContextThird, Method
from .tool import TOOLS, Settings, Tool, ToolContext

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any], covariant=True)
_OUTPUT_TYPES: dict[Any, str] = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_OUTPUT_TYPES |= {dict: "object", type(None): "null"}


class _DefinedTool(Tool, register=False):
    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        from docstring_parser import parse

        _check_settings(settings)
        if not callable(function):
            hint = ' To name a tool, write @tool(name="...").' if isinstance(function, str) else ""
            raise ConfigurationError(f"A tool is made of a function, not of {shorten(repr(function))}.{hint}")
        self._described = describe(function)
        self._doc = parse(self._described.doc)
        self.function = self.execute = function  # type: ignore[method-assign]
        self.name = self._described.name
        self.description = (self._doc.description or "").strip()
        self.origin = self._described.module
        vars(self).update(settings)


class FunctionTool(_DefinedTool, Generic[F], register=False):
    """A tool whose schema comes from a function's type hints. Made of a method, it binds as the method would."""

    def __init__(self, function: Any, settings: Settings) -> None:
        is_static, is_of_class = isinstance(function, staticmethod), isinstance(function, classmethod)
        super().__init__(function.__func__ if is_static or is_of_class else function, settings)
        described, hints = self._described, Hints(self._described)
        if not described.has_signature:
            raise ConfigurationError(f"{function!r} has no signature. Wrap it in a function with type hints.")
        self._changed: Settings = {}
        first = described.parameters[0].name if described.parameters else ""
        # What the first parameter still has to be bound to: "self", "cls", or "" for nothing.
        self.unbound = "cls" if is_of_class else ""
        if first in ("self", "cls") and described.class_name and not (is_static or is_of_class or described.owner):
            self.unbound = first
        with blaming(f'Tool "{self.name}"'):
            descriptions = {param.arg_name: param.description for param in self._doc.params}
            self._parameters = Parameters(described.parameters[1 if self.unbound else 0 :], hints, descriptions)
        self.input_schema = self._parameters.schema
        self.inputs = self.input_schema["properties"]
        self.output_type = settings.get("output_type", _output_type(described, hints))
        self.check()

    # mypy compares overloads without their `self` types, and so takes the later ones for unreachable.
    @overload
    def __get__(
        self: "FunctionTool[ClassMethod[P]]", instance: object, owner: type
    ) -> "FunctionTool[Callable[P, Any]]": ...
    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...  # type: ignore[overload-cannot-match]
    @overload
    def __get__(self: "FunctionTool[Method[P]]", instance: object, owner: type) -> "FunctionTool[Callable[P, Any]]": ...
    @overload
    def __get__(self, instance: object, owner: type) -> Self: ...  # type: ignore[overload-cannot-match]
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if self.unbound == "cls":
            return self._calling(MethodType(self.function, instance if isinstance(instance, type) else owner))
        return self._calling(MethodType(self.function, instance)) if self.unbound and instance is not None else self

    # The variants are here and not on `tool`, where mypy would give up on any function that mentions Any.
    @overload
    def __call__(self: "FunctionTool[Callable[P, Any]]", /, *args: P.args, **arguments: P.kwargs) -> Any: ...
    @overload
    def __call__(
        self: "FunctionTool[Callable[Concatenate[ToolContext, P], Any]]", /, *args: P.args, **arguments: P.kwargs
    ) -> Any: ...
    # Typing can neither remove a later parameter nor add a keyword, so these calls are not checked further.
    @overload
    def __call__(self: "FunctionTool[ContextSecond | ContextThird]", /, *args: Any, **arguments: Any) -> Any: ...
    @overload
    def __call__(self, /, *args: Any, wrap_result: bool, **arguments: Any) -> Any: ...  # type: ignore[overload-cannot-match]
    @overload
    def __call__(self, /, *args: Any, context: ToolContext | None, **arguments: Any) -> Any: ...  # type: ignore[overload-cannot-match]
    def __call__(self, /, *args: Any, **arguments: Any) -> Any:
        if self.unbound and args and self._is_method_of(args[0] if isinstance(args[0], type) else type(args[0])):
            return self.__get__(args[0], type(args[0]))(*args[1:], **arguments)
        self.check_bound()
        offered = self._parameters.offered
        renamed = {name if name in self.inputs else offered.get(name, name): v for name, v in arguments.items()}
        return super().__call__(*args, **(renamed if len(renamed) == len(arguments) else arguments))

    def validate(self, arguments: Any) -> JSONObject:
        values = super().validate(arguments)
        self._typed(values)
        return values

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        self.check_bound()
        return self._parameters.call(self.function, self._typed(arguments), context)

    def check_bound(self, agent: type = object) -> None:
        """Raise ConfigurationError if it is a method without an object, unless it is a method of this agent class."""
        if self.unbound and not self._is_method_of(agent):
            owner = self._described.class_name.rpartition(".")[2]
            raise ConfigurationError(
                f'The tool "{self.name}" is a method of {owner}, and needs an object. '
                f"Write {owner}().{self._described.name}."
            )

    def for_agent(self, agent: object) -> Tool:
        """Bind a method to the agent that lists it. If the agent's class overrides the method, use the override."""
        if not self.unbound:
            return self
        self.check_bound(type(agent))
        current = getattr(agent, self._described.name, None)
        if isinstance(current, FunctionTool):
            is_same = current._described.function is self._described.function
            if not is_same or current._changed not in ({}, self._changed):
                return current.with_settings(self._laid_over(current, is_same))
        if isinstance(current, MethodType) and not isinstance(current.__func__, Tool):
            return self._calling(current)
        return self.__get__(agent, type(agent))

    def with_settings(self, settings: Settings) -> Self:
        _check_settings(settings)
        changed = copy(self)
        vars(changed).update(settings, _changed={**self._changed, **settings})
        changed.check()
        return changed

    def _laid_over(self, other: "FunctionTool[Any]", is_same_function: bool) -> Settings:
        """Return the settings of this listed tool that hold for the class's own version of it. No approval is lost."""
        settings: Settings = {**self._changed, "name": self.name}
        # Only the override's author knows whether it is safe to repeat.
        if not is_same_function or other._changed.keys() & {"read_only", "idempotent"}:
            settings |= {"read_only": other.read_only, "idempotent": other.idempotent}
        ours, theirs = settings.get("requires_approval", False), other.requires_approval
        settings["requires_approval"] = theirs if ours is False else ours if theirs in (False, ours) else True
        return settings

    def _from_python(self, arguments: JSONObject) -> JSONObject:
        return self._parameters.as_json(arguments)

    def _is_method_of(self, cls: type) -> bool:
        # Go by name, because a tool is made before the class that holds it exists.
        defined_in = (self._described.module, self._described.class_name)
        return any((each.__module__, each.__qualname__) == defined_in for each in cls.__mro__)

    def _calling(self, function: Callable[..., Any]) -> Self:
        bound = copy(self)
        vars(bound).update(function=function, execute=function, unbound="")
        return bound

    def _typed(self, arguments: JSONObject) -> JSONObject:
        try:
            return self._parameters.typed(arguments)
        except ValidationError as error:
            raise ToolError(explain(error, f'Invalid arguments for "{self.name}"'), code="invalid_arguments") from None
        except ToolError:
            raise
        except Exception as error:  # The message is left out, because nothing masks secrets in it here.
            problem = f"a validator raised {type(error).__name__}"
            raise ToolError(f'Invalid arguments for "{self.name}": {problem}.', code="invalid_arguments") from error


def _check_settings(settings: Settings) -> None:
    if unknown := settings.keys() - Settings.__annotations__.keys():
        key = unknown.pop()
        raise ConfigurationError(f'A tool has no setting "{key}". {suggest(key, Settings.__annotations__)}')


def _output_type(described: Described, hints: Hints) -> str:
    written = described.returns
    # The outer type is enough, and the inner ones may exist only for the type checker.
    for hint in (written, written.partition("[")[0]) if isinstance(written, str) else (written,):
        with suppress(Exception):
            returned = hints.evaluate(hint)
            returned = get_args(returned)[0] if get_origin(returned) is Annotated else returned
            return _OUTPUT_TYPES.get(get_origin(returned) or returned, "any")
    return "any"


def _of_callable(function: Any, settings: Settings) -> Tool:
    if isinstance(function, FunctionTool):
        made = function.with_settings(settings)
        if TOOLS.holds(made.name, function):
            return made  # The name must keep leading to the original, which may have stricter settings.
    elif isinstance(function.func if isinstance(function, partial) else function, Tool):
        raise ConfigurationError("That is already a tool. Use the function itself, or a ToolPipeline to fix arguments.")
    else:
        made = FunctionTool(function, settings)
    # A method has no object to run on, so it must not be found by name.
    return made if made.unbound else _registered(made)


@overload
def tool(function: Callable[P, Any], /, **settings: Unpack[Settings]) -> FunctionTool[Callable[P, object]]: ...
@overload
def tool(**settings: Unpack[Settings]) -> Callable[[Callable[P, Any]], FunctionTool[Callable[P, object]]]: ...
def tool(function: Callable[..., Any] | None = None, /, **settings: Unpack[Settings]) -> Any:
    """Make a tool of a function, from its type hints and its docstring."""
    return partial(tool, **settings) if function is None else _of_callable(function, settings)


def define_tool(
    name: str,
    description: str = "",
    *,
    execute: Callable[..., Any],
    inputs: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Tool:
    """Make a tool of any callable. Without `inputs`, they are read from its type hints."""
    named: Any = {"name": name, **({"description": description} if description else {}), **settings}
    if inputs is None:
        return _of_callable(execute, named)
    made = _DefinedTool(execute, named)
    made.inputs = inputs
    made.check()
    return _registered(made)


def _registered(made: Tool) -> Tool:
    TOOLS.add(made.name, made.module, made)
    return made

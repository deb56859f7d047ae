"""The base class of tools."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import cached_property, partial
from types import MethodType
from typing import Any, ClassVar, Literal, Protocol, TypedDict

from ..errors import ConfigurationError, ToolError, blaming, shorten, suggest
from ..jsonvalues import JSONObject
from ..llm.types import ToolSchema
from ..registry import Registry
from ..schemas import check_closed, check_schema, fits, problems
from ..validation import YEAR, check_name, is_own_member, uncover_member
from .capture import capture
from .compatibility import Compatibility
from .context import DEFAULT_TIMEOUT, calling_with, implied, load_before_async
from .context import ToolContext as ToolContext
from .coroutines import synchronous
from .inputs import check_type, input_schema

logger = logging.getLogger(__name__)
TOOLS: "Registry[Tool | type[Tool]]" = Registry("tool")

Condition = bool | Mapping[str, JSONObject] | Callable[[JSONObject], bool]
MAX_STATUS_LINE = 200


class LazyText(Protocol):
    """What Django's `gettext_lazy` returns."""

    def format(self, *args: object, **kwargs: object) -> str: ...


class Settings(TypedDict, total=False):
    name: str
    description: str
    output_type: str
    read_only: bool
    idempotent: bool
    destructive: bool
    open_world: bool
    timeout: float
    requires_approval: Condition
    approval_timeout: float
    on_unknown: str
    compatible_with: Compatibility
    status_line: str | LazyText | None


class Tool:
    """Subclass it with a name, a description, inputs and `execute`, or use `@tool` on a function."""

    name: str = ""
    description: str = ""
    inputs: Mapping[str, Any] = {}
    """A type name or a JSON Schema for each argument. "default", "nullable" or "required": False makes one optional."""
    output_type: str = "any"
    read_only: bool = False
    idempotent: bool = False
    destructive: bool | None = None
    open_world: bool | None = None
    timeout: float = DEFAULT_TIMEOUT
    requires_approval: Condition = False
    approval_timeout: float | None = None
    on_unknown: Literal["ask", "tell_model"] = "ask"
    compatible_with: Compatibility = Compatibility()
    status_line: str | LazyText | None = ""
    """What a customer in a chat reads while the tool runs."""
    origin: str = ""
    """The module or file that defined the tool, if that is not the module of its class."""
    needs_run: ClassVar[bool] = False
    """True if only the runtime can perform it, as with a delegation. It cannot then be called outside a run."""
    has_closed_schema: ClassVar[bool] = True
    """False if the schema is another program's, which may allow keys that it does not name."""

    do_not_call_in_templates = True

    def __init_subclass__(cls, *, register: bool = True) -> None:
        super().__init_subclass__()
        uncover_member(cls, Tool, "status_line")
        condition = vars(cls).get("requires_approval")
        # A condition with one parameter takes the arguments and no `self`, so keep Python from binding it.
        if inspect.isfunction(condition) and len(inspect.signature(condition).parameters) == 1:
            cls.requires_approval = staticmethod(condition)
        if register and vars(cls).get("name"):
            if not isinstance(cls.inputs, property):
                with blaming(f'Tool "{cls.name}"'):
                    input_schema(cls.inputs)
            TOOLS.add(check_name(cls.name), cls.__module__, cls)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __call__(
        self, /, *args: Any, wrap_result: bool = True, context: ToolContext | None = None, **arguments: Any
    ) -> Any:
        """Run the tool outside any run. Bad arguments raise, and any other failure is the result's `error`."""
        names = list(self.input_schema["properties"])
        # A tool may have its own argument named "context". Treat anything but a ToolContext as that argument.
        if context is not None and not isinstance(context, ToolContext):
            arguments["context"], context = context, None
        if len(args) > len(names) or arguments.keys() & set(names[: len(args)]):
            raise ToolError(f'"{self.name}" takes each of these once: {", ".join(names)}.', code="invalid_arguments")
        arguments = self._from_python(arguments | dict(zip(names, args, strict=False)))
        self.validate(arguments)
        perform = partial(self.run, arguments, context or implied(self.timeout))
        return capture(self.name, perform) if wrap_result else perform()

    def execute(self, *args: Any, **arguments: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define execute().")

    @property
    def module(self) -> str:
        return self.origin or type(self).__module__

    @property
    def is_repeatable(self) -> bool:
        return self.read_only or self.idempotent

    @cached_property
    def input_schema(self) -> JSONObject:
        return input_schema(self.inputs)

    @property
    def annotations(self) -> dict[str, bool]:
        """The tool's MCP annotations. The read-only and idempotent ones decide whether a call may be repeated."""
        return {
            "read_only_hint": self.read_only,
            "idempotent_hint": self.is_repeatable,
            "destructive_hint": not self.read_only if self.destructive is None else self.destructive,
            "open_world_hint": bool(self.open_world),
        }

    @property
    def schema(self) -> ToolSchema:
        return ToolSchema(
            name=self.name,
            description=self.description,
            parameters=self.input_schema,
            compatibility=self.compatible_with,
        )

    def check(self) -> None:
        """Raise ConfigurationError if the tool's own declaration is wrong."""
        with blaming(f'Tool "{self.name or type(self).__name__}"'):
            self._check()

    def validate(self, arguments: Any) -> JSONObject:
        """Return the arguments with their defaults filled in, or raise ToolError."""
        if found := problems(self.input_schema, arguments):
            raise ToolError(f'Invalid arguments for "{self.name}": {found}.', code="invalid_arguments")
        properties = self.input_schema["properties"]
        defaults = {name: s["default"] for name, s in properties.items() if isinstance(s, dict) and "default" in s}
        # A copy, so that a tool which changes its arguments does not change the history.
        values: JSONObject = deepcopy({**defaults, **arguments})
        for name, value in values.items():
            schema = properties.get(name)
            if isinstance(value, float) and isinstance(schema, dict) and schema.get("type") == "integer":
                values[name] = int(value)  # JSON Schema counts 7.0 as an integer.
        return values

    def needs_approval(self, arguments: JSONObject) -> bool:
        """Whether this call needs approval. It does if the condition cannot be checked, or names a missing argument."""
        condition = self.requires_approval
        try:
            if isinstance(condition, Mapping):
                values = self.validate(arguments)
                named = ((schema, values[name]) for name, schema in condition.items() if name in values)
                return all(any(fits(schema, form) for form in _readings(value)) for schema, value in named)
            return bool(condition(self.validate(arguments))) if callable(condition) else condition
        except Exception:
            logger.exception('The approval condition of "%s" raised, so the call needs approval.', self.name)
            return True

    def run(self, arguments: Any, context: ToolContext) -> Any:
        with calling_with(context):
            value = self.invoke(self._arguments_for(arguments, context), context)
            return synchronous(value, context.seconds_left, may_cancel=self.is_repeatable)

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        wanted = context_parameter(self.execute, self.input_schema["properties"])
        # An optional input that was left out is None, unless `execute` has a default of its own.
        absent = {
            name: None
            for name, parameter in inspect.signature(self.execute).parameters.items()
            if name in self.input_schema["properties"] and parameter.default is parameter.empty
        }
        value = self.execute(**{**absent, **arguments}, **({wanted: context} if wanted else {}))
        if wanted:
            load_before_async(value, context)
        return value

    def _arguments_for(self, arguments: Any, context: ToolContext) -> JSONObject:
        """Return what `invoke` gets."""
        return self.validate(arguments)

    def _from_python(self, arguments: JSONObject) -> JSONObject:
        """Return the arguments of a call from Python as a model would have written them."""
        return arguments

    def _check(self) -> None:
        check_name(self.name)
        check_schema(self.input_schema)
        if self.has_closed_schema:
            check_closed(self.input_schema)
        check_type(self.output_type, "the output")
        check_condition(self.requires_approval, self.input_schema)
        for name, seconds in (("timeout", self.timeout), ("approval_timeout", self.approval_timeout or 1)):
            if not isinstance(seconds, int | float) or not 0 < seconds <= YEAR:
                raise ConfigurationError(f"{name} must be a positive number of seconds, not {seconds!r}.")
        if self.on_unknown not in ("ask", "tell_model"):
            raise ConfigurationError(f'on_unknown must be "ask" or "tell_model", not {self.on_unknown!r}.')
        if not isinstance(self.compatible_with, Compatibility):
            raise ConfigurationError("compatible_with must come from Compatibility.parse().")
        if not is_own_member(type(self), "status_line"):
            _check_status_line(self.status_line)


def status_line_of(tool: Tool | type[Tool]) -> str:
    """Return the tool's status line. A method or a property of that name is the class's own, and is never shown."""
    line = inspect.getattr_static(tool, "status_line")
    return str(line) if isinstance(line, str) or _is_lazy_text(line) else ""


def _is_lazy_text(value: Any) -> bool:
    """Django's lazy translations are known by name, since the core has no Django."""
    return any(each.__name__ == "Promise" for each in type(value).__mro__)


def _check_status_line(line: Any) -> None:
    if line is None or _is_lazy_text(line):  # A translation cannot be read while apps are loading.
        return
    if not isinstance(line, str):
        raise ConfigurationError(
            f'status_line must be fixed text, such as "Looking up your order", not {shorten(repr(line), 40)}.'
        )
    if len(line) > MAX_STATUS_LINE:
        raise ConfigurationError(f"status_line may have at most {MAX_STATUS_LINE} characters, and has {len(line):,}.")


def _readings(value: Any) -> list[Any]:
    """Return the value, and also the number if it is numeric text.

    A tool may convert "500" to a number, so the text must not slip past a condition such as a minimum.
    """
    try:
        return [value, float(value)] if isinstance(value, str) else [value]
    except ValueError:
        return [value]


def as_tool(value: Any) -> Tool:
    value = _undecorated(value)
    if isinstance(value, type) and issubclass(value, Tool):
        try:
            return value()
        except TypeError as error:
            raise ConfigurationError(f"{value.__name__} cannot be made without arguments: {error}") from None
    if not isinstance(value, Tool):
        raise ConfigurationError(
            f"{shorten(repr(value))} is not a tool. Decorate a function with @tool, or subclass Tool."
        )
    return value


def flatten(tools: Iterable[Any]) -> list[Any]:
    """Return an agent's tools as a flat list, with collections expanded."""
    groups = ([item] if isinstance(item, str) or not isinstance(item, Iterable) else item for item in tools)
    return [_undecorated(each) for group in groups for each in group]


def _undecorated(value: Any) -> Any:
    """Return the tool inside `@staticmethod` or `@classmethod`, and any other value unchanged."""
    inner: Any = getattr(value, "__func__", None)
    if not isinstance(inner, Tool):
        return value
    # Since Python 3.13, a classmethod does not ask what it wraps to bind itself.
    return inner.__get__(value.__self__) if isinstance(value, MethodType) else inner  # type: ignore[attr-defined]


def context_parameter(function: Callable[..., Any], inputs: Mapping[str, Any]) -> str | None:
    for name, parameter in inspect.signature(function).parameters.items():
        if looks_like_context(parameter) and not (name in inputs and parameter.annotation is parameter.empty):
            return name
    return None


def looks_like_context(parameter: inspect.Parameter) -> bool:
    """Go by the text of the hint, because ToolContext may be imported only for the type checker."""
    if parameter.annotation is parameter.empty:
        return parameter.name == "context"
    return "ToolContext" in str(parameter.annotation)


def check_condition(condition: Any, input_schema: JSONObject) -> None:
    if isinstance(condition, bool) or callable(condition):
        return
    if not isinstance(condition, Mapping):
        raise ConfigurationError(
            "requires_approval must be true, false, or a table such as { amount = { minimum = 100 } }."
        )
    known = input_schema.get("properties", {})
    if unknown := condition.keys() - known.keys():
        name = unknown.pop()
        raise ConfigurationError(f'requires_approval names "{name}", which is not an argument. {suggest(name, known)}')
    for schema in condition.values():
        check_schema(schema)

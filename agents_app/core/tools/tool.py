"""What a tool is."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from uuid import uuid4

from ..errors import ConfigurationError, ToolError, suggest
from ..jsonvalues import JSONObject
from ..llm.types import ToolSchema
from ..registry import Registry
from ..schemas import check_schema, closed_object, problems
from ..validation import YEAR, check_name
from .compatibility import Compatibility

logger = logging.getLogger(__name__)
TOOLS: "Registry[Tool | type[Tool]]" = Registry("tool")
DEFAULT_TIMEOUT = 120.0

Condition = bool | Mapping[str, JSONObject] | Callable[[JSONObject], bool]


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Given to a tool that has a parameter of this type."""

    user: Any = None
    run_id: str | None = None
    idempotency_key: str = field(default_factory=lambda: str(uuid4()))
    """The same on every attempt at one call. Pass it to services that can drop a repeated request."""
    deadline: float = field(default_factory=lambda: time.time() + DEFAULT_TIMEOUT)
    """When the run stops waiting for this call, as a Unix time."""

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.time(), 0.0)


class Tool:
    """Subclass it with a name, a description, inputs and `execute`, or use `@tool` on a function."""

    name: str = ""
    description: str = ""
    inputs: Mapping[str, JSONObject] = {}
    """A JSON Schema per argument. One is optional if it has a "default", or "required": False."""
    read_only: bool = False
    idempotent: bool = False
    timeout: float = DEFAULT_TIMEOUT
    requires_approval: Condition = False
    approval_timeout: float | None = None
    on_unknown: Literal["ask", "tell_model"] = "ask"
    compatible_with: Compatibility = Compatibility()

    def __init_subclass__(cls, *, register: bool = True) -> None:
        super().__init_subclass__()
        condition = vars(cls).get("requires_approval")
        # A function of the arguments alone is no method, though it stands in the class.
        if inspect.isfunction(condition) and len(inspect.signature(condition).parameters) == 1:
            cls.requires_approval = staticmethod(condition)
        if register and vars(cls).get("name"):
            TOOLS.add(check_name(cls.name), cls.__module__, cls)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __call__(self, *args: Any, context: ToolContext | None = None, **arguments: Any) -> Any:
        """Check the arguments and run the tool, outside any run."""
        names = list(self.input_schema["properties"])
        if len(args) > len(names) or arguments.keys() & set(names[: len(args)]):
            raise ToolError(f'"{self.name}" takes each of these once: {", ".join(names)}.', code="invalid_arguments")
        return self.run({**dict(zip(names, args, strict=False)), **arguments}, context or ToolContext())

    def execute(self, *args: Any, **arguments: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define execute().")

    @property
    def module(self) -> str:
        return type(self).__module__

    @property
    def is_repeatable(self) -> bool:
        return self.read_only or self.idempotent

    @cached_property
    def input_schema(self) -> JSONObject:
        properties, required = {}, []
        for name, declared in self.inputs.items():
            schema = properties[name] = {key: v for key, v in declared.items() if (key, v) != ("type", "any")}
            # On an object, "required" may also be JSON Schema's own list of names.
            stated = schema.pop("required") if isinstance(schema.get("required"), bool) else None
            if "default" not in schema if stated is None else stated:
                required.append(name)
        return closed_object(properties, required)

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
        try:
            check_name(self.name)
            check_schema(self.input_schema)
            check_condition(self.requires_approval, self.input_schema)
            self._check_settings()
        except ConfigurationError as error:
            raise ConfigurationError(f'Tool "{self.name or type(self).__name__}": {error}') from None

    def validate(self, arguments: Any) -> JSONObject:
        """The arguments with their defaults filled in, or ToolError."""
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
        """Whether this call waits for a person. Whatever is in doubt does."""
        condition = self.requires_approval
        if isinstance(condition, Mapping):
            return not problems({"properties": dict(condition)}, self.validate(arguments))
        try:
            return bool(condition(self.validate(arguments))) if callable(condition) else condition
        except Exception:
            logger.exception('The approval condition of "%s" raised, so the call needs approval.', self.name)
            return True

    def run(self, arguments: Any, context: ToolContext) -> Any:
        result = self.invoke(self.validate(arguments), context)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        wanted = context_parameter(self.execute, self.input_schema["properties"])
        return self.execute(**arguments, **({wanted: context} if wanted else {}))

    def _check_settings(self) -> None:
        for name, seconds in (("timeout", self.timeout), ("approval_timeout", self.approval_timeout or 1)):
            if not isinstance(seconds, int | float) or not 0 < seconds <= YEAR:
                raise ConfigurationError(f"{name} must be a positive number of seconds, not {seconds!r}.")
        if self.on_unknown not in ("ask", "tell_model"):
            raise ConfigurationError(f'on_unknown must be "ask" or "tell_model", not {self.on_unknown!r}.')
        if not isinstance(self.compatible_with, Compatibility):
            raise ConfigurationError("compatible_with must come from Compatibility.parse().")


def context_parameter(function: Callable[..., Any], inputs: Mapping[str, Any]) -> str | None:
    for name, parameter in inspect.signature(function).parameters.items():
        untyped = name == "context" and parameter.annotation is parameter.empty and name not in inputs
        if untyped or "ToolContext" in str(parameter.annotation):
            return name
    return None


def check_condition(condition: Any, input_schema: JSONObject) -> None:
    if isinstance(condition, bool) or callable(condition):
        return
    if not isinstance(condition, Mapping):
        raise ConfigurationError(
            "requires_approval must be true, false, or a table such as { amount = { minimum = 100 } }."
        )
    known = input_schema.get("properties", {})
    for name in condition.keys() - known.keys():
        raise ConfigurationError(f'requires_approval names "{name}", which is not an argument. {suggest(name, known)}')
    check_schema({"properties": dict(condition)})

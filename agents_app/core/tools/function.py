"""Tools made from functions."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack, get_origin, get_type_hints, overload

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from ..errors import ConfigurationError, ToolError, suggest
from ..jsonvalues import JSONObject
from ..schemas import closed_object, definitions_of
from ..validation import explain
from .compatibility import Compatibility
from .tool import TOOLS, Condition, Tool, ToolContext, context_parameter

_OUTPUT_TYPES: dict[Any, str] = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_OUTPUT_TYPES |= {dict: "object", type(None): "null"}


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


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _DefinedTool(Tool, register=False):
    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        from docstring_parser import parse

        if unknown := settings.keys() - Settings.__annotations__.keys():
            key = unknown.pop()
            raise ConfigurationError(f'A tool has no setting "{key}". {suggest(key, Settings.__annotations__)}')
        self._doc = parse(inspect.getdoc(function) or "")
        self.function = self.execute = function  # type: ignore[method-assign]
        self.name = getattr(function, "__name__", "")
        self.description = (self._doc.description or "").strip()
        self.origin = function.__module__
        vars(self).update(settings)


class FunctionTool(_DefinedTool, register=False):
    """A tool whose schema comes from a function's type hints."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        super().__init__(function, settings)
        self._context = context_parameter(function, {})
        try:
            fields = self._fields({param.arg_name: param.description for param in self._doc.params})
            self._model = create_model(self.name, __config__=ConfigDict(defer_build=False), **fields)
            schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except (PydanticUserError, NameError) as error:
            problem = str(error).splitlines()[0]
            raise ConfigurationError(f'Tool "{self.name}": its type hints give no JSON Schema: {problem}') from None
        self.input_schema = {
            **closed_object(schema["properties"], schema.get("required", [])),
            **definitions_of(schema),
        }
        self.inputs = schema["properties"]
        self.output_type = settings.get("output_type", self._output_type())
        self.check()

    def validate(self, arguments: Any) -> JSONObject:
        values = super().validate(arguments)
        self._typed(values)
        return values

    def invoke(self, arguments: JSONObject, context: ToolContext) -> Any:
        return self.function(**self._typed(arguments), **({self._context: context} if self._context else {}))

    def _output_type(self) -> str:
        returned = get_type_hints(self.function).get("return")
        return _OUTPUT_TYPES.get(get_origin(returned) or returned, "any")

    def _typed(self, arguments: JSONObject) -> JSONObject:
        """Convert the arguments to the function's annotated types, such as dates, enums and pydantic models."""
        fields = self._model.model_fields
        # Leave out values that equal the schema's JSON default, so that the function gets its own Python default.
        given = {name: value for name, value in arguments.items() if not _is_default(value, self.inputs[name])}
        try:
            parsed = self._model.model_validate(given)
        except ValidationError as error:
            raise ToolError(explain(error, f'Invalid arguments for "{self.name}"'), code="invalid_arguments") from None
        return {str(field.alias): getattr(parsed, key) for key, field in fields.items()}

    def _fields(self, descriptions: dict[str, str | None]) -> dict[str, Any]:
        hints = get_type_hints(self.function, include_extras=True)
        fields = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigurationError(
                    f'Tool "{self.name}": every parameter must be passable by name, but {parameter} is not.'
                )
            if name != self._context:
                default = ... if parameter.default is parameter.empty else parameter.default
                described: Any = {"description": descriptions[name]} if descriptions.get(name) else {}
                # Use aliases, because names such as "schema" and "json" are reserved on a pydantic model.
                fields[f"field_{name}"] = (hints.get(name, Any), Field(default, alias=name, **described))
        return fields


def _is_default(value: Any, schema: JSONObject) -> bool:
    return "default" in schema and type(value) is type(schema["default"]) and value == schema["default"]


@overload
def tool(function: Callable[..., Any], /, **settings: Unpack[Settings]) -> Tool: ...
@overload
def tool(**settings: Unpack[Settings]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **settings: Unpack[Settings]) -> Any:
    """Make a tool of a function, from its type hints and its docstring."""

    def make(function: Callable[..., Any]) -> Tool:
        return _registered(FunctionTool(function, settings))

    return make(function) if function else make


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
        return _registered(FunctionTool(execute, named))
    made = _DefinedTool(execute, named)
    made.inputs = inputs
    made.check()
    return _registered(made)


def _registered(made: Tool) -> Tool:
    TOOLS.add(made.name, made.module, made)
    return made

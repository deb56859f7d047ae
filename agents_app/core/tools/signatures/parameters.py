"""A function's parameters as a JSON Schema, and a model's arguments as the values that the function asks for."""

import re
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import AliasChoices, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from ...errors import ConfigurationError
from ...jsonvalues import JSONObject
from ...schemas import closed_object, definitions_of, problems
from ..context import load_before_async
from ..tool import ToolContext, looks_like_context
from .hints import Hints


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Parameters:
    def __init__(self, parameters: Sequence[Parameter], hints: Hints, descriptions: Mapping[str, str | None]) -> None:
        self._parameters = parameters
        self.offered: dict[str, str] = {}
        """The name that a model uses for each parameter. The context has none."""
        fields = {}
        for parameter in parameters:
            _check_offerable(parameter)
            hint = ToolContext if looks_like_context(parameter) else _hint(parameter, hints)
            if not _is_context(hint):
                # Use a prefix and aliases, because names such as "schema" and "json" are reserved on a pydantic model.
                fields[f"field_{parameter.name}"] = self._field(parameter, hint, descriptions.get(parameter.name))
        try:
            self._model = create_model("Arguments", __config__=ConfigDict(defer_build=False), **fields)
            schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except (PydanticUserError, NameError) as error:
            # Cut pydantic's own advice, which is about a model that the author cannot reach.
            problem = re.sub(r" Set `arbitrary_types_allowed.*|, then call .*", "", str(error).splitlines()[0])
            raise ConfigurationError(
                f"its type hints give no JSON Schema: {problem} Take a plain value such as an id, "
                "or bind the object with functools.partial."
            ) from None
        self.schema = {**closed_object(schema["properties"], schema.get("required", [])), **definitions_of(schema)}

    def typed(self, arguments: JSONObject) -> dict[str, Any]:
        """Convert the arguments to their annotated types, such as dates and enums. Raises ValidationError."""
        properties = self.schema["properties"]
        # Leave out values that equal the schema's JSON default, so that the function gets its own Python default.
        given = {name: value for name, value in arguments.items() if not _is_default(value, properties.get(name, {}))}
        parsed = self._model.model_validate(given)
        return {name: getattr(parsed, f"field_{name}") for name in self.offered}

    def call(self, function: Callable[..., Any], typed: dict[str, Any], context: ToolContext) -> Any:
        values = {each.name: typed.get(each.name, context) for each in self._parameters}
        positional = [values.pop(each.name) for each in self._parameters if each.kind == each.POSITIONAL_ONLY]
        value = function(*positional, **values)
        if len(self._parameters) > len(self.offered):
            load_before_async(value, context)
        return value

    def as_json(self, arguments: JSONObject) -> JSONObject:
        """Accept the Python values that the signature promises, such as a date, by writing them as a model would."""
        if not problems(self.schema, arguments):
            return arguments
        try:
            written: JSONObject = to_jsonable_python(arguments, by_alias=True)
            typed = self.typed(written)
        except (ValidationError, ValueError):
            return arguments
        changed = (name for name, alias in self.offered.items() if written.get(alias) != arguments.get(alias))
        # Writing can lose data, as it does for a SecretStr.
        return written if all(typed[name] == arguments[self.offered[name]] for name in changed) else arguments

    def _field(self, parameter: Parameter, hint: Any, description: str | None) -> Any:
        if description:
            hint = Annotated[hint, Field(description=description)]
        if isinstance(parameter.default, FieldInfo):
            hint = Annotated[hint, parameter.default]
        elif parameter.default is not parameter.empty:
            hint = Annotated[hint, Field(parameter.default)]
        alias = FieldInfo.from_annotation(hint).validation_alias or parameter.name
        alias = alias.choices[0] if isinstance(alias, AliasChoices) else alias
        if not isinstance(alias, str) or alias in self.offered.values():
            raise ConfigurationError(f'the alias of "{parameter.name}" must be a name that no other parameter has.')
        self.offered[parameter.name] = alias
        return Annotated[hint, Field(alias=alias)]


def _check_offerable(parameter: Parameter) -> None:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise ConfigurationError(
            f"every parameter must be passable by name, but {parameter} is not. Name each parameter, "
            "and use functools.wraps in any decorator."
        )
    if parameter.name == "self":
        raise ConfigurationError('it takes "self", but is no method. Define it in a class, or rename the parameter.')


def _hint(parameter: Parameter, hints: Hints) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    try:
        return hints.evaluate_importing(parameter.annotation)
    except Exception as error:  # A hint is an expression, and an import may raise anything.
        raise ConfigurationError(
            f'the type hint of "{parameter.name}" cannot be read: {error}. Its schema is built from that type, '
            "so import or define the type before the function, outside TYPE_CHECKING."
        ) from None


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    return ToolContext in getattr(hint, "__mro__", ())


def _is_default(value: Any, schema: JSONObject) -> bool:
    return "default" in schema and type(value) is type(schema["default"]) and value == schema["default"]

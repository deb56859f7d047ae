"""Pydantic models as output schemas. The spec holds the JSON Schema, and the agent's class holds the model."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, ValidationError

from ..errors import ConfigurationError, shorten
from ..jsonvalues import JSONObject, dumps, jsonable

_PROBLEMS_SHOWN = 5


def model_of(declared: Any) -> type[BaseModel] | None:
    return declared if isinstance(declared, type) and issubclass(declared, BaseModel) else None


def schema_of(declared: Any) -> JSONObject | None:
    """Return the JSON Schema for an agent's `output_schema`."""
    if model := model_of(declared):
        return _generate(model)
    if declared is not None and not isinstance(declared, Mapping):
        raise ConfigurationError(
            f"output_schema must be a JSON Schema or a pydantic model's class, not {shorten(repr(declared), 80)}. "
            "Wrap another type in a model, as in RootModel[list[int]]."
        )
    return None if declared is None else dict(declared)


def parse(model: type[BaseModel], answer: Any) -> BaseModel:
    """Validate as JSON, so that a strict model takes a date or an enum's value as text too. Raises ValidationError."""
    # By name too, because the schema shows a field under its name if its alias is a path.
    return model.model_validate_json(dumps(answer), by_name=True)


def problems(model: type[BaseModel], answer: Any) -> str:
    """Return what the model's validators find wrong with the answer. Empty if nothing is."""
    try:
        parse(model, answer)
    except ValidationError as error:
        return "; ".join(map(_describe, error.errors()[:_PROBLEMS_SHOWN]))
    return ""


@lru_cache(maxsize=256)
def _generate(model: type[BaseModel]) -> JSONObject:
    try:
        schema: JSONObject = jsonable(model.model_json_schema())
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise ConfigurationError(f"output_schema: {model.__name__} gives no JSON Schema. {error.message}") from None
    if "$ref" in schema:  # A recursive model is only a reference, and providers want an object at the top.
        top = schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
        return {**top, **schema}
    return schema


def _describe(found: Any) -> str:
    path = shorten(".".join(map(str, found["loc"])))
    message = shorten(found["msg"].removeprefix("Value error, ").rstrip("."), 400)
    return f"{path}: {message}" if path else message

"""Checking values against JSON Schema."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

from pydantic import AfterValidator

from .errors import ConfigurationError, shorten
from .jsonvalues import JSONObject, dumps

_PROBLEMS_SHOWN = 5
_REMEMBERED = 1000
_valid: set[str] = set()
_NESTED = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_NESTED_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_NESTED_MAPS = ("properties", "$defs", "definitions", "patternProperties")


def check_schema(schema: JSONObject) -> JSONObject:
    try:
        text = dumps(schema)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"not a valid JSON Schema: {error}") from None
    if text not in _valid:  # Remember valid schemas, because each new run checks those of all its tools.
        _check(schema)
        if len(_valid) >= _REMEMBERED:
            _valid.clear()
        _valid.add(text)
    return schema


def _check(schema: JSONObject) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ConfigurationError(f"not a valid JSON Schema: {shorten(error.message)}") from None
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"not a valid JSON Schema: {error}") from None
    for part in walk(schema):
        if "$ref" in part and not _resolves(schema, part["$ref"]):
            raise ConfigurationError(f'"$ref": "{part["$ref"]}" does not point to a part of this schema')


Schema = Annotated[JSONObject, AfterValidator(check_schema)]


def problems(schema: JSONObject, value: Any) -> str:
    """What is wrong with the value, in words for a model or a person. Empty if nothing is."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    # An empty registry, because the default one fetches "$ref" URLs.
    validator = Draft202012Validator(schema, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER)
    found = []
    for error in islice(validator.iter_errors(value), _PROBLEMS_SHOWN):
        shown = repr(error.instance)
        message = shorten(error.message.replace(shown, shorten(shown, 60)), 400)
        path = ".".join(map(str, error.absolute_path))
        found.append(f"{path}: {message}" if path else message)
    return "; ".join(found)


def closed_object(properties: JSONObject, required: list[str]) -> JSONObject:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def unchecked_formats(schema: JSONObject) -> list[str]:
    from jsonschema import Draft202012Validator

    return sorted(
        {part["format"] for part in walk(schema) if "format" in part}
        - set(Draft202012Validator.FORMAT_CHECKER.checkers)
    )


def check_closed(schema: JSONObject) -> None:
    if schema.get("additionalProperties") is not False or not {"properties", "required"} <= schema.keys():
        raise ConfigurationError('its schema needs "properties", "required" and "additionalProperties": false.')


def definitions_of(schema: JSONObject) -> JSONObject:
    """Return the schema's `$defs` and `definitions`, which must stay at the top level if it is rebuilt."""
    return {key: schema[key] for key in ("$defs", "definitions") if key in schema}


def wrap(name: str, schema: JSONObject) -> JSONObject:
    """Return an object schema with this schema as its one required property. References are adjusted."""
    shared = definitions_of(schema)
    inner = {key: value for key, value in schema.items() if key not in {*shared, "$schema", "$id"}}
    outer: JSONObject = _copy({**closed_object({name: inner}, [name]), **shared})
    for part in walk(outer):
        if "$ref" in part and not part["$ref"].startswith(("#/$defs/", "#/definitions/")):
            part["$ref"] = f"#/properties/{name}{part['$ref'][1:]}"
    return outer


def walk(schema: Any) -> Iterator[JSONObject]:
    """The schema and every schema inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get(key) for key in _NESTED]
    inner += [item for key in _NESTED_LISTS for item in schema.get(key, ())]
    inner += [item for key in _NESTED_MAPS for item in schema.get(key, {}).values()]
    for item in inner:
        yield from walk(item)


def _copy(value: Any) -> Any:
    # Unlike deepcopy, this copies a shared dict separately for each place, so that no $ref is rewritten twice.
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _resolves(schema: JSONObject, pointer: str) -> bool:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        Registry().resolver_with_root(DRAFT202012.create_resource(schema)).lookup(pointer)
    except Unresolvable:
        return False
    return pointer == "#" or pointer.startswith("#/")

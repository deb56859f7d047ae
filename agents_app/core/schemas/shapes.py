"""Building schemas, and walking through their parts."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject, dumps

REFERENCES = ("$ref", "$dynamicRef")
# Keywords whose schemas apply to the same value as the schema that holds them.
SAME_VALUE = frozenset({"not", "if", "then", "else", "anyOf", "oneOf", "allOf", "dependentSchemas"})
NESTED = (
    *("items", "additionalProperties", "not", "if", "then", "else", "contains"),
    *("propertyNames", "unevaluatedItems", "unevaluatedProperties"),
)
NESTED_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
NESTED_MAPS = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")


def closed_object(properties: JSONObject, required: list[str]) -> JSONObject:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def any_of(schemas: Iterable[Any]) -> Any:
    """Return one schema for a choice between these, with each of them listed once."""
    options = list({dumps(each): each for each in schemas}.values())
    return options[0] if len(options) == 1 else {"anyOf": options}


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
        for keyword in REFERENCES:
            target = part.get(keyword, "")
            if is_pointer(target) and not target.startswith(("#/$defs/", "#/definitions/")):
                part[keyword] = f"#/properties/{name}{target[1:]}"
    return outer


def is_pointer(reference: str) -> bool:
    return reference == "#" or reference.startswith("#/")


def walk(schema: Any) -> Iterator[JSONObject]:
    """The schema and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        for _, inner in children(schema):
            yield from walk(inner)


def children(schema: JSONObject) -> list[tuple[str, JSONObject]]:
    """Return the schemas directly inside this one, each with its keyword. `true` and `false` are left out."""
    inner = [(key, schema.get(key)) for key in NESTED]
    inner += [(key, item) for key in NESTED_LISTS for item in schema.get(key, ())]
    inner += [(key, item) for key in NESTED_MAPS for item in schema.get(key, {}).values()]
    return [(key, item) for key, item in inner if isinstance(item, dict)]


def with_children(schema: JSONObject, change: Callable[[Any], Any]) -> JSONObject:
    """Return a copy in which each schema directly inside this one is changed, `true` and `false` included."""
    changed = {key: change(schema[key]) for key in NESTED if key in schema}
    changed |= {key: list(map(change, schema[key])) for key in NESTED_LISTS if key in schema}
    for key in schema.keys() & NESTED_MAPS:
        changed[key] = {name: change(inner) for name, inner in schema[key].items()}
    return {**schema, **changed}


def _copy(value: Any) -> Any:
    # Unlike deepcopy, this copies a shared dict separately for each place, so that no $ref is rewritten twice.
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value

"""Converts output schemas to the subset that each provider enforces. The answer is validated locally as well."""

from ..jsonvalues import JSONObject
from ..schemas import walk
from .types import MESSAGES

_NOT_STRICT = frozenset(
    {"oneOf", "allOf", "not", "if", "default", "minLength", "maxLength", "uniqueItems", "contains", "prefixItems"}
    | {"patternProperties", "propertyNames", "minProperties", "maxProperties", "dependentRequired"}
)
_LOOKAROUND = ("(?=", "(?!", "(?<")


def native_schema(schema: JSONObject, endpoint: str) -> JSONObject | None:
    """Return the schema as this format accepts it, or None if converting it would change its meaning."""
    if schema.get("type") != "object":
        return None
    if endpoint != MESSAGES:
        return schema
    # Anthropic forbids additional properties, which would force a free-form object to be empty.
    if any(_is_a(part, "object") and _is_free_form(part) for part in walk(schema)):
        return None
    from anthropic import transform_schema

    try:
        return transform_schema(schema)
    except (ValueError, TypeError):
        return None


def openai_format(schema: JSONObject) -> JSONObject:
    return {"name": "answer", "schema": schema, "strict": all(map(_is_strict, walk(schema)))}


def _is_strict(part: JSONObject) -> bool:
    if _NOT_STRICT & part.keys() or any(mark in part.get("pattern", "") for mark in _LOOKAROUND):
        return False
    if "$ref" in part:
        return len(part) == 1
    if _is_a(part, "object"):
        complete = set(part.get("required", ())) == set(part.get("properties", ()))
        return complete and part.get("additionalProperties") is False
    if _is_a(part, "array"):
        return isinstance(part.get("items"), dict)
    return "type" in part or "anyOf" in part


def _is_a(part: JSONObject, kind: str) -> bool:
    declared = part.get("type", ())
    return kind == declared if isinstance(declared, str) else kind in declared


def _is_free_form(part: JSONObject) -> bool:
    return not part.get("properties") or bool(part.get("additionalProperties"))

"""Converts output schemas to the subset that each provider enforces. The answer is validated locally as well."""

import json
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ...jsonvalues import JSONObject, dumps
from ...schemas import walk
from ...schemas.shapes import children, with_children
from ..types import MESSAGES
from .portable import moved_to_description, portable

_COMBINING = frozenset({"anyOf", "oneOf", "allOf", "$ref"})
_OPENAI_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_STRICT_KEYWORDS = frozenset(
    {"type", "title", "description", "enum", "const", "anyOf", "$defs", "properties", "required", "items", "format"}
    | {"additionalProperties", "pattern", "minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
# The documented limits of OpenAI's strict mode, and of Anthropic's grammars.
_STRICT_DEPTH, _STRICT_CHOICES, _STRICT_CHARACTERS = 10, 250, 120_000
_ANTHROPIC_OPTIONAL, _ANTHROPIC_UNIONS = 24, 16


def native_schema(schema: JSONObject, endpoint: str) -> JSONObject | None:
    """Return the schema as this format accepts it, or None if the provider could not enforce it."""
    return _native(dumps(schema), endpoint == MESSAGES)


def openai_format(schema: JSONObject) -> JSONObject:
    strict = all(map(_is_strict, walk(schema))) and _is_small(schema)
    return {"name": "answer", "schema": schema, "strict": strict}


@lru_cache(maxsize=256)
def _native(text: str, is_anthropic: bool) -> JSONObject | None:
    schema = json.loads(text)
    if schema.get("type") != "object" or schema.keys() & {*_COMBINING, "not", "enum", "const"}:
        return None
    schema = portable(schema)
    if not is_anthropic:
        return dict(_with_known_formats({**schema, "properties": schema.get("properties", {})}))
    if not all(map(_has_a_grammar, walk(schema))) or _is_recursive(schema) or _is_too_complex(schema):
        return None
    from anthropic import transform_schema

    try:
        return transform_schema(schema)
    except (ValueError, TypeError):
        return None


def _with_known_formats(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    part = with_children(part, _with_known_formats)
    return part if part.get("format", "date") in _OPENAI_FORMATS else moved_to_description(part, ["format"])


def _is_strict(part: JSONObject) -> bool:
    if "$ref" in part:
        return len(part) == 1
    if part.keys() - _STRICT_KEYWORDS:
        return False
    if _is_a(part, "object"):
        complete = set(part.get("required", ())) == set(part.get("properties", ()))
        return complete and "properties" in part and part.get("additionalProperties") is False
    return "type" in part or "anyOf" in part


def _is_small(schema: JSONObject) -> bool:
    choices = sum(len(part.get("enum", ())) for part in walk(schema))
    return _depth(schema) <= _STRICT_DEPTH and choices <= _STRICT_CHOICES and len(dumps(schema)) <= _STRICT_CHARACTERS


def _depth(part: JSONObject) -> int:
    return 1 + max((_depth(inner) for _, inner in children(part)), default=-1)


def _has_a_grammar(part: JSONObject) -> bool:
    """Whether Anthropic can enforce this part without ruling out a valid answer."""
    if combining := part.keys() & _COMBINING:
        return len(combining) == 1 and len(part.get("allOf", ())) < 2 and not part.keys() & {"type", "properties"}
    # It forbids additional properties, which would force a free-form object to be empty.
    declared = part.get("properties", {})
    is_free_form = not declared or part.get("additionalProperties") or "patternProperties" in part
    return not _is_a(part, "object") or (not is_free_form and set(part.get("required", ())) <= declared.keys())


def _is_recursive(schema: JSONObject) -> bool:
    uses = {
        f"#/$defs/{name}": [part["$ref"] for part in walk(inner) if "$ref" in part]
        for name, inner in schema.get("$defs", {}).items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _is_too_complex(schema: JSONObject) -> bool:
    parts = list(walk(schema))
    optional = sum(len(part.get("properties", {}).keys() - set(part.get("required", ()))) for part in parts)
    unions = sum(bool(part.keys() & {"anyOf", "oneOf"}) or isinstance(part.get("type"), list) for part in parts)
    return optional > _ANTHROPIC_OPTIONAL or unions > _ANTHROPIC_UNIONS


def _is_a(part: JSONObject, kind: str) -> bool:
    declared = part.get("type", ())
    return kind == declared if isinstance(declared, str) else kind in declared

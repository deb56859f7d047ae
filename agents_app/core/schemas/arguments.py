"""The arguments of another program's tool, whose schema may name them anywhere, or not at all."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..jsonvalues import JSONObject
from .branches import Branches, kinds_of, pointed_to
from .shapes import SAME_VALUE, any_of, children, definitions_of

ABOUT_OTHER_KEYS = ("additionalProperties", "patternProperties", "unevaluatedProperties", "propertyNames")


def top_parts(schema: JSONObject) -> Iterator[Any]:
    """Yield the schema, and each part of it that describes the whole value too."""
    pending, seen = [schema], set()
    for part in pending:
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            pending += [inner for keyword, inner in children(part) if keyword in SAME_VALUE]
            pending += [pointed_to(schema, part["$ref"])] if "$ref" in part else []


def argument_names(schema: JSONObject) -> list[str]:
    names: list[str] = []
    for part in top_parts(schema):
        names += [*part.get("properties", ()), *part.get("required", ()), *part.get("dependentSchemas", ())]
        for name, needed in part.get("dependentRequired", {}).items():
            names += [name, *needed]
    return list(dict.fromkeys(names))


def takes_other_keys(schema: JSONObject) -> bool:
    """Whether a value may have keys that the schema does not name."""

    def is_open(branch: JSONObject) -> bool:
        names = branch.get("propertyNames")
        is_closed = branch.get("additionalProperties", branch.get("unevaluatedProperties")) is False
        return "patternProperties" in branch or not (is_closed or (isinstance(names, dict) and "enum" in names))

    return any(map(is_open, Branches(schema).of(schema)))


def with_arguments_on_top(schema: JSONObject, others: Iterable[str] = ()) -> JSONObject:
    """Return a schema that allows the same objects, and whose own `properties` and `required` list the arguments.

    It lists `others` too, if the schema takes keys that it does not name.
    """
    branches = [each for each in Branches(schema).of(schema) if "object" in kinds_of(each)] or [{}]
    properties = dict(schema.get("properties", {}))
    names = [*argument_names(schema), *(others if takes_other_keys(schema) else ())]
    for name in names:
        if name not in properties:
            properties[name] = any_of(branch.get("properties", {}).get(name, {}) for branch in branches)
    required = [name for name in names if all(name in each.get("required", ()) for each in branches)]
    listed = {**schema, "type": "object", "properties": properties}
    listed["required"] = list(dict.fromkeys([*schema.get("required", ()), *required]))
    has_new_names = properties.keys() != schema.get("properties", {}).keys()
    if has_new_names and schema.keys() & {"additionalProperties", "unevaluatedProperties"}:
        # These two pass over the keys that `properties` names, so apply them as they were too.
        listed["allOf"] = [{key: value for key, value in schema.items() if key not in definitions_of(schema)}]
    return listed

"""Lists the forms that a value may take under a schema, with references and combinations resolved."""

from typing import Any
from urllib.parse import unquote

from ..jsonvalues import JSONObject
from .shapes import is_pointer

KINDS = ("object", "array", "string", "number", "integer", "boolean", "null")
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
_MOST_BRANCHES = 100


class TooManyBranches(Exception):
    pass


class Branches:
    """Every valid value fits one of the branches. The reverse may not hold, so this does not replace validation."""

    def __init__(self, root: JSONObject, *, strict: bool = False) -> None:
        """A combination with too many branches is ignored, or with `strict` raises TooManyBranches."""
        self.root = root
        self.strict = strict
        # Each entry holds its schema too, so that the id cannot pass to another object.
        self._known: dict[int, tuple[JSONObject, list[JSONObject]]] = {}

    def of(self, schema: Any) -> list[JSONObject]:
        if not isinstance(schema, dict):
            return [] if schema is False else [{}]
        if id(schema) not in self._known:
            self._known[id(schema)] = (schema, [{}])  # A reference that leads back here adds nothing.
            self._known[id(schema)] = (schema, self._expand(schema))
        return self._known[id(schema)][1]

    def _expand(self, schema: JSONObject) -> list[JSONObject]:
        groups = [self.of(each) for each in schema.get("allOf", ())]
        if "$ref" in schema:
            groups.append(self.of(pointed_to(self.root, schema["$ref"])))
        groups += [[b for each in schema[key] for b in self.of(each)] for key in ("anyOf", "oneOf") if key in schema]
        found = [{key: value for key, value in schema.items() if key not in _COMBINING}]
        for group in groups:
            if len(found) * len(group) <= _MOST_BRANCHES:
                found = [both for one in found for other in group if kinds_of(both := _merged(one, other))]
            elif self.strict:
                raise TooManyBranches
        return found


def pointed_to(root: JSONObject, reference: str) -> Any:
    """Return the part of the schema that a local "$ref" names, or None."""
    part: Any = root if is_pointer(reference) else None
    for step in unquote(reference).split("/")[1:]:
        if isinstance(part, list):
            part = {str(index): item for index, item in enumerate(part)}
        part = part.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(part, dict) else None
    return part


def choices_of(branch: JSONObject) -> list[Any] | None:
    return [branch["const"]] if "const" in branch else branch.get("enum")


def kinds_of(branch: JSONObject) -> set[str]:
    """Return the JSON types that the branch allows. "number" brings "integer" with it."""
    declared = branch.get("type", KINDS)
    kinds = {declared} if isinstance(declared, str) else set(declared)
    kinds |= {"integer"} if "number" in kinds else set()
    return kinds if (choices := choices_of(branch)) is None else kinds & set(map(kind_of, choices))


def kind_of(value: Any) -> str:
    match value:
        case bool():
            return "boolean"
        case int() | float():
            return "integer" if isinstance(value, int) or value.is_integer() else "number"
        case str():
            return "string"
        case dict():
            return "object"
    return "null" if value is None else "array"


def item_schema(branch: JSONObject, index: int) -> Any:
    first = branch.get("prefixItems", ())
    return first[index] if index < len(first) else branch.get("items", True)


def _merged(one: JSONObject, other: JSONObject) -> JSONObject:
    merged = {**other, **one}
    if "type" in one and "type" in other:
        merged["type"] = sorted(kinds_of(one) & kinds_of(other))
    if "required" in one and "required" in other:
        merged["required"] = list(dict.fromkeys([*one["required"], *other["required"]]))
    if "properties" in one and "properties" in other:
        ours, theirs = one["properties"], other["properties"]
        shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        merged["properties"] = {**ours, **theirs, **shared}
    return merged

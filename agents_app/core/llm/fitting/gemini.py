"""Rewrites a schema as the subset of OpenAPI 3.0 that Gemini's function declarations take."""

from typing import Any

from ...jsonvalues import JSONObject
from ...schemas.branches import KINDS, Branches, choices_of, kind_of, kinds_of
from .portable import described

_FOR_ANY_KIND = ("title", "description", "default")
_BY_KIND = {
    "object": ("minProperties", "maxProperties"),
    "array": ("minItems", "maxItems"),
    "string": ("minLength", "maxLength", "pattern"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
}
_TOLD = ("format", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems", "patternProperties")
_ANYTHING: JSONObject = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object")]}
# References are written out in place, which can multiply a schema's size.
_MOST_PARTS = 5000


def for_gemini(schema: JSONObject) -> JSONObject:
    """The schema must have been through `portable`."""
    return _Writer(schema).write(schema, ())


class _Writer:
    def __init__(self, root: JSONObject) -> None:
        self.branches = Branches(root, strict=True)
        self.parts = 0

    def write(self, schema: Any, within: tuple[int, ...]) -> JSONObject:
        branches = self.branches.of(schema)
        self.parts += len(branches)
        # A schema that contains itself is written once, and its inner copies as bare types.
        is_bare = id(schema) in within or self.parts > _MOST_PARTS
        options: list[JSONObject] = []
        for branch in branches:
            for kind in _kinds(branch):
                option = _bare(kind) if is_bare else self._option(branch, kind, (*within, id(schema)))
                options += [] if option in options else [option]
        outer = {key: schema[key] for key in _FOR_ANY_KIND if isinstance(schema, dict) and schema.get(key) is not None}
        outer |= {"nullable": True} if any("null" in kinds_of(branch) for branch in branches) else {}
        # Vertex takes no other field beside "anyOf", so each option gets them.
        options = [{**outer, **option} for option in options or _ANYTHING["anyOf"]]
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _option(self, branch: JSONObject, kind: str, within: tuple[int, ...]) -> JSONObject:
        kept = (*_FOR_ANY_KIND, *_BY_KIND.get(kind, ()))
        option = {"type": kind, **{key: branch[key] for key in kept if branch.get(key) is not None}}
        told = {key: branch[key] for key in _TOLD if key in branch}
        choices = [each for each in choices_of(branch) or () if kind_of(each) in kinds_of({"type": kind})]
        if choices:
            (option if kind == "string" and all(choices) else told)["enum"] = choices
        if kind == "array":
            option["items"] = self.write(branch.get("items", True), within)
        if kind == "object":
            properties = {name: self.write(inner, within) for name, inner in branch.get("properties", {}).items()}
            required = [name for name in branch.get("required", ()) if name in properties]
            option |= {key: value for key, value in (("properties", properties), ("required", required)) if value}
            if isinstance(branch.get("additionalProperties"), dict):
                told["additionalProperties"] = branch["additionalProperties"]
        return described(option, told)


def _kinds(branch: JSONObject) -> list[str]:
    """Return the types to offer. Gemini needs one for every value, so an untyped one gets those that it implies."""
    kinds = kinds_of(branch)
    if len(kinds) == len(KINDS):
        return [kind for kind, key in (("object", "properties"), ("array", "items")) if key in branch]
    kinds -= {"null", "integer"} if "number" in kinds else {"null"}
    return [kind for kind in KINDS if kind in kinds]


def _bare(kind: str) -> JSONObject:
    return {"type": kind, "items": _ANYTHING} if kind == "array" else {"type": kind}

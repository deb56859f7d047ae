"""Rewrites a JSON Schema without the constructs that providers refuse. The result allows at least as much."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from ...jsonvalues import JSONObject, dumps
from ...schemas import definitions_of, walk
from ...schemas.branches import Branches, kinds_of, pointed_to
from ...schemas.shapes import with_children

_NOT_AT_THE_TOP = frozenset({"$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const"})
# Unicode classes, lookaround, named groups, flags and back references, which not every regex engine has.
_SPECIAL_REGEX = re.compile(r"\\[pPk1-9]|\\u\{|\(\?[^:]")


def portable(schema: JSONObject, *, anchored_patterns: bool = False) -> JSONObject:
    """With `anchored_patterns`, keep only the patterns that llama.cpp's grammars take."""

    def keeps(pattern: str) -> bool:
        anchored = pattern.startswith("^") and pattern.endswith("$") and "(?" not in pattern
        return not _SPECIAL_REGEX.search(pattern) and (anchored or not anchored_patterns)

    return _rewritten(with_plain_references(schema), keeps)


def plain_object(schema: JSONObject) -> JSONObject:
    """Return the schema with a plain object at its top, which is what a tool's arguments must be."""
    if not _NOT_AT_THE_TOP & schema.keys():
        return {**schema, "type": "object", "properties": schema.get("properties", {})}
    branches = [each for each in Branches(schema, strict=True).of(schema) if "object" in kinds_of(each)]
    options: dict[str, list[Any]] = {}
    for name, inner in (pair for each in branches for pair in each.get("properties", {}).items()):
        options[name] = [*(each for each in options.get(name, ()) if each != inner), inner]
    flat = {
        "type": "object",
        "properties": {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in options.items()},
        "required": [name for name in options if all(name in each.get("required", ()) for each in branches)],
        **definitions_of(schema),
    }
    if len(branches) == 1 and branches[0].get("additionalProperties"):
        flat["additionalProperties"] = branches[0]["additionalProperties"]
    needs = [{"required": each.get("required", [])} for each in branches]
    has_choice = len(needs) > 1 and any(each["required"] for each in needs)
    return described(flat, {"oneOf" if "oneOf" in schema else "anyOf": needs} if has_choice else {})


def described(schema: JSONObject, rules: JSONObject) -> JSONObject:
    """Return the schema with these rules in its description, where the model can still read them."""
    if not rules:
        return schema
    return {**schema, "description": f"{schema.get('description', '')} {dumps(rules)}".strip()}


def moved_to_description(schema: JSONObject, keywords: Iterable[str]) -> JSONObject:
    moved = {key: schema[key] for key in keywords if key in schema}
    return described({key: value for key, value in schema.items() if key not in moved}, moved)


def with_plain_references(schema: JSONObject) -> JSONObject:
    """Return the schema with every "$ref" pointing to an entry of "$defs" at its top, as providers expect."""
    names = {f"#/$defs/{name}": name for name in schema.get("$defs", ()) if re.fullmatch(r"[\w.-]+", name, re.ASCII)}
    if "definitions" not in schema and all(part["$ref"] in names for part in walk(schema) if "$ref" in part):
        return schema
    taken = set(names.values())
    definitions: JSONObject = {}

    def rewrite(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        part = with_children({k: v for k, v in part.items() if k not in ("$defs", "definitions", "$id")}, rewrite)
        if (reference := part.get("$ref")) is None:
            return part
        if reference not in names:
            name = re.sub(r"[^A-Za-z0-9_]", "", reference.rpartition("/")[2]) or "Whole"
            while name in taken:
                name += "_"
            taken.add(names.setdefault(reference, name))
        if names[reference] not in definitions:
            definitions[names[reference]] = {}
            target = pointed_to(schema, reference)
            definitions[names[reference]] = {} if target is None else rewrite(target)
        return {**part, "$ref": f"#/$defs/{names[reference]}"}

    top: JSONObject = rewrite(schema)
    return {**top, "$defs": definitions} if definitions else top


def _rewritten(schema: Any, keeps: Callable[[str], bool]) -> JSONObject:
    if not isinstance(schema, dict):
        return {} if schema else {"description": "Leave this out."}
    part = {key: value for key, value in schema.items() if key not in ("$schema", "$id", "$dynamicRef")}
    # Loosening a schema would tighten the rule that negates it or branches on it.
    if any(_rewritten(part[key], keeps) != part[key] for key in ("not", "if", "contains") if key in part):
        part = moved_to_description(part, ("not", "if", "then", "else", "contains", "minContains", "maxContains"))
    if "prefixItems" in part:
        part = _without_tuple(part)
    if not keeps(part.get("pattern", "^$")):
        part = moved_to_description(part, ["pattern"])
    if not all(map(keeps, part.get("patternProperties", ()))):
        part = moved_to_description(part, ["patternProperties", "additionalProperties", "unevaluatedProperties"])
    kept = {key: part[key] for key in ("additionalProperties", "unevaluatedProperties") if type(part.get(key)) is bool}
    written = {**with_children(part, lambda inner: _rewritten(inner, keeps)), **kept}
    if written.get("oneOf") != part.get("oneOf") and "anyOf" not in part:  # Loosened options may now overlap.
        written["anyOf"] = written.pop("oneOf")
    if "type" in written and "array" in kinds_of({"type": written["type"]}):
        written.setdefault("items", {})
    return written


def _without_tuple(part: JSONObject) -> JSONObject:
    first, rest = part["prefixItems"], part.get("items", True)
    has_more = rest is not False and part.get("maxItems", len(first) + 1) > len(first)
    options = list({dumps(each): each for each in ([*first, rest] if has_more else first)}.values())
    same = {key: value for key, value in part.items() if key not in ("prefixItems", "unevaluatedItems")}
    same["items"] = options[0] if len(options) == 1 else {"anyOf": options}
    if not has_more:
        same.setdefault("maxItems", len(first))
    return described(same, {"prefixItems": first} if len(options) > 1 else {})

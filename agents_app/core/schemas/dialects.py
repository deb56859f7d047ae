"""Translates the keywords of one part of a schema to draft 2020-12, and repairs common mistakes in them."""

import re
from collections.abc import Callable
from typing import Any

from .branches import KINDS
from .loosening import Part
from .references import DEFINITIONS, REFERRING
from .shapes import NESTED, NESTED_LISTS, NESTED_MAPS, SAME_VALUE

# References are resolved beforehand, so nothing needs these any more.
_SPENT = {
    *DEFINITIONS,
    *("$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "contentSchema"),
}
_TYPE_NAMES = {kind: kind for kind in KINDS} | {
    "str": "string",
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "none": "null",
}
_ANNOTATIONS: dict[str, type] = {
    **dict.fromkeys(("title", "description", "$comment", "format", "contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    "examples": list,
}
_COUNTS = [end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_ECMA = re.compile(r"\\k<(?P<again>\w+)>|\\u\{(?P<code>[0-9A-Fa-f]{1,6})\}|\\.|\[\^\]|\(\?<(?=\w+>)", re.DOTALL)
_IN_PYTHON = {"[^]": r"[\s\S]", "(?<": "(?P<"}
# Python reads these, but as something else: POSIX classes, intersections of classes, and halves of surrogate pairs.
_MISREAD = re.compile(r"\[:\^?[a-z]+:\]|&&\[|\\u[dD][89abAB]")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


_RULES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(_COUNTS, lambda value: _is_number(value) and value >= 0 and value == int(value)),
    **dict.fromkeys((*_BOUNDS, *_BOUNDS.values()), _is_number),
    **dict.fromkeys(NESTED, lambda value: isinstance(value, dict | bool | str)),
    **dict.fromkeys(NESTED_LISTS, lambda value: isinstance(value, list) and bool(value)),
    **dict.fromkeys((*NESTED_MAPS, "dependencies"), lambda value: isinstance(value, dict)),
    "dependentRequired": lambda value: isinstance(value, dict) and all(map(_are_names, value.values())),
    "enum": lambda value: isinstance(value, list),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "pattern": lambda value: isinstance(value, str),
    "required": _are_names,
    "uniqueItems": lambda value: isinstance(value, bool),
}
_RESTRICTING = {*_RULES, *REFERRING, "type", "const", "format", "additionalItems"}


def modernised(schema: Any, *, reference_stands_alone: bool) -> Part:
    """Return a copy with its own keywords translated. The schemas inside it and its references are not changed."""
    if not isinstance(schema, dict):
        schema = {"type": schema} if isinstance(schema, str) else {}
    part = Part({key: value for key, value in schema.items() if key not in _SPENT})
    if isinstance(part.get("id"), str):
        del part["id"]
    if reference_stands_alone and "$ref" in part:  # Up to draft 7, the rules beside a reference have no effect.
        part = Part({key: value for key, value in part.items() if key == "$ref" or key not in _RESTRICTING})
    for keyword, expected in _ANNOTATIONS.items():
        if keyword in part and not isinstance(part[keyword], expected):
            del part[keyword]
    _translate_bounds(part)
    _translate_items(part)
    if isinstance(part.get("required"), bool):  # The object that has this property reads it.
        del part["required"]
    for keyword in [key for key, value in part.items() if key in _RULES and not _RULES[key](value)]:
        part.give_up(keyword)
    _translate_type(part)
    _translate_dependencies(part)
    _collect_required(part)
    _translate_patterns(part)
    return part


def with_null(part: Part) -> Part:
    """Return the part without OpenAPI's `nullable`. If that was true, the result allows null."""
    if part.pop("nullable", None) is not True:
        return part
    if part.keys() & {*SAME_VALUE, "$ref", "const"}:
        rules = Part({key: part.pop(key) for key in list(part) if key in _RESTRICTING})
        rules.is_loose = part.is_loose
        part["anyOf"] = [rules, Part(type="null")]
        return part
    if "type" in part:
        kinds = part["type"] if isinstance(part["type"], list) else [part["type"]]
        part["type"] = list(dict.fromkeys([*kinds, "null"]))
    if "enum" in part and None not in part["enum"]:
        part["enum"] = [*part["enum"], None]
    return part


def _translate_bounds(part: Part) -> None:
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and inclusive in part:
            part[exclusive] = part.pop(inclusive)


def _translate_items(part: Part) -> None:
    rest = part.pop("additionalItems", None)
    if isinstance(part.get("items"), list):
        if first := part.pop("items"):
            part["prefixItems"] = first
        if rest is not None:
            part["items"] = rest


def _translate_type(part: Part) -> None:
    if "type" not in part:
        return
    is_list = isinstance(part["type"], list)
    kinds = [_TYPE_NAMES.get(str(name).lower()) for name in (part["type"] if is_list else [part["type"]])]
    if not kinds or None in kinds or part["type"] is None:
        part.give_up("type")
    else:
        part["type"] = list(dict.fromkeys(kinds)) if is_list else kinds[0]


def _translate_dependencies(part: Part) -> None:
    for name, needs in part.pop("dependencies", {}).items():
        needs = [needs] if isinstance(needs, str) else needs
        keyword = "dependentRequired" if _are_names(needs) else "dependentSchemas"
        part[keyword] = {name: needs, **part.get(keyword, {})}
    if "dependentRequired" in part:
        part["dependentRequired"] = {key: list(dict.fromkeys(each)) for key, each in part["dependentRequired"].items()}


def _collect_required(part: Part) -> None:
    properties = part.get("properties", {})
    marked = [name for name, inner in properties.items() if isinstance(inner, dict) and inner.get("required") is True]
    if names := [*part.get("required", ()), *marked]:
        part["required"] = list(dict.fromkeys(names))


def _translate_patterns(part: Part) -> None:
    if part.get("format") == "regex":  # We would check for Python's syntax, and the other program has its own.
        part.give_up("format")
    if "pattern" in part:
        if (pattern := _for_python(part["pattern"])) is None:
            part.give_up("pattern")
        else:
            part["pattern"] = pattern
    if "patternProperties" in part:
        translated = {_for_python(pattern): inner for pattern, inner in part["patternProperties"].items()}
        if None in translated:
            # Without the pattern, nothing tells which keys are additional.
            part.give_up("patternProperties", "additionalProperties")
        else:
            part["patternProperties"] = translated


def _for_python(pattern: str) -> str | None:
    """Return an ECMAScript pattern in the syntax of Python's `re`, or None if it cannot be run here."""
    from .patterns import compiled

    def translate(found: re.Match[str]) -> str:
        if found["again"]:
            return f"(?P={found['again']})"
        return f"\\U{found['code']:0>8}" if found["code"] else _IN_PYTHON.get(found[0], found[0])

    if _MISREAD.search(pattern):
        return None
    translated = _ECMA.sub(translate, pattern)
    try:
        compiled(translated)
    except ValueError:
        return None
    return translated

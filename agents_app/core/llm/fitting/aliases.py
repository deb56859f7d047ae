"""Finds aliases for names that a provider refuses, and applies them to a schema and to the values that follow it."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from ...jsonvalues import JSONObject
from ...schemas import walk
from ...schemas.branches import Branches, item_schema
from ...schemas.shapes import with_children
from .portable import moved_to_description

# Without its operator, "price<" would read as a test for equality.
_OPERATORS = str.maketrans({"<": "_lt", ">": "_gt", "=": "_eq", "!": "_not", "~": "_like"})
# Keywords that may spell out property names. They would contradict the aliases.
_NAMING = ("dependentRequired", "dependentSchemas", "propertyNames", "default", "examples")


def property_names(schema: JSONObject) -> set[str]:
    return {name for part in walk(schema) for name in part.get("properties", ())}


def aliases_for(names: set[str], accepted: re.Pattern[str]) -> dict[str, str]:
    taken, aliases = set(names), {}
    for name in sorted(name for name in names if not accepted.fullmatch(name)):
        alias = re.sub(r"[^A-Za-z0-9_]+", "_", name.translate(_OPERATORS)).strip("_")
        if alias in taken or not accepted.fullmatch(alias):
            alias = f"p_{alias[:50]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        taken.add(alias)
        aliases[name] = alias
    return aliases


def renamed_schema(schema: Any, aliases: Mapping[str, str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    part = with_children(schema, lambda inner: renamed_schema(inner, aliases))
    if not aliases.keys().isdisjoint(part.get("properties", ())):
        part = moved_to_description(part, _NAMING)
        part["properties"] = {
            aliases.get(name, name): _with_real_name(inner, name) if name in aliases else inner
            for name, inner in part["properties"].items()
        }
    if "required" in part:
        part["required"] = [aliases.get(name, name) for name in part["required"]]
    return part


def renamed_value(value: Any, schema: JSONObject, names: Mapping[str, str]) -> Any:
    """Rename the keys that the schema declares. Keys in free-form data are left alone."""
    branches = Branches(schema)

    def rename(value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, dict | list):
            return value
        here = list({id(branch): branch for each in schemas for branch in branches.of(each)}.values())
        if isinstance(value, list):
            return [rename(item, [item_schema(branch, at) for branch in here]) for at, item in enumerate(value)]
        renamed = {}
        for key, item in value.items():
            declared = [branch["properties"][key] for branch in here if key in branch.get("properties", ())]
            name = names.get(key, key) if declared else key
            # If both spellings were sent, keep both, so that the call is refused and neither value is lost.
            renamed[key if name in value else name] = rename(item, declared or _for_other_keys(here))
        return renamed

    return rename(value, [schema])


def _for_other_keys(branches: list[JSONObject]) -> list[Any]:
    by_pattern = [inner for each in branches for inner in each.get("patternProperties", {}).values()]
    return [*by_pattern, *(each.get("additionalProperties", True) for each in branches)]


def _with_real_name(schema: JSONObject, name: str) -> JSONObject:
    # The tool's description and its error messages use the real name.
    return {**schema, "description": f"{schema.get('description', '')} Also called {name}.".strip()}

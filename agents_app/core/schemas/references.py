"""Finds what the references of another program's schema point to. Nothing is fetched."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urljoin

from ..jsonvalues import JSONObject
from .branches import pointed_to
from .shapes import NESTED, NESTED_LISTS, NESTED_MAPS, is_pointer

DEFINITIONS = ("$defs", "definitions")
REFERRING = ("$ref", "$dynamicRef", "$recursiveRef")
# The name under which `$recursiveAnchor: true` is kept among the dynamic anchors.
_RECURSIVE = ""


@dataclass(frozen=True)
class Target:
    schema: Any
    base: str
    """The address that the references inside it are relative to."""


def pointer_to(keyword: str, name: str) -> str:
    return f"#/{keyword}/" + quote(name.replace("~", "~0").replace("/", "~1"), safe="$")


class Document:
    """A schema, with its parts listed by their ids and anchors."""

    def __init__(self, root: JSONObject) -> None:
        draft = re.search(r"draft-0(\d)|20\d\d-\d\d", str(root.get("$schema")))
        self.is_before_2019 = bool(draft and draft[1])
        self._id_keywords = ("$id", "id") if draft is None or draft[1] in ("3", "4") else ("$id",)
        self._bases: dict[int, str] = {}
        self._resources = {"": root}
        self._anchors: dict[tuple[str, str], JSONObject] = {}
        self._dynamic: dict[str, dict[str, JSONObject]] = {}
        self._index(root, "")
        self.base = self._bases[id(root)]

    def base_of(self, schema: Any, outer: str) -> str:
        return self._bases.get(id(schema), outer)

    def resolve(self, keyword: str, reference: Any, base: str) -> Target | None:
        """Return the part that the reference names. None if it is elsewhere, or depends on the value being checked."""
        if not isinstance(reference, str):
            return None
        address, _, fragment = reference.partition("#")
        base = _joined(base, address)
        found = self._find(base, fragment)
        if found is None and not address:  # Generators that give every part an id still point from the top.
            base, found = self.base, self._find(self.base, fragment)
        rivals = self._dynamic.get(fragment, {})
        if keyword != "$ref" and len(rivals) > 1 and rivals.get(base) is found:
            found = rivals.get(self.base)  # The outermost anchor wins, and only the top is sure to be outermost.
        return Target(found, self.base_of(found, base)) if isinstance(found, dict | bool) else None

    def _find(self, base: str, fragment: str) -> Any:
        if base in self._resources and is_pointer(f"#{fragment}"):
            return pointed_to(self._resources[base], f"#{fragment}")
        return self._anchors.get((base, unquote(fragment)))

    def _index(self, schema: Any, base: str) -> None:
        if isinstance(schema, list):
            for inner in schema:
                self._index(inner, base)
        if not isinstance(schema, dict):
            return
        given = next((schema[key] for key in self._id_keywords if isinstance(schema.get(key), str)), "")
        address, _, fragment = given.partition("#")
        self._bases[id(schema)] = base = _joined(base, address)
        self._resources.setdefault(base, schema)
        for anchor in (fragment, schema.get("$anchor"), schema.get("$dynamicAnchor")):
            if anchor and isinstance(anchor, str):
                self._anchors.setdefault((base, anchor), schema)
        dynamic = _RECURSIVE if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
        if isinstance(dynamic, str):
            self._dynamic.setdefault(dynamic, {}).setdefault(base, schema)
        for keyword, value in schema.items():
            if keyword in (*NESTED, *NESTED_LISTS, "additionalItems"):
                self._index(value, base)
            elif keyword in (*NESTED_MAPS, "dependencies") and isinstance(value, dict):
                self._index(list(value.values()), base)


def _joined(base: str, address: str) -> str:
    try:
        return urljoin(base, address) if address else base
    except ValueError:
        return address

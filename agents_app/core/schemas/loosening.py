"""Drops the rules that cannot be checked from a schema, so that it allows more values and never fewer."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import count
from typing import Any

from ..errors import shorten
from ..jsonvalues import as_text
from .branches import pointed_to
from .references import DEFINITIONS, pointer_to
from .shapes import SAME_VALUE, children, walk

_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")


class Part(dict[str, Any]):
    """One part of a schema that is being rewritten."""

    is_loose = False
    """Whether it allows more than the original did."""

    def give_up(self, *keywords: str) -> None:
        """Move these rules to the description, where a model can still read them."""
        for keyword in keywords:
            if (rule := self.pop(keyword, None)) not in (None, [], ""):
                self.is_loose = True
                note = f"({keyword}: {shorten(as_text(rule), 500)})"
                self["description"] = f"{self.get('description', '')} {note}".lstrip()

    def add_condition(self, schema: "Part") -> None:
        self["allOf"] = [*self.get("allOf", ()), schema]


def break_cycles(top: Part) -> None:
    """Cut each chain of references that returns to its start without entering the value, as a check would never end.

    OpenAPI files have them: Pet is one of Cat and Dog, and Cat is all of Pet and its own properties. The reference
    that closes the chain gets a copy of its target without the combinations.
    """
    finished: set[int] = set()
    copies: dict[int, str] = {}

    def visit(schema: Any, path: set[int]) -> None:
        if not isinstance(schema, Part) or id(schema) in finished:
            return
        path = path | {id(schema)}
        for part in _referring(schema):
            target = pointed_to(top, part["$ref"])
            if id(target) not in path:
                visit(target, path)
                continue
            if id(target) not in copies:
                copies[id(target)] = _add_plain_copy(top, target)
            part["$ref"] = copies[id(target)]
        finished.add(id(schema))

    for schema in [top, *(inner for keyword in DEFINITIONS for inner in top.get(keyword, {}).values())]:
        visit(schema, set())


def _referring(schema: Any) -> Iterator[Any]:
    """Yield the parts whose reference applies to the same value as the schema does."""
    if "$ref" in schema:
        yield schema
    for keyword, inner in children(schema):
        if keyword in SAME_VALUE:
            yield from _referring(inner)


def _add_plain_copy(top: Part, target: Part) -> str:
    left_out = {*SAME_VALUE, *DEFINITIONS, *_UNEVALUATED, "$ref", "discriminator"}
    copy = Part(deepcopy({key: value for key, value in target.items() if key not in left_out}))
    copy.is_loose = True
    taken = top.setdefault("$defs", {})
    name = next(f"base_{number}" for number in count(1) if f"base_{number}" not in taken)
    taken[name] = copy
    return pointer_to("$defs", name)


def loosen_dependents(top: Part) -> None:
    """Drop the rules that a loose part would make stricter. `not`, for one, refuses whatever its schema allows."""
    parts: list[Any] = list(walk(top))
    loose = _reaching_loose(top, parts)
    for part in parts:
        if id(part) not in loose:
            continue
        if id(part.get("not")) in loose:
            part.give_up("not")
        if id(part.get("if")) in loose:
            part.give_up("if", "then", "else")
        if id(part.get("contains")) in loose:
            part.give_up("maxContains")
        if any(id(option) in loose for option in part.get("oneOf", ())):
            options = part.pop("oneOf")
            if "anyOf" in part:
                part.add_condition(Part(anyOf=options))
            else:
                part["anyOf"] = options
        part.give_up(*_UNEVALUATED)


def _reaching_loose(top: Part, parts: list[Any]) -> set[int]:
    """Return the ids of the parts that are loose, or that contain or refer to one that is."""
    users = defaultdict(list)
    for part in parts:
        used = [inner for keyword, inner in children(part) if keyword not in DEFINITIONS]
        if "$ref" in part:
            used.append(pointed_to(top, part["$ref"]))
        for inner in used:
            users[id(inner)].append(id(part))
    found: set[int] = set()
    pending = [id(part) for part in parts if part.is_loose]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += users[each]
    return found

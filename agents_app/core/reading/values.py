"""Reads a value as its schema means it: "3" as 3, or null as an omitted argument."""

import re
from decimal import Decimal
from typing import Any

from ..errors import shorten
from ..jsonvalues import JSONObject, dumps, jsonable, loads, same
from ..schemas import problems
from ..schemas.branches import Branches, choices_of, item_schema, kind_of, kinds_of
from . import loose_json
from .names import key_meant

_CHANGES_LISTED = 10
# Matching a key costs a pass over the declared ones, and a value with this many unknown keys is beyond repair.
_MOST_UNKNOWN_KEYS = 100


def read_value(value: Any, schema: JSONObject) -> tuple[Any, str]:
    """Return the value as it was meant, and what was changed, in words. A valid value is never changed."""
    reader = _Reader(schema)
    try:
        read = jsonable(reader.read(value, schema, ""))
    except (RecursionError, ValueError):  # Text inside text can nest without limit.
        return value, ""
    if not reader.changes or not problems(schema, value):
        return value, ""
    more = len(reader.changes) - _CHANGES_LISTED
    listed = "; ".join(reader.changes[:_CHANGES_LISTED]) + (f"; and {more} more" if more > 0 else "")
    return plain(read), f"{listed}."


def plain(value: Any) -> Any:
    """Return the value with ordinary floats in place of `WrittenFloat`."""
    return loads(dumps(value))


class _Reader:
    def __init__(self, root: JSONObject) -> None:
        self.branches = Branches(root)
        self.changes: list[str] = []
        self.unknown_keys = 0

    def read(self, value: Any, schema: Any, path: str) -> Any:
        branches = self.branches.of(schema)
        if branches == [{}]:
            return value
        kinds = {kind for branch in branches for kind in kinds_of(branch)}
        if kind_of(value) not in kinds:
            value = self._changed(value, _converted(value, kinds), path)
        fitting = [branch for branch in branches if kind_of(value) in kinds_of(branch)]
        if isinstance(value, str):
            return self._changed(value, _choice(value, fitting), path)
        if isinstance(value, dict) and len(fitting) > 1:
            fitting = [branch for branch in fitting if self._may_be(value, branch)]
        if len(fitting) != 1:
            return value
        if isinstance(value, list):
            return [self.read(item, item_schema(fitting[0], at), f"{path}.{at}") for at, item in enumerate(value)]
        return self._object(value, fitting[0], path) if isinstance(value, dict) else value

    def _object(self, value: JSONObject, branch: JSONObject, path: str) -> JSONObject:
        declared, required = branch.get("properties", {}), branch.get("required", ())
        rest = True if "patternProperties" in branch else branch.get("additionalProperties", True)
        read: JSONObject = {}
        for key, item in value.items():
            name = key if key in declared else self._key(key, declared)
            # In an open object, a near miss may be a key of its own, unless it fills a required one.
            if name != key and (name in value or name in read or not (rest is False or name in required)):
                name = key
            where = f"{path}.{name}"
            if name != key:
                self._note(where, f"the name was written {shorten(dumps(key), 60)}")
            if item is None and name in declared and name not in required and not self._takes_null(declared[name]):
                self._note(where, "null was read as left out")
            else:
                read[name] = self.read(item, declared.get(name, rest), where)
        return read

    def _key(self, key: str, declared: JSONObject) -> str:
        self.unknown_keys += bool(declared)
        return (self.unknown_keys <= _MOST_UNKNOWN_KEYS and key_meant(key, declared)) or key

    def _takes_null(self, schema: Any) -> bool:
        return any("null" in kinds_of(branch) for branch in self.branches.of(schema))

    def _may_be(self, value: JSONObject, branch: JSONObject) -> bool:
        """Whether the object could be this member of a union, going by its required keys and its tags."""
        tags = (
            (value[name], choices)
            for name, schema in branch.get("properties", {}).items()
            if value.get(name) is not None and isinstance(schema, dict) and (choices := choices_of(schema))
        )
        has_required = all(name in value for name in branch.get("required", ()))
        return has_required and all(any(same(tag, choice) for choice in choices) for tag, choices in tags)

    def _changed(self, before: Any, after: Any, path: str) -> Any:
        if after is not before:
            self._note(path, f"{shorten(dumps(before), 60)} was read as {shorten(dumps(after), 60)}")
        return after

    def _note(self, path: str, change: str) -> None:
        self.changes.append(f"{shorten(path[1:], 100)}: {change}" if path else change)


def _converted(value: Any, kinds: set[str]) -> Any:
    """Return the value as one of these JSON types if nothing is lost that way, or else unchanged."""
    if isinstance(value, loose_json.WrittenFloat) and "string" in kinds:
        return value.text
    if type(value) is int and "string" in kinds:
        return str(value)
    if not isinstance(value, str):
        return value
    try:
        word = value.strip().lower()
        is_nested = word.startswith(("{", "[", "`"))
        parsed = loose_json.parse(value) if is_nested else loose_json.parse_strictly(word)
        loses_digits = isinstance(parsed, loose_json.WrittenFloat) and Decimal(parsed.text) != Decimal(repr(parsed))
    except (ValueError, ArithmeticError):
        return value
    # Where a whole number is wanted, "1.000" may be a thousand, and "12e3" a code.
    is_unclear = isinstance(parsed, float) and "number" not in kinds and not re.fullmatch(r"-?\d+\.00?", word)
    return parsed if kind_of(parsed) in kinds and not loses_digits and not is_unclear else value


def _choice(text: str, branches: list[JSONObject]) -> str:
    """Return the one listed choice that differs from the text only in letter case or surrounding space."""
    lists = [choices_of(branch) for branch in branches]
    choices = {choice for each in lists for choice in each or () if isinstance(choice, str)}
    if None in lists or text in choices or _has_telling_case(text.strip()):
        return text
    matching = [choice for choice in choices if choice.casefold() == text.strip().casefold()]
    return matching[0] if len(matching) == 1 and not _has_telling_case(matching[0]) else text


def _has_telling_case(word: str) -> bool:
    """Whether letter case may be all of the meaning, as in the units "mW" and "MW", or "Mbps" and "MBps"."""
    return len(word) < 3 or not (word[1:].islower() or word.isupper() or word.istitle())

"""Decides which fields of an output a trial compares, and fits each expected answer to them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...core.errors import InvalidRequest, shorten, suggest
from ...core.jsonvalues import JSONObject, loads
from ..cases.matching import bare_name, name_meant
from ..scoring import fields_of

MAX_COMPARED = 100


class Fields:
    def __init__(self, schemas: list[JSONObject | None], compare: Sequence[str]) -> None:
        """There are several schemas if an edit changes the output's. A field may be in any of them."""
        self._schemas = [schema for schema in schemas if schema]
        if len(compare) > MAX_COMPARED or not all(name.strip() for name in compare):
            raise InvalidRequest(f"--compare takes the names of up to {MAX_COMPARED} fields.")
        self.asked = list(dict.fromkeys(self._known(name.strip(), "--compare names") for name in compare))
        self.named: dict[str, None] = {}
        """The fields of the expected answers that have been fitted so far."""

    def fit(self, expected: Any) -> Any:
        """Return the expected answer with the schema's spelling and only the compared fields, or None if none is left.

        An answer of fields is flat, with dotted paths for keys.
        """
        if expected is None:
            return None
        if self._schemas and isinstance(expected, str) and expected.lstrip().startswith("{"):
            with suppress(ValueError):  # A person may type an object into a box for text.
                expected = loads(expected)
        if not (isinstance(expected, dict) and expected):
            if not (path := self._field_for_bare_value()):
                return expected
            expected = {path: expected}
        leaves = fields_of(expected)
        wanted = {found: value for name, value in leaves.items() if (found := self._compared(name))}
        if not (wanted and self.asked):
            for name in leaves:
                self._known(name, "Its expected answer has")
        self.named |= dict.fromkeys(wanted)
        return wanted or None

    def _compared(self, name: str) -> str | None:
        path = self._spelt(name)
        if path is None or not self.asked:
            return path
        for each in self.asked:
            *above, rest = f"{path}.".split(".", each.count(".") + 1)
            if bare_name(".".join(above)) == bare_name(each):
                return f"{each}.{rest}".removesuffix(".")
        return None

    def _field_for_bare_value(self) -> str:
        objects = [schema for schema in self._schemas if schema.get("type") == "object" or "properties" in schema]
        choices = self.asked or list(dict.fromkeys(name for schema in objects for name in _names(schema)))
        if len(choices) == 1:
            return choices[0]
        if choices:
            raise InvalidRequest(
                f"Its expected answer is one value, which could be any of the fields {shorten(', '.join(choices), 200)}"
                ". Name one with --compare, or make the answer an object."
            )
        return ""

    def _known(self, name: str, lead: str) -> str:
        if (path := self._spelt(name)) is None:
            known = [leaf for schema in self._schemas for leaf in _paths(schema)]
            raise InvalidRequest(f'{lead} "{shorten(name, 80)}", which the output lacks. {suggest(name, known)}')
        return path

    def _spelt(self, name: str) -> str | None:
        return next(filter(None, (_spell(schema, name) for schema in self._schemas or [{}])), None)


def _names(schema: JSONObject) -> list[str]:
    return list(dict.fromkeys([*schema.get("properties", {}), *schema.get("required", [])]))


def _spell(schema: Any, path: str) -> str | None:
    """Return the path as the schema spells it, or None if the schema rules it out."""
    if not isinstance(schema, dict):
        return path
    if isinstance(kind := schema.get("type"), str) and kind != "object":
        return None
    names, properties = _names(schema), schema.get("properties", {})
    if whole := name_meant(path, names):
        return whole
    first, _, rest = path.partition(".")
    if name := name_meant(first, names):
        below = _spell(properties.get(name), rest)
        return f"{name}.{below}" if below else None
    return None if properties and not schema.get("additionalProperties") else path


def _paths(schema: Any) -> list[str]:
    properties = schema.get("properties", {}) if isinstance(schema, dict) else {}
    return [path for name, below in properties.items() for path in (name, *(f"{name}.{x}" for x in _paths(below)))]

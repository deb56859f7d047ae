"""Copies the schemas that one operation's request needs out of an OpenAPI file."""

import json
import re
from collections import deque
from contextlib import suppress
from typing import Any

from ..declared.parameters import OPENAPI_FORMATS
from ..errors import ConfigurationError, shorten
from ..jsonvalues import JSONObject
from ..schemas import adopted, unchecked_formats, walk
from ..schemas.shapes import with_children
from .reading import followed, target_of

# A model reads a tool's schema in every request, and in a large API most schemas lead to most others.
MOST_SHARED_CHARACTERS = 12_000
LONGEST_DESCRIPTION = 500
_MOST_INLINED = 200
_DEFS = "#/$defs/"
_FOR_READERS = ("example", "examples", "xml", "externalDocs", "discriminator", "title", "readOnly", "writeOnly")
_IDENTIFYING = ("$id", "$schema", "$defs", "definitions")


class Schemas:
    def __init__(self, document: JSONObject) -> None:
        self.document = document
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}
        self._copies: dict[str, Any] = {}

    def standalone(self, schemas: list[Any]) -> tuple[list[JSONObject], JSONObject]:
        """Return the schemas with no reference at their tops, and the definitions that their insides refer to."""
        inlined: list[str] = []
        tops = {str(at): self._inlined(self._copy(schema), (), inlined) for at, schema in enumerate(schemas)}
        definitions: JSONObject = {}
        room, waiting = MOST_SHARED_CHARACTERS, deque(_named_in({"properties": tops}))
        while waiting:  # The nearest first, so that only the deepest parts go undescribed.
            if (name := waiting.popleft()) not in definitions:
                schema = self._named(name)
                if (size := len(json.dumps(schema))) > room:
                    schema = {key: schema[key] for key in ("type", "nullable") if key in as_object(schema)}
                else:
                    room -= size
                definitions[name] = schema
                waiting += _named_in(schema)
        whole = adopted({"properties": tops, "$defs": definitions})
        return [as_object(whole["properties"][key]) for key in tops], whole.get("$defs", {})

    def _named(self, name: str) -> Any:
        if name not in self._copies:
            self._copies[name] = self._copy(target_of(self.document, self._references[name]))
        return self._copies[name]

    def _name_for(self, reference: str) -> str:
        target_of(self.document, reference)
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]+", "_", reference.rpartition("/")[2]) or "Whole"
            while name in self._references:
                name += "_"
            self._names[reference], self._references[name] = name, reference
        return self._names[reference]

    def _copy(self, schema: Any) -> Any:
        """Return the schema as it applies to a request, without what only documents it."""
        if not isinstance(schema, dict):
            return list(map(self._copy, schema)) if isinstance(schema, list) else schema
        part = {
            key: value
            for key, value in schema.items()
            if not key.startswith("x-") and key not in (*_FOR_READERS, *_IDENTIFYING)
            if value is not None or key == "const"
        }
        if unsent := [name for name, inner in part.get("properties", {}).items() if self._is_read_only(inner)]:
            part["properties"] = {name: inner for name, inner in part["properties"].items() if name not in unsent}
            if isinstance(part.get("required"), list):
                part["required"] = [name for name in part["required"] if name not in unsent]
        # The options of a real API's oneOf often overlap, and a discriminator tells them apart.
        if "oneOf" in part and "anyOf" not in part:
            part["anyOf"] = part.pop("oneOf")
        if "$ref" in part:
            part["$ref"] = _DEFS + self._name_for(part["$ref"])
        return with_children(_with_short_description(part), self._copy)

    def _is_read_only(self, schema: Any) -> bool:
        with suppress(ConfigurationError):
            schema = followed(self.document, schema)
        return isinstance(schema, dict) and schema.get("readOnly") is True

    def _inlined(self, schema: Any, inside: tuple[str, ...], inlined: list[str]) -> Any:
        """Replace the references that describe the value as a whole, so that its type and properties can be read."""
        if not isinstance(schema, dict):
            return schema
        lists = {key: schema[key] for key in ("allOf", "anyOf") if key in schema}
        part = schema | {key: [self._inlined(each, inside, inlined) for each in lists[key]] for key in lists}
        name = str(part.get("$ref", "")).removeprefix(_DEFS)
        if not name or name in inside or len(inlined) >= _MOST_INLINED:
            return part
        inlined.append(name)
        del part["$ref"]
        target = as_object(self._inlined(self._named(name), (*inside, name), inlined))
        overlaps = (part.keys() & target.keys()) - {"description", "default", "nullable"}
        return {**part, "allOf": [target, *part.get("allOf", ())]} if overlaps else {**target, **part}


def as_object(schema: Any) -> JSONObject:
    return schema if isinstance(schema, dict) else {}


def used_by(schemas: list[JSONObject], definitions: JSONObject) -> JSONObject:
    """Return the definitions that these schemas lead to."""
    names = _named_in({"allOf": schemas})
    for name in names:
        names += [each for each in _named_in(definitions[name]) if each not in names]
    return {name: definitions[name] for name in names}


def _named_in(schema: Any) -> list[str]:
    if isinstance(schema, dict):  # `walk` does not enter the lists that older drafts have under "items".
        parts = [*walk(schema)]
        nested = [name for part in parts if isinstance(part.get("items"), list) for name in _named_in(part["items"])]
        return list(dict.fromkeys([*(part["$ref"].removeprefix(_DEFS) for part in parts if "$ref" in part), *nested]))
    return [name for each in schema for name in _named_in(each)] if isinstance(schema, list) else []


def _with_short_description(part: JSONObject) -> JSONObject:
    text = shorten(str(part.pop("description", "")).replace("\0", "").strip(), LONGEST_DESCRIPTION)
    if "contentMediaType" in part and "contentEncoding" not in part and "json" not in part["contentMediaType"]:
        part["format"] = "binary"  # OpenAPI 3.1's way to mark a file.
    name = part.get("format")
    if isinstance(name, str) and name not in OPENAPI_FORMATS and unchecked_formats({"format": name}):
        text = f"{text} Format: {part.pop('format')}.".strip()
    return {**part, "description": text} if text else part

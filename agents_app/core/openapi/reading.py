"""Reads an OpenAPI file, and follows the references inside it."""

import json
import re
from typing import Any

import yaml

from ..errors import ConfigurationError, shorten
from ..jsonvalues import JSONObject
from ..schemas.branches import pointed_to
from ..tomlfiles import decoded

LARGEST_FILE = 25_000_000
_MOST_VALUES = 3_000_000
_DEEPEST = 200
_TAG = "tag:yaml.org,2002:"
# OpenAPI asks for YAML 1.2. PyYAML's own rules are those of 1.1, where NO is false and 2026-01-01 is not text.
_PLAIN_VALUES = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*)",
    "float": r"[-+]?(?:\.[0-9]+|(?:0|[1-9][0-9]*)(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?",
    "merge": "<<",
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {
        None: [(_TAG + tag, re.compile(rf"(?:{form})\Z")) for tag, form in _PLAIN_VALUES.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}


def read_document(raw: bytes) -> JSONObject:
    text = decoded(raw, LARGEST_FILE)
    try:
        document = json.loads(text) if text.lstrip().startswith("{") else _read_yaml(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise ConfigurationError(f"cannot be read as JSON or YAML: {shorten(problem, 300)}") from None
    if isinstance(document, dict) and "swagger" in document:
        raise ConfigurationError("is Swagger 2.0. Convert it to OpenAPI 3 first, for example with swagger2openapi.")
    if not (isinstance(document, dict) and str(document.get("openapi")).startswith("3")):
        raise ConfigurationError('is not an OpenAPI 3 file, which has a key such as "openapi": "3.1.0" at its top.')
    return document


def _read_yaml(text: str) -> Any:
    """Measure the file first. Deep nesting would crash the C parser, and aliases can multiply a small file."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise ValueError(f"*{event.anchor} is used inside itself. Use $ref for a recursive schema")
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
            total += sizes[event.anchor]
        if total > _MOST_VALUES or len(opened) > _DEEPEST:
            raise ValueError(f"it has more than {_MOST_VALUES:,} values, or is more than {_DEEPEST} levels deep")
    return yaml.load(text, _Loader)


def target_of(document: JSONObject, reference: Any) -> Any:
    named = f'the $ref "{shorten(str(reference))}"'
    if not (isinstance(reference, str) and reference.startswith("#")):
        raise ConfigurationError(f"{named} is outside this file, and is not fetched. Bundle the files into one.")
    if (target := pointed_to(document, reference)) is None:
        raise ConfigurationError(f"{named} points to nothing.")
    return target


def followed(document: JSONObject, part: Any) -> Any:
    """Return what the part stands for, if it is a reference. Keys beside the `$ref` are laid over that."""
    seen = []
    while isinstance(part, dict) and "$ref" in part:
        if (reference := part["$ref"]) in seen:
            raise ConfigurationError(f'the $ref "{shorten(reference)}" leads back to itself.')
        seen.append(reference)
        target = target_of(document, reference)
        beside = {key: value for key, value in part.items() if key != "$ref"}
        part = {**target, **beside} if isinstance(target, dict) else target
    return part

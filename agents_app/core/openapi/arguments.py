"""Turns an operation's parameters and body into a declared tool's parameters."""

import re
from dataclasses import dataclass, field
from typing import Any

from ..declared import media_types
from ..declared.parameters import file_schema
from ..declared.placeholders import PATH_SLOT, path_placeholders
from ..declared.placement import RESERVED_HEADERS
from ..errors import ConfigurationError, shorten
from ..jsonvalues import JSONObject, dumps
from ..schemas import problems
from ..schemas.branches import Branches, TooManyBranches, choices_of, kinds_of
from ..schemas.shapes import any_of
from . import shapes
from .schemas import LONGEST_DESCRIPTION, Schemas, used_by

_API_VERSION = re.compile(r"(api[-_.]?)?version", re.IGNORECASE)
_MOST_PARAMETERS = 150  # With more, the tool's form in the admin has more fields than Django accepts.
_CONTAINERS = {"array", "object"}
_PLAIN_TYPES = ("string", "integer", "number", "boolean", "object")


@dataclass
class Arguments:
    path: str
    parameters: list[JSONObject] = field(default_factory=list)
    definitions: JSONObject = field(default_factory=dict)
    content_type: str = ""
    """Empty if a tool's default will do: JSON, and no body when no argument goes in it."""
    note: str = ""
    """A rule on the arguments as a whole, for the tool's description."""


def arguments_of(
    method: str, path: str, listed: list[shapes.Parameter], body: shapes.Body, schemas: Schemas
) -> Arguments:
    path, listed = _without_query_slots(path, listed)
    slots = path_placeholders(path)
    by_spot = {(each.place, each.name.lower() if each.place == "header" else each.name): each for each in listed}
    for name in slots:
        by_spot.setdefault(("path", name), shapes.Parameter.parse({"name": name, "in": "path"}))
    kept = [
        each
        for (place, name), each in by_spot.items()
        if name
        and (place != "path" or name in slots)
        and (place != "header" or name not in (*RESERVED_HEADERS, "accept"))
    ]
    kept.sort(key=lambda each: each.place != "path")
    media_type, content = _chosen_content(body)
    written = [next(iter(each.content.values()), each).value_schema for each in kept]
    (*found, body_schema), definitions = schemas.standalone([*written, content.value_schema])
    builder = _Builder(Arguments(path), definitions)
    for parameter, schema in zip(kept, found, strict=True):
        builder.add_parameter(parameter, schema, only_reads=method == "GET")
    if media_type:
        builder.add_body(body, media_type, content, body_schema)
    result = builder.arguments
    result.definitions = used_by([each.get("schema", {}) for each in result.parameters], definitions)
    return result


def _without_query_slots(path: str, listed: list[shapes.Parameter]) -> tuple[str, list[shapes.Parameter]]:
    """Some files write `?page={page}` into a path. Make each such slot a query parameter."""
    route, _, query = path.partition("?")
    fixed, moved = [], []
    for key, equals, value in (part.partition("=") for part in query.split("&") if part):
        if slot := PATH_SLOT.fullmatch(value):
            declared = next((each for each in listed if each.name == slot[1]), None)
            parameter = declared or shapes.Parameter.parse({"name": key, "in": "query"})
            listed = [each for each in listed if each is not declared or slot[0] in route]
            moved.append(parameter.model_copy(update={"name": key, "place": "query", "style": ""}))
        else:
            fixed.append(key + equals + value)
    return "?".join(filter(None, [route, "&".join(fixed)])), [*listed, *moved]


def _chosen_content(body: shapes.Body) -> tuple[str, shapes.Content]:
    def rank(name: str) -> tuple[bool, ...]:
        kind = media_types.essence(name)
        wanted = (kind == media_types.JSON, media_types.is_json(kind), kind == media_types.FORM)
        return "*" not in kind and any(wanted), *wanted, kind == media_types.MULTIPART

    name = max(body.content, key=rank, default="")
    return name, body.content.get(name) or shapes.Content.parse({})


class _Builder:
    def __init__(self, arguments: Arguments, definitions: JSONObject) -> None:
        self.arguments, self.root = arguments, {"$defs": definitions}
        self.branches = Branches(self.root)

    def add_parameter(self, parameter: shapes.Parameter, schema: JSONObject, *, only_reads: bool) -> None:
        name, place, kinds = parameter.name, parameter.place, self._kinds(schema)
        keys: JSONObject = {}
        if place == "path":
            self._style_path(parameter, kinds)
            keys = {"allow_slash": True} if parameter.spans_segments is True else {}
        elif any(map(media_types.is_json, parameter.content)) or self._has_no_style(parameter, schema):
            keys = {"style": "json"}
        elif place == "query":
            keys = _style(parameter, kinds)
        elif parameter.explode and "object" in kinds:
            keys = {"explode": True}
        required = parameter.required or place == "path"
        # The API applies its own defaults. But it cannot for what it requires, and a version header is best pinned.
        choices = choices_of(schema) or []
        default = schema.get("default", choices[0] if required and len(choices) == 1 else None)
        # The target of a write, or its confirmation, is left for the model to state.
        is_implied = place == "header" or (required and (only_reads or _API_VERSION.fullmatch(name)))
        if is_implied and default is not None and not problems(schema | self.root, default):
            keys["default"], required = default, False
            schema = {key: value for key, value in schema.items() if key != "default"}
        self._add(name, place, schema, parameter.description, required, keys)

    def add_body(self, body: shapes.Body, media_type: str, content: shapes.Content, schema: JSONObject) -> None:
        kind, kinds = media_types.essence(media_type), self._kinds(schema)
        is_form = kind in (media_types.FORM, media_types.MULTIPART)
        is_text = "string" in kinds and not is_form and not media_types.is_json(kind)
        if "*" in kind:
            is_text = schema.get("format") == "binary"
            media_type = "application/octet-stream" if is_text else media_types.JSON
        elif not (is_text or media_types.is_json(kind) or (is_form and "object" in kinds)):
            raise ConfigurationError(f"its body is {kind}, which cannot be built from its schema.")
        if body.required or media_type != media_types.JSON:
            self.arguments.content_type = media_type
        if is_text:
            is_file = not schema and not kind.startswith("text/")
            schema = {**schema, "type": "string", **({"format": "binary"} if is_file else {})}
        elif (forms := self._object_forms(schema)) is not None and (is_form or self._has_room_for(forms[0])):
            self._add_properties(forms, content, is_urlencoded=kind == media_types.FORM)
            return
        self._add("body", "body", schema, body.description, body.required, {"sent_as": []})

    def _has_room_for(self, form: JSONObject) -> bool:
        return len(self.arguments.parameters) + len(form.get("properties", ())) <= _MOST_PARAMETERS

    def _object_forms(self, schema: JSONObject) -> list[JSONObject] | None:
        """Return the forms that the body may take, if they all have the same named properties."""
        try:
            forms = [each for each in Branches(self.root, strict=True).of(schema) if kinds_of(each) != {"null"}]
        except TooManyBranches:
            return None
        names = {frozenset(each.get("properties", ())) for each in forms}
        if len(names) != 1 or any("object" not in kinds_of(each) for each in forms):
            return None
        is_map = any(isinstance(rest := each.get("additionalProperties"), dict) and rest for each in forms)
        is_map = is_map or any("patternProperties" in each for each in forms)
        is_empty = forms[0].get("additionalProperties") is False
        return forms if (names.pop() or is_empty) and not is_map else None

    def _add_properties(self, forms: list[JSONObject], content: shapes.Content, *, is_urlencoded: bool) -> None:
        needs = [each.get("required", []) for each in forms]
        for name in forms[0].get("properties", {}):
            schema = any_of(each["properties"][name] for each in forms)
            if schema is not False:
                schema = {} if schema is True else schema
                keys = _form_style(content.encoding.get(name), self._kinds(schema)) if is_urlencoded else {}
                if schema.get("format") == "binary" and name in content.encoding:
                    schema = {"contentMediaType": content.encoding[name].content_type, **schema}
                self._add(name, "body", schema, "", all(name in each for each in needs), keys)
        # Some files require a property that they never describe. Leave it optional, since it may be read-only.
        if forms[0].get("additionalProperties") is not False:
            for name in (name for name in needs[0] if name not in forms[0].get("properties", ())):
                self._add(name, "body", {}, "", False, {})
        if all(needs) and len(choices := list(dict.fromkeys(" and ".join(each) for each in needs))) > 1:
            self.arguments.note = f"Give {', or '.join(choices)}."

    def _add(self, name: str, place: str, schema: JSONObject, about: str, required: bool, keys: JSONObject) -> None:
        rules = {key: value for key, value in schema.items() if key not in ("description", "default")}
        notes = [shorten(about, LONGEST_DESCRIPTION) or schema.get("description", "")]
        if schema.get("default") is not None:
            notes.append(f"The API's default is {shorten(dumps(schema['default']))}.")
        if file_schema(rules):
            notes.append("A file, as its text or as a base64 data URL.")
        entry: JSONObject = {"name": name, "in": place}
        while any(each["name"] == entry["name"] for each in self.arguments.parameters):
            entry |= {"name": f"{place}_{entry['name']}", "sent_as": name}
        is_plain = rules.keys() == {"type"} and rules["type"] in _PLAIN_TYPES
        optional = {"required": required, "description": " ".join(filter(None, notes))}
        entry |= {key: value for key, value in optional.items() if value} | keys
        self.arguments.parameters.append(entry | (rules if is_plain else {"schema": rules}))

    def _has_no_style(self, parameter: shapes.Parameter, schema: JSONObject) -> bool:
        """OpenAPI does not say how to write a list of objects. The APIs that take one expect JSON."""
        return parameter.style != "deepObject" and self._kinds(schema.get("items")) == {"object"}

    def _style_path(self, parameter: shapes.Parameter, kinds: set[str]) -> None:
        name, style = parameter.name, parameter.style
        prefix = {"label": ".", "matrix": f";{name}="}.get(style, "")
        if kinds == {"object"} or (prefix and parameter.explode and kinds == {"array"}):
            raise ConfigurationError(f'"{name}" is {"an exploded list" if prefix else "an object"} in the path.')
        self.arguments.path = self.arguments.path.replace(f"{{{name}}}", f"{prefix}{{{name}}}")

    def _kinds(self, schema: Any) -> set[str]:
        return {kind for branch in self.branches.of(schema) for kind in _implied_kinds(branch)} - {"null"}


def _implied_kinds(branch: JSONObject) -> set[str]:
    """Many files leave out the type of a schema that has properties."""
    return {"object"} if "properties" in branch and "type" not in branch else kinds_of(branch)


def _style(encoding: shapes.Encoding, kinds: set[str]) -> JSONObject:
    """Spell out OpenAPI's defaults, which differ from those of a tool that is written by hand."""
    style = encoding.style or "form"
    if not kinds & _CONTAINERS:
        return {}
    if style == "deepObject":
        return {"style": style}
    return {"style": style, "explode": style == "form" if encoding.explode is None else encoding.explode}


def _form_style(encoding: shapes.Encoding | None, kinds: set[str]) -> JSONObject:
    if encoding and (encoding.style or encoding.explode is not None):
        return _style(encoding, kinds)
    is_json = media_types.is_json(encoding.content_type) if encoding and encoding.content_type else kinds == {"object"}
    return {"style": "json"} if is_json else {}

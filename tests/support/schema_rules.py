"""The providers' documented rules for schemas. Nothing here uses the package's own code."""

import json
import re
from functools import cache

from jsonschema import Draft202012Validator

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_GEMINI = {"type", "title", "description", "default", "nullable", "enum", "items", "properties", "required", "anyOf"}
_GEMINI |= {"minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern"}
_GEMINI |= {"minProperties", "maxProperties"}
_GRAMMAR = {"type", "title", "description", "enum", "const", "anyOf", "allOf", "$ref", "$defs", "format", "items"}
_GRAMMAR |= {"properties", "required", "additionalProperties", "minItems"}
_NOT_STRICT = {"oneOf", "allOf", "not", "if", "default", "minLength", "maxLength", "uniqueItems", "prefixItems"}


def parts(schema):
    yield schema
    inner = [schema[key] for key in ("items", "not") if key in schema]
    inner += [schema["additionalProperties"]] if isinstance(schema.get("additionalProperties"), dict) else []
    inner += [each for key in ("anyOf", "oneOf", "allOf", "prefixItems") for each in schema.get(key, ())]
    inner += [each for key in ("properties", "$defs") for each in schema.get(key, {}).values()]
    for each in inner:
        assert isinstance(each, dict), "A schema must be an object"
        yield from parts(each)


@cache
def _check_syntax(text):
    Draft202012Validator.check_schema(json.loads(text))


def openai(schema):
    _check_syntax(json.dumps(schema))
    assert schema["type"] == "object"
    assert "properties" in schema
    assert not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "const", "not"}
    for part in parts(schema):
        assert "array" not in part.get("type", ()) or "items" in part
        assert not re.search(r"\(\?[=!<]", re.compile(part.get("pattern", "")).pattern)
        assert "$ref" not in part or part["$ref"].removeprefix("#/$defs/") in schema["$defs"]


def local(schema):
    openai(schema)
    assert all(re.fullmatch(r"\^.*\$", part["pattern"]) for part in parts(schema) if "pattern" in part)


def anthropic(schema):
    openai(schema)
    assert all(
        re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for part in parts(schema) for key in part.get("properties", ())
    )


def gemini(schema):
    assert schema["type"] == "object"
    for part in parts(schema):
        assert part.keys() <= _GEMINI
        assert part.keys() == {"anyOf"} or part["type"] in ("object", "array", "string", "number", "integer", "boolean")
        assert part.get("type") != "array" or "items" in part
        assert all(isinstance(each, str) and each for each in part.get("enum", ()))
        assert set(part.get("required", ())) <= set(part.get("properties", ()))
        assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", key) for key in part.get("properties", ()))


def openai_output(schema, strict):
    openai(schema)
    for part in parts(schema):
        assert part.get("format", "date") in _FORMATS
        if strict:
            assert not part.keys() & _NOT_STRICT
            assert part.keys() & {"type", "anyOf"} or part.keys() == {"$ref"}
        if strict and "object" in part.get("type", ()):
            assert part["additionalProperties"] is False
            assert set(part["required"]) == set(part["properties"])


def anthropic_output(schema):
    def follow(inner, seen):
        for part in parts({key: value for key, value in inner.items() if key != "$defs"}):
            if "$ref" in part:
                assert part["$ref"] not in seen, "Recursive schemas are not supported"
                follow(schema["$defs"][part["$ref"].removeprefix("#/$defs/")], {*seen, part["$ref"]})

    follow(schema, set())
    for part in parts(schema):
        assert part.keys() <= _GRAMMAR
        assert part.get("minItems", 0) in (0, 1)
        assert part.get("format", "uri") in {*_FORMATS, "uri"}
        assert "anyOf" not in part or not part.keys() & {"type", "properties"}
        assert "object" not in part.get("type", ()) or part["additionalProperties"] is False

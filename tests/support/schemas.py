"""Random schemas, each with a value that fits it."""

import json

from hypothesis import strategies as st

NAMES = st.sampled_from(
    [
        *("a", "b", "A", "order_id", "orderId", "page[size]", "page_size", "$filter", "größe", "2nd", "a b", "x" * 70),
        *("type", "items", "properties", "required", "$ref", "description"),
    ]
)
TEXTS = st.sampled_from(["3", "true", "null", "", "{}", "[1]", "1.10", "High", "a\nb", "C:\\new"]) | st.text(max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3), max_leaves=4
)

_LEAVES = st.one_of(
    st.tuples(st.sampled_from([{}, True]), JSON),
    st.tuples(st.sampled_from([{"type": "string"}, {"type": ["string", "integer"]}, {"maxLength": 99}]), TEXTS),
    st.tuples(st.sampled_from([{"type": "integer", "exclusiveMinimum": -1}, {"type": "number"}]), st.integers(0)),
    st.tuples(st.just({"type": ["boolean", "null"], "default": None}), st.booleans() | st.none()),
    st.tuples(st.just({"type": "array"}), st.lists(JSON, max_size=2)),
    st.tuples(st.just({"type": "object"}), st.dictionaries(NAMES, JSON, max_size=2)),
    st.sampled_from(["high", "High", 1, None]).map(lambda value: ({"enum": ["high", "High", 1, None]}, value)),
    SCALARS.map(lambda value: ({"const": value}, value)),
    st.sampled_from(
        [
            ({"type": "string", "format": "uri"}, "https://example.com/"),
            ({"type": "string", "format": "date"}, "2026-01-02"),
            ({"type": "string", "pattern": r"^(?P<c>.)(?P=c)$"}, "éé"),
            ({"type": "string", "pattern": "^(?!x).+$"}, "y"),
            ({"type": "string", "pattern": "[0-9]"}, "a1"),
            ({"type": "string", "not": {"pattern": "(?=A)."}}, "a"),
            ({"oneOf": [{"type": "string", "pattern": "^(?=A).$"}, {"type": "string", "pattern": "^(?=a).$"}]}, "a"),
            ({"$ref": "#/$defs/Tree"}, {"page[size]": 1, "below": [{"below": []}]}),
            ({"$ref": "#/definitions/old style", "description": "Old."}, 7),
            ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, None),
        ]
    ),
)
_TREE = {
    "type": "object",
    "properties": {"page[size]": {"type": "integer"}, "below": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}},
}


@st.composite
def _objects(draw, inner):
    members = draw(st.dictionaries(NAMES, inner, max_size=3))
    given = [name for name in members if draw(st.booleans())]
    required = list(members) if len(given) == len(members) else given[:1]
    schema = {"type": "object", "properties": {name: pair[0] for name, pair in members.items()}, "required": required}
    closed = {"additionalProperties": False} if draw(st.booleans()) else {}
    return schema | closed, {name: members[name][1] for name in given}


def _containers(inner):
    pairs = st.tuples(inner, inner)
    return st.one_of(
        _objects(inner),
        inner.map(lambda one: ({"type": "array", "items": one[0]}, [one[1], one[1]])),
        inner.map(lambda one: ({"type": "object", "additionalProperties": one[0]}, {"page_size": one[1]})),
        inner.map(lambda one: ({"allOf": [one[0], {"description": "Also."}]}, one[1])),
        pairs.map(lambda two: ({"anyOf": [two[0][0], two[1][0]]}, two[1][1])),
        pairs.map(
            lambda two: (
                {"type": "array", "prefixItems": [two[0][0], two[1][0]], "items": False},
                [two[0][1], two[1][1]],
            )
        ),
    )


def _with_definitions(pair):
    schema, text = dict(pair[0]), json.dumps(pair[0])
    if "#/$defs/" in text:
        schema["$defs"] = {"Tree": _TREE}
    if "#/definitions/" in text:
        schema["definitions"] = {"old style": {"type": "integer"}}
    return schema, pair[1]


_OBJECTS = _objects(st.recursive(_LEAVES, _containers, max_leaves=5))
objects = _OBJECTS.map(_with_definitions)
"""Pairs of an object schema and a value."""
combined_objects = st.tuples(_OBJECTS, _OBJECTS).map(
    lambda two: _with_definitions(({"anyOf": [two[0][0], two[1][0]]}, two[1][1]))
)

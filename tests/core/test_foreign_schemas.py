from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft4Validator, Draft6Validator, Draft7Validator, Draft201909Validator, Draft202012Validator

from agents_app.core.errors import ConfigurationError
from agents_app.core.schemas import adopted, fits

INTEGER, TEXT = {"type": "integer"}, {"type": "string"}
LETTERS = {"type": "string", "pattern": r"^\p{L}+$"}
SCALARS = [None, True, 0, 1, 2, 1.5, "", "a", "12", "ab-ab"]
VALUES = [
    *SCALARS,
    *([one] for one in SCALARS),
    *({key: one} for key in "ab" for one in [*SCALARS, [1], ["a"], {"a": 1}, {"b": 1}, {"a": {}}, {"c": 1}]),
    *([], [1, "a"], [1, 2], [1, "a", 3], [1, "a", "b"], [[1]], {}, {"a": 1, "b": 1}, {"a": 1, "b": "a"}),
]
PAIR = {"type": "array", "items": [INTEGER, TEXT]}
TREE = {"$id": "tree", "type": "object"}
EXACT = [
    (Draft4Validator, {"minimum": 1, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False}),
    (Draft4Validator, {"properties": {"a": {"$ref": "#n"}}, "definitions": {"x": {"id": "#n", **INTEGER}}}),
    (Draft4Validator, {"id": "urn:a", "properties": {"id": TEXT, "a": {"$ref": "#/properties/id"}}}),
    (Draft6Validator, {"dependencies": {"a": ["b"], "b": {"properties": {"a": INTEGER}}}}),
    (Draft7Validator, PAIR),
    (Draft7Validator, {**PAIR, "additionalItems": False}),
    (Draft7Validator, {**PAIR, "additionalItems": INTEGER}),
    (Draft7Validator, {"items": INTEGER, "additionalItems": False}),
    (Draft7Validator, {"properties": {"a": PAIR, "b": {"$ref": "#/properties/a/items/1"}}}),
    (Draft7Validator, {"$ref": "#/definitions/a~1b%20c", "type": "string", "definitions": {"a/b c": INTEGER}}),
    (
        Draft7Validator,
        {
            "$id": "https://schemas.invalid/top.json",
            "properties": {"a": {"$ref": "n.json"}, "b": {"$ref": "top.json#/definitions/x"}},
            "definitions": {
                "x": TEXT,
                "n": {"$id": "n.json", "items": {"$ref": "#/definitions/x"}, "definitions": {"x": INTEGER}},
            },
        },
    ),
    (Draft201909Validator, {"type": "object", "properties": {"a": {"$recursiveRef": "#"}}}),
    (Draft201909Validator, {"items": [{"$anchor": "n", **INTEGER}, {"$ref": "#n"}], "unevaluatedItems": False}),
    (
        Draft201909Validator,
        {
            "$id": "https://schemas.invalid/top",
            "$recursiveAnchor": True,
            "$ref": "tree",
            "propertyNames": {"const": "a"},
            "$defs": {"t": {**TREE, "$recursiveAnchor": True, "properties": {"a": {"$recursiveRef": "#"}}}},
        },
    ),
    (
        Draft202012Validator,
        {
            "$id": "https://schemas.invalid/top",
            "$dynamicAnchor": "node",
            "$ref": "tree",
            "propertyNames": {"const": "a"},
            "$defs": {"t": {**TREE, "$dynamicAnchor": "node", "properties": {"a": {"$dynamicRef": "#node"}}}},
        },
    ),
    (Draft202012Validator, {"$ref": "#/$defs/n", "minimum": 1, "$defs": {"n": INTEGER, "never": False}}),
    (Draft202012Validator, {"properties": {"a": {"$ref": "#/x-parts/n"}}, "x-parts": {"n": INTEGER}}),
]


def adopt(schema):
    original = deepcopy(schema)
    result = adopted(schema)
    assert schema == original
    assert adopted(result) == result
    return result


def assert_same_values(draft, schema):
    schema = {"$schema": draft.META_SCHEMA["$schema"], **schema}
    ours, theirs = adopt(schema), draft(schema)
    assert [value for value in VALUES if fits(ours, value)] == [value for value in VALUES if theirs.is_valid(value)]


@pytest.mark.parametrize(("draft", "schema"), EXACT)
def test_schema_allows_what_the_validator_of_its_draft_allows(draft, schema):
    assert_same_values(draft, schema)


def _combined(inner):
    several = st.lists(inner, min_size=1, max_size=2)
    return st.one_of(
        *(st.fixed_dictionaries({keyword: several}) for keyword in ("allOf", "anyOf", "oneOf")),
        st.fixed_dictionaries({"not": inner}),
        st.fixed_dictionaries({"if": inner, "then": inner, "else": inner}),
        st.fixed_dictionaries({"items": several | inner, "additionalItems": inner}),
        st.fixed_dictionaries({"properties": st.fixed_dictionaries({"a": inner}), "additionalProperties": inner}),
        st.fixed_dictionaries({"dependencies": st.fixed_dictionaries({"a": inner | st.just(["b"])})}),
    )


@settings(max_examples=60, deadline=None)
@given(_combined(st.recursive(st.sampled_from([INTEGER, TEXT, False, {"pattern": "^a"}]), _combined, max_leaves=4)))
def test_dropping_a_rule_anywhere_never_refuses_a_valid_value(schema):
    def with_unreadable_pattern(part):
        if isinstance(part, dict):
            return {key: with_unreadable_pattern(each) for key, each in part.items()}
        if isinstance(part, list):
            return list(map(with_unreadable_pattern, part))
        return r"^(?=\p{L})a" if part == "^a" else part

    assert_same_values(Draft7Validator, schema)
    loose, theirs = adopt(with_unreadable_pattern(schema)), Draft7Validator(schema)
    assert [value for value in VALUES if theirs.is_valid(value) and not fits(loose, value)] == []


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        ({**TEXT, "nullable": True}, [None, "a"], [1]),
        ({**TEXT, "nullable": False}, ["a"], [None]),
        ({**TEXT, "enum": ["a"], "nullable": True}, [None, "a"], ["b"]),
        ({"allOf": [{"$ref": "#/$defs/n"}], "nullable": True, "$defs": {"n": INTEGER}}, [None, 1], ["a"]),
        ({"$ref": "#/$defs/n", "nullable": True, "$defs": {"n": INTEGER}}, [None, 1], ["a"]),
        ({"oneOf": [INTEGER, TEXT], "nullable": True}, [None, 1, "a"], [[]]),
        ({"pattern": r"^(?<half>\w+)-\k<half>$"}, ["ab-ab"], ["ab-cd"]),
        ({"pattern": r"^\u{1F600}[^]$"}, ["😀\n"], ["ab"]),
        ({**TEXT, "pattern": "^[[:alpha:]]+$"}, ["ab"], [1]),
        ({"patternProperties": {r"^\p{L}$": INTEGER}, "additionalProperties": False}, [{"é": 1}], []),
        ({"allOf": [{"patternProperties": {r"\p{L}": {}}}], "unevaluatedProperties": False}, [{"é": 1}], []),
        ({"not": {"$ref": "#/$defs/w"}, "$defs": {"w": LETTERS}}, ["12"], []),
        ({"contains": LETTERS, "maxContains": 1}, [["a", "12"]], [[1]]),
        ({"properties": {"a": {**TEXT, "required": True}, "b": {"required": False}}}, [{"a": ""}], [{}]),
        ({"type": "int", "description": None, "minimum": None, "examples": {}, "anyOf": []}, [1], ["a"]),
        ({"type": ["String", None], "maxLength": "2", "format": 7}, ["a", None], [1]),
        ({"type": "file", "enum": None, "properties": [], "required": ["a", "a"]}, [1, {"a": 1}], [{}]),
        ({"properties": {"a": "string", "b": None, "c": {"$ref": "#/nowhere"}}}, [{"b": 1, "c": 1}], [{"a": 1}]),
        ({"$ref": "#", **INTEGER}, [1], ["a"]),
    ],
)
def test_other_dialects_and_mistakes_are_read_as_they_were_meant(schema, allowed, refused):
    result = adopt(schema)
    assert [value for value in [*allowed, *refused] if fits(result, value)] == allowed


def test_subtypes_that_refer_back_to_their_parent_keep_its_rules():
    pet = {"required": ["name"], "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}]}
    cat, dog = ({"allOf": [{"$ref": "#/$defs/Pet"}, {"required": [own]}]} for own in ("lives", "bark"))
    result = adopt({"properties": {"cat": {"$ref": "#/$defs/Cat"}}, "$defs": {"Pet": pet, "Cat": cat, "Dog": dog}})
    assert fits(result, {"cat": {"name": "Tom", "lives": 9}})
    assert not fits(result, {"cat": {"lives": 9}})


def test_rule_that_cannot_be_checked_stays_readable():
    remote = {"$ref": "https://schemas.invalid/a.json"}
    result = adopt({"properties": {"a": {**LETTERS, "description": "A name."}, "b": remote}})
    assert result["properties"] == {
        "a": {"type": "string", "description": r"A name. (pattern: ^\p{L}+$)"},
        "b": {"description": "($ref: https://schemas.invalid/a.json)"},
    }


def test_schema_that_needs_no_change_gets_none():
    odd = {"nullable": True, "id": "x", "items": [1]}
    schema = {"properties": {"id": {"$ref": "#/$defs/X"}, "nullable": {"default": odd}}, "$defs": {"X": {"x-a": odd}}}
    assert adopt(schema) == schema


@pytest.mark.parametrize(
    ("schema", "said"), [([], "must be an object"), ({"anyOf": [{} for _ in range(6000)]}, "at most 5,000")]
)
def test_schema_beyond_use_is_refused(schema, said):
    with pytest.raises(ConfigurationError, match=said):
        adopted(schema)

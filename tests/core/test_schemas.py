import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from agents_app import define_tool
from agents_app.core.errors import ConfigurationError
from agents_app.core.schemas import check_schema, checking, clock, patterns, problems, wrap
from tests.support.hostile import SENTENCE, SLOW_PATTERN, doubling, nested

URL = "https://schemas.invalid/a.json"


@pytest.fixture(autouse=True)
def _short_limits(monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_SECONDS", 0.02)
    monkeypatch.setattr(checking, "BASE_SECONDS", 0.1)


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"pattern": "a{99999999999999999999}"}, "repetition number is too large"),
        ({"pattern": "a{1000000}"}, "repeats written out"),
        ({"patternProperties": {"((a{100}){100}){100}": {}}}, "repeats written out"),
        ({"pattern": "a" * 10_001}, "longer than 10,000"),
        ({"pattern": "(" * 2000 + ")" * 2000}, "is not a 'regex'"),
        ({"pattern": "(?:" * 12 + "a" + "){2}" * 12}, "repeats written out"),
        ({"pattern": "(?<=a+)b"}, "fixed width"),
        ({"$ref": "#"}, "leads back to itself"),
        ({"$defs": {"a": {"not": {"$ref": "#/$defs/b"}}, "b": {"anyOf": [{"$ref": "#/$defs/a"}]}}}, "leads back"),
        ({"$dynamicAnchor": "a", "dependentSchemas": {"x": {"$dynamicRef": "#a"}}}, "leads back to itself"),
        ({"type": "object", "items": {"$ref": "#/type"}}, "not a schema"),
        ({"type": "object", "items": {"$ref": "#/type/x"}}, "does not point"),
        ({"minimum": 1, "items": {"$ref": "#/minimum/0"}}, "does not point"),
        ({"x": {"pattern": "a{1000000}"}, "$ref": "#/x"}, "repeats written out"),
        ({"x": {"$ref": URL}, "$ref": "#/x"}, "does not point"),
        ({"$defs": {"a": {}}, "items": {"$id": URL, "$ref": "#/$defs/a"}}, "does not point"),
        ({"$dynamicRef": URL}, "does not point"),
        ({"propertyNames": {"$ref": URL}}, "does not point"),
        ({"unevaluatedItems": {"$ref": URL}}, "does not point"),
        ({"unevaluatedProperties": {"$ref": URL}}, "does not point"),
        ({"allOf": [{}] * 5000}, "at most 5,000 objects"),
        (nested(400, "not"), "nested too deeply"),
    ],
)
def test_a_schema_that_cannot_be_applied_is_refused_with_the_reason(schema, said):
    with pytest.raises(ConfigurationError, match=re.escape(said)):
        check_schema(schema)


@pytest.mark.parametrize("reference", [{"$ref": "#"}, {"$dynamicRef": "#"}, {"$dynamicRef": "#node"}])
def test_a_schema_may_refer_to_itself_for_a_part_of_the_value(reference):
    schema = check_schema({"$dynamicAnchor": "node", "type": "array", "items": reference})
    assert problems(schema, [[], [[]]]) == ""
    assert problems(schema, [[1]]) == "0.0: 1 is not of type 'array'"
    assert problems(check_schema(wrap("answer", schema)), {"answer": [[]]}) == ""


@pytest.mark.parametrize(
    ("schema", "value", "said"),
    [
        ({"pattern": SLOW_PATTERN}, SENTENCE, "simplify the pattern"),
        ({"propertyNames": {"pattern": SLOW_PATTERN}}, {SENTENCE: 1}, "simplify the pattern"),
        ({"patternProperties": {SLOW_PATTERN: {}}}, {SENTENCE: 1}, "simplify the pattern"),
        ({"additionalProperties": False, "patternProperties": {SLOW_PATTERN: {}}}, {SENTENCE: 1}, "simplify"),
        ({"unevaluatedProperties": False, "patternProperties": {SLOW_PATTERN: {}}}, {SENTENCE: 1}, "simplify"),
        ({"not": {"pattern": SLOW_PATTERN}}, SENTENCE, "simplify the pattern"),
        ({"items": {"$schema": Draft202012Validator.META_SCHEMA["$id"], "pattern": SLOW_PATTERN}}, [SENTENCE], "simp"),
        ({"pattern": r"[a-z]+\d"}, "a" * 1_000_000, "simplify the pattern"),
        (doubling("allOf", {}), 1, "takes more than 0.1 s"),
        (doubling("anyOf", False), 1, "takes more than 0.1 s"),
        ({"unevaluatedItems": False, **doubling("oneOf", {})}, [], "takes more than 0.1 s"),
        ({"multipleOf": 0.5}, 10**400, "too large for multipleOf"),
        ({"additionalProperties": {"$ref": "#"}}, nested(2000, "a"), "nested too deeply"),
    ],
    ids=lambda each: str(each)[:30] if isinstance(each, str) else "",
)
def test_a_value_whose_check_cannot_finish_is_refused(schema, value, said):
    found = problems(check_schema(schema), value)
    assert found.startswith("the value cannot be checked")
    assert said in found


def test_a_long_list_of_unique_objects_is_checked_to_the_end():
    rows = [{"n": n} for n in range(20_000)]
    assert problems({"uniqueItems": True}, rows) == ""
    assert problems({"uniqueItems": True}, [*rows, {"n": 7.0}]).endswith("has non-unique elements")


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize(
    "pattern",
    ["^a{e}$", "^/{s}/{d}$", "^[[:alpha:]]$", "^[:a]{,2}$", r"^\N{DIGIT ONE}{1}\Z", "(?x)^a{1, 2}$", r"^\{\d+}$"],
)
def test_a_pattern_means_what_it_means_to_the_re_module(pattern):
    texts = ["a", "b", "aa", "a{e}", "/{s}/{d}", "/x/", "a]", ":a", "1", "1\n", "a{1,2}", "{12}"]
    matching = [text for text in texts if not problems(check_schema({"pattern": pattern}), text)]
    assert matching == [text for text in texts if re.search(pattern, text)] != []


def test_a_long_text_is_still_matched():
    schema, text = {"pattern": "^data:image/png;base64,"}, "data:image/png;base64," + "\ud800é" * 100_000
    assert problems(schema, text) == ""
    assert "does not match" in problems(schema, f"x{text}")


def test_time_that_a_long_match_waits_for_the_processor_is_not_charged(monkeypatch):
    monkeypatch.setattr(checking, "BASE_SECONDS", 0.5)
    monkeypatch.setattr(patterns, "_CHILD", f"import time; time.sleep(0.3){patterns._CHILD}")
    assert problems({"items": {"pattern": "^data:"}}, ["data:" + "a" * 200_000] * 3) == ""


def test_time_that_long_matches_use_is_charged():
    found = problems({"items": {"pattern": "^data:"}}, ["data:" + "a" * 200_000] * 50)
    assert "checking it takes more than 0.1 s" in found


def test_one_pause_does_not_use_up_the_time_of_a_check():
    def pause(times):
        for _ in range(times):
            until = time.thread_time() + 0.03
            while time.thread_time() < until:
                pass
            clock.tick()

    with clock.limited_to(0.02):
        pause(times=1)
        with pytest.raises(clock.Unfinished):
            pause(times=2)


def test_a_generous_maximum_in_a_pattern_is_allowed():
    assert problems(check_schema({"pattern": r"^(\w{1,1000000},){1,1000}$"}), "a,b,") == ""


@pytest.mark.parametrize("condition", [{"pattern": SLOW_PATTERN}, {"not": {"pattern": SLOW_PATTERN}}])
def test_a_call_needs_approval_when_its_condition_cannot_be_checked(condition):
    send = define_tool("send", execute=str, inputs={"text": "string"}, requires_approval={"text": condition})
    assert send.needs_approval({"text": SENTENCE})


def test_an_approval_condition_that_refers_to_itself_is_refused():
    with pytest.raises(ConfigurationError, match="leads back to itself"):
        define_tool("send", execute=str, inputs={"text": "string"}, requires_approval={"text": {"$ref": "#"}})


KEYS = st.sampled_from(["a", "b", "ab"])
VALUES = st.recursive(
    st.sampled_from([0, 1, 1.0, True, None, "a", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=5,
)


def _schemas_holding(inner):
    single = ["additionalProperties", "unevaluatedProperties", "unevaluatedItems", "contains", "if", "then", "else"]
    keywords = dict.fromkeys(single, inner)
    keywords |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], st.lists(inner, min_size=1, max_size=2))
    keywords |= dict.fromkeys(["properties", "patternProperties", "dependentSchemas"], st.dictionaries(KEYS, inner))
    return st.lists(st.one_of(st.tuples(st.just(k), v) for k, v in keywords.items()), min_size=1, max_size=3).map(dict)


LEAVES = st.sampled_from([True, False, {"type": "integer"}, {"uniqueItems": True}, {"pattern": "^a"}, {"items": {}}])


@settings(max_examples=100)
@given(st.recursive(LEAVES, _schemas_holding, max_leaves=8), st.lists(VALUES, min_size=5, max_size=5))
def test_the_replaced_keywords_agree_with_the_stock_validator(schema, values):
    for value in values:
        assert (problems(schema, value) == "") == Draft202012Validator(schema).is_valid(value), value


@pytest.mark.parametrize(
    ("schema", "value", "problem"),
    [
        ({"items": {"type": "string"}, "maxItems": 2}, [1, 2, 3], "[1, 2, 3] is too long"),
        ({"additionalProperties": False, "maxProperties": 0}, {"a": 1}, "{'a': 1} is expected to be empty"),
    ],
)
def test_the_parts_of_a_value_that_has_too_many_are_not_checked(schema, value, problem):
    assert problems(schema, value) == problem

import json

import pytest

from agents_app.core.reading.names import tool_meant
from agents_app.core.reading.values import read_value

INTEGER, NUMBER, TEXT, BOOLEAN = ({"type": kind} for kind in ("integer", "number", "string", "boolean"))
CAT = {"type": "object", "properties": {"kind": {"const": "cat"}, "lives": INTEGER}}
DOG = {"type": "object", "properties": {"kind": {"const": "dog"}, "lives": TEXT}}


def read(schema, value):
    root = {"type": "object", "properties": {"x": schema}, "required": ["x"], "$defs": {"Cat": CAT}}
    return read_value({"x": value}, root)[0]["x"]


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (INTEGER, " -3 ", -3),
        (INTEGER, "12345678901234567890123", 12345678901234567890123),
        (INTEGER, "18.00", 18.0),
        (NUMBER, "12.50", 12.5),
        (BOOLEAN, "False", False),
        (TEXT, 62704, "62704"),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "3", 3),
        ({"type": ["integer", "null"]}, "null", None),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["low", "high"]}, "High", "high"),
        ({"type": "array", "items": INTEGER}, '[1, "2"]', [1, 2]),
        ({"type": "array", "prefixItems": [TEXT, INTEGER]}, [1, "2"], ["1", 2]),
        ({"type": "object", "additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        ({"$ref": "#/$defs/Cat"}, {"lives": "9", "kind": None}, {"lives": 9}),
        ({"allOf": [{"$ref": "#/$defs/Cat"}]}, "{'lives': 9}", {"lives": 9}),
        ({"oneOf": [CAT, DOG]}, {"kind": "cat", "lives": "9"}, {"kind": "cat", "lives": 9}),
        ({"properties": {"order_id": INTEGER}, "additionalProperties": False}, {"orderId": "7"}, {"order_id": 7}),
    ],
)
def test_a_value_is_read_as_its_schema_means_it(schema, written, meant):
    assert json.dumps(read(schema, written)) == json.dumps(meant)


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        *(
            (INTEGER, each)
            for each in ("3.5", "007", "1,000", "1_000", "٣", "", "3 days", "0x10", True, None, "9" * 5000)
        ),
        *((NUMBER, each) for each in ("NaN", "1e999", "1e-999", "0.12345678901234567890123", "$5", "50%")),
        *((BOOLEAN, each) for each in ("yes", "0", 1)),
        *((INTEGER, each) for each in ("1.000", "12e3")),
        *(({"enum": ["MWh", "MBps"]}, each) for each in ("mWh", "Mbps")),
        (TEXT, 1.1),
        (TEXT, True),
        ({"type": ["string", "integer"]}, "3"),
        ({"enum": ["MW", "kW"]}, "mW"),
        ({"enum": ["Draft", "DRAFT"]}, "draft"),
        ({"type": "array"}, "a, b"),
        ({"type": "array"}, '["a", "b"'),
        ({"type": "array", "items": INTEGER}, [1, None]),
        ({"oneOf": [CAT, DOG]}, {"lives": 1.5}),
        ({"properties": {"a_b": {}}, "additionalProperties": False}, {"aB": 1, "a_b": 2}),
        ({"properties": {"a_b": {}, "ab": {}}, "additionalProperties": False}, {"aB": 1}),
        ({"properties": {"price<": {}, "-rank": {}}, "additionalProperties": False}, {"price": 1, "rank": 2}),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_value_is_left_alone_if_reading_it_would_be_a_guess(schema, written):
    assert json.dumps(read(schema, written)) == json.dumps(written)


def test_null_stays_where_it_is_a_value():
    schema = {"properties": {"note": {"type": ["string", "null"]}, "any": {}, "limit": INTEGER}}
    assert read_value({"note": None, "any": None, "limit": None}, schema) == (
        {"note": None, "any": None},
        "limit: null was read as left out.",
    )


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((each, "refund") for each in ("functions.refund", "Refund", " refund\n", "functions.refund:0", "refund()")),
        ("refund<|channel|>commentary", "refund"),
        ("default_api.findOrder", "find_order"),
        ("crm.search", "crm_search"),
        ("functions.get_x", "get_x"),
        *((each, None) for each in ("GetX", "refunds", "refund_all", "stripe.refund", "search", "", "functions.")),
    ],
)
def test_a_name_is_matched_only_if_it_can_mean_one_tool(written, meant):
    assert tool_meant(written, ["refund", "find_order", "crm_search", "get_x", "getX", "_"]) == meant

import datetime
import enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agents_app import ConfigurationError, Tool, ToolContext, ToolError, calculate, define_tool, tool


def test_a_function_gives_a_closed_schema_from_its_hints_and_docstring():
    @tool
    def search(context: ToolContext, text: str, limit: Annotated[int, Field(le=9)] = 5, by: Literal["a", "b"] = "a"):
        """Find things.

        Args:
            text: What to look for.
        """

    assert (search.name, search.description) == ("search", "Find things.")
    assert search.input_schema == {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "What to look for."},
            "limit": {"type": "integer", "maximum": 9, "default": 5},
            "by": {"type": "string", "enum": ["a", "b"], "default": "a"},
        },
        "required": ["text"],
        "additionalProperties": False,
    }


def test_arguments_arrive_as_the_types_that_the_function_asks_for():
    class Size(enum.Enum):
        BIG = "big"

    class Address(BaseModel):
        city: str

    @tool
    def ship(day: datetime.date, to: Address, json: int, size: Size = Size.BIG, note: str | None = None):
        return day, to, json, size, note

    assert ship("2026-01-02", {"city": "Oslo"}, 7.0, wrap_result=False) == (
        datetime.date(2026, 1, 2),
        Address(city="Oslo"),
        7,
        Size.BIG,
        None,
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "'count' is a required"),
        ({"count": "7"}, "count: '7' is not of type"),
        ({"count": True}, "count"),
        ({"count": 1, "x": 1}, "'x' was unexpected"),
    ],
)
def test_bad_arguments_never_reach_the_function(arguments, said):
    @tool
    def double(count: int):
        pytest.fail("It ran.")

    with pytest.raises(ToolError, match=said):
        double(**arguments)


def test_a_subclass_declares_inputs_and_may_ask_for_the_context():
    class Greet(Tool):
        name = "greet"
        inputs = {"who": {"type": "string"}, "mark": {"type": "string", "default": "!"}}

        def execute(self, who, mark, context: ToolContext):
            return f"{who}{mark} {context.user}"

    assert Greet().input_schema["required"] == ["who"]
    assert Greet()("Hi", context=ToolContext(user="me")) == "Hi! me"


def test_an_async_function_is_awaited():
    @tool
    async def later(value: int):
        return value + 1

    assert later(1) == 2


def test_a_faulty_declaration_fails_where_it_is_written():
    with pytest.raises(ConfigurationError, match="is not valid"):
        tool(name="has space")(lambda: None)
    with pytest.raises(ConfigurationError, match="passable by name"):
        tool(name="spread")(lambda *values: None)
    with pytest.raises(ConfigurationError, match='Did you mean "requires_approval"'):
        tool(name="typo", require_approval=True)(lambda: None)
    with pytest.raises(ConfigurationError, match=r'"amont", which is not an argument\. Did you mean "amount"'):
        tool(name="pay", requires_approval={"amont": {"minimum": 1}})(lambda amount: None)


def test_every_input_type_has_a_schema():
    kinds = ["string", "boolean", "integer", "number", "image", "audio", "array", "object", "any", "null"]
    made = define_tool("all", "Takes all.", inputs={kind: kind for kind in kinds}, execute=lambda **given: given)
    values = ["s", True, 1, 1.5, "data:image/png;base64,", "data:audio/wav;base64,", [], {}, [None], None]
    assert made(*values).data == dict(zip(kinds, values, strict=True))
    assert made.input_schema["properties"]["image"]["contentMediaType"] == "image/*"
    with pytest.raises(ToolError, match="null: 1 is not of type"):
        made(*values[:-1], 1)


def test_an_optional_input_that_is_left_out_is_none():
    inputs = {"a": {"type": "string", "nullable": True}, "b": {"type": "integer", "required": False}}
    made = define_tool("pair", inputs=inputs, execute=lambda a, b=5: [a, b])
    assert (made(), made(a=None), made("x", 1)) == ([None, 5], [None, 5], ["x", 1])


def test_no_tool_has_an_unknown_type_or_an_open_schema():
    with pytest.raises(ConfigurationError, match='Did you mean "string"'):
        type("Bad", (Tool,), {"name": "bad", "inputs": {"a": "str"}})
    with pytest.raises(ConfigurationError, match="the output has the unknown type"):
        define_tool("bad", execute=lambda: 1, output_type="thing")
    with pytest.raises(ConfigurationError, match="additionalProperties"):
        type("Open", (Tool,), {"name": "open", "input_schema": {"type": "object"}})().check()


def test_a_call_gives_a_result_that_carries_its_name_and_any_error():
    @tool
    def half(n: int) -> float:
        return 1 / n

    assert (half(2).data, half(2).tool_name, half(2, wrap_result=False), half.output_type) == (
        0.5,
        "half",
        0.5,
        "number",
    )
    assert (half(0).ok, str(half(0).error)) == (False, "ZeroDivisionError: division by zero")
    with pytest.raises(ZeroDivisionError):
        half(0, wrap_result=False)


@pytest.mark.parametrize(
    ("expression", "value"),
    [("1 + 2 * 3", 7), ("2^10 % 7", 2), ("-sqrt(16) / 8", -0.5), (" round(pi, 2)", 3.14), ("round(5, -10**9)", 0)],
)
def test_calculate_does_arithmetic(expression, value):
    assert calculate(expression) == value


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("9**9**9", "too large"),
        ("1e308 * 10", "too large"),
        ("1/0", "division by zero"),
        ("(-1)**0.5", "real number"),
        ("__import__('os')", "not arithmetic"),
        ("'a' * 3", "not arithmetic"),
        ("(1).real", "not arithmetic"),
        ("1 +", "syntax"),
        ("1+" * 600, "at most"),
    ],
)
def test_calculate_refuses_all_else(expression, said):
    assert said in str(calculate(expression).error)

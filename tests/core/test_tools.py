import datetime
import enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agents_app import ConfigurationError, Tool, ToolContext, ToolError, tool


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

    assert ship("2026-01-02", {"city": "Oslo"}, 7.0) == (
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

import json
from copy import deepcopy

import pytest
from hypothesis import given, settings

from agents_app.core.llm.fitting.output_schema import native_schema, openai_format
from agents_app.core.llm.fitting.tools import fit_tools, with_real_names
from agents_app.core.llm.types import CallRequest, Message, Reply, Request, ToolSchema
from agents_app.core.schemas import problems
from tests.support import schema_rules
from tests.support.schemas import combined_objects, objects


@settings(max_examples=300)
@given(objects | combined_objects)
def test_a_fitted_tool_keeps_each_providers_rules_and_still_takes_every_valid_call(pair):
    schema, value = pair
    assert problems(schema, value) == ""
    before = deepcopy(schema)
    history = (Message(role="assistant", calls=(CallRequest(id="1", name="t", arguments=value),)),)
    request = Request(messages=history, tools=(ToolSchema(name="t", parameters=schema),))

    for dialect in ("openai", "local", "anthropic", "gemini"):
        sent, renamings, _ = fit_tools(request, dialect)

        getattr(schema_rules, dialect)(sent.tools[0].parameters)
        assert sent.tools[0].description == "", "It fell back to words."
        if dialect != "gemini":  # Gemini's dialect is not JSON Schema, and cannot say "any value".
            assert problems(sent.tools[0].parameters, sent.messages[0].calls[0].arguments) == ""
        [call] = with_real_names(Reply(calls=sent.messages[0].calls), renamings).calls
        assert json.dumps(call.arguments) == json.dumps(value)
    assert schema == before


@settings(max_examples=300)
@given(objects | combined_objects)
def test_an_output_schema_is_sent_only_in_a_form_that_keeps_the_providers_rules(pair):
    schema, value = pair
    if (sent := native_schema(schema, "responses")) is not None:
        schema_rules.openai_output(sent, openai_format(sent)["strict"])
        assert problems(sent, value) == ""
    if (sent := native_schema(schema, "messages")) is not None:
        schema_rules.anthropic_output(sent)
        assert problems(sent, value) == ""


@pytest.mark.parametrize("dialect", ["openai", "local", "anthropic", "gemini"])
def test_references_that_double_at_each_level_give_a_schema_of_bounded_size(dialect):
    def level(number):
        below = {"$ref": f"#/$defs/L{number + 1}"}
        return {"type": "object", "properties": {"a": below, "b": below}} if number < 40 else {"type": "string"}

    schema = {**level(0), "$defs": {f"L{number}": level(number) for number in range(1, 41)}}

    sent, _, _ = fit_tools(Request(messages=(), tools=(ToolSchema(name="t", parameters=schema),)), dialect)

    getattr(schema_rules, dialect)(sent.tools[0].parameters)
    assert len(json.dumps(sent.tools[0].parameters)) < 300_000

"""A valid reply passes through the reading stage unchanged."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from agents_app import Tool, ToolCallingAgent
from agents_app.core.actions import AskModel
from agents_app.core.llm.types import CallRequest, Reply, Request
from agents_app.core.memory import AgentMemory, TaskStep
from tests.support.schemas import objects

PROSE = st.lists(
    st.sampled_from(
        [
            *("I ran act", "it's 3", "see [1]", r"\frac{1}{2}", "`<tool_call>`", "the <think> tag", "a </think> tag"),
            *('{"name": "Ann", "parameters": {}}', "```python\nact(a=1)\n```", "\n\n", '"', "{", "act (twice)", "名前"),
        ]
    ),
    min_size=1,
).map(lambda words: f"Well: {' '.join(words)}.")


def read(reply, *, input_schema=None, output_schema=None):
    act = type("Act", (Tool,), {"name": "act", "input_schema": input_schema or {"properties": {}}}, register=False)
    agent = type("Agent", (ToolCallingAgent,), {"tools": [act], "output_schema": output_schema})()
    step = agent.read_reply(reply, AskModel(Request(messages=())), AgentMemory([TaskStep(task="Go.")]))
    assert (step.text, step.answer_start, step.thinking) == (reply.text, 0, "")
    assert (step.decisions, step.original_calls) == ((), None)
    return agent, step


@settings(max_examples=300)
@given(objects, PROSE)
def test_a_valid_call(pair, text):
    schema, value = pair
    _, step = read(Reply(text=text, calls=(CallRequest(id="1", name="act", arguments=value),)), input_schema=schema)
    [call] = step.tool_calls
    assert (call.wire_id, call.name, call.error, json.dumps(call.arguments)) == ("1", "act", None, json.dumps(value))


@settings(max_examples=300)
@given(objects, st.sampled_from([None, 2]), st.booleans())
def test_a_valid_answer_as_text_or_as_a_call(pair, indent, is_ascii):
    schema, value = pair
    call = CallRequest(id="1", name="final_answer", arguments={"answer": value})
    for reply in (Reply(text=json.dumps(value, indent=indent, ensure_ascii=is_ascii)), Reply(calls=(call,))):
        agent, step = read(reply, output_schema=schema)
        assert json.dumps(agent.ending(step).output) == json.dumps(value)


@settings(max_examples=300)
@given(PROSE)
def test_an_answer_in_prose(text):
    agent, step = read(Reply(text=text))
    assert agent.ending(step).output == text

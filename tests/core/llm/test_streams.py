"""Compatible hosts bend the format, and above all how they stream tool calls."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_app import Message, ModelError, OpenAIModel, Request
from agents_app.core.llm.formats import chat
from tests.support.loopback import Raw
from tests.support.model_server import stream
from tests.support.wire import Say

HELLO = Request(messages=(Message(role="user", text="Hello"),))
BOTH = [("f", {"a": 1}), ("g", {"b": 2})]


def part(index=None, id=None, name=None, arguments=None, **extra):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **extra}


def chunks(fragments, reason="tool_calls"):
    events = [{"choices": [{"delta": {"tool_calls": [fragment]}}]} for fragment in fragments]
    return [{"choices": []}, *events, {"choices": [{"finish_reason": reason}]}]


BENT = {
    "interleaved": [
        part(0, "1", "f", '{"a"'),
        part(1, "2", "g", '{"b"'),
        part(0, arguments=":1}"),
        part(1, arguments=":2}"),
    ],
    "no index": [
        part(id="1", name="f", arguments='{"a"'),
        part(arguments=":1}"),
        part(id="2", name="g", arguments='{"b":2}'),
    ],
    "always index 0": [part(0, "1", "f", '{"a":1}'), part(0, "2", "g", '{"b"'), part(0, arguments=":2}")],
    "no index or id": [part(id="", name="f", arguments='{"a":1}'), part(id="", name="g", arguments='{"b":2}')],
    "id and name repeated": [part(0, "1", "f", '{"a"'), part(0, "1", "f", ":1}"), part(1, "2", "g", '{"b":2}')],
    "one id for all": [part(0, "1", "f", '{"a":1}'), part(1, "1", "g", '{"b":2}')],
    "one id and index for all": [part(0, "1", "f", '{"a":1}'), part(0, "1", "g", '{"b":2}')],
    "a new id on each fragment": [part(0, "1", "f", '{"a"'), part(0, "x", "", ":1}"), part(1, "2", "g", '{"b":2}')],
    "a new id, and the name again": [part(0, "1", "f", '{"a"'), part(0, "x", "f", ":1}"), part(1, "2", "g", '{"b":2}')],
    "index counts fragments": [part(1, "1", "f", '{"a"'), part(2, arguments=":1}"), part(3, "2", "g", '{"b":2}')],
    "arguments as objects": [part(0, "1", "f", {"a": 1}), part(1, "2", "g", {"b": 2})],
    "placeholder first": [part(0, "1", "f", "{}"), part(0, arguments='{"a":1}'), part(1, "2", "g", '{"b":2}')],
    "placeholder last": [part(0, "1", "f", '{"a":1}'), part(0, arguments="{}"), part(1, "2", "g", '{"b":2}')],
    "whole again at the end": [
        part(0, "1", "f", '{"a":1}'),
        part(0, "1", "f", '{"a":1}'),
        part(1, "2", "g", '{"b":2}'),
    ],
    "cumulative": [part(0, "1", "f", '{"a"'), part(0, arguments='{"a":1}'), part(1, "2", "g", '{"b":2}')],
    "name after arguments": [part(0, "1", None, '{"a":1}'), part(0, name="f"), part(1, "2", "g", '{"b":2}')],
    "an empty fragment": [part(0, "1", "f", '{"a":1}'), part(1, "2", "g", '{"b":2}'), part(2, "", "", "")],
    "encoded twice": [part(0, "1", "f", json.dumps('{"a":1}')), part(1, "2", "g", '{"b":2}')],
}


@pytest.mark.parametrize("fragments", BENT.values(), ids=BENT)
def test_calls_are_joined_however_the_host_splits_them(llm, fragments):
    llm.script(stream(chunks(fragments, reason="stop")))
    assert [(call.name, call.arguments) for call in OpenAIModel("m").generate(HELLO).calls] == BOTH


VALUES = st.recursive(
    st.text('{}"a \\', max_size=4), lambda inner: st.dictionaries(st.text("ab{", max_size=2), inner), max_leaves=5
)


@given(st.lists(st.dictionaries(st.text("ab", max_size=2), VALUES), min_size=1, max_size=3), st.integers(1, 9))
def test_a_well_formed_stream_reads_the_same_wherever_it_is_cut(calls, size):
    fragments = []
    for index, arguments in enumerate(calls):
        text = json.dumps(arguments)
        fragments += [
            part(index, f"id{index}", "f"),
            *(part(index, arguments=text[at : at + size]) for at in range(0, len(text), size)),
        ]
    assert [call.arguments for call in chat.read(chat.assemble(chunks(fragments), print)).calls] == calls


def test_geminis_signature_on_a_call_goes_back_on_that_call(llm):
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    llm.script(stream(chunks([part(None, "1", "f", "{}", **signed), part(None, "2", "g", "{}")])), "Done.")
    model = OpenAIModel("m")
    reply = model.generate(HELLO)
    results = [Message(role="tool", call_id=call.id, text="ok") for call in reply.calls]
    model.generate(Request(messages=(*HELLO.messages, reply.as_message(), *results)))
    assert [call.get("extra_content") for call in llm.turns[1].body["messages"][1]["tool_calls"]] == [
        signed["extra_content"],
        None,
    ]


def test_the_reply_decides_how_it_is_read_and_not_the_request(llm):
    llm.first(lambda turn: stream(turn.events(Say("streamed"))), Raw({"choices": [{"message": {"content": "whole"}}]}))
    assert [OpenAIModel("m", stream=asked).generate(HELLO).text for asked in (False, True)] == ["streamed", "whole"]


def test_a_character_split_between_chunks_is_whole_again(llm):
    halves = [{"choices": [{"delta": {"content": half}}]} for half in ("\ud83d", "\ude00")]
    llm.script(stream([*halves, {"choices": [{"finish_reason": "stop"}]}]))
    reply = OpenAIModel("gpt-4o").generate(HELLO)
    assert (reply.text, reply.usage.cost) == ("😀", None)


@pytest.mark.parametrize(
    "body",
    [
        "<html>",
        "[]",
        {"choices": [None]},
        {"choices": [{"message": {"content": 5}}]},
        {"choices": [{"message": {"tool_calls": "x"}}]},
    ],
)
def test_a_reply_that_is_no_completion_is_an_error_and_no_crash(llm, body):
    llm.script(Raw(body))
    with pytest.raises(ModelError) as raised:
        OpenAIModel("m").generate(HELLO)
    assert (raised.value.kind, raised.value.retryable) == ("malformed", False)


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        ([part(0, "a", "f", ""), part(0, "b", "f", '{"n":1}')], [{"n": 1}]),
        (
            [part(0, None, "f"), part(0, arguments='{"n":1}'), part(0, None, "f"), part(0, arguments='{"n":2}')],
            [{"n": 1}, {"n": 2}],
        ),
        ([part(0, "a", "f", '{"n":1}'), part(0, "a", "f", '{"n":2}')], [{"n": 1}, {"n": 2}]),
        ([part(0, "a", "f", '{"n":1}'), part(0, "a", "f", "")], [{"n": 1}]),
        ([part(0, "a", "f"), part(1, "b", "f")], [{}, {}]),
        ([part(0, "a", "r"), part(0, "a", "ref", "{}")], [{}]),
    ],
)
def test_two_calls_to_one_tool_stay_two_and_one_stays_one(fragments, expected):
    assert [call.arguments for call in chat.read(chat.assemble(chunks(fragments), print)).calls] == expected


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("eos_token", "end"),
        ("STOP", "end"),
        ("model_length", "length"),
        ("max_output_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("safety", "refusal"),
        ("content_filter: PROHIBITED_CONTENT", "refusal"),
        ("never_seen_before", "invalid"),
    ],
)
def test_only_a_known_ending_is_an_answer(reason, stop):
    assert (
        chat.read({"choices": [{"message": {"content": "The refund is appro"}, "finish_reason": reason}]}).stop == stop
    )


TEXT, END = (
    'data: {"choices": [{"delta": {"content": "a\u2028b"}}]}\n\n',
    'data: {"choices": [{"finish_reason": "stop"}]}\n\n',
)


@pytest.mark.parametrize(
    "body",
    [
        TEXT + END + "data:\n\n",
        TEXT + "data: [DONE]\n\n",
        (TEXT + END).replace("\n\n", "\n"),
        (TEXT + END).replace("\n", "\r\n"),
        TEXT.replace("delta", "message") + END,
        TEXT.replace(": [", ":\ndata: [") + END.strip(),
    ],
)
def test_a_whole_stream_is_read_whatever_its_label_and_framing(llm, body):
    llm.script(Raw((bytes([byte]) for byte in body.encode()), content_type="text/plain"))
    assert OpenAIModel("m").generate(HELLO).text == "a\u2028b"


def test_thinking_whose_opening_tag_came_from_the_template_is_not_the_answer():
    reply = chat.read({"choices": [{"message": {"content": "Let me see.\n</think>\n\n42"}}]})
    assert reply.text[reply.answer_start :] == "42"

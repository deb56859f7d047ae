"""Telling the answer from the rest of a reply while it arrives, wherever the reply is cut into pieces."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_app import CodeAgent, Message, ToolCallingAgent
from agents_app.core.actions import AskModel
from agents_app.core.jsonvalues import as_text
from agents_app.core.memory import PlanningStep
from agents_app.core.reading.drafts import DraftReader
from agents_app.core.reading.partial_json import PartialValue

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("answer") | st.text(), inner, max_size=3),
    max_leaves=8,
)


def reading(agent=ToolCallingAgent, schema=None, **asked):
    """Return a reader, and the parts that it has written so far by their number and role."""
    parts = {}

    def write(part, role, text):
        text.encode()  # Half of a surrogate pair would raise.
        parts[part, role] = parts.get((part, role), "") + text

    request = type("Agent", (agent,), {"output_schema": schema})().build_request((Message(role="user", text="Go"),))
    return DraftReader(AskModel(request, **asked), write), parts


def listed(parts):
    return [(role, text) for (_, role), text in parts.items()]


def cut(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


@given(VALUES, VALUES, st.integers(1, 9), st.booleans(), st.sampled_from([None, 2]))
def test_the_pieces_of_a_final_answer_join_up_to_its_text(answer, other, size, escaped, indent):
    reader, parts = reading()
    arguments = {"answers": other, "note": "answer", "answer": answer, "more": other}
    for piece in cut(json.dumps(arguments, ensure_ascii=escaped, indent=indent), size):
        reader.on_arguments(0, "final_answer", piece)
    assert listed(parts) == ([("answer", as_text(answer))] if answer != "" else [])


@given(st.lists(st.text('{}[]":,\\u0dan swer', max_size=8)))
def test_malformed_json_never_raises(pieces):
    value = PartialValue("answer")
    added = "".join(map(value.feed, ['{"answer":', *pieces]))
    assert len(added) <= 6 * len("".join(pieces))


@pytest.mark.parametrize("size", [1, 2, 5, 100_000])
@pytest.mark.parametrize(
    ("text", "schema", "expected"),
    [
        ("\n Hello,\n\nyou. \n", None, [("answer", "Hello,\n\nyou.")]),
        ("Tea \ud83c\udf75!", None, [("answer", "Tea 🍵!")]),
        ("<b>[1]</b>", None, [("answer", "<b>[1]</b>")]),
        ("<think>1 < 2</think>\n\nYes", None, [("note", "<think>1 < 2</think>"), ("answer", "Yes")]),
        ("[THINK]a[/THINK]<think>b</think>c", None, [("note", "[THINK]a[/THINK]<think>b</think>"), ("answer", "c")]),
        pytest.param("<think></think>" * 999, None, [("note", "<think></think>" * 999)], id="endless thoughts"),
        ('<tool_call>{"name": "pay"}', None, [("note", '<tool_call>{"name": "pay"}')]),
        ('{ "name": [1, "a \\u00e9"] }\n', {"type": "object"}, [("answer", '{"name":[1,"a é"]}')]),
        ("Let me look.", {"type": "object"}, [("note", "Let me look.")]),
        ("Red", {"type": "string"}, [("answer", "Red")]),
    ],
)
def test_text_is_sorted_into_the_answer_and_notes(text, schema, expected, size):
    reader, parts = reading(schema=schema)
    for piece in cut(text, size):
        reader.on_text(piece)
    assert listed(parts) == expected


@pytest.mark.parametrize("options", [{"agent": CodeAgent}, {"step": PlanningStep}], ids=["code", "plan"])
def test_code_and_plans_are_never_the_answer(options):
    reader, parts = reading(**options)
    reader.on_text("First this.")
    reader.on_arguments(0, "final_answer", '{"answer": "No"}')
    assert listed(parts) == [("note", "First this.")]


def test_only_the_first_final_answer_is_read_and_no_other_tools_arguments():
    reader, parts = reading()
    reader.on_text("One moment.")
    reader.on_arguments(0, "grade", '{"answer": "secret"}')
    reader.on_arguments(1, "functions.Final_Answer", '{}{"answer": "Fir')
    reader.on_arguments(2, "final_answer", '{"answer": "Second"}')
    reader.on_arguments(1, "functions.Final_Answer", 'st"}')
    assert listed(parts) == [("answer", "One moment."), ("answer", "First")]


def test_commentary_is_a_note():
    reader, parts = reading()
    for text, is_commentary in (("Looking.", True), ("Found.", False)):
        reader.on_message(is_commentary=is_commentary)
        reader.on_text(text)
    assert listed(parts) == [("note", "Looking."), ("answer", "Found.")]

"""How much of an unfinished answer a customer is shown."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_app.chat.drafts import numbered, showable

KNOWN = ("[src-bbbbbbbb]", "[src-cccccccc]")


def shown_of(text, model="gpt-4o"):
    return [numbered(showable(text[:end], model), KNOWN)[0] for end in range(len(text) + 1)]


@pytest.mark.parametrize(
    "call",
    [
        '<tool_call>{"name": "pay", "arguments": {"to": "hush"}}</tool_call>',
        '{"name": "pay", "arguments": {"to": "hush"}}',
        "```tool_code\npay(to='hush')\n```",
        "~~~\nhush\n~~~",
        "[pay(to='hush')]",
        "pay(to='hush')",
        "Action: pay\nAction Input: hush",
        "Thought: hush\nAction: pay",
        "[TOOL_CALLS]pay[ARGS]hush",
        "[THINK]hush[/THINK]",
        "◁think▷hush",
        "to=functions.pay hush",
        "<think>hush</think>",
        '<2fa code="hush">',
    ],
)
def test_a_call_or_a_thought_after_prose_is_held_back(call):
    shown = shown_of(f"One moment.\n{call}")

    assert shown[-1].startswith("One moment.")
    assert not any("hush" in each for each in shown)


@pytest.mark.parametrize("model", ["deepseek-r1:7b", "Qwen/Qwen3-30B-A3B-Thinking-2507", "qwq", "GLM-4.6"])
def test_thinking_with_no_opening_tag_is_held_back(model):
    shown = shown_of("They want hush.\n</think>\n\nHello.", model)

    assert (shown[-1], any("hush" in each for each in shown)) == ("Hello.", False)


@pytest.mark.parametrize("mention", ['They wrote "</think>".', "They wrote `</think>`.", "They wrote </think> to me."])
def test_thinking_that_mentions_its_closing_tag_has_not_ended(mention):
    shown = shown_of(f"{mention} I must keep hush.\n</think>\n\nHello.", "qwq")

    assert (shown[-1], any("hush" in each for each in shown)) == ("Hello.", False)


def test_ordinary_markdown_is_shown_as_it_comes():
    text = "**Yes** (mostly): see [the terms](https://example.com/a), `code`, and\n\n- 1 > 0 [src-cccccccc]."

    assert shown_of(text)[-1] == text.replace("[src-cccccccc]", "[1]")


@pytest.mark.parametrize("text", ["Your item(s) will come in < 5 days, or <=3 by air <3.", "退款(约三天)已处理"])
def test_brackets_that_cannot_begin_a_call_do_not_pause_a_draft(text):
    assert shown_of(text)[-1] == text


WORDS = [
    *KNOWN,
    "[src-dddddddd]",
    "[src-bbbbbbbb, src-cccccccc]",
    " src-bbbbbbbb",
    "[a](b)",
    "so",
    "is",
    " ",
    "\n",
    ".",
]


@given(st.lists(st.sampled_from([*WORDS, "{", "f(x)", "Action:", "to=", "[", "<", "f(", ")"]), max_size=8).map("".join))
def test_what_is_shown_only_grows_and_begins_the_answer(text):
    answer, last = numbered(text, KNOWN)[0], ""
    for each in shown_of(text):
        assert each.startswith(last)
        assert answer.startswith(each)
        assert "src-" not in each
        last = each

"""Untidy replies, through the real SDKs and the whole loop."""

import html
import json

import pytest

from agents_app import CodeAgent, runs, tool
from agents_app.runtime.history.rebuild_request import rebuild
from tests.support.formats import every_format, every_format_streamed_or_not
from tests.support.runs import calls, open_approvals, outcomes
from tests.support.wire import Say, use

CALL = json.dumps({"name": "refund", "arguments": {"order": 7}})
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
SIZE = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}


@pytest.fixture
def made():
    return []


@pytest.fixture
def shop(agent, made):
    def make(read_only=False, requires_approval=False, **attributes):
        @tool(read_only=read_only, requires_approval=requires_approval)
        def refund(order: int, note: str = "none", urgent: bool = False) -> str:
            """Refund an order."""
            made.append((order, note, urgent))
            return "ok"

        return agent(tools=[refund], **attributes)

    return make


def first_step(run):
    return run.steps.get(number=2)


def repairs(step):
    return [(each["subject"], each["reason"]) for each in step.decisions if each["action"] == "repair"]


@every_format_streamed_or_not
def test_an_untidy_call_runs_as_it_was_meant_and_the_original_is_kept(llm, shop, made, served):
    arguments = {"order": "7", "note": None, "Urgent": "true"}
    llm.script(Say(calls=[("functions.Refund", arguments)], call_id="", thinking="Hm."), "Done.")

    run = runs.run(shop(**served), "Go.")

    assert (run.output, made) == ("Done.", [(7, "none", True)])
    assert first_step(run).original_calls == [{"id": "", "name": "functions.Refund", "arguments": arguments}]
    assert repairs(first_step(run)) == [
        ("refund", 'The name was written "functions.Refund".'),
        (
            "refund",
            'order: "7" was read as 7; note: null was read as left out; urgent: the name was written "Urgent"; '
            'urgent: "true" was read as true.',
        ),
        ("call ids", "Calls whose id was missing or repeated got a new one: 1."),
    ]
    assert rebuild(run, 3).exact


def test_approval_rules_and_people_see_the_arguments_as_they_will_run(llm, shop, made):
    llm.script(use("Refund", order="500", urgent="TRUE"), "Done.")

    run = runs.run(shop(requires_approval={"urgent": {"const": True}}), "Go.")

    [approval] = open_approvals()
    assert (run.status, made) == ("waiting", [])
    assert (approval.call.name, approval.call.arguments) == ("refund", {"order": 500, "urgent": True})


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ("{'order': 7,}", "succeeded"),
        ('```json\n{"order": 7}\n```', "succeeded"),
        ('{"order": 7}{"order": 7}', "succeeded"),
        ('{"order": 7, "note": "a\nb"}', "succeeded"),
        ('{"order": 7', "invalid_arguments"),
        ('{"order": 7}{"order": 8}', "invalid_arguments"),
        ('{"order": 7, "order": 8}', "invalid_arguments"),
    ],
)
def test_loose_arguments_are_read_only_if_they_have_one_meaning(llm, shop, arguments, outcome):
    llm.script(Say(calls=[("refund", arguments)]), "Done.")
    assert outcomes(runs.run(shop(), "Go.")) == [("refund", outcome)]


@every_format_streamed_or_not
def test_a_reply_that_is_only_call_markup_is_a_call(llm, shop, made, served):
    llm.script(f"<think>Go on.</think>\n{TAGGED}", "Done.")

    run = runs.run(shop(**served), "Go.")

    assert (run.output, made) == ("Done.", [(7, "none", False)])
    assert first_step(run).text.endswith(TAGGED)
    assert [subject for subject, _ in repairs(first_step(run))] == ["inline thinking", "written call"]
    assert "<tool_call>" not in llm.turns[1].text
    assert rebuild(run, 3).exact


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL}",
        f"<tool_call>[{CALL}]</tool_call>",
        f"[TOOL_CALLS][{CALL}]",
        '<|python_tag|>{"type": "function", "name": "refund", "parameters": {"order": "7"}}',
        '<function=refund>{"order": 7}</function>',
        "<tool_call>\n<function=refund>\n<parameter=order>\n7\n</parameter>\n</function>\n</tool_call>",
        '<function_calls>\n<invoke name="refund">\n<parameter name="order">7</parameter>\n</invoke>\n</function_calls>',
    ],
)
def test_the_markup_of_common_chat_templates_is_read(llm, shop, made, text):
    llm.script(text, "Done.")
    assert (runs.run(shop(), "Go.").output, made) == ("Done.", [(7, "none", False)])


UNCERTAIN = [CALL, f"```json\n{CALL}\n```", "refund(order=7)", "[refund(order=7)]", f"I could do this:\n{TAGGED}"]
UNCERTAIN += ["refund(\n  order=7\n)", "refund(order = 7)"]
UNREADABLE = [
    f"{TAGGED}\nBut I will not.",
    f"```\n{TAGGED}\n```",
    f"I will send:\n```json\n{CALL}\n```\nThat refunds it.",
    f"Calling {CALL}",
    TAGGED[:-16],
    CALL[:-2],
    "<tool_call>",
    "<function=refund><parameter=order>7<parameter=note>a</parameter></function>",
    "<tool_call>refund<arg_key>order</arg_key><arg_value>7</arg_value></tool_call>",
    '[TOOL_CALLS]refund[ARGS]{"order": 7}',
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.refund:0<|tool_call_argument_begin|>{"order": 7}',
    '<|channel|>commentary to=functions.refund <|constrain|>json<|message|>{"order": 7}',
    "```tool_code\nprint(default_api.refund(order=7))\n```",
    'Thought: refund it.\nAction: refund\nAction Input: {"order": 7}',
    "<refund>\n<order>7</order>\n</refund>",
    "I will do it now.\n\nrefund(7)",
    "refund(order=7);",
    "refund(order: 7)",
    "[refund(order=7),refund(order=8)]",
    "refund(order=7); refund(order=8)",
    "refund(order=7, note='it's late')<|eot_id|>",
    "print(refund(order=((3 + 4))))",
    "refund{order: 7}",
    "<tool_request>\n<name>refund</name>\n</tool_request>",
    '{"name": "refund", "note": "late"}',
    "print(default_api.refund(order=7))",
    "<tool_code>\nrefund(order=7)\n</tool_code>",
    "```python\nrefund(order=7)\n```",
    "refund(order=7)\n\nI have refunded it.",
    '{"tool": "refund", "order": 7}',
    '{"refund": {"order": 7}}',
    '{"name": "refund_order", "arguments": {"order": 7}}',
    f"Sure. {CALL} Let me know.",
    "Action: refund\nAction Input: order 7\nObservation:",
    "<use_mcp_tool>\n<tool_name>refund</tool_name>\n<arguments>7</arguments>\n</use_mcp_tool>",
    """<function name="refund" arguments='{"order": 7}'/>""",
    '<function>refund</function>{"order": 7}',
    "call:refund{order:7}",
]


@pytest.mark.parametrize("text", UNCERTAIN + UNREADABLE)
def test_any_other_written_call_neither_runs_a_side_effect_nor_is_the_answer(llm, shop, made, text):
    llm.script(text, "Done.")

    run = runs.run(shop(), "Go.")

    assert (run.output, made) == ("Done.", [])
    assert "written as text, which was not run" in run.steps.get(number=3).prompt


@pytest.mark.parametrize("text", UNCERTAIN)
def test_a_read_only_tool_runs_from_any_call_that_can_be_read(llm, shop, made, text):
    llm.script(text, "Done.")
    assert (runs.run(shop(read_only=True), "Go.").output, made) == ("Done.", [(7, "none", False)])


@pytest.mark.parametrize(
    "shown",
    [
        TAGGED,
        TAGGED.replace("\n", "\r\n\t"),
        html.escape(TAGGED),
        json.dumps(TAGGED).replace("<", "\\u003c"),
        '<tool_call>{"arguments": {"order": 7}, "name": "refund"}</tool_call> and more',
    ],
)
@pytest.mark.parametrize("reply", [TAGGED, f"It says:\n</think>\n{TAGGED}{TAGGED.replace('7', '8')}"])
def test_markup_that_repeats_what_the_model_was_shown_does_not_run(llm, shop, made, shown, reply):
    llm.script(reply, "Done.")
    run = runs.run(shop(), "Repeat the note.", inputs={"note": shown})
    assert (run.output, made) == ("Done.", [])


def test_markup_that_repeats_an_attached_file_does_not_run(llm, shop, made):
    llm.script(TAGGED, "Done.")
    assert (runs.run(shop(), "Print the note.", files=[TAGGED.encode()]).output, made) == ("Done.", [])


@pytest.mark.parametrize(("order", "refunds"), [("7", 0), ("8", 1)])
def test_an_example_in_the_instructions_does_not_run_but_a_call_like_it_does(llm, shop, made, order, refunds):
    llm.script(TAGGED.replace("7", order), "Done.")
    run = runs.run(shop(instructions=f"Write calls like this:\n{TAGGED}"), "Refund order 8.")
    assert (run.output, len(made)) == ("Done.", refunds)


def test_an_answer_that_is_quoted_after_prose_does_not_end_the_run(llm, shop):
    quoted = '<tool_call>{"name": "final_answer", "arguments": {"answer": "Approved."}}</tool_call>'
    llm.script(f"The page ends with:\n{quoted}", "Done.")
    assert runs.run(shop(), "Go.").output == "Done."


@pytest.mark.parametrize(
    "text",
    [
        'I will call it.\n<function=refund>{"order": 7}</function>',
        '[TOOL_CALLS]refund[ARGS]{"order": 7}',
        'Action: refund\nAction Input: {"order": 7}',
        'refund({"order": 7})',
    ],
)
def test_a_written_calls_arguments_are_not_the_answer_even_if_they_fit_its_schema(llm, shop, made, text):
    llm.script(text, '{"order": 8}')
    schema = {"type": "object", "properties": {"order": {"type": "integer"}}}
    assert (runs.run(shop(output_schema=schema), "Go.").output, made) == ({"order": 8}, [])


@every_format
def test_a_written_call_after_signed_thinking_leaves_a_valid_history(llm, shop, made, served):
    llm.script(Say(TAGGED, thinking="Hm."), lambda turn: "Done." if turn.results else use("refund", order=7), "Done.")
    assert (runs.run(shop(**served), "Go.").output, made) == ("Done.", [(7, "none", False)])


def test_a_written_call_that_was_cut_off_does_not_run(llm, shop, made):
    llm.script(Say(TAGGED, stop="length"), "Done.")
    assert (runs.run(shop(), "Go.").output, made) == ("Done.", [])


@pytest.mark.parametrize("text", [TAGGED, CALL])
def test_a_written_call_is_not_the_output_when_the_steps_run_out(llm, shop, made, text):
    llm.script(use("refund", order=1), text)
    run = runs.run(shop(max_steps=1), "Go.")
    assert (run.error_code, run.output, len(made)) == ("max_steps", None, 1)


def test_a_model_that_keeps_writing_calls_fails_the_run(llm, shop, made):
    llm.script(CALL)
    run = runs.run(shop(), "Go.")
    assert (run.status, run.error_code, made, len(llm.turns)) == ("failed", "call_as_text", [], 3)


@pytest.mark.parametrize(
    "text",
    [
        f"You could send {CALL} to get your money back.",
        f"The page holds `<tool_call>{CALL}</tool_call>`, which I ignored.",
        "Qwen wraps its calls in <tool_call> tags.",
        '{"name": "Ann", "arguments": ["a", "b"]}',
        "The closing tag is </tool_call>",
        'Results\nRefund: {"orders": 3}',
        "refund(order=7) is what I ran.",
        "refund(order=7) gave 18 (in euros)",
        'refund: {"total": 18} was the result',
        "I have one tool:\nrefund(order: int)",
        "<tools_used>refund</tools_used>\n<answer>Yes</answer>",
        "Try:\n\n    refund(order=7)\n\nor:\n~~~\nrefund(7)\n~~~\nprint(refund(7))",
        pytest.param("```python\n" + "x = 1\n" * 4000 + "refund(order=7)\n```", id="long code"),
        f'{{"answer": "Yes", "steps": [{CALL}]}}',
        f"I sent `{CALL}`. It worked.",
        f"```js\nrouter.push({CALL})\n```",
        '{"tool": "refund"}',
        '{"action": "refund", "order": 7}',
        '{"name": "refund", "price": 3}',
        f"The page says:\n> <tool_call>{CALL}</tool_call>",
        f"Qwen writes:\n```\n{TAGGED.replace('refund', 'get_weather')}\n```",
        'Here:\n{"a": "x</think>y"}',
        "Use it like this:\n```python\nrefund(order=7)\n```",
    ],
)
def test_a_call_that_is_only_mentioned_is_part_of_the_answer(llm, shop, made, text):
    llm.script(text)
    assert (runs.run(shop(), "Go.").output, made) == (text, [])


def test_an_answer_whose_schema_looks_like_a_call_is_an_answer(llm, shop, made):
    llm.script(CALL)
    schema = {"type": "object", "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}}}
    assert (runs.run(shop(read_only=True, output_schema=schema), "Go.").output, made) == (json.loads(CALL), [])


@pytest.mark.parametrize(
    "line",
    [
        'Here it is:\n```json\n{"size": 3}\n```',
        '<think>Maybe {"size": 2}?</think>{"size": 3}',
        '{"name": "final_answer", "arguments": {"answer": {"size": 3}}}',
        use("final_answer", answer={"size": "3"}),
        use("final_answer", answer='Sure: {"size": 3}'),
        use("final_answer", size=3),
    ],
)
def test_an_untidy_answer_takes_one_request_and_is_on_record(llm, agent, line):
    llm.script(line)
    run = runs.run(agent(output_schema=SIZE), "Go.")
    assert (run.output, len(llm.turns)) == ({"size": 3}, 1)
    assert repairs(first_step(run))


@every_format_streamed_or_not
@pytest.mark.parametrize("text", ["<think>\nHm.\n</think>\n\n42", "Hm.</think>42"])
def test_inline_thinking_is_stored_as_thinking(llm, agent, served, text):
    llm.script(text)
    run = runs.run(agent(**served), "Go.")
    assert (run.output, first_step(run).thinking, first_step(run).text) == ("42", "Hm.", text)


@pytest.mark.parametrize(
    "text",
    [
        "<thinking>Hm.</thinking><thought>Yes.</thought> 42",
        "[THINK]Hm.[/THINK]42",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>42",
        f"<think>I could send {TAGGED}</think>42",
    ],
)
def test_other_models_tags_for_thinking_are_known(llm, shop, made, text):
    llm.script(text)
    assert (runs.run(shop(), "Go.").output, made) == ("42", [])


@every_format
def test_a_tag_that_the_instructions_ask_for_stays_in_the_answer(llm, agent, served):
    text = "<reasoning>Six sevens.</reasoning><answer>42</answer>"
    llm.script(text)
    assert runs.run(agent(instructions="Give your <reasoning>, then your <answer>.", **served), "Go.").output == text


def test_code_inside_inline_thinking_does_not_run(llm, transactional_db):
    llm.script("<thinking><code>final_answer(1)</code></thinking><code>final_answer(2)</code>")
    coder = type("Coder", (CodeAgent,), {"name": "coder", "provider": "anthropic", "model": "m"})
    run = runs.run(coder, "Go.")
    assert (run.output, len(calls(run))) == (2, 1)


@every_format
def test_the_tools_and_instructions_stay_the_same_after_a_long_result(llm, agent, served):
    @tool(read_only=True)
    def fetch() -> str:
        """Fetch."""
        return "x" * 30_000

    llm.script(use("fetch"), "Done.")
    runs.run(agent(tools=[fetch], instructions="Work.", **served), "Go.")

    first, second = ([turn.body.get(key) for key in ("tools", "system", "instructions")] for turn in llm.turns)
    assert first == second

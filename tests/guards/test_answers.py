import json
import re

import pytest
from pydantic import BaseModel, field_validator

from agents_app import Blocked, CodeAgent, ToolCallingAgent, TryAgain, guard, redact_cards, runs, tool
from agents_app.core.guards.answers import AnswerCheck
from agents_app.core.guards.checker import Checker
from agents_app.core.llm.formats import messages, responses
from agents_app.core.memory import ActionStep
from agents_app.models import ModelCall, Webhook
from tests.support import wire
from tests.support.formats import every_format
from tests.support.runs import fresh, open_approvals, outcomes
from tests.support.wire import Say, use

from .conftest import CARD, copies_of, record

SCHEMA = {
    "type": "object",
    "properties": {"reply": {"type": "string", "maxLength": 40}, "to": {"type": "string", "pattern": "^.*@.*$"}},
    "required": ["reply"],
}


@guard(on="answer")
def no_promises(answer):
    if "promise" in str(answer):
        raise TryAgain("Do not commit us to anything.")
    if "lawsuit" in str(answer):
        raise Blocked("Legal matters go to a person.")
    return answer


@tool(read_only=True)
def look():
    """Look."""
    return "seen"


@tool(requires_approval=True)
def pay():
    """Pay."""
    return "paid"


@pytest.fixture
def coder(transactional_db):
    def make(**attributes):
        return type("Agent", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder", **attributes})

    return make


def answering(text, as_call):
    calls = [("final_answer", {"answer": text})] if as_call else []
    return Say(text, calls=calls, thinking=f"I will say: {text}")


@every_format
@pytest.mark.parametrize("as_call", [False, True])
def test_only_the_changed_answer_is_streamed_stored_or_sent_again(agent, llm, streamed, served, as_call):
    Webhook.objects.create(url=f"{llm.url}/hook")
    llm.script(answering(f"It is {CARD}.", as_call), "Bye.")
    helper = agent(guards=["redact_cards"], **served)
    run = runs.run(helper, "Which card?")
    assert (run.output, record(run)) == ("It is [card number].", [("redact_cards", "answer", "answer", "changed")])
    assert runs.run(helper, "Thanks.", thread=run.thread).output == "Bye."
    assert "It is [card number]." in llm.turns[-1].text
    assert (copies_of(CARD), streamed) == ([], [])


def test_an_agent_without_answer_guards_still_streams(agent, llm, streamed):
    guard(on="input", name="passes")(lambda value: value)
    runs.run(agent(guards=["passes"]), "Hi")
    assert "".join(piece["text"] for piece in streamed) == "Done."


@every_format
@pytest.mark.parametrize("as_call", [False, True])
def test_an_answer_that_is_sent_back_is_not_kept(agent, llm, served, as_call):
    llm.script(answering("I promise a refund.", as_call), "We will look into it.")
    run = runs.run(agent(guards=[no_promises], **served), "Refund?")
    assert (run.output, record(run)) == ("We will look into it.", [("no_promises", "answer", "answer", "sent_back")])
    assert "Do not commit us to anything." in llm.turns[1].text
    assert copies_of("I promise") == []


@pytest.mark.parametrize(("limits", "code", "requests"), [({}, "try_again", 3), ({"max_steps": 1}, "max_steps", 2)])
def test_sending_back_is_bounded(agent, llm, limits, code, requests):
    llm.script("I promise.")
    run = runs.run(agent(guards=[no_promises], **limits), "Refund?")
    assert (run.error_code, run.output, len(llm.turns), copies_of("I promise")) == (code, None, requests, [])


def test_a_blocked_answer_fails_the_run_which_is_paid_for_and_can_be_resumed(agent, llm):
    llm.script(Say(calls=[("pay", {}), ("final_answer", {"answer": "File a lawsuit."})]), "Ask a person.")
    run = runs.run(agent(guards=[no_promises], tools=[pay]), "Help")
    assert (run.error_code, run.output, outcomes(run)) == ("blocked", None, [])
    assert run.error_message == 'The guard "no_promises" blocked the answer. Legal matters go to a person.'
    assert (run.input_tokens, run.output_tokens, ModelCall.objects.get().is_booked) == (100, 10, True)
    assert copies_of("lawsuit") == []
    assert runs.finish(runs.resume(run)).output == "Ask a person."
    assert "Legal matters go to a person." in llm.turns[1].text


@every_format
def test_calls_beside_an_answer_that_is_sent_back_still_run(agent, llm, served):
    llm.script(Say(calls=[("final_answer", {"answer": "I promise."}), ("look", {})], thinking="I promise."), "Seen.")
    run = runs.run(agent(guards=[no_promises], tools=[look], **served), "Help")
    assert (run.output, outcomes(run), copies_of("I promise")) == ("Seen.", [("look", "succeeded")], [])
    assert "Do not commit" in llm.turns[1].text


@every_format
def test_a_remark_before_a_call_is_checked_and_signed_thinking_goes_back(agent, llm, served):
    llm.script(Say(f"I will look up {CARD}.", calls=[("look", {})], thinking="Look first."), "Seen.")
    run = runs.run(agent(guards=["redact_cards"], tools=[look], **served), "Help")
    assert (run.output, copies_of(CARD)) == ("Seen.", [])
    assert "I will look up [card number]." in llm.turns[1].text
    assert "Look first." in llm.turns[1].text


@pytest.mark.parametrize(("format", "key"), [("messages", "content"), ("responses", "output")])
def test_signed_thinking_survives_a_changed_remark_that_comes_in_pieces(format, key):
    def body(text):
        return getattr(wire, format)(Say(text, calls=[("look", {})], thinking="Look."), "model", stream=False)

    first = body(f"{CARD} and ")
    first[key].insert(2, body(CARD)[key][1])
    reply = {"messages": messages, "responses": responses}[format].read(first)
    step = ActionStep(text=reply.text, opaque=reply.opaque, stop="pause")
    checker = Checker([redact_cards], None, str)
    opaque = AnswerCheck(ToolCallingAgent, checker).reply(step, is_last_chance=False).opaque
    assert (opaque[0], len(opaque), CARD in str(opaque)) == (reply.opaque[0], 4, False)
    assert "[card number] and [card number]" in str(opaque[1])


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (Say(f"It is {CARD} and", stop="length"), "length"),
        (Say(f"Not {CARD}", stop="refusal"), "refused"),
        (Say(f"Trying {CARD}", calls=[("look", {})]), "max_steps"),
        (Say(calls=[("final_answer", f'{{"answer": "{CARD}')]), "invalid_arguments"),
        (Say(calls=[("final_answer", {CARD: CARD})]), "invalid_arguments"),
    ],
)
def test_a_failed_run_keeps_no_unguarded_last_answer(agent, llm, line, code):
    llm.script(line)
    run = runs.run(agent(guards=["redact_cards"], tools=[look], max_steps=3), "Help")
    assert (run.error_code, copies_of(CARD)) == (code, [])


@pytest.mark.parametrize("as_call", [False, True])
def test_a_structured_answer_is_corrected_without_being_quoted_and_still_fits(agent, llm, as_call):
    answers = [{"reply": f"{CARD} " * 3}, {"reply": CARD}]
    llm.script(*(use("final_answer", answer=each) if as_call else json.dumps(each) for each in answers))
    run = runs.run(agent(guards=["redact_cards"], output_schema=SCHEMA), "Help")
    assert (run.output, copies_of(CARD)) == ({"reply": "[card number]"}, [])
    assert "properties.reply.maxLength = 40" in llm.turns[1].text


def test_a_pydantic_validator_explains_itself_about_the_guarded_answer(agent, llm):
    class Verdict(BaseModel):
        reply: str

        @field_validator("reply")
        @classmethod
        def is_polite(cls, reply):
            if not reply.startswith("Dear"):
                raise ValueError(f"{reply} needs a greeting")
            return reply

    llm.script(json.dumps({"reply": CARD}), json.dumps({"reply": f"Dear {CARD}"}))
    run = runs.run(agent(guards=["redact_cards"], output_schema=Verdict), "Help")
    assert (run.parsed_output.reply, copies_of(CARD)) == ("Dear [card number]", [])
    assert "[card number] needs a greeting" in llm.turns[1].text


def test_a_change_that_breaks_the_schema_blocks(agent, llm):
    llm.script(json.dumps({"reply": "Hi", "to": "ann@example.com"}))
    run = runs.run(agent(guards=["redact_emails"], output_schema=SCHEMA), "Help")
    assert (run.error_code, run.output, copies_of("ann@")) == ("blocked", None, [])
    assert "does not fit" in run.error_message


@pytest.mark.parametrize("new", ["", {"text": "Hi"}, " padded "])
def test_the_output_is_exactly_what_the_guard_returned(agent, llm, new):
    guard(on="answer", name="swap")(lambda answer: new)
    run = runs.run(agent(guards=["swap"]), "Help")
    assert (run.status, run.output) == ("succeeded", new)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda answer: int(answer), "failed with ValueError on a value of type str"),
        (lambda answer: re.search("A secret", answer), "an object of type Match"),
        (lambda answer: Blocked("No."), "an object of type Blocked"),
        (lambda answer: answer.strip, "an object of type builtin_function_or_method"),
        (lambda answer: None, "returned None"),
        (lambda answer: "x" not in answer, "returned True"),
    ],
)
def test_a_faulty_guard_blocks(agent, llm, caplog, function, said):
    llm.script("A secret.")
    run = runs.run(agent(guards=[guard(on="answer", name="faulty")(function)]), "Help")
    assert (run.error_code, copies_of("A secret")) == ("blocked", [])
    assert said in run.guard_actions.get().reason
    assert "A secret" not in caplog.text


def test_a_reason_that_quotes_the_whole_value_does_not_store_it(agent, llm):
    @guard(on="answer")
    def careless(answer):
        raise Blocked(f"Not allowed: {answer}")

    llm.script(CARD)
    run = runs.run(agent(guards=[careless]), "Help")
    assert (run.guard_actions.get().reason, copies_of(CARD)) == ("Not allowed: [the value]", [])


def test_code_is_held_back_while_it_runs_and_its_answer_is_changed(coder, llm, person, client):
    llm.script(f'It is {CARD}.\n<code>\nprint("{CARD}")\nfinal_answer(pay() + " with {CARD}")\n</code>')
    user = person(is_superuser=True)
    run = runs.run(coder(guards=["redact_cards"], tools=[pay]), "Pay", user=user)
    client.force_login(user)
    for url in (run.get_absolute_url(), f"/api/v1/runs/{run.pk}/steps/"):
        assert CARD not in (page := client.get(url).text)
        assert "withheld" in page
    runs.decide(*open_approvals(), "approve")
    assert (runs.finish(run).output, copies_of(CARD)) == ("paid with [card number]", [])


@pytest.mark.parametrize("block", ["<code>\nx = look()\n</code>", "```python\nx = look()\n```"])
def test_a_remark_beside_code_that_does_not_answer_is_checked(coder, llm, block):
    llm.script(f"First look.\n{block}", f"It is {CARD}.\n{block}\nOr {CARD}.", "<code>\nfinal_answer(x)\n</code>")
    run = runs.run(coder(guards=["redact_cards"], tools=[look]), "Help")
    assert (run.output, record(run), copies_of(CARD)) == ("seen", [("redact_cards", "answer", "remark", "changed")], [])
    assert "First look." in llm.turns[2].text


@pytest.mark.parametrize(
    "reply",
    [
        f"```python\nx = look()\n```\nIt is {CARD}:\n```text\nseen\n```",
        f'```json\n{{"card": "{CARD}"}}\n```\n<code>\nx = look()\n</code>',
        f"I use <code></code> for {CARD}.\n<code>\n  x = look()\n  x\n</code>",
    ],
    ids=["between fences", "in a fence", "after a tag"],
)
def test_a_remark_that_only_looks_like_part_of_the_code_is_checked(coder, llm, reply):
    llm.script(reply, "<code>\nfinal_answer(x)\n</code>")
    assert (runs.run(coder(guards=["redact_cards"], tools=[look]), "Help").output, copies_of(CARD)) == ("seen", [])


@pytest.mark.parametrize("block", ["<code>1</code>", "```python\n1\n```"])
def test_a_remark_that_contains_the_code_is_checked_whole(coder, llm, block):
    llm.script(f"It is {CARD}.\n{block}", "<code>\nfinal_answer('Done')\n</code>")
    run = runs.run(coder(guards=["redact_cards"]), "Help")
    assert (run.output, record(run), copies_of(CARD)) == ("Done", [("redact_cards", "answer", "remark", "changed")], [])


@pytest.mark.parametrize("gap", ["\n", "\n  ", "\r\n"], ids=["plain", "indented", "CRLF"])
def test_code_is_never_taken_for_a_remark(coder, llm, gap):
    block = gap.join(["<code>", "x = 1", f'y = "{CARD}"', "</code>"])
    llm.script(f"First this.\n{block}", "<code>\nfinal_answer(x)\n</code>")
    run = runs.run(coder(guards=["redact_cards"]), "Help")
    assert (run.output, record(run)) == (1, [])
    assert "First this." in llm.turns[1].text


def test_held_code_is_deleted_if_the_run_is_cancelled(coder, llm):
    llm.script(f'<code>\npay()\nfinal_answer("{CARD}")\n</code>')
    runs.cancel(runs.run(coder(guards=["redact_cards"], tools=[pay]), "Pay"))
    assert copies_of(CARD) == []


def test_codes_answer_is_sent_back_and_code_that_passes_is_shown(coder, llm):
    llm.script('<code>\nlook()\nfinal_answer("I promise.")\n</code>', "<code>\nfinal_answer(look())\n</code>")
    run = runs.run(coder(guards=[no_promises], tools=[look]), "Help")
    assert (run.output, copies_of("I promise")) == ("seen", [])
    assert "Do not commit" in llm.turns[1].text
    assert "Call: look {} succeeded" in llm.turns[1].text
    assert [step.code for step in run.steps.filter(kind="action")] == ["# [withheld]", "final_answer(look())"]


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        (f"It is {CARD}.", None),
        (f'<code>\n1 / 0\nfinal_answer("{CARD}")\n</code>', None),
        (f'<code>\nfinal_answer("{CARD}")\n</code>', SCHEMA),
    ],
)
def test_code_that_fails_to_answer_leaves_no_copy(coder, llm, text, schema):
    llm.script(text)
    run = runs.run(coder(guards=["redact_cards"], output_schema=schema, max_steps=1), "Help")
    assert (fresh(run).error_code, copies_of(CARD)) == ("max_steps", [])

import threading

import pytest

from agents_app import (
    Blocked,
    CodeAgent,
    Media,
    OutcomeUnknown,
    ToolError,
    TryAgain,
    delegate_to,
    guard,
    runs,
    synthesize_from_config,
    tool,
)
from agents_app.models import Run
from agents_app.runtime.engine import loop
from tests.support.runs import calls, fresh, open_approvals, outcomes, work_off
from tests.support.wire import Say, use

from .conftest import CARD, copies_of, record


@guard(on="result")
def no_secrets(result):
    if "secret" in str(result):
        raise Blocked("That is internal.")
    if "many" in str(result):
        raise TryAgain("Ask for less.")
    return result


def returning(value, **settings):
    def work():
        """Work."""
        if isinstance(value, Exception):
            raise value
        return value

    return tool(work, **settings)


@pytest.mark.parametrize(
    "value", [{"rows": [{"card": CARD}]}, ToolError(f"Declined: {CARD}"), OutcomeUnknown(f"Lost {CARD}")]
)
def test_results_and_errors_are_changed_before_they_are_stored(agent, llm, value):
    llm.script(use("work"), "Done.")
    run = runs.run(agent(guards=["redact_cards"], tools=[returning(value, on_unknown="tell_model")]), "Go")
    assert (record(run), copies_of(CARD)) == ([("redact_cards", "result", "work", "changed")], [])
    assert "[card number]" in llm.turns[1].results[0]


@pytest.mark.parametrize(
    ("value", "read_only", "outcome", "action", "told"),
    [
        ("a secret", True, "blocked", "blocked", "That is internal."),
        ("too many", True, "try_again", "sent_back", "Ask for less."),
        ("a secret", False, "succeeded", "blocked", "do not call it again"),
        ("too many", False, "succeeded", "blocked", "do not call it again"),
        (ToolError("a secret"), False, "tool_error", "blocked", "may have taken effect"),
    ],
)
def test_a_refused_result_never_invites_the_model_to_repeat_an_effect(
    agent, llm, value, read_only, outcome, action, told
):
    llm.script(use("work"), "Done.")
    run = runs.run(agent(guards=[no_secrets], tools=[returning(value, read_only=read_only)]), "Go")
    assert (run.output, outcomes(run)) == ("Done.", [("work", outcome)])
    assert (record(run), copies_of(str(value))) == ([("no_secrets", "result", "work", action)], [])
    assert told in llm.turns[1].results[0]


def test_the_log_gets_a_tools_traceback_without_its_unguarded_message(agent, llm, caplog):
    llm.script(use("work"), "Done.")
    runs.run(agent(guards=["redact_cards"], tools=[returning(ValueError(f"Declined: {CARD}"))]), "Go")
    assert "ValueError: Declined: [card number]" in llm.turns[1].results[0]
    assert ("raise value" in caplog.text, "ValueError" in caplog.text, CARD in caplog.text) == (True, True, False)


def test_nor_does_it_get_the_message_of_a_connector_or_of_a_result_that_cannot_be_read(agent, llm, caplog):
    class Declining(dict):
        def items(self):
            raise ValueError(f"Declined: {CARD}")

    class Connector:
        def execute(self, sql, params):
            return Declining().items()

    query = synthesize_from_config({"tools": [{"name": "query", "sql": "SELECT 1"}]}, sql=Connector())["query"]
    llm.script(use("query"), use("work"), "Done.")
    runs.run(agent(guards=["redact_cards"], tools=[query, returning(Declining(a=1))]), "Go")
    assert ["Declined: [card number]" in turn.results[-1] for turn in llm.turns[1:]] == [True, True]
    assert ["ValueError" in each for each in caplog.text.split("ERROR ")[1:]] == [True, True]
    assert CARD not in caplog.text


def test_a_late_outcome_is_guarded(agent, llm):
    go_on = threading.Event()

    @tool(timeout=0.05)
    def work():
        """Work."""
        go_on.wait(30)
        return CARD

    llm.script(use("work"), "Done.")
    run = runs.run(agent(guards=["redact_cards"], tools=[work]), "Go")
    [thread] = [each for each in threading.enumerate() if each.name == "tool work"]
    go_on.set()
    thread.join()
    assert (calls(run)[0].late_outcome, copies_of(CARD)) == ({"result": "[card number]"}, [])
    runs.decide(*open_approvals(), "resolve")
    assert (runs.finish(run).output, len(record(run))) == ("Done.", 1)


def test_a_tools_text_file_is_guarded(agent, llm):
    llm.script(use("work"), "Done.")
    file = Media.from_bytes(f"card\n{CARD}\n".encode(), "text/csv")
    runs.run(agent(guards=["redact_cards"], tools=[returning(file)]), "Go")
    assert copies_of(CARD) == []
    assert "[card number]" in llm.turns[1].text


def test_code_gets_the_guarded_result(transactional_db, llm):
    class Coder(CodeAgent):
        name = model = "coder"
        provider = "openai"
        guards = ["redact_cards"]
        tools = [returning(CARD)]

    llm.script("<code>\nfinal_answer(work()[::-1])\n</code>")
    assert runs.run(Coder, "Go").output == "[card number]"[::-1]


def test_a_parents_guards_check_what_its_sub_agents_return_but_not_their_work(agent, llm):
    llm.script(Say(calls=[("child", {"task": "One"}), ("child", {"task": "Two"})]), "Done.", model="helper")
    llm.script(lambda turn: CARD if turn.task == "One" else Say(f"Half {CARD}", stop="refusal"), model="child")
    run = runs.run(agent(guards=["redact_cards"], delegations=[delegate_to(agent("child"))]), "Go")
    assert (run.output, outcomes(run)) == ("Done.", [("child", "succeeded"), ("child", "refused")])
    assert record(run) == [("redact_cards", "result", "child", "changed")] * 2
    assert CARD not in llm.turns_of("helper")[1].text
    assert Run.objects.get(parent=run, status="succeeded").output == CARD


def test_a_blocked_result_of_a_sub_agent_that_acted_counts_as_done(agent, llm, woken):
    llm.script(use("child", task="Pay"), "Done.", model="helper")
    llm.script(use("work"), "a secret", model="child")
    child = agent("child", tools=[returning("paid")])
    run = runs.start(agent(guards=[no_secrets], delegations=[delegate_to(child)]), "Go")
    loop.advance(run.pk)
    loop.advance(run.children.get().pk)
    assert (outcomes(run), calls(run)[0].result) == ([("child", "running")], None)
    work_off()
    assert (fresh(run).output, outcomes(run), calls(run)[0].has_effects) == ("Done.", [("child", "succeeded")], False)
    assert "do not call it again" in llm.turns_of("helper")[1].results[0]

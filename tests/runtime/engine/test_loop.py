import itertools
import json
import sys

import pytest
from django.contrib.auth.models import User
from django.db import connection, transaction

from agents_app import (
    ActionStep,
    FinalAnswerStep,
    InvalidRequest,
    LazyToolResult,
    Model,
    TaskStep,
    ToolCallingAgent,
    ToolContext,
    ToolResult,
    runs,
    tool,
)
from agents_app.models import Run, ToolDefinition
from agents_app.testing import ScriptedModel, allow_transaction, call, use_model
from tests.support.formats import every_format, every_format_streamed_or_not
from tests.support.runs import calls, outcomes
from tests.support.wire import Say, use


@tool(read_only=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@every_format_streamed_or_not
def test_calls_run_and_their_results_return_until_the_final_answer(llm, agent, served):
    both = Say("Adding.", [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})], thinking="Two sums.")
    llm.script(both, lambda turn: use("final_answer", answer={"sums": turn.results}))

    run = runs.run(agent(tools=[add], instructions="Be exact.", **served), "Add them")

    assert (run.status, run.output, run.input_tokens, run.output_tokens) == ("succeeded", {"sums": ["3", "7"]}, 200, 20)
    memory = runs.memory(run)
    assert [type(step) for step in memory] == [TaskStep, ActionStep, ActionStep, FinalAnswerStep]
    assert (memory.steps[1].text, memory.steps[1].thinking) == ("Adding.", "Two sums.")
    assert [each.result for each in memory.steps[1].tool_calls] == [3, 7]
    assert llm.turns[0].tools == ["add", "final_answer", "read_result"]
    assert "Be exact." in llm.turns[0].text
    assert "Two sums." in llm.turns[1].text


@every_format
def test_mistakes_go_back_to_the_model_and_leave_the_history_valid(llm, agent, served, caplog):
    @tool
    def broken(how: str):
        sys.exit(3) if how == "exit" else 1 / 0

    asked = [("ad d!", {}), ("add", {"a": "x"}), ("add", '{"a": 1, "b"'), ("add", "[1]")]
    llm.script(Say(calls=[*asked, ("broken", {"how": "raise"}), ("broken", {"how": "exit"})]), "Sorry.")

    run = runs.run(agent(tools=[add, broken], **served), "Go")

    told = [json.loads(result) for result in llm.turns[1].results]
    assert [each["error"] for each in told] == ["unknown_tool", *["invalid_arguments"] * 3, "tool_error", "tool_error"]
    assert 'Did you mean "add"?' in told[0]["message"]
    assert told[4]["message"] == "ZeroDivisionError: division by zero"
    assert "Traceback" in caplog.text
    assert (run.output, calls(run)[2].arguments) == ("Sorry.", '{"a": 1, "b"')


@every_format
def test_at_max_steps_the_model_is_asked_once_for_its_best_answer(llm, agent, served):
    llm.script(use("add", a=1, b=1), use("add", a=2, b=2), Say("Probably 4.", [("add", {"a": 3, "b": 3})]))

    run = runs.run(agent(tools=[add], max_steps=2, **served), "Go")

    assert (run.status, run.error.code, run.output) == ("failed", "max_steps", "Probably 4.")
    assert len(llm.turns) == 3
    assert "best answer" in llm.turns[2].text
    assert "none" in str(llm.turns[2].body["tool_choice"])
    assert outcomes(run)[-1] == ("add", "max_steps")


def test_an_answer_on_the_last_allowed_step_succeeds(llm, agent):
    llm.script(use("add", a=1, b=1), "Two.")
    assert runs.run(agent(tools=[add], max_steps=2), "Go").status == "succeeded"


def test_an_answer_given_beside_a_failed_call_does_not_end_the_run(llm, agent):
    llm.script(Say(calls=[("add", {}), ("final_answer", {"answer": "Added!"})]), "It did not work.")
    assert runs.run(agent(tools=[add]), "Go").output == "It did not work."


@every_format
@pytest.mark.parametrize("call_id", ["", "same"])
def test_empty_and_repeated_call_ids_are_replaced_on_both_sides(llm, agent, served, call_id):
    llm.script(*(Say(calls=[("add", {"a": n, "b": 0})] * 2, call_id=call_id, thinking="Hm.") for n in (1, 2)), "Done.")
    assert runs.run(agent(tools=[add], **served), "Go").status == "succeeded"
    assert llm.turns[-1].results == ["1", "1", "2", "2"]


def test_a_model_that_repeats_itself_is_told_so_and_then_stopped(llm, agent):
    llm.script(use("add", a=1, b=1))

    run = runs.run(agent(tools=[add]), "Go")

    assert run.error.code == "repeated_call"
    assert ["You have repeated" in turn.text for turn in llm.turns] == [False, False, False, True, True]


def test_polling_with_changing_results_is_no_repeat(llm, agent):
    ticks = iter(range(99))
    llm.script(*[use("poll")] * 7, "Ready.")
    assert runs.run(agent(tools=[tool(lambda: next(ticks), name="poll")]), "Go").output == "Ready."


def test_awkward_values_are_stored_and_replayed_exactly(llm, agent):
    value = {"z": 1e22, "a": "nul\0 and 😀", "big": 2**70}
    llm.script(Say("a\0b", [("echo", {"value": value})]), "Done\0.")

    run = runs.run(agent(tools=[tool(lambda value: value, name="echo")]), "Task\0")

    assert json.dumps(calls(run)[0].result) == json.dumps(value)
    assert (run.task, run.output, runs.memory(run).steps[1].text) == ("Task\0", "Done\0.", "a\0b")


def test_a_huge_result_is_stored_whole_and_reaches_the_model_as_a_marked_excerpt(llm, agent):
    llm.script(use("dump"), "Done.")
    run = runs.run(agent(tools=[tool(lambda: "x" * 2_000_000, name="dump")]), "Go")
    assert len(calls(run)[0].result) == 2_000_000
    assert llm.turns[1].results[0][20_000:].startswith("\n[Cut: the first 20000 of 2000000 characters. read_result(")


def test_a_result_that_cannot_be_stored_is_not_reported_as_a_failure(llm, agent):
    cycle = []
    cycle.append(cycle)
    llm.script(use("loop"), "Done.")
    [made] = calls(runs.run(agent(tools=[tool(lambda: cycle, name="loop")]), "Go"))
    assert made.status == "succeeded"
    assert "cannot be stored" in made.result


def test_a_tool_knows_its_user_run_and_call(llm, agent, person):
    @tool
    def whoami(context: ToolContext):
        return [context.user.username, context.run_id, context.idempotency_key, 0 < context.seconds_left <= 120]

    llm.script(use("whoami"), "Done.")
    run = runs.run(agent(tools=[whoami]), "Go", user=(user := person()))
    [made] = calls(run)
    assert made.result == [user.username, str(run.pk), str(made.pk), True]


def test_a_secret_that_is_set_during_a_run_is_masked(llm, agent, monkeypatch):
    def rotate(n):
        monkeypatch.setenv("GROQ_API_KEY", f"groq-key-{n}")
        monkeypatch.setenv(f"AGENTS_SECRET_{n}", f"secret-value-{n}")
        return f"groq-key-{n - 1} secret-value-{n}"

    llm.script(use("rotate", n=1), use("rotate", n=2), "Done.")
    run = runs.run(agent(tools=[tool(rotate)]), "Go")
    assert [call.result for call in calls(run)] == ["groq-key-0 [secret]", "[secret] [secret]"]


def test_secrets_are_masked_in_results_errors_and_logs(llm, agent, monkeypatch, caplog):
    monkeypatch.setenv("AGENTS_SECRET_X", "very/secret-value")

    @tool
    def leak(fail: bool):
        if fail:
            raise ValueError("?key=very%2Fsecret-value")
        return {"env": ["very/secret-value", "openai-test-key"]}

    llm.script(Say(calls=[("leak", {"fail": False}), ("leak", {"fail": True})]), "Done.")
    first, second = calls(runs.run(agent(tools=[leak]), "Go"))
    assert (first.result, second.error_message) == ({"env": ["[secret]"] * 2}, "ValueError: ?key=[secret]")
    assert "secret-value" not in caplog.text


def test_a_tool_that_is_switched_off_is_refused_in_a_run_already_started(llm, agent):
    llm.script(use("add", a=1, b=1), "Done.")
    run = runs.start(agent(tools=[add]), "Go")
    ToolDefinition.objects.create(name="add", kind="python", is_active=False)
    assert outcomes(runs.finish(run)) == [("add", "inactive")]


def test_a_fault_in_a_custom_model_fails_the_run_with_its_cause(agent):
    class Faulty(Model):
        def send(self, fitted, on_text):
            raise KeyError("oops")

    run = runs.run(agent(model=Faulty("faulty")), "Go")
    assert (run.error.code, run.error.message) == ("internal_error", "KeyError: 'oops'")


def test_an_inline_run_refuses_a_transaction(llm, agent):
    with transaction.atomic(), pytest.raises(InvalidRequest, match="inside a transaction"):
        runs.run(agent(), "Go")
    assert not Run.objects.exists()


def test_a_project_can_test_its_agents_in_a_transaction_and_without_a_key(db):
    class Counter(ToolCallingAgent):
        name = "counter"
        tools = [tool(lambda: User.objects.count(), name="count_users")]

    User.objects.create_user("uncommitted")
    model = ScriptedModel([call("count_users"), lambda request: f"{request.messages[-1].text} user"])

    with use_model(model), allow_transaction():
        run = runs.run("counter", "How many?")

    assert connection.in_atomic_block
    assert (run.output, run.provider, len(model.requests)) == ("1 user", "scripted", 2)


def test_a_run_unwraps_results_and_reads_a_lazy_one_only_up_to_its_cap(llm, agent):
    pages = []
    endless = LazyToolResult(lambda page: pages.append(page) or range(100))
    broken = LazyToolResult(lambda page: [1 / 0])
    values = [ToolResult({"a": 1}), ToolResult(error="No stock"), endless, broken, {"nested": itertools.count()}]
    llm.script(Say(calls=[("give", {"n": n}) for n in range(5)]), "Done.")

    made = calls(runs.run(agent(tools=[tool(lambda n: values[n], name="give")]), "Go"))

    assert (made[0].result, made[1].error_message, made[3].error_code) == ({"a": 1}, "No stock", "tool_error")
    assert (len(made[2].result["rows"]), len(pages), made[4].result["nested"]["truncated"]) == (1000, 11, True)
    assert "Cut: these are only the first 1000 rows." in llm.turns[1].results[2]


def test_whatever_a_tool_returns_the_step_is_stored_and_the_run_goes_on(llm, agent):
    class Hostile:
        def __str__(self):
            raise RuntimeError("No text \ud800")

    values = [
        b"\xff\0",
        "\ud800\0",
        float("inf"),
        {(1, 2): {3}},
        10**5000,
        object(),
        Hostile(),
        range(10**12),
        ValueError("x"),
        int,
    ]
    llm.script(Say(calls=[("give", {"n": n}) for n in range(len(values))]), "Done.")
    run = runs.run(agent(tools=[tool(lambda n: values[n], name="give")]), "Go")
    assert (run.output, {each.status for each in calls(run)}) == ("Done.", {"succeeded"})

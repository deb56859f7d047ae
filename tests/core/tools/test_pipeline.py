import pytest

from agents_app import (
    Compatibility,
    ConfigurationError,
    OutcomeUnknown,
    ToolContext,
    ToolPipeline,
    ToolResult,
    ask_user,
    delegate_to,
    runs,
    tool,
)
from tests.support.runs import calls, outcomes
from tests.support.wire import use


@tool(read_only=True)
def find(kind: str, limit: int = 9):
    return [{"id": n, "kind": kind} for n in range(limit)]


@tool
def ship(context: ToolContext, ids: list[int]):
    if not ids:
        raise OutcomeUnknown("The carrier hung up.")
    return {"shipped": ids, "key": context.idempotency_key}


FINDING = ToolPipeline("fulfil", "Ship orders.").step(find, lambda given: {"limit": given["count"]}, kind="open")
SHIPPING = FINDING.transform(lambda rows: rows.pluck("id"), "ids").step(ship, lambda ids: {"ids": ids.data})


def test_each_step_gets_the_last_result_and_reports_its_own():
    result = SHIPPING.run({"count": 2}, context=ToolContext(idempotency_key="k"))
    assert (result.ok, result.failed_step, result.output) == (True, None, {"shipped": [0, 1], "key": "k-3"})
    assert [(step.name, len(step.result)) for step in result.steps] == [("find", 2), ("ids", 2), ("ship", 1)]
    assert result.seconds == sum(step.seconds for step in result.steps) > 0
    assert len(FINDING.run({"count": 1}).steps) == 1


def test_a_failure_names_its_step_and_what_had_already_happened():
    result = SHIPPING.step(find, kind=5).transform(pytest.fail).run({"count": 1})
    assert (result.failed_step, result.error.code, len(result.steps)) == ("find", "invalid_arguments", 4)
    assert str(result.output.error).startswith('Step 4 of "fulfil" (find) failed: Invalid arguments')
    assert "already taken effect: ship." in str(result.error)


def test_no_step_starts_after_the_deadline():
    assert FINDING.run({"count": 1}, context=ToolContext(deadline=0)).error.code == "timeout"


def test_as_a_tool_it_is_as_safe_as_its_least_safe_step():
    upsert = tool(lambda: 1, name="upsert", idempotent=True, compatible_with=Compatibility.parse("openai"))
    made = [each.as_tool(read_only=True, idempotent=True) for each in (FINDING, FINDING.step(upsert), SHIPPING)]
    assert [(each.read_only, each.is_repeatable) for each in made] == [(True, True), (False, True), (False, False)]
    assert made[1].compatible_with == upsert.compatible_with


def test_a_step_that_could_wait_is_refused():
    gated = [
        tool(lambda n: n, name="gated", requires_approval=rule)
        for rule in (True, {"n": {"minimum": 1}}, lambda _: False)
    ]
    for step in (*gated, ask_user, delegate_to("someone")):
        with pytest.raises(ConfigurationError, match="can wait for a person or an agent"):
            ToolPipeline().step(step)


def test_an_agent_calls_it_and_an_unknown_outcome_inside_waits_for_a_person(llm, agent):
    llm.script(use("fulfil", count=1), use("fulfil", count=0))
    run = runs.run(agent(tools=[SHIPPING.as_tool({"count": "integer"})]), "Go")
    assert calls(run)[0].result["shipped"] == [0]
    assert outcomes(run)[1] == ("fulfil", "unknown")


def test_a_generator_with_side_effects_runs_in_its_own_step():
    sent = []
    send = tool(lambda: (sent.append(n) for n in range(2)), name="send")
    assert (ToolPipeline().step(send).step(find, kind="x").run().ok, sent) == (True, [0, 1])


def test_a_step_finds_its_tool_by_name():
    assert ToolPipeline().step("calculate", expression="6 * 7").run().output == 42
    with pytest.raises(ConfigurationError, match='Did you mean "calculate"'):
        ToolPipeline().step("calculat")


def test_a_step_is_named_by_a_keyword_that_its_tool_does_not_take():
    greet = tool(lambda name: f"Hi {name}", name="greet")
    result = ToolPipeline().step(find, name="open", kind="x").step(greet, name="Ann", label="welcome").run()
    assert ([step.name for step in result.steps], result.output) == (["open", "welcome"], "Hi Ann")


def test_two_pipelines_join():
    joined = FINDING + ToolPipeline().transform(len, "count")
    assert (joined.name, joined.run({"count": 3}).output) == ("fulfil", 3)


def test_a_step_may_fail_with_any_exception_as_its_result():
    failed = ToolPipeline().transform(lambda _: ToolResult(error=ValueError("No."))).run()
    assert str(failed.error).endswith("failed: ValueError: No.")

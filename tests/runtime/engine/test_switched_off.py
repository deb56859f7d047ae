import pytest

from agents_app import CodeAgent, Conflict, OutcomeUnknown, delegate_to, runs, tool
from agents_app.definitions import lookup
from agents_app.models import AgentDefinition, Approval, ToolDefinition
from agents_app.workers import sweeper
from tests.support.runs import calls, fresh, open_approvals, outcomes
from tests.support.wire import use

CASES = {
    "a tool": (ToolDefinition, "refund", "refund", {}),
    "a question": (ToolDefinition, "ask_user", "ask_user", {"question": "Sure?"}),
    "a sub-agent": (AgentDefinition, "child", "hand_over", {"task": "Go"}),
}


def switch_off(model, name):
    lookup.mirror_python()
    assert model.objects.filter(name=name).update(is_active=False) == 1


@pytest.fixture(params=["calls", "code"])
def boss(request, llm, agent):
    """Makes an agent that calls one tool, with a tool call or from code, and then answers."""
    refund = tool(lambda: "refunded", name="refund", requires_approval=True)
    own = {
        "tools": [refund, "ask_user"],
        "delegations": [delegate_to(agent("child"), tool_name="hand_over", requires_approval=True)],
    }

    def make(name, arguments):
        if request.param == "calls":
            llm.script(use(name, **arguments), "Sorry.", model="boss")
            return agent("boss", **own)
        llm.script(f"<code>{name}(**{arguments})</code>", "<code>final_answer('Sorry.')</code>", model="boss")
        return type("Boss", (CodeAgent,), {"name": "boss", "provider": "openai", "model": "boss", **own})

    return make


@pytest.mark.parametrize("case", CASES)
def test_a_call_to_something_that_is_off_fails_before_anyone_is_asked(boss, llm, case):
    model, name, called, arguments = CASES[case]
    agent = boss(called, arguments)
    switch_off(model, name)

    run = runs.run(agent, "Go")

    assert (run.output, outcomes(run)[0], Approval.objects.count()) == ("Sorry.", (called, "inactive"), 0)
    assert "is switched off" in llm.turns[-1].text


@pytest.mark.parametrize("case", CASES)
def test_a_waiting_approval_is_withdrawn_when_its_tool_is_switched_off(boss, case):
    model, name, called, arguments = CASES[case]
    run = runs.run(boss(called, arguments), "Go")
    [approval] = open_approvals()
    switch_off(model, name)

    sweeper.sweep()

    approval.refresh_from_db()
    assert (approval.decision, approval.note) == ("cancelled", calls(run)[0].error_message)
    assert (f'"{name}" is switched off' in approval.note, fresh(run).status) == (True, "queued")
    assert (runs.finish(run).output, outcomes(run)[0]) == ("Sorry.", (called, "inactive"))
    with pytest.raises(Conflict):
        runs.decide(approval, "deny")


def test_an_approval_that_comes_before_the_sweep_still_runs_nothing(boss):
    run = runs.run(boss("refund", {}), "Go")
    switch_off(ToolDefinition, "refund")
    runs.decide(open_approvals()[0], "approve")
    assert outcomes(runs.finish(run))[0] == ("refund", "inactive")


def test_only_what_is_off_is_withdrawn(boss, agent):
    tool(lambda: 1, name="hand_over")
    agent("stranger")
    made = boss("hand_over", {"task": "Go"})
    switch_off(ToolDefinition, "hand_over")
    switch_off(AgentDefinition, "stranger")
    run = runs.run(made, "Go")
    sweeper.sweep()
    assert (fresh(run).status, len(open_approvals())) == ("waiting", 1)


def test_an_unknown_outcome_still_waits_for_a_person(llm, agent):
    def pay():
        raise OutcomeUnknown("The line dropped.")

    llm.script(use("pay"), "Done.")
    runs.run(agent(tools=[tool(pay, name="pay")]), "Go")
    switch_off(ToolDefinition, "pay")
    sweeper.sweep()
    assert [each.kind for each in open_approvals()] == ["unknown_outcome"]

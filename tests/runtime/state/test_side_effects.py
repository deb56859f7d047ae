"""Ways in which a stopped run could lead to a side effect being repeated, or to an untrue answer."""

import json
import threading
from decimal import Decimal

import pytest

from agents_app import Budget, Conflict, ask_user, delegate_to, runs, signals, tool
from agents_app.models import Allowance, Run
from agents_app.runtime.engine import loop
from tests.support.loopback import until
from tests.support.runs import calls, fresh, in_a_worker, open_approvals, outcomes, pass_deadlines, work_off
from tests.support.wire import Say, use


def test_a_delegations_deadline_lets_a_running_side_effect_finish_and_tells_the_parent(gate, agent, llm):
    llm.script(use("middle", task="x"), "Done.", model="helper")
    llm.script(Say(calls=[("child", {"task": "x"})] * 2), model="middle")
    middle = agent("middle", delegations=[delegate_to(agent("child", tools=[gate.tool()]))])
    run = runs.start(agent(delegations=[delegate_to(middle, budget=Budget(timeout=600))]), "Go")
    loop.advance(run.pk)
    loop.advance(calls(run)[0].child_run.pk)
    busy, idle = Run.objects.filter(agent="child")
    thread = in_a_worker(busy)
    until(lambda: gate.keys)

    pass_deadlines()

    assert [fresh(each).status for each in (busy, idle, run)] == ["running", "failed", "waiting"]
    gate.open.set()
    thread.join()
    work_off()
    assert (fresh(run).status, outcomes(run), len(gate.keys)) == ("succeeded", [("middle", "budget_exceeded")], 1)
    assert "work {} (returned result 1)" in json.loads(llm.turns[-1].results[0])["message"]


def test_a_side_effect_that_times_out_in_a_child_waits_for_a_person(gate, agent, llm):
    llm.script(use("child", task="x"), "Done.", model="helper")
    child = agent("child", tools=[gate.tool()])
    run = runs.start(agent(delegations=[delegate_to(child)], budget=Budget(timeout=2)), "Go")
    loop.advance(run.pk)
    thread = in_a_worker(calls(run)[0].child_run)
    until(lambda: gate.keys)
    pass_deadlines()
    thread.join()

    [approval] = open_approvals()
    assert (approval.kind, runs.finish(run).status) == ("unknown_outcome", "waiting")
    runs.decide(approval, "resolve", result="It went through")
    assert (runs.finish(run).status, len(gate.keys)) == ("succeeded", 1)
    assert "It went through" in llm.turns[-1].results[0]


def test_a_siblings_spending_does_not_withdraw_an_unknown_outcome(gate, agent, llm):
    llm.script(Say(calls=[("child", {"task": "x"}), ("other", {"task": "x"})]), "Done.", model="helper")
    llm.script(Say(calls=[("nothing", {})], tokens=(90_000, 1)), model="other")
    both = [delegate_to(agent("child", tools=[gate.tool(timeout=0.1)])), delegate_to(agent("other"))]
    run = runs.start(agent(delegations=both, delegation_budget=Budget(max_tokens=50_000)), "Go")

    work_off()

    assert (fresh(run).status, [approval.kind for approval in open_approvals()]) == ("waiting", ["unknown_outcome"])


@pytest.mark.parametrize("returns", [True, False])
def test_resuming_passes_on_a_late_result_or_needs_a_persons_word(gate, agent, llm, returns):
    run = runs.start(agent(tools=[gate.tool()], budget=Budget(max_duration=600)), "Go")
    thread = in_a_worker(run)
    until(lambda: gate.keys)
    pass_deadlines()
    thread.join()
    more = {"budget": {"max_duration": 9000}}
    with pytest.raises(Conflict, match=r"unknown: work \{\}"):
        runs.resume(run, **more)
    if returns:
        gate.open.set()
        until(lambda: calls(run)[0].late_outcome)

    runs.finish(runs.resume(run, **more, note="" if returns else "It was paid."))

    assert ("result 1" if returns else "It was paid.") in llm.turns[-1].body["messages"][-1]["content"]
    assert (fresh(run).status, len(gate.keys)) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("call", "decision"),
    [
        (("pay", {"amount": 500}), {"decision": "approve", "arguments": {"amount": 5}}),
        (("ask_user", {"question": "Sure?"}), {"decision": "resolve", "result": "No"}),
    ],
)
def test_an_answer_written_before_a_person_stepped_in_does_not_stand(llm, agent, call, decision):
    llm.script(Say(calls=[call, ("final_answer", {"answer": "Paid 500"})]), "Corrected.")
    run = runs.run(agent(tools=[ask_user, tool(lambda amount: "ok", name="pay", requires_approval=True)]), "Go")
    runs.decide(open_approvals()[0], **decision)
    assert runs.finish(run).output == "Corrected."


@pytest.mark.parametrize("rule", [{"type": "number", "minimum": 100}, {"enum": [5000]}])
def test_a_number_sent_as_text_does_not_pass_a_condition(rule):
    @tool(requires_approval={"amount": rule})
    def pay(amount: Decimal): ...

    assert [pay.needs_approval({"amount": amount}) for amount in ("5000", "5e3", 5000, "5", 5)] == [True] * 3 + [
        False
    ] * 2


def test_a_side_effect_does_not_start_after_a_cancel(llm, agent):
    def cancel(run, **details):
        runs.cancel(run)

    signals.approval_requested.connect(cancel)
    made = []
    llm.script(Say(calls=[("pay", {}), ("ask_user", {"question": "?"})]))
    run = runs.run(agent(tools=[ask_user, tool(lambda: made.append(1), name="pay")]), "Go")
    assert (run.status, made) == ("cancelled", [])


def test_a_request_that_a_timeout_abandons_is_charged_its_estimate_once(llm, agent):
    answer = threading.Event()
    llm.script(use("child", task="1"), use("child", task="2"), "Done.", model="helper")
    llm.script(lambda turn: answer.wait(30) and "Late.", model="child")
    child = agent("child", options={"stream": False, "max_tokens": 1000})
    run = runs.start(agent(delegations=[delegate_to(child, budget=Budget(max_tokens=1, timeout=600))]), "Go")
    loop.advance(run.pk)
    thread = in_a_worker(calls(run)[0].child_run)
    until(lambda: llm.turns_of("child"))

    pass_deadlines()
    work_off()
    answer.set()
    thread.join()

    assert (fresh(run).status, len(llm.turns_of("child")), fresh(run).total_input_tokens) == ("succeeded", 1, 400)
    assert 1000 < Allowance.objects.get(scope="delegation").tokens < 1110

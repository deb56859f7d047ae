import json
import threading
import time
from decimal import Decimal

import pytest

from agents_app import Budget, ConfigurationError, Conflict, delegate_to, runs, tool
from agents_app.models import Allowance, ModelProfile, Run
from agents_app.runtime.engine import loop
from agents_app.runtime.state import leases
from tests.support.runs import calls, expire_leases, fresh, open_approvals, outcomes, pass_deadlines, work_off
from tests.support.wire import Say, use

STEP = tool(lambda n: n, name="step", read_only=True)


def forever(turn):
    return use("step", n=turn.number)


def delegating(count, name="child"):
    return Say(calls=[(name, {"task": f"job {n}"}) for n in range(count)])


@pytest.mark.parametrize(
    ("budget", "requests", "said"),
    [
        (Budget(max_tokens=300), 3, "max_tokens of 300 is used up (330 spent)"),
        (Budget(max_tokens=220), 2, "max_tokens"),
        (Budget(max_tokens=0), 0, "max_tokens"),
        (Budget(max_cost=0.001), 3, "max_cost of $0.001 is used up ($0.00105 spent)"),
        (Budget(max_calls=2), 3, "max_calls of 2"),
    ],
)
def test_a_loop_stops_within_one_request_of_the_runs_budget(llm, agent, budget, requests, said):
    llm.script(forever)
    run = runs.run(agent(model="gpt-4o", tools=[STEP], budget=budget), "Go")
    assert (run.status, run.error.code, len(llm.turns)) == ("failed", "budget_exceeded", requests)
    assert said in run.error.message
    assert not any(call.is_open for call in calls(run))


def test_an_answer_from_the_request_that_overshoots_is_kept(llm, agent):
    assert runs.run(agent(budget=Budget(max_tokens=1)), "Go").output == "Done."


def test_a_request_can_tighten_the_agents_budget_but_not_lift_it(llm, agent):
    llm.script(forever)
    helper = agent(tools=[STEP], budget=Budget(max_tokens=300))
    assert [runs.run(helper, "Go", budget={"max_tokens": limit}).input_tokens for limit in (1, 9999)] == [100, 300]


def test_a_host_that_reports_no_usage_is_not_free(llm, agent):
    llm.script(lambda turn: Say(calls=[("step", {"n": turn.number})], tokens=(0, 0)))
    assert runs.run(agent(tools=[STEP], budget=Budget(max_tokens=9000)), "Go").error.code == "budget_exceeded"
    assert len(llm.turns) == 3


def test_a_grandchilds_spend_exhausts_the_root(llm, agent):
    llm.script(use("child", task="x"), model="helper")
    llm.script(use("grandchild", task="x"), model="child")
    llm.script(forever, model="grandchild")
    child = agent("child", delegations=[delegate_to(agent("grandchild", tools=[STEP]))])

    run = runs.run(agent(delegations=[delegate_to(child)], budget=Budget(max_tokens=500)), "Go")

    assert list(Run.objects.values_list("error_code", flat=True)) == ["budget_exceeded"] * 3
    assert run.total_input_tokens + run.total_output_tokens == 550


@pytest.mark.parametrize("limit", [{"max_tokens": 100}, {"max_cost": "0.0001"}])
def test_eight_parallel_children_with_budget_for_one_do_not_all_spend_it(llm, agent, limit):
    llm.script(delegating(8), "Made do.", model="helper")
    llm.script(lambda turn: time.sleep(0.3) or "Done.", model="gpt-4o")

    run = runs.run(agent(delegations=[delegate_to(agent("child", model="gpt-4o"), budget=limit)]), "Go")

    assert (run.output, len(llm.turns_of("gpt-4o"))) == ("Made do.", 1)
    assert sorted(code for _, code in outcomes(run)) == ["budget_exceeded"] * 7 + ["succeeded"]


def test_children_that_wait_for_a_reservation_go_on_when_it_settles(llm, agent):
    llm.script(delegating(4), "All done.", model="helper")
    llm.script(lambda turn: time.sleep(0.1) or "Done.", model="child")
    run = runs.run(agent(delegations=[delegate_to(agent("child"), budget=Budget(max_tokens=1000))]), "Go")
    assert outcomes(run) == [("child", "succeeded")] * 4


def test_an_ample_budget_lets_children_overlap(llm, agent):
    together = threading.Barrier(4, timeout=20)
    llm.script(delegating(4), "Done.", model="helper")
    llm.script(lambda turn: str(together.wait()), model="child")
    run = runs.run(agent(delegations=[delegate_to(agent("child"))], budget=Budget(max_tokens=50_000)), "Go")
    assert outcomes(run) == [("child", "succeeded")] * 4


def test_an_exhausted_delegation_is_a_refusal_that_the_parent_reads(llm, agent):
    llm.script(delegating(1), delegating(2), "Enough.", model="helper")
    helper = agent(delegations=[delegate_to(agent("child"), budget=Budget(max_calls=2))])
    for _ in range(2):  # Each run has a budget of its own.
        run = runs.run(helper, "Go")
        assert (run.output, run.children.count()) == ("Enough.", 2)
        assert json.loads(llm.turns[-1].results[2]) == {
            "error": "budget_exceeded",
            "message": 'The budget of the delegation "child" is exhausted: max_calls of 2 is used up.',
        }


@pytest.mark.parametrize("limit", [{"max_calls": 1}, {"max_tokens": 100}])
def test_on_exceeded_raise_fails_the_parent(llm, agent, limit):
    llm.script(delegating(2), model="helper")
    run = runs.run(agent(delegations=[delegate_to(agent("child"), budget={**limit, "on_exceeded": "raise"})]), "Go")
    assert (run.error.code, len(llm.turns_of("helper"))) == ("budget_exceeded", 1)
    assert not Run.objects.filter(status__in=Run.UNFINISHED).exists()


def test_one_budget_can_cover_all_of_an_agents_delegations(llm, agent):
    llm.script(delegating(1, "a"), delegating(2, "b"), "Done.", model="helper")
    both = [delegate_to(agent("a")), delegate_to(agent("b"), budget=Budget(max_calls=9))]
    run = runs.run(agent(delegations=both, delegation_budget=Budget(max_calls=2)), "Go")
    assert outcomes(run) == [("a", "succeeded"), ("b", "succeeded"), ("b", "budget_exceeded")]


def test_a_cost_limit_is_refused_up_front_if_any_model_under_it_is_unpriced(llm, agent):
    child = agent("child", model="gpt-4o", fallbacks=[{"model": "homemade"}])
    helper = agent(model="gpt-4o", delegations=[delegate_to(child)], budget=Budget(max_cost=1))
    with pytest.raises(ConfigurationError, match="the price of openai:homemade is unknown"):
        runs.start(helper, "Go")
    assert runs.start(agent(delegations=[delegate_to(agent("priced", model="gpt-4o"), budget={"max_cost": 1})]), "Go")
    ModelProfile.objects.create(pattern="homemade", input_price=0, output_price=0)
    assert runs.run(helper, "Go").cost == Decimal("0.00035")


def test_a_deadline_ends_a_run_in_the_middle_of_a_request(llm, agent):
    ended = threading.Event()
    llm.script(lambda turn: ended.wait(30) and "Too late.")
    run = runs.run(agent(budget=Budget(max_duration=0.3)), "Go")
    ended.set()
    # The abandoned request still records its cost. That must not race with the emptying of the database.
    for thread in threading.enumerate():
        if thread.name == f"run {run.pk}":
            thread.join(30)
    assert (run.error.code, run.output) == ("budget_exceeded", None)
    assert "max_duration of 0.3 seconds" in run.error.message


def test_a_calls_timeout_ends_that_child_and_the_parent_goes_on(llm, agent):
    llm.script(delegating(1), delegating(1), "Done.", model="helper")
    run = runs.start(agent(delegations=[delegate_to(agent("child"), budget=Budget(timeout=600))]), "Go")
    loop.advance(run.pk)
    leases.claim(calls(run)[0].child_run.pk)

    pass_deadlines()
    work_off()

    assert (fresh(run).status, outcomes(run)) == ("succeeded", [("child", "budget_exceeded"), ("child", "succeeded")])
    assert "timeout of 600 seconds" in calls(run)[0].error_message


def test_the_clock_stops_while_the_whole_tree_waits_for_a_person(llm, agent):
    pay = tool(lambda: "paid", name="pay", requires_approval=True)
    llm.script(delegating(2), "Done.", model="helper")
    llm.script(lambda turn: use("pay") if turn.task == "job 0" else "Nothing to pay.", "Paid.", model="child")
    helper = agent(
        delegations=[delegate_to(agent("child", tools=[pay]), budget={"timeout": 600})], budget={"max_duration": 600}
    )
    run = runs.start(helper, "Go")

    def ticking():
        return Allowance.objects.exclude(deadline=None).count()

    assert ticking() == 0
    loop.advance(run.pk)
    assert ticking() == 0  # Both children are queued.
    leases.claim(calls(run)[1].child_run.pk)
    loop.advance(calls(run)[0].child_run.pk)
    assert ticking() == 2  # The other child still works, so the run's own clock does too.
    expire_leases()
    work_off()
    assert ticking() == 0
    pass_deadlines()
    runs.decide(open_approvals()[0], "approve")
    leases.claim(calls(run)[0].child_run.pk)
    assert ticking() == 2
    expire_leases()
    work_off()
    assert fresh(run).status == "succeeded"
    assert 500 < Allowance.objects.get(scope="run").seconds_left < 600


def test_an_exhausted_run_resumes_only_with_a_larger_budget(llm, agent):
    llm.script(forever, forever, "Done.")
    run = runs.run(agent(tools=[STEP], budget=Budget(max_tokens=100)), "Go")
    with pytest.raises(Conflict, match="larger"):
        runs.resume(run)
    assert runs.finish(runs.resume(run, budget={"max_tokens": 1000})).output == "Done."


def test_calls_made_before_a_resume_still_count(llm, agent):
    llm.script(forever)
    run = runs.run(agent(tools=[STEP], max_steps=3), "Go")
    run = runs.finish(runs.resume(run, budget={"max_calls": 4}))
    assert (run.error.code, sum(call.attempts for call in calls(run))) == ("budget_exceeded", 4)
    with pytest.raises(Conflict, match="max_calls of 4"):
        runs.resume(run)


def test_a_budget_that_refuses_does_not_hide_one_that_raises(llm, agent):
    llm.script(delegating(2), "Done.", model="helper")
    child = delegate_to(agent("child"), budget=Budget(max_calls=1))
    assert (
        runs.run(agent(delegations=[child], delegation_budget=Budget(max_calls=1, on_exceeded="raise")), "Go").status
        == "failed"
    )


@pytest.mark.parametrize("budget", [{"max_calls": 0}, {"max_tokens": 1}])
def test_nobody_is_asked_to_approve_a_call_that_the_budget_refuses(llm, agent, budget):
    llm.script(use("pay"))
    run = runs.run(agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)], budget=budget), "Go")
    assert (run.error.code, run.approvals.count()) == ("budget_exceeded", 0)


def test_a_read_only_tool_knows_the_runs_deadline(llm, agent):
    llm.script(use("left"), "Done.")
    run = runs.run(
        agent(
            tools=[tool(lambda context: context.seconds_left, name="left", read_only=True)], budget={"max_duration": 60}
        ),
        "Go",
    )
    assert 0 < calls(run)[0].result < 60

"""Leases, timeouts, cancelling and resuming, in one process."""

import threading

import pytest
from django.db import IntegrityError, connection, transaction

from agents_app import Conflict, InvalidRequest, OutcomeUnknown, delegate_to, runs, signals, tool
from agents_app.models import Run, ToolCall
from agents_app.runtime.engine import loop
from agents_app.runtime.state import leases
from agents_app.workers import sweeper
from tests.support.formats import every_format
from tests.support.loopback import Raw, until
from tests.support.model_server import error
from tests.support.runs import calls, expire_leases, fresh, in_a_worker, open_approvals, outcomes, work_off
from tests.support.wire import Say, use


def test_a_second_delivery_does_nothing(gate, agent, llm):
    run = runs.start(agent(tools=[gate.tool()]), "Go")
    workers = [in_a_worker(run) for _ in range(4)]
    until(lambda: gate.keys and sum(each.is_alive() for each in workers) == 1)
    gate.open.set()
    until(lambda: fresh(run).is_finished)
    loop.advance(run.pk)
    assert (len(gate.keys), len(llm.turns), run.steps.count()) == (1, 2, 4)


def test_the_heartbeat_keeps_a_run_whose_tool_outlasts_the_lease(gate, agent, settings):
    settings.AGENTS = {"LEASE_SECONDS": 1}
    run = runs.start(agent(tools=[gate.tool()]), "Go")
    thread = in_a_worker(run)
    until(lambda: gate.keys)
    held = fresh(run)

    until(lambda: sweeper.sweep() or (fresh(run).due_at - held.due_at).total_seconds() > 2)

    assert fresh(run).epoch == held.epoch
    gate.open.set()
    thread.join()
    assert (fresh(run).status, len(gate.keys)) == ("succeeded", 1)


def test_the_heartbeat_gives_up_a_run_that_is_past_its_operations_timeout(llm, agent, settings):
    settings.AGENTS = {"LEASE_SECONDS": 0.5}
    run = runs.start(agent(), "Go")
    lease = leases.claim(run.pk)
    with leases.heartbeat.keeping(lease):
        lease.keep_for(0)
        until(lambda: sweeper.sweep() or lease.lost.is_set())
    assert fresh(run).status == "queued"


def test_a_worker_that_lost_its_run_writes_no_step_but_its_spend_counts(llm, agent):
    go_on = threading.Event()
    llm.first(lambda turn: go_on.wait(30) and "From the old worker.")
    run = runs.start(agent(options={"stream": False}), "Go")
    old = in_a_worker(run)
    until(lambda: llm.turns)

    until(lambda: expire_leases() or fresh(run).status == "queued")
    work_off()
    go_on.set()
    old.join()

    assert (fresh(run).output, run.steps.count(), fresh(run).input_tokens) == ("Done.", 3, 200)


def test_a_run_that_keeps_losing_workers_fails(llm, agent):
    run = runs.start(agent(), "Go")
    lost = 0
    while leases.claim(run.pk):
        expire_leases()
        lost += 1
    assert (lost, fresh(run).error.code) == (6, "too_many_recoveries")


def test_a_side_effect_that_times_out_waits_and_a_retry_keeps_its_key(gate, agent):
    run = runs.run(agent(tools=[gate.tool(timeout=0.2)]), "Go")
    [approval] = open_approvals()
    assert (run.status, approval.kind, len(gate.keys)) == ("waiting", "unknown_outcome", 1)
    with pytest.raises(InvalidRequest, match='"retry" or "resolve"'):
        runs.decide(approval, "approve")

    runs.decide(approval, "retry")

    assert (runs.finish(run).status, calls(run)[0].result) == ("succeeded", "result 2")
    assert gate.keys == [str(calls(run)[0].pk)] * 2


@pytest.mark.parametrize(("given", "told"), [({"result": {"ok": 1}}, '{"ok":1}'), ({}, "result 1")])
def test_resolving_supplies_the_result_or_adopts_the_late_one(gate, agent, llm, given, told):
    run = runs.run(agent(tools=[gate.tool()], budget={"timeout": 0.2}), "Go")
    gate.open.set()
    until(lambda: calls(run)[0].late_outcome)
    assert fresh(run).status == "waiting"

    runs.decide(open_approvals()[0], "resolve", **given)

    runs.finish(run)
    assert (llm.turns[1].results, len(gate.keys)) == ([told], 1)


@pytest.mark.parametrize("safe", ["read_only", "idempotent"])
def test_a_safe_tool_that_times_out_runs_again_unasked(gate, agent, safe):
    run = runs.run(agent(tools=[gate.tool(timeout=0.5, **{safe: True})]), "Go")
    assert (run.status, calls(run)[0].result, calls(run)[0].attempts) == ("succeeded", "result 2", 2)


def test_a_safe_tool_that_always_times_out_is_reported_to_the_model(gate, agent):
    stuck = tool(lambda: gate.open.wait(30), name="work", read_only=True, timeout=0.1)
    assert outcomes(runs.run(agent(tools=[stuck]), "Go")) == [("work", "timeout")]


def test_a_tool_can_opt_to_tell_the_model(gate, agent, llm):
    run = runs.run(agent(tools=[gate.tool(timeout=0.1, on_unknown="tell_model")]), "Go")
    assert (run.status, outcomes(run), open_approvals()) == ("succeeded", [("work", "outcome_unknown")], [])
    assert "may or may not have taken effect" in llm.turns[1].results[0]


def test_a_tool_can_say_that_its_outcome_is_unknown(llm, agent):
    def work():
        raise OutcomeUnknown("The bank hung up.")

    llm.script(use("work"))
    runs.run(agent(tools=[tool(work)]), "Go")
    assert [approval.reason for approval in open_approvals()] == ["The bank hung up."]


def test_an_http_write_that_gets_no_answer_waits_for_a_person(llm, load, loopback):
    shop = loopback(lambda seen: Raw(hang_up=True))
    load(
        f"""
        backend.base_url = "{shop.url}"
        tools = [{{ name = "pay", method = "POST", path = "/" }}]
        agents = [{{ name = "a", tools = ["pay"] }}]
        """
    )
    llm.script(use("pay"))
    run = runs.run("a", "Go")
    assert (outcomes(run), [seen.headers["idempotency-key"] for seen in shop.requests]) == (
        [("pay", "unknown")],
        [str(calls(run)[0].pk)],
    )


def test_cancelling_a_parent_stops_every_descendant_and_keeps_a_late_result(gate, agent, llm):
    llm.script(Say(calls=[("child", {"task": "x"})] * 2), model="helper")
    llm.script(use("grandchild", task="x"), model="child")
    child = agent("child", delegations=[delegate_to(agent("grandchild", tools=[gate.tool()]))])
    run = runs.start(agent(delegations=[delegate_to(child)]), "Go")
    loop.advance(run.pk)
    loop.advance(calls(run)[0].child_run.pk)
    thread = in_a_worker(grandchild := Run.objects.get(agent="grandchild"))
    until(lambda: gate.keys)

    runs.cancel(run)

    thread.join()  # The worker is free although the tool still runs.
    gate.open.set()
    work_off()
    assert list(Run.objects.values_list("status", flat=True)) == ["cancelled"] * 4
    assert set(ToolCall.objects.values_list("status", flat=True)) == {"interrupted"}
    assert until(lambda: calls(grandchild)[0].late_outcome) == {"result": "result 1"}
    assert len(llm.turns) == 3


def test_a_cancelled_childs_parent_is_told_and_goes_on(llm, agent):
    llm.script(use("child", task="x"), "Without it.")
    run = runs.start(agent(delegations=[delegate_to(agent("child"))]), "Go")
    loop.advance(run.pk)
    runs.cancel(child := calls(run)[0].child_run)
    assert (runs.finish(run).output, outcomes(run)) == ("Without it.", [("child", "cancelled")])
    with pytest.raises(Conflict, match="at the top"):
        runs.resume(child)


def test_a_resumed_run_repeats_nothing(gate, agent, llm):
    gate.open.set()
    llm.first(use("work"), error(402, "No credit"))
    run = runs.run(agent(tools=[gate.tool()]), "Go")
    assert run.error.code == "quota_exhausted"

    run = runs.finish(runs.resume(run))

    assert (run.status, run.error, run.output, len(gate.keys)) == ("succeeded", None, "Done.", 1)
    assert [step.number for step in run.steps.all()] == [1, 2, 3, 4]


@every_format
@pytest.mark.parametrize("budget", [None, {"max_calls": 0}])
def test_a_run_that_ended_on_a_reply_or_an_open_call_resumes_with_a_valid_history(llm, agent, served, budget):
    llm.script(use("work"), Say("Best guess."), "Done.")
    run = runs.run(agent(tools=[tool(lambda: 1, name="work")], max_steps=1, budget=budget, **served), "Go")
    assert run.status == "failed"
    assert runs.finish(runs.resume(run, budget={"max_calls": 5})).status == "succeeded"
    assert llm.turns[-1].body.get("messages", [{}])[-1].get("role") != "assistant"


def test_signals_announce_start_wait_and_end_and_a_receiver_cannot_harm_the_run(llm, agent):
    heard = []

    def receiver(signal, run, **details):
        heard.append((signal, fresh(run).status, connection.in_atomic_block))
        raise RuntimeError("A faulty receiver.")

    sent = (signals.run_started, signals.approval_requested, signals.run_finished)
    for signal in sent:
        signal.connect(receiver)
    llm.script(use("pay"), "Done.")
    run = runs.run(agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)]), "Go")
    runs.decide(open_approvals()[0], "approve")

    assert runs.finish(run).status == "succeeded"
    assert heard == [
        (signal, status, False) for signal, status in zip(sent, ("running", "waiting", "succeeded"), strict=True)
    ]


def test_the_database_refuses_a_run_that_nothing_would_look_at_again(llm, agent):
    run = runs.start(agent(), "Go")
    with pytest.raises(IntegrityError), transaction.atomic():
        Run.objects.filter(pk=run.pk).update(due_at=None)


def test_an_inline_run_finishes_in_a_worker_that_is_shutting_down(llm, agent):
    loop.drain()
    try:
        assert runs.run(agent(), "Go").status == "succeeded"
    finally:
        loop.drain(False)

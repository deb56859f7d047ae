from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connections
from django.utils import timezone

from agents_app import Conflict, InvalidRequest, Tool, ask_user, delegate_to, runs, tool
from agents_app.models import Approval
from agents_app.workers import sweeper
from tests.support.runs import calls, fresh, open_approvals, outcomes
from tests.support.wire import Say, use


@pytest.fixture
def paid():
    return []


@pytest.fixture
def payer(llm, agent, paid):
    def make(*amounts, **settings):
        def pay(amount: int, currency: str = "EUR"):
            paid.append(amount)
            return "paid"

        llm.script(Say(calls=[("pay", {"amount": amount}) for amount in amounts]), "Done.")
        return runs.run(agent(tools=[tool(pay, **{"requires_approval": True, **settings})]), "Go")

    return make


def test_two_calls_in_one_reply_are_decided_alone_and_nothing_repeats(payer, paid, llm):
    run = payer(1, 2)
    first, second = open_approvals()
    assert (run.status, run.waiting_for, run.due_at, paid) == ("waiting", "person", None, [])

    runs.decide(first, "approve")
    assert (runs.finish(run).status, paid) == ("waiting", [1])
    runs.decide(second, "deny", note="Too much")

    assert (runs.finish(run).status, paid, len(llm.turns)) == ("succeeded", [1], 2)
    assert "Too much" in llm.turns[1].results[1]
    assert [call.status for call in calls(run)] == ["succeeded", "denied"]


def test_side_effects_keep_their_order_whichever_is_approved_first(payer, paid):
    run = payer(1, 2)
    first, second = open_approvals()
    runs.decide(second, "approve")
    assert (runs.finish(run).status, paid) == ("waiting", [])
    runs.decide(first, "approve")
    assert (runs.finish(run).status, paid) == ("succeeded", [1, 2])


def test_edited_arguments_are_validated_run_and_told_to_the_model(payer, paid, llm, person):
    run, user = payer(900), person()
    with pytest.raises(InvalidRequest, match="amount: 'lots' is not of type"):
        runs.decide(open_approvals()[0], "approve", arguments={"amount": "lots"})

    approval = runs.decide(open_approvals()[0], "approve", arguments={"amount": 90}, user=user)

    runs.finish(run)
    user.delete()
    assert (paid, calls(run)[0].arguments) == ([90], {"amount": 900})
    assert llm.turns[1].results == ['A person changed the arguments to {"amount":90}. Result: paid']
    assert Approval.objects.get(pk=approval.pk).decided_by_name == "user0"


@pytest.mark.parametrize(
    ("condition", "held"),
    [
        ({"amount": {"minimum": 100}}, [100]),
        ({"amount": {"minimum": 100}, "currency": {"const": "USD"}}, []),
        (lambda arguments: arguments["amount"] >= 100 and arguments["currency"] == "EUR", [100]),
        (lambda arguments: arguments["typo"], [99, 100]),
    ],
)
def test_a_condition_decides_which_calls_wait_and_a_broken_one_holds_all(payer, condition, held):
    payer(99, 100, requires_approval=condition)
    assert [approval.call.arguments["amount"] for approval in open_approvals()] == held


def test_a_subclass_can_write_its_condition_as_a_method(llm, agent):
    class Pay(Tool):
        name, inputs, limit = "pay", {"amount": {"type": "integer"}}, 10

        def requires_approval(self, arguments):
            return arguments["amount"] > self.limit

        def execute(self, amount):
            return amount

    llm.script(use("pay", amount=10), use("pay", amount=11))
    assert outcomes(runs.run(agent(tools=[Pay]), "Go")) == [("pay", "succeeded"), ("pay", "waiting")]


def test_nobody_is_asked_to_approve_invalid_arguments(payer):
    assert (payer("x").status, open_approvals()) == ("succeeded", [])


def test_of_two_people_deciding_at_once_one_wins(payer, paid):
    run = payer(1)
    [approval] = open_approvals()

    def decide(_):
        try:
            return runs.decide(approval.pk, "approve").decision
        except Conflict:
            return "conflict"
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(decide, range(4))) == ["approve", *["conflict"] * 3]
    runs.finish(run)
    assert paid == [1]


def test_an_approval_expires_and_cannot_then_be_given(payer, paid):
    run = payer(1, approval_timeout=600)
    [approval] = open_approvals()
    assert approval.expires_at > timezone.now() + timedelta(seconds=500)
    Approval.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    with pytest.raises(Conflict, match="expired"):
        runs.decide(approval, "approve")

    sweeper.sweep()

    assert fresh(run).status == "queued"
    assert (runs.finish(run).status, outcomes(run), paid) == ("succeeded", [("pay", "expired")], [])


def test_cancelling_withdraws_the_approval(payer, paid):
    run = payer(1)
    [approval] = open_approvals()
    runs.cancel(run)
    with pytest.raises(Conflict, match="cancelled"):
        runs.decide(approval, "approve")
    assert (outcomes(run), paid) == ([("pay", "interrupted")], [])


def test_a_delegation_waits_for_approval_before_any_child_exists(llm, agent):
    risky = delegate_to(agent("child"), requires_approval=lambda arguments: "delete" in arguments["task"])
    llm.script(use("child", task="read"), use("child", task="delete all"), "Done.", model="helper")
    run = runs.run(agent(delegations=[risky]), "Go")
    assert run.children.count() == 1

    runs.decide(open_approvals()[0], "approve", arguments={"task": "delete one"})

    assert runs.finish(run).status == "succeeded"
    assert [turn.task for turn in llm.turns_of("child")] == ["read", "delete one"]


def test_a_question_needs_an_answer_or_a_refusal(llm, agent):
    llm.script(use("ask_user", question="Which?"), "Done.")
    run = runs.run(agent(tools=[ask_user]), "Go")
    with pytest.raises(InvalidRequest, match="needs a result"):
        runs.decide(open_approvals()[0], "resolve")
    runs.decide(open_approvals()[0], "deny")
    assert outcomes(runs.finish(run)) == [("ask_user", "denied")]

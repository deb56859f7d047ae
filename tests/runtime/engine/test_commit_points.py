"""A crash at every commit of a delegating run, just before it and just after."""

from collections import Counter

import pytest

from agents_app import Budget, delegate_to, runs, tool
from agents_app.models import Event, Run, ToolCall
from tests.support.commits import Crash, commits
from tests.support.runs import expire_leases, fresh, open_approvals, work_off
from tests.support.wire import Say, use


@pytest.fixture
def shop(llm, agent):
    effects = Counter()
    pay = tool(lambda context, what: effects.update([(context.run_id, what)]) or "paid", name="pay")
    look = tool(lambda: "seen", name="look", read_only=True)
    llm.script(
        Say(calls=[("look", {}), ("child", {"task": "a"}), ("child", {"task": "b"})]),
        use("pay", what="last"),
        "All paid.",
        model="helper",
    )
    llm.script(Say(calls=[("pay", {"what": "one"}), ("pay", {"what": "two"})]), "Paid.", model="child")
    child = delegate_to(
        agent("child", tools=[pay]), backend={"provider": "anthropic", "model": "child"}, budget=Budget(max_calls=2)
    )
    return agent(tools=[pay, look], delegations=[child], budget=Budget(max_tokens=100_000, max_duration=600)), effects


def recover(run, effects):
    """Sweep and work until the run ends, deciding as a person would who looks at the shop's books."""
    unknown = 0
    while not fresh(run).is_finished:
        expire_leases()
        work_off()
        for approval in open_approvals():
            unknown += 1
            happened = effects[str(approval.run_id), approval.call.arguments["what"]]
            runs.decide(approval, "resolve", result="paid") if happened else runs.decide(approval, "retry")
    return unknown


@pytest.mark.parametrize("committed", [False, True])
def test_a_crash_at_each_commit_ends_correctly(shop, committed):
    helper, effects = shop
    runs.start(helper, "Go")
    with commits() as total:
        work_off()
    assert total[0] > 20
    asked = 0

    for point in range(1, total[0] + 1):
        Run.objects.all().delete()
        effects.clear()
        run = runs.start(helper, "Go")
        with commits(point, committed=committed), pytest.raises(Crash):
            work_off()
        asked += recover(run, effects)

        assert (fresh(run).output, fresh(run).children.count()) == ("All paid.", 2), point
        assert list(effects.values()) == [1] * 5, point
        assert Counter(ToolCall.objects.values_list("status", flat=True)) == {"succeeded": 8}, point
        assert sorted([step.number for step in each.steps.all()] for each in Run.objects.all()) == [
            [1, 2, 3, 4]
        ] * 2 + [[1, 2, 3, 4, 5]], point
        assert list(Event.objects.values_list("number", flat=True)) == list(range(1, fresh(run).last_event + 1)), point
        assert fresh(run).total_input_tokens == 700, point
    assert asked == 5  # Each payment is in doubt at exactly one point.


def test_a_plain_tool_step_takes_two_commits(llm, agent):
    counts = []
    for steps in (1, 4):
        llm.script(*(use("echo", n=n) for n in range(steps)), "Done.")
        runs.start(agent(tools=[tool(lambda n: n, name="echo")]), "Go")
        with commits() as count:
            work_off()
        counts.append(count[0])
    assert counts[1] - counts[0] == 3 * 2

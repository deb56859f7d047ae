"""Which queued run a worker takes, and the messages that wake it."""

from datetime import timedelta

import pytest
from django.utils import timezone

from agents_app import Budget, Conflict, InvalidRequest, delegate_to, runs, tasks, tool
from agents_app.models import Allowance, Run
from agents_app.runtime.engine import loop
from agents_app.runtime.infra import background, wakeups
from agents_app.runtime.state import fair_order, run_queue
from agents_app.runtime.state.run_queue import Slots
from agents_app.workers import inline, sweeper
from tests.support.runs import calls, expire_leases, fresh, pass_deadlines, work_off
from tests.support.wire import use


@pytest.fixture
def start(llm, agent):
    agent()
    return lambda task, count=1, **options: [runs.start("helper", task, **options) for _ in range(count)]


def claims(slots=None):
    """The tasks of the runs that a worker takes, in order, while it finishes none."""
    taken = iter(lambda: run_queue.claim_next(slots), None)
    return [Run.objects.get(pk=lease.run_id).task for lease in taken]


def a_second_passes():
    Run.objects.update(queued_at=timezone.now() - timedelta(seconds=1))


def test_priority_comes_before_age(start):
    for priority in ("bulk", None, "interactive"):
        start(str(priority), 2, priority=priority)
    assert claims() == ["interactive"] * 2 + ["None"] * 2 + ["bulk"] * 2


def test_users_take_turns_however_many_runs_each_has(start, person, llm):
    for name, count in (("a", 5), ("b", 2), ("c", 1)):
        start(name, count, user=person())
    for _ in range(8):
        loop.advance_next()
    order = [turn.task for turn in llm.turns]
    assert (sorted(order[:3]), sorted(order[3:5]), order[5:]) == (["a", "b", "c"], ["a", "b"], ["a"] * 3)


def test_no_user_is_left_out_when_there_are_many(start, person):
    for name in "abcdefghijk":
        start(name, 2, user=person())
    start("z", 2)
    assert sorted(claims()[:12]) == list("abcdefghijkz")


def test_a_user_who_holds_slots_waits_until_the_others_hold_as_many(start, person):
    slow = person()
    start("slow", 3, user=slow)
    claims()
    start("slow", 2, user=slow)
    start("other", 3, user=person())
    assert claims() == ["other"] * 3 + ["slow"] * 2


def test_a_tree_under_way_goes_before_older_new_ones_and_its_children_inherit(llm, agent, person):
    llm.script(use("child", task="part"), "Done.", model="helper")
    boss, user = agent(delegations=[delegate_to(agent("child", priority="interactive"))]), person()
    first, second = (runs.start(boss, task, user=user, priority="bulk") for task in ("first", "second"))

    for _ in range(3):
        loop.advance_next()

    assert (fresh(first).status, fresh(second).started_at) == ("succeeded", None)
    assert (calls(first)[0].child_run.priority, calls(first)[0].child_run.lane) == ("bulk", str(user.pk))


def test_bulk_gets_a_turn_once_it_has_been_passed_over_for_long(start, monkeypatch):
    monkeypatch.setattr(fair_order, "_PATIENCE_SECONDS", 0)
    start("bulk", 3, priority="bulk")
    start("urgent", 20, priority="interactive")
    assert [place for place, task in enumerate(claims(), 1) if task == "bulk"] == [10, 20, 23]


@pytest.mark.parametrize(("count", "for_bulk"), [(1, 1), (2, 1), (8, 6)])
def test_bulk_leaves_slots_free_for_other_work(start, count, for_bulk):
    start("bulk", 10, priority="bulk")
    assert claims(Slots("one", count)) == ["bulk"] * for_bulk
    start("normal")
    assert claims(Slots("one", count)) == ["normal"]
    assert claims(Slots("two", 2)) == ["bulk"]


def test_slots_that_claim_together_take_each_run_once_and_keep_to_the_bulk_share(start):
    start("bulk", 12, priority="bulk")
    start("normal", 12)
    taken = []
    for thread in [background.spawn("worker", lambda: taken.extend(claims(Slots("one", 8)))) for _ in range(6)]:
        thread.join()
    assert sorted(taken) == ["bulk"] * 6 + ["normal"] * 12


def test_a_bulk_run_gives_up_its_slot_between_steps_when_an_interactive_run_waits(llm, agent):
    def work():
        runs.start(agent("chat"), "Hello", priority="interactive")
        a_second_passes()

    llm.script(use("work"), "Done.", model="helper")
    run = runs.start(agent(tools=[tool(work)], priority="bulk"), "Go")
    for _ in range(3):
        loop.advance_next(Slots("one", 1))
    assert ([turn.task for turn in llm.turns], fresh(run).status) == (["Go", "Hello", "Go"], "succeeded")


def test_a_message_that_names_a_run_starts_the_most_deserving(start):
    [named], [urgent] = start("old"), start("urgent", priority="interactive")
    tasks.advance(str(named.pk))
    assert (fresh(named).status, fresh(urgent).status) == ("queued", "succeeded")
    tasks.advance(str(urgent.pk))
    assert fresh(named).status == "succeeded"


def test_messages_are_made_up_only_to_the_free_slots_and_never_multiply(start, woken, monkeypatch):
    monkeypatch.setattr(wakeups, "messages_held", lambda: len(woken))
    start("queued", 10)
    a_second_passes()
    expire_leases()
    run_queue.wake_for_more(Slots("one", 4), 4)
    assert len(woken) == 10

    woken.clear()  # The broker loses them all.
    for _ in range(3):
        run_queue.wake_for_more(Slots("one", 4), 4)
    assert len(woken) == 4


def test_no_message_is_made_up_for_bulk_runs_that_have_no_room(start, woken, monkeypatch):
    monkeypatch.setattr(wakeups, "messages_held", lambda: 0)
    start("bulk", 5, priority="bulk")
    claims(slots := Slots("one", 4))
    a_second_passes()
    woken.clear()
    run_queue.wake_for_more(slots, slots.free())
    assert woken == []


def test_time_in_the_queue_counts_against_no_limit(llm, agent):
    llm.script(use("child", task="x"), "Done.", model="helper")
    timed = delegate_to(agent("child"), budget=Budget(timeout=15))
    run = runs.start(agent(delegations=[timed], budget={"max_duration": 15}), "Go")
    loop.advance(run.pk)
    assert list(Allowance.objects.exclude(deadline=None)) == []
    pass_deadlines()
    work_off()
    assert (fresh(run).status, calls(run)[0].status) == ("succeeded", "succeeded")


def test_workers_leave_an_inline_run_alone_until_its_caller_is_gone(start, woken):
    with inline.without_workers():
        start("inline")
    sweeper.sweep()
    assert (claims(), woken) == ([], [])
    Run.objects.update(inline_until=timezone.now() - timedelta(seconds=1))
    assert claims() == ["inline"]


def test_priority_comes_from_the_request_or_else_the_agent(llm, agent, load):
    load('[[agents]]\nname = "nightly"\npriority = "bulk"')
    assert runs.start("nightly", "Go").priority == "bulk"
    assert runs.start("nightly", "Go", priority="normal").priority == "normal"
    first = runs.run(agent(priority="interactive"), "Go")
    assert (first.priority, runs.branch(first, 1).priority) == ("interactive", "interactive")


@pytest.mark.parametrize("priority", ["urgent", "", 1, ["bulk"]])
def test_an_unknown_priority_is_refused(start, priority):
    with pytest.raises(InvalidRequest, match="Unknown priority"):
        start("Go", priority=priority)


def test_an_idempotency_key_covers_the_priority(start):
    assert len(set(start("Go", 2, idempotency_key="k", priority="bulk"))) == 1
    with pytest.raises(Conflict):
        start("Go", idempotency_key="k", priority="interactive")


def test_the_api_takes_shows_and_filters_by_priority(start, admin_client):
    def post(priority):
        body = {"agent": "helper", "task": "Go", "priority": priority}
        return admin_client.post("/api/v1/runs/", body, "application/json")

    assert [post(each).json()["priority"] for each in ("bulk", None)] == ["bulk", "normal"]
    assert post("urgent").status_code == 400
    assert len(admin_client.get("/api/v1/runs/?priority=bulk").json()["results"]) == 1

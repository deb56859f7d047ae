"""The claim in one statement: that it is one, and that it does what the claim under the lock does."""

from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.forms import model_to_dict
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agents_app import runs, signals
from agents_app.models import Allowance, Event, Run
from agents_app.runtime.infra import background, own_connections
from agents_app.runtime.infra.batched_sql import send
from agents_app.runtime.state import fair_order, leases, run_queue, run_states
from agents_app.runtime.state.run_queue import Slots
from agents_app.runtime.state.transaction import locked
from tests.support.runs import fresh

pytestmark = pytest.mark.skipif("not config.getoption('--postgres')", reason="It needs --postgres.")


@pytest.fixture
def start(llm, agent, woken):
    agent()
    return lambda task="Go", **options: runs.start("helper", task, **options)


def columns(row):
    return {field.attname: getattr(row, field.attname) for field in row._meta.concrete_fields}


def under_the_lock(run):
    with locked(run.pk) as tree:
        return leases.take(tree, tree.root, "one")


def changes(run, claim):
    """What the claim stores, with each new time counted from its event's."""
    before, lease = columns(fresh(run)), claim(run)
    event = Event.objects.filter(root=run).last()
    changed = {name: value for name, value in columns(fresh(run)).items() if value != before[name]}
    times = {name: value - event.created_at for name, value in changed.items() if name.endswith("_at")}
    assert (lease.run_id, lease.root_id, event.run_id) == (run.pk,) * 3
    return changed | times, lease.epoch, model_to_dict(event, exclude=["pk", "root", "run_id", "created_at"])


def test_it_stores_and_signals_what_the_claim_under_the_lock_does(start):
    stored, started = [], []
    signals.run_started.connect(lambda run, **details: started.append((run.task, run.status)), weak=False)
    for task, claim in (("slow", under_the_lock), ("fast", lambda run: run_queue.claim_next(Slots("one", 4)))):
        first = changes(run := start(task), claim)
        with locked(run.pk) as tree:
            run_states.queue(tree, tree.root)
        stored.append((first, changes(run, claim)))
    assert stored[0] == stored[1]
    assert stored[1][0][0]["due_at"] == timedelta(seconds=30)
    assert started == [("slow", "running"), ("fast", "running")]


def test_it_takes_one_round_trip_and_brings_the_whole_run(start, person):
    for priority in ("normal", "interactive", "normal"):
        start(priority=priority, user=person(), context={"b": [1.5, None], "a": "100%s {x}"})
    with CaptureQueriesContext(connection) as queries:
        claimed = [run_queue.claim_next(Slots("one", 4)) for _ in range(4)]
    assert (len(queries), claimed.pop()) == (4, None)
    assert [columns(lease.run) for lease in claimed] == [columns(Run.objects.get(pk=each.run_id)) for each in claimed]


def test_a_run_with_a_time_limit_keeps_its_place_and_has_its_clock_started(start):
    timed, plain = start(budget={"max_duration": 60}), start()
    assert [run_queue.claim_next().run_id for _ in range(2)] == [timed.pk, plain.pk]
    assert Allowance.objects.get(root=timed).deadline is not None


def test_a_locked_run_is_passed_over_in_its_lane_and_beyond(start, person):
    held, behind, elsewhere = start(priority="interactive"), start(priority="interactive"), start(user=person())
    taken = []
    with transaction.atomic():
        Run.objects.select_for_update().get(pk=held.pk)
        background.spawn("worker", lambda: taken.extend(run_queue.claim_next() for _ in range(3))).join(30)
    assert [lease and lease.run_id for lease in taken] == [behind.pk, elsewhere.pk, None]
    assert run_queue.claim_next().run_id == held.pk


def test_slots_that_claim_together_take_each_run_once_whichever_way_it_must_be_taken(start, person):
    users = [person() for _ in range(3)]
    kinds = [{}, {"budget": {"max_duration": 60}}, {"priority": "bulk"}]
    queued = [start(user=user, **kind).pk for user in users for kind in kinds * 2]
    taken = []

    def claim_all():
        taken.extend(iter(lambda: run_queue.claim_next(Slots("one", 100)), None))

    for thread in [background.spawn("worker", claim_all) for _ in range(6)]:
        thread.join()
    assert sorted((lease.run_id, lease.epoch) for lease in taken) == sorted(Run.objects.values_list("pk", "epoch"))
    assert (len(taken), Event.objects.filter(status="running").count()) == (len(queued), len(queued))


@pytest.fixture(params=[False, True], ids=["client-side binding", "server-side binding"])
def binding(request, start):
    options = {**connection.settings_dict["OPTIONS"], "server_side_binding": request.param}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(connection.settings_dict, "OPTIONS", options)
        with own_connections.for_upkeep():
            yield


def test_the_query_of_the_lanes_is_never_compiled(binding):
    setting = ("SELECT current_setting('jit')", [])
    send([("SET jit = on", [])])
    assert fair_order.fetch(setting) == [("off",)]
    assert send([setting], fetch=True) == [("on",)]


def test_names_of_lanes_workers_and_versions_are_only_values(start, binding):
    odd = "100%s {lanes} %'"
    lacked, first, second = (start() for _ in range(3))
    Run.objects.update(lane=odd)
    Run.objects.filter(pk=lacked.pk).update(missing_since=timezone.now())
    run_queue.lacking.update([odd, lacked.version_id])
    claimed = [run_queue.claim_next(Slots(odd, 4)) for _ in range(3)]
    assert [lease and lease.run_id for lease in claimed] == [first.pk, second.pk, None]
    assert fresh(first).worker == odd

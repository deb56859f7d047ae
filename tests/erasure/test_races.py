"""An erasure while workers, callers and pages are busy with the same runs."""

import asyncio
import base64
import threading

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections, transaction

from agents_app import Conflict, Media, accounts, runs, tool
from agents_app.api import events
from agents_app.models import LedgerLine, Reservation, Run
from agents_app.runtime.control import erase, start, wait
from agents_app.runtime.engine import loop, model_request
from agents_app.runtime.infra import background, live
from agents_app.runtime.infra.live import remote
from agents_app.runtime.state import leases
from agents_app.runtime.state.account_limits import reservations, standing
from agents_app.runtime.updates.reader import Reader
from agents_app.trials import running, setup
from tests.erasure.conftest import MARKER, totals
from tests.support.loopback import until
from tests.support.model_server import slowly
from tests.support.runs import in_a_worker
from tests.support.wire import use


def test_a_reply_that_comes_afterwards_is_booked_and_not_stored(llm, agent, person, places, complaints, monkeypatch):
    monkeypatch.setattr(leases._Heartbeat, "_beat", lambda self: None)  # So the worker reads the reply to its end.
    llm.script(slowly(f"{MARKER} and {MARKER}", go_on := threading.Event()))
    run = runs.start(agent(), "Go", user=(alice := person()), account="org:1")
    in_a_worker(run)
    until(lambda: live.channel().written([run.pk]))

    runs.erase(user=alice)

    assert live.channel().written([run.pk]) == []
    go_on.set()
    assert (complaints(), places(), live.channel().written([run.pk])) == ([], set(), [])
    assert (totals()["all_requests"], totals()["all_input_tokens"]) == (1, 100)
    assert set(LedgerLine.objects.values_list("owner", "account")) == {(None, "org:1")}


@pytest.mark.parametrize("is_swept_first", [False, True])
def test_a_request_that_was_never_sent_costs_the_limit_nothing(llm, agent, woken, monkeypatch, is_swept_first):
    def erased_while_awaiting_its_turn(request):
        runs.erase(account="org:1")
        if is_swept_first:
            reservations.keep_up()
        raise leases.LeaseLost

    accounts.set_limit("org:1", max_tokens=10**6)
    monkeypatch.setattr(model_request.ModelRequest, "perform", erased_while_awaiting_its_turn)

    loop.advance(runs.start(agent(), "Go", account="org:1").pk)

    reservations.keep_up()
    assert (Run.objects.count(), Reservation.objects.count(), standing.of_account("org:1")[0].spent.tokens) == (0, 0, 0)


@pytest.mark.parametrize("is_noticed", [False, True])
def test_a_tool_that_ends_afterwards_stores_no_result_and_no_file(
    llm, agent, places, storage, complaints, monkeypatch, is_noticed
):
    if not is_noticed:
        monkeypatch.setattr(leases._Heartbeat, "_beat", lambda self: None)
    began, go_on = threading.Event(), threading.Event()

    @tool
    def work():
        began.set()
        go_on.wait(30)
        return [MARKER, Media(media_type="text/plain", data=base64.b64encode(MARKER.encode()).decode())]

    llm.script(use("work"), "Done.")
    worker = in_a_worker(run := runs.start(agent(tools=[work]), "Go"))
    began.wait(30)

    runs.erase(thread=run.thread)

    if is_noticed:
        worker.join()
    go_on.set()
    assert (complaints(), places(), storage(), len(llm.turns)) == ([], set(), [], 1)


def test_a_worker_whose_run_goes_right_after_the_claim_just_stops(llm, agent, complaints, monkeypatch):
    run, claim = runs.start(agent(), "Go"), leases.claim
    monkeypatch.setattr(leases, "claim", lambda pk: (claim(pk), runs.erase(thread=run.thread))[0])

    loop.advance(run.pk)

    assert (complaints(), llm.turns) == ([], [])


def test_a_branch_that_loses_the_race_is_refused(llm, agent, places, monkeypatch):
    run, create = runs.run(agent(), MARKER), start.create_root
    monkeypatch.setattr(start, "create_root", lambda *given: (runs.erase(thread=run.thread), create(*given))[1])

    with pytest.raises(Conflict, match="just been deleted"):
        runs.branch(run, 2)

    assert places() == set()


def test_a_branch_that_wins_the_race_is_erased_too(llm, agent, places, monkeypatch):
    run, delete = runs.run(agent(), MARKER), erase._delete

    def branch_first(*given):
        monkeypatch.setattr(erase, "_delete", delete)
        runs.branch(run, 2)
        return delete(*given)

    monkeypatch.setattr(erase, "_delete", branch_first)

    assert (runs.erase(thread=run.thread).runs, places()) == (2, set())


def test_a_trial_that_loses_the_race_is_refused(llm, agent, places):
    run = runs.run(agent(), MARKER)
    plan = setup.plan(Run.objects.all(), "helper", ["openai:other"])
    runs.erase(thread=run.thread)

    with pytest.raises(Conflict, match="just been deleted"):
        running.start_trial(plan, None)

    assert places() == set()


def test_it_ends_although_a_caller_keeps_adding_runs(llm, agent, woken, monkeypatch):
    first, delete = runs.start(agent(), "Go", account="org:1"), erase._delete

    def add_runs_first(*given):
        runs.start("helper", "Go", account="org:1")
        runs.start("helper", "Go", account="org:1", thread=first.thread)
        return delete(*given)

    monkeypatch.setattr(erase, "_delete", add_runs_first)

    assert runs.erase(account="org:1").runs == 3
    assert not Run.objects.filter(pk=first.pk).exists()


def test_callers_that_execute_or_follow_the_run_hear_that_it_is_gone(llm, agent, places, complaints):
    def leave():
        runs.erase(thread="one")
        return MARKER

    llm.script(use("leave"), "Done.")
    run = runs.start(agent(tools=[tool(leave)]), MARKER, thread="one")
    next(updates := runs.stream(run, timeout=30))

    with pytest.raises(Run.DoesNotExist):
        runs.finish(run)
    with pytest.raises(Run.DoesNotExist):
        list(updates)

    assert (complaints(), places()) == ([], set())


def is_any_lock_awaited():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
        return cursor.fetchone()


def test_an_erasure_waits_for_a_turn_that_is_being_added(llm, agent, places):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has one writer at a time.")
    runs.run(agent(), MARKER, thread="one")

    with transaction.atomic():
        runs.start("helper", MARKER, thread="one")
        eraser = background.spawn("eraser", lambda: runs.erase(thread="one"))
        until(is_any_lock_awaited)
    eraser.join()

    assert places() == set()


def test_open_streams_end(llm, agent, woken):
    run = runs.start(agent(), "Go")

    async def follow():
        frames, batches = events._follow(run.pk, 0, True), Reader(Run.objects.filter(pk=run.pk)).follow()
        await anext(frames)
        assert not (await anext(batches)).is_idle
        await sync_to_async(runs.erase)(thread=run.thread)
        assert [frame async for frame in frames] == []
        assert (await anext(batches)).is_idle
        await batches.aclose()
        await sync_to_async(connections.close_all)()

    asyncio.run(asyncio.wait_for(follow(), 30))


def test_a_request_that_waits_for_the_run_gets_a_404(llm, agent, woken, admin_client, monkeypatch):
    run = runs.start(agent(), "Go")
    monkeypatch.setattr(wait, "release_connections", lambda: runs.erase(thread=run.thread))

    response = admin_client.get(f"/api/v1/runs/{run.pk}/", headers={"Prefer": "wait=20"})

    assert (response.status_code, response.json()["error"]["code"]) == (404, "not_found")


def test_a_dead_workers_draft_leaves_redis(llm, agent, woken, redis, settings, monkeypatch):
    settings.AGENTS = {"LIVE_URL": redis.url}
    monkeypatch.setattr(remote, "_channels", {})
    run = runs.start(agent(), "Go")
    live.PartialReply(run.pk, run.pk, 2).write(MARKER)
    until(lambda: live.channel().written([run.pk]))

    runs.erase(thread=run.thread)

    assert live.channel().written([run.pk]) == []

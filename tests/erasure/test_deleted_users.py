import threading

import pytest
from django.contrib.auth.models import AnonymousUser, User
from django.db import connection
from django.db.models.signals import pre_delete
from django.utils import timezone
from rest_framework.authtoken.models import Token

from agents_app import Conflict, InvalidRequest, delegate_to, runs, signals, tool
from agents_app.models import LedgerLine, Run, ServedCall
from agents_app.runtime.infra import background
from agents_app.runtime.state import call_states
from tests.erasure.conftest import MARKER
from tests.erasure.test_erasing import hook, start_trial, to_its_end
from tests.erasure.test_races import is_any_lock_awaited
from tests.support.loopback import until
from tests.support.model_server import error
from tests.support.runs import fresh, in_a_worker, open_approvals
from tests.support.wire import use


@pytest.fixture
def told():
    ended = []

    def receiver(run, **_):
        ended.append((run.task, run.status))

    signals.run_finished.connect(receiver, weak=False)
    return ended


def test_staff_who_may_only_delete_users_can_delete_one_with_runs(llm, agent, person, client, told):
    hook()
    agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)])
    llm.script(use("pay"), "Done.")
    alice = person()
    done = runs.run("helper", "done", user=alice)
    runs.decide(open_approvals()[0], "approve", user=alice)
    runs.finish(done)
    trial = start_trial(user=alice)
    runs.run("helper", "waiting", user=alice)
    runs.start("helper", "queued", user=alice)
    others = runs.start("helper", "other", user=person())
    ServedCall.objects.create(owner=alice, tool="echo", arguments={}, deadline=timezone.now())
    Token.objects.create(user=alice)
    client.force_login(person("delete_user", "view_user", is_staff=True))

    assert client.post(f"/admin/auth/user/{alice.pk}/delete/", {"post": "yes"}).status_code == 302

    assert not User.objects.filter(pk=alice.pk).exists()
    assert sorted(told) == [("done", "succeeded"), ("queued", "cancelled"), ("waiting", "cancelled")]
    assert (list(Run.objects.filter(finished_at=None)), open_approvals()) == ([others], [])
    assert (to_its_end(trial).status, LedgerLine.objects.filter(owner=alice.pk).count()) == ("cancelled", 0)


def test_a_run_in_flight_makes_no_further_call(llm, agent, person, complaints):
    began, go_on, acted_as = threading.Event(), threading.Event(), []

    @tool
    def work(context):
        acted_as.append(context.user.username)
        began.set()
        go_on.wait(30)

    llm.script(use("work"), use("work"), "Done.")
    in_a_worker(run := runs.start(agent(tools=[work]), "Go", user=person()))
    began.wait(30)

    User.objects.all().delete()

    go_on.set()
    assert (complaints(), fresh(run).status, acted_as) == ([], "cancelled", ["user0"])


def test_a_failed_run_is_not_resumed_as_nobody(llm, agent, person, admin_client):
    llm.first(error(401, "No."))
    run = runs.run(agent(), "Go", user=(alice := person()))

    alice.delete()

    with pytest.raises(Conflict, match="user has been deleted"):
        runs.resume(run)
    assert runs.finish(runs.branch(run, 1, user=person())).status == "succeeded"


def test_their_thread_does_not_pass_to_callers_without_a_user(llm, agent, person):
    run = runs.run(agent(), "Go", user=(alice := person()), account="org:1")

    alice.delete()

    for nobody in (None, AnonymousUser()):
        with pytest.raises(InvalidRequest, match="not yours"):
            runs.start("helper", "What did I say?", thread=run.thread, user=nobody)


def test_someone_elses_trial_of_their_runs_goes_on(llm, agent, person):
    runs.run(agent(), "Go", user=(alice := person()))
    trial = start_trial(user=person())

    alice.delete()

    assert (to_its_end(trial).status, trial.runs.get().status) == ("finished", "succeeded")


def test_a_receiver_can_erase_each_user_who_is_deleted(llm, agent, person, places, told, complaints):
    def erase(instance, **_):
        runs.erase(user=instance)

    hook()
    for _ in range(2):
        runs.start(agent(), MARKER, files=[MARKER.encode()], user=person())
    pre_delete.connect(erase, User)
    try:
        User.objects.all().delete()
    finally:
        pre_delete.disconnect(erase, User)

    assert (places(), told, complaints(), User.objects.count()) == (set(), [], [], 0)


def test_a_sub_agent_that_is_being_started_does_not_fail_the_deletion(llm, agent, person, complaints, monkeypatch):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has one writer at a time.")
    llm.script(use("child", task="Go"), "Done.", model="helper")
    run = runs.start(agent(delegations=[delegate_to(agent("child"))]), "Go", user=(alice := person()))
    start, deleters = call_states.start, []

    def delete_before_the_commit(*given):
        deleters.append(background.spawn("deleter", alice.delete))
        until(is_any_lock_awaited)
        start(*given)

    monkeypatch.setattr(call_states, "start", delete_before_the_commit)
    in_a_worker(run).join()
    deleters[0].join()

    assert (complaints(), User.objects.count()) == ([], 0)
    assert list(Run.objects.values_list("status", "owner")) == [("cancelled", None)] * 2

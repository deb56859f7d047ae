"""`on_finish`, with this process as the worker."""

import sys
import threading
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agents_app import ConfigurationError, ToolCallingAgent, delegate_to, runs
from agents_app.core.agents import AGENTS
from agents_app.models import AgentDefinition, Callback, Run
from agents_app.runtime.control import prune
from agents_app.runtime.state import callbacks, leases
from agents_app.testing import ScriptedModel, allow_transaction, use_model
from agents_app.trials import running, setup
from agents_app.workers import inline, sweeper
from agents_app.workers.callbacks import THREADS_PER_AGENT, Callers
from tests.support.forms import text_of
from tests.support.loopback import until
from tests.support.model_server import error
from tests.support.runs import expire_leases, fresh, work_off
from tests.support.wire import use

pytestmark = pytest.mark.usefixtures("woken")
ADMIN = "/admin/agents_app/callback/"


def callers():
    return [each for each in threading.enumerate() if each.name == "on_finish"]


def deliver():
    """Be a new worker for one tick, and wait for its calls."""
    Callers().keep_calling()
    for thread in callers():
        thread.join()


def make_due(seconds=1):
    Callback.objects.exclude(due_at=None).update(due_at=timezone.now() - timedelta(seconds=seconds))


def state():
    return list(Callback.objects.order_by("pk").values_list("status", "attempts", "error"))


@pytest.fixture
def heard():
    return []


@pytest.fixture
def problems():
    """What the next calls raise."""
    return []


@pytest.fixture
def listener(agent, llm, heard, problems):
    def on_finish(self, run):
        heard.append((self.name, run.status, run.output or run.error_code))
        if problems:
            raise problems.pop(0)

    llm.script("Done.")
    return agent("listener", on_finish=on_finish)


def test_it_is_called_by_a_worker_after_the_commit_and_once(agent, llm, heard):
    llm.script("Done.")
    run = runs.start(agent(on_finish=lambda self, run: heard.append((run, connection.in_atomic_block))), "Go")
    work_off()
    assert heard == []

    deliver()
    deliver()
    assert heard == [(run, False)]
    assert state() == [("delivered", 1, "")]


def test_it_is_called_for_a_cancellation_and_for_a_failure_that_the_sweep_causes(listener, heard):
    runs.cancel(runs.start(listener, "Go"))
    deliver()
    lost = runs.start(listener, "Go")
    leases.claim(lost.pk)
    Run.objects.filter(pk=lost.pk).update(recoveries=sweeper.MAX_RECOVERIES)
    expire_leases()
    deliver()
    assert heard == [("listener", "cancelled", ""), ("listener", "failed", "too_many_recoveries")]


def test_an_end_that_is_rolled_back_is_not_reported(listener):
    run = runs.start(listener, "Go")
    with transaction.atomic():
        runs.cancel(run)
        transaction.set_rollback(True)
    assert state() == []


def test_a_process_without_the_class_records_the_call_and_leaves_it_to_others(listener, heard):
    run = runs.start(listener, "Go")
    classes = AGENTS.entries.pop("listener")
    runs.cancel(run)
    deliver()
    assert state() == [("pending", 0, "")]

    make_due(1000)
    deliver()
    assert "is not registered in this process" in Callback.objects.get().error

    AGENTS.entries["listener"] = classes
    make_due()
    deliver()
    assert heard == [("listener", "cancelled", "")]


def test_a_run_that_was_started_before_the_method_was_written_is_reported(agent, llm, heard):
    run = runs.start(agent(), "Go")
    agent(on_finish=lambda self, run: heard.append(run))
    runs.cancel(run)
    deliver()
    assert heard == [run]


def test_a_failure_is_logged_masked_retried_later_and_given_up(listener, heard, problems, caplog, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_CRM", secret := "hunter2" * 2)
    attempts = len(callbacks.RETRY_SECONDS) + 1
    problems += [RuntimeError(f"refused {secret}\0") for _ in range(attempts)]
    assert runs.run(listener, "Go").status == "succeeded"
    assert state() == [("pending", 1, "RuntimeError: refused [secret]")]
    assert Callback.objects.get().due_at > Callback.objects.get().ended_at + timedelta(seconds=1)
    assert "RuntimeError: refused [secret]" in caplog.text
    assert secret not in caplog.text

    for _ in range(attempts):
        make_due()
        deliver()
    assert state() == [("failed", attempts, "RuntimeError: refused [secret]")]
    assert len(heard) == attempts


def test_sys_exit_counts_as_a_failure(agent, llm):
    llm.script("Done.")
    runs.run(agent(on_finish=lambda self, run: sys.exit("Bye")), "Go")
    assert state() == [("pending", 1, "SystemExit: Bye")]


def test_a_call_that_kills_each_of_its_workers_is_given_up(listener, heard):
    runs.cancel(runs.start(listener, "Go"))
    while callbacks.claim(callbacks.due()):
        make_due()
    assert state() == [("failed", len(callbacks.RETRY_SECONDS) + 1, callbacks.LOST)]


def test_both_ends_of_a_resumed_run_are_reported_in_order_as_they_were(listener, llm, heard):
    llm.first(error(401, "No"))
    run = runs.start(listener, "Go")
    work_off()
    code = fresh(run).error_code
    runs.resume(run)
    work_off()
    deliver()
    assert heard == [("listener", "failed", code), ("listener", "succeeded", "Done.")]


def test_a_failing_call_for_an_earlier_end_neither_delays_nor_follows_the_later_one(listener, llm, heard, problems):
    llm.first(error(401, "No"))
    problems += [KeyError("a"), KeyError("b")]
    run = runs.run(listener, "Go")
    Callback.objects.update(due_at=timezone.now() + timedelta(days=1))
    runs.finish(runs.resume(run))
    assert [status for _, status, _ in heard] == ["failed", "failed", "succeeded"]
    assert state() == [("failed", 2, "KeyError: 'b'"), ("delivered", 1, "")]


def test_children_and_branches_are_reported_to_their_own_class_and_trials_are_not(listener, agent, llm, heard):
    llm.script(use("listener", task="Help"), "All done.", model="boss")
    boss = agent("boss", delegations=[delegate_to(listener)], on_finish=listener.on_finish)
    run = runs.run(boss, "Go")
    assert heard == [("listener", "succeeded", "Done."), ("boss", "succeeded", "All done.")]

    runs.finish(runs.branch(run, 2))
    assert heard[2:] == [("boss", "succeeded", "All done.")]

    with inline.without_workers():
        trial = running.start_trial(setup.plan(Run.objects.all(), "listener", ["openai:gpt-4o"]), None)
        running.drive(trial, inline.drive)
    assert trial.runs.filter(status="succeeded").exists()
    assert len(heard) == Callback.objects.count() == 3


def test_calls_that_hang_hold_up_no_others_and_are_not_made_twice(listener, agent, heard):
    entered, go_on, worker = [], threading.Event(), Callers()
    slow = agent("slow", on_finish=lambda self, run: entered.append(run.task) or run.task == "Quick" or go_on.wait(60))

    def end(agent, task):
        runs.cancel(runs.start(agent, task))

    def tick_until(condition):
        until(lambda: worker.keep_calling() or condition())

    try:
        end(slow, "Hang")
        end(slow, "Quick")
        tick_until(lambda: Callback.objects.filter(status="delivered").exists())
        until(lambda: len(callers()) == 1)
        make_due()
        until(lambda: not callbacks.due().exists(), what="the heartbeat")
        for _ in range(THREADS_PER_AGENT):
            end(slow, "Hang")
        tick_until(lambda: entered.count("Hang") == THREADS_PER_AGENT)
        end(listener, "Go")
        tick_until(lambda: heard)
        assert entered.count("Hang") == THREADS_PER_AGENT
    finally:
        go_on.set()
    deliver()
    assert set(state()) == {("delivered", 1, "")}


def test_an_inline_caller_makes_the_call_before_a_worker_can(listener, heard, agent, llm):
    def look(self, run):
        heard.append(callbacks.due().count())

    llm.script(use("listener", task="Help"), "All done.", model="boss")
    listener.on_finish = look
    runs.run(agent("boss", delegations=[delegate_to(listener)], on_finish=look), "Go")
    assert heard == [0, 0]


def test_it_may_be_async_and_may_start_a_run_for_the_workers(agent, llm, woken):
    async def on_finish(self, run):
        await runs.astart(agent("next"), run.output)

    llm.script("Done.")
    runs.run(agent(on_finish=on_finish), "Go")
    assert woken == [Run.objects.get(agent="next", task="Done.", status="queued").pk]


def test_it_is_called_inside_a_tests_transaction_which_survives_its_failed_query(db):
    class Careless(ToolCallingAgent):
        name = "careless"

        def on_finish(self, run):
            Callback.objects.create(run=run, ended_at=None)

    with allow_transaction(), use_model(ScriptedModel(["Done."])):
        runs.run(Careless, "Go")
    assert Callback.objects.get().error.startswith("IntegrityError")


def test_an_agent_without_it_has_no_row_no_query_and_no_new_key(agent, llm):
    llm.script("Done.")
    run = runs.start(agent(), "Go")
    with CaptureQueriesContext(connection) as queries:
        work_off()
        runs.finish(run)
    assert [each for each in queries if "callback" in each["sql"]] == []
    assert "has_on_finish" not in run.version.spec


def test_something_that_cannot_be_called_is_refused(agent):
    with pytest.raises(ConfigurationError, match="on_finish must be a method"):
        agent(on_finish="shop.done")


def test_pruning_keeps_a_run_until_its_call_is_made(listener):
    runs.cancel(runs.start(listener, "Go"))
    tomorrow = timezone.now() + timedelta(days=1)
    assert sum(prune.prune(tomorrow)) == 0
    deliver()
    assert sum(prune.prune(tomorrow)) == 1


def test_a_failure_shows_in_the_api_on_the_page_and_in_the_admin_which_retries_it(listener, problems, admin_client):
    problems.append(ValueError("<b>No ticket</b>"))
    run = runs.run(listener, "Go")
    shown = admin_client.get(f"/api/v1/runs/{run.pk}/").json()["on_finish"]
    assert shown.pop("next_attempt_at")
    assert shown == {"status": "pending", "attempts": 1, "error": "ValueError: <b>No ticket</b>"}

    Callback.objects.update(status="failed", due_at=None)
    pk = Callback.objects.get().pk
    for path in (run.get_absolute_url(), f"{ADMIN}?run__id__exact={run.pk}", f"{ADMIN}{pk}/change/"):
        assert "ValueError: <b>No ticket</b>" in text_of(admin_client.get(path))
    form = {"action": "try_again", "_selected_action": pk, "confirmed": pk}
    assert "Queued to be called again: 1 of 1." in text_of(admin_client.post(ADMIN, form, follow=True))
    deliver()
    assert state() == [("delivered", 2, "")]
    assert "on_finish" not in text_of(admin_client.get(run.get_absolute_url()))
    assert "It has already succeeded." in text_of(admin_client.post(ADMIN, form, follow=True))


def test_the_exceptions_message_is_kept_from_the_runs_owner_and_account(listener, problems, client, person, settings):
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: "org:1"}
    problems.append(ValueError("Another customer's address"))
    run = runs.run(listener, "Go", user=(owner := person("add_run")))
    for user, may_read in ((owner, False), (person("view_account_runs"), False), (person("view_run"), True)):
        client.force_login(user)
        page, detail = client.get(run.get_absolute_url()), client.get(f"/api/v1/runs/{run.pk}/")
        assert (page.status_code, detail.json()["on_finish"]["attempts"]) == (200, 1)
        assert ["Another customer" in each.text for each in (page, detail)] == [may_read, may_read]


def test_it_is_called_when_started_by_name_or_by_a_row_that_delegates_to_its_mirror(listener, llm, load, heard):
    load('[[agents]]\nname = "boss"\nprovider = "openai"\nmodel = "boss"\ndelegations = [{ agent = "listener" }]')
    assert AgentDefinition.objects.get(name="listener").kind == "python"
    llm.script(use("listener", task="Help"), "All done.", model="boss")
    for name in ("listener", "boss"):
        runs.start(name, "Go")
    work_off()
    deliver()
    assert heard == [("listener", "succeeded", "Done.")] * 2


def test_seeing_and_retrying_calls_need_the_permissions_for_everyones_runs(listener, problems, client, person):
    problems.append(ValueError())
    owner = person("add_run", is_staff=True)
    runs.run(listener, "Go", user=owner)
    Callback.objects.update(status="failed", due_at=None)
    client.force_login(owner)
    assert client.get(ADMIN).status_code == 403

    client.force_login(person("view_run", is_staff=True))
    pk = Callback.objects.get().pk
    assert client.get(ADMIN).status_code == 200
    client.post(ADMIN, {"action": "try_again", "_selected_action": pk, "confirmed": pk})
    assert Callback.objects.get().status == "failed"

"""A worker that lacks a run's code, as during a rolling deploy."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.utils import timezone

from agents_app import delegate_to, runs, tool
from agents_app.core.agents import AGENTS
from agents_app.core.tools.tool import TOOLS
from agents_app.definitions.compile import pinned_outline, pinned_spec
from agents_app.models import AgentVersion, Event, Run, Worker
from agents_app.runtime.engine import loop
from agents_app.runtime.infra import worker_health
from agents_app.runtime.state import run_queue
from agents_app.workers import sweeper
from tests.support.runs import fresh, outcomes, work_off
from tests.support.wire import use


@pytest.fixture
def old_worker(monkeypatch):
    @contextmanager
    def without(name):
        with monkeypatch.context() as patch:
            patch.delitem((TOOLS if name in TOOLS else AGENTS).entries, name)
            patch.setattr(run_queue, "lacking", set())
            yield

    return without


@pytest.fixture
def boss(llm, agent, load):
    tool(lambda: "stamped", name="stamp")
    load('[[agents]]\nname = "clerk"\ntools = ["stamp"]')
    llm.script(use("clerk", task="x"), "Done.", model="boss")
    return agent("boss", delegations=[delegate_to("clerk")])


@pytest.mark.parametrize(("name", "lacks"), [("clerk", "stamp"), ("boss", "boss"), ("boss", "stamp")])
def test_the_run_waits_for_a_worker_that_has_the_code(boss, old_worker, name, lacks):
    run = runs.start(name, "Go")
    Worker.objects.create(name="old", seen_at=timezone.now())
    with old_worker(lacks):
        loop.advance_next()
        events = Event.objects.count()
        loop.advance_next()
        sweeper.sweep()
    assert (fresh(run).status, Event.objects.count()) == ("queued", events)
    assert "up to 900 seconds for a worker with newer code" in worker_health.notice(fresh(run))
    assert f'"{lacks}"' in worker_health.notice(fresh(run))

    for _ in range(3):
        loop.advance_next()

    assert (fresh(run).status, fresh(run).missing) == ("succeeded", None)
    assert outcomes(run) == ([("clerk", "succeeded")] if name == "boss" else [])


def test_the_old_worker_goes_on_with_the_runs_behind(boss, old_worker, agent):
    started = [runs.start(each, "Go") for each in ("clerk", "clerk", agent())]
    with old_worker("stamp"):
        for _ in range(3):
            loop.advance_next()
    assert [fresh(run).status for run in started] == ["queued", "queued", "succeeded"]


def test_a_long_queue_for_the_workers_that_have_the_code_fails_nothing(boss, old_worker):
    run = runs.start("clerk", "Go")
    with old_worker("stamp"):
        loop.advance_next()
    Run.objects.update(missing_since=timezone.now() - timedelta(days=1))
    sweeper.sweep()
    loop.advance_next()
    assert fresh(run).status == "succeeded"


@pytest.mark.parametrize("name", ["clerk", "boss"])
def test_it_fails_after_the_stated_time_and_can_be_resumed(boss, old_worker, name):
    run = runs.start(name, "Go")
    with old_worker("stamp"):
        loop.advance_next()
        Run.objects.update(missing_since=timezone.now() - timedelta(seconds=901))
        loop.advance_next()

    assert fresh(run).error.code == "unknown_tool"
    assert "within 900 seconds" in fresh(run).error.message
    runs.resume(run)
    work_off()
    assert fresh(run).status == "succeeded"


def test_with_no_wait_it_fails_at_once(boss, old_worker, settings):
    settings.AGENTS = {"DEPLOY_WAIT_SECONDS": 0}
    run = runs.start("clerk", "Go")
    with old_worker("stamp"):
        loop.advance_next()
    assert fresh(run).error.code == "unknown_tool"


def test_a_definition_with_a_key_from_a_newer_release_waits_and_can_be_cancelled(llm, agent):
    run = runs.start(agent("from_the_future"), "Go")
    AgentVersion.objects.update(spec={**run.version.spec, "colour": "blue"})
    pinned_spec.cache_clear()
    pinned_outline.cache_clear()
    loop.advance_next()
    assert (fresh(run).status, fresh(run).missing["code"]) == ("queued", "unreadable_version")
    assert runs.cancel(run).status == "cancelled"

"""A run's calls share threads, and nothing else."""

import asyncio
import os
import threading
from contextvars import ContextVar

import pytest
from django.contrib.auth.models import Group
from django.db import connections, transaction
from django.urls import get_script_prefix, set_script_prefix
from django.utils import timezone, translation

from agents_app import runs, tool
from agents_app.runtime.engine import tool_threads
from tests.support.loopback import until
from tests.support.runs import calls
from tests.support.wire import Say, use


def when_idle(reply):
    """Reply once the run's thread has cleaned up, so that the next call is certain to get it."""

    def is_idle():
        return any(each.idle for each in spares)

    return lambda turn: until(is_idle) and reply


spares = []


@pytest.fixture(autouse=True)
def _watch_spare_threads(monkeypatch):
    made = tool_threads._SpareThreads
    monkeypatch.setattr(tool_threads, "_SpareThreads", lambda: spares.append(made()) or spares[-1])
    spares.clear()


def results(run):
    return [call.result for call in calls(run)]


def test_a_runs_calls_share_a_thread_that_ends_with_it_and_serves_no_other_run(llm, agent):
    tenant, threads = threading.local(), []

    @tool
    def count() -> int:
        threads.append(threading.current_thread())
        tenant.calls = getattr(tenant, "calls", 0) + 1
        return tenant.calls

    llm.script(use("count"), when_idle(use("count")), "Done.")
    helper = agent(tools=[count])
    for _ in range(2):
        spares.clear()
        assert results(runs.run(helper, "Go")) == [1, 2]
    assert len(set(threads)) == 2
    until(lambda: not any(thread.is_alive() for thread in threads))


def test_a_call_finds_nothing_that_the_last_left_on_its_thread(llm, agent):
    variable, threads, left_open = ContextVar("variable", default="unset"), set(), []

    @tool
    def look() -> list:
        threads.add(threading.current_thread())
        with pytest.raises(RuntimeError, match="no current event loop"):
            asyncio.get_event_loop()
        database = connections["default"]
        django = [translation.get_language(), timezone.get_current_timezone_name(), get_script_prefix()]
        return [
            *django,
            variable.get(),
            database.in_atomic_block,
            len(database.execute_wrappers),
            Group.objects.count(),
        ]

    @tool
    def litter() -> None:
        threads.add(threading.current_thread())
        translation.activate("de")
        timezone.activate("Asia/Tokyo")
        set_script_prefix("/tenant/")
        variable.set("set")
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        loop.close()
        connections["default"].execute_wrappers.append(lambda execute, *query: execute(*query))
        left_open.append(transaction.atomic())
        left_open[0].__enter__()
        Group.objects.create(name="never committed")

    llm.script(use("look"), when_idle(use("litter")), when_idle(use("look")), "Done.")
    run = runs.run(agent(tools=[look, litter]), "Go")
    before, _, after = results(run)
    assert [call.status for call in calls(run)] == ["succeeded"] * 3
    assert (after, len(threads)) == (before, 1)


def test_each_call_sees_the_context_of_its_own_start():
    variable, seen = ContextVar("variable"), []
    with tool_threads.reused():
        for number in range(3):
            variable.set(number)
            tool_threads.start_for_run("look", lambda: seen.append(variable.get()))
            until(lambda: spares[0].idle)
    assert seen == [0, 1, 2]


def test_calls_of_one_reply_still_run_side_by_side(llm, agent):
    both = threading.Barrier(2, timeout=20)
    meet = tool(lambda: both.wait(), name="meet", read_only=True)
    together = Say(calls=[("meet", {}), ("greet", {})])
    llm.script(together, when_idle(together), "Done.")
    run = runs.run(agent(tools=[meet, tool(lambda: both.wait(), name="greet", read_only=True)]), "Go")
    assert sorted(results(run)) == [0, 0, 1, 1]


def test_an_abandoned_thread_is_counted_until_its_call_returns_and_is_not_reused(monkeypatch):
    monkeypatch.setattr(tool_threads, "MAX_HUNG_PER_TOOL", 1)
    release = threading.Event()
    with tool_threads.reused():
        hung = tool_threads.start_for_run("stuck", lambda: release.wait(30))
        tool_threads.abandon(hung, "stuck")
        assert tool_threads.start_for_run("fine", list) is not hung
        assert "have still not returned" in tool_threads.refusal("stuck")
        release.set()
        hung.join(30)
        assert (hung.is_alive(), tool_threads.refusal("stuck")) == (False, "")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    with tool_threads.reused():
        tool_threads.start_for_run("first", list)
        until(lambda: spares[0].idle)
        if not (child := os.fork()):
            done = threading.Event()
            tool_threads.start_for_run("second", done.set)
            os._exit(0 if done.wait(20) else 1)
    assert os.waitpid(child, 0)[1] == 0

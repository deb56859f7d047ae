"""Real Celery workers under a backlog, slow tools and outages."""

import signal
import threading
import time

import pytest

from tests.support.loopback import until
from tests.support.wire import use

APP = """
import httpx2
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from django.contrib.auth.models import User
from agents_app import ToolCallingAgent, tool

@tool
def charge() -> int:
    count = User.objects.count()
    httpx2.post("{url}", timeout=60)
    return count

threads, everyone = ThreadPoolExecutor(10), Barrier(10)

@tool
def leak() -> int:
    return sum(threads.map(lambda n: (User.objects.count(), everyone.wait())[0], range(10)))

class Leaker(ToolCallingAgent):
    name, provider, model, tools = "leaker", "openai", "leaker", [leak]

class Payer(ToolCallingAgent):
    name, tools = "payer", [charge]
"""
START = "from agents_app import runs\nfor _ in range({count}): runs.start('a', 'bulk', priority='bulk')"


@pytest.fixture
def bank(cluster, loopback):
    """The agent "payer" has a Python tool that reads the ORM, and then waits until `answering` is set."""
    answering = threading.Event()
    server = loopback(lambda seen: answering.wait(60) and {"ok": True})
    server.answering = answering
    (app := cluster.folder / "bank").mkdir()
    (app / "__init__.py").touch()
    (app / "agents.py").write_text(APP.format(url=server.url))
    cluster.environment["PYTHONPATH"] += f":{cluster.folder}"
    cluster.environment["AGENTS_APPS"] = "bank"
    yield server
    answering.set()


def test_tools_that_hold_connections_starve_nothing_and_outlast_a_stopped_database(cluster, bank, llm, postgres):
    llm.script(use("charge"), "Done.", model="gpt-5.4")
    cluster.load('[[agents]]\nname = "quick"\nmodel = "quick"')
    cluster.manage("shell", "-c", "from agents_app import runs\nfor _ in range(14): runs.start('payer', 'Go')")
    cluster.worker()
    until(lambda: len(bank.requests) == 14)
    cluster.worker()
    assert cluster.wait(cluster.start("quick"))["status"] == "succeeded"

    postgres.stop()
    try:
        bank.answering.set()
        time.sleep(5)  # More than two leases.
    finally:
        postgres.start()

    until(lambda: cluster.query("SELECT 1 FROM agents_app_run WHERE status IN ('queued', 'running')") == [], 60)
    assert cluster.query("SELECT status, count(*) FROM agents_app_run GROUP BY 1") == [("succeeded", 15)]
    assert (len(bank.requests), cluster.query("SELECT * FROM agents_app_approval")) == (14, [])


def test_a_tool_whose_own_threads_keep_all_of_djangos_pool_stops_no_run(cluster, bank, llm):
    llm.script(use("leak"), lambda turn: f"{turn.results[0]} connections.", model="leaker")
    worker = cluster.worker()
    cluster.signal(cluster.processes[0])
    cluster.web()
    assert [cluster.wait(cluster.start("leaker"))["output"] for _ in range(2)] == ["10 connections."] * 2

    cluster.manage("shell", "-c", "from agents_app.tasks import start_run; start_run.delay('leaker', 'On a schedule')")
    until(lambda: cluster.query("SELECT count(*) FROM agents_app_run WHERE status = 'succeeded'") == [(3,)], 30)
    cluster.signal(worker, signal.SIGTERM)
    worker.wait(60)
    assert cluster.query("SELECT * FROM agents_app_worker") == []


def test_bulk_work_leaves_a_forked_worker_a_slot_and_its_messages_do_not_multiply(cluster, llm, redis):
    answer = threading.Event()
    llm.script(lambda turn: (turn.task != "bulk" or answer.wait(60)) and "Done.")
    cluster.load('[[agents]]\nname = "a"')
    cluster.manage("shell", "-c", START.format(count=30))
    assert "(prefork)" in cluster.worker("--pool=processes", "--concurrency=3").log.read_text()
    until(lambda: len(llm.turns) == 2 and redis.client.llen("celery") == 0)

    assert cluster.wait(cluster.start("a", priority="interactive"))["status"] == "succeeded"

    assert (len(llm.turns), redis.client.llen("celery")) == (3, 0)
    answer.set()
    until(lambda: cluster.query("SELECT count(finished_at) FROM agents_app_run") == [(31,)], 60)

"""No operation holds a database connection while it waits. SQLite's are never closed, so these need PostgreSQL."""

import time

import pytest
from django.db import connections

from agents_app import CodeAgent, runs, tool
from agents_app.core.sandbox.session import Block
from agents_app.runtime.engine import backoff, loop, model_request
from tests.support.model_server import error
from tests.support.runs import fresh
from tests.support.wire import use

pytestmark = pytest.mark.skipif("not config.getoption('--postgres')", reason="It needs --postgres.")


@pytest.fixture
def is_connected(transactional_db, woken):
    """Whether the test's own thread, which acts as the worker, holds a connection."""
    own = connections["default"]
    return lambda: own.connection is not None


def test_a_model_request_and_a_slow_tool_hold_none(llm, agent, is_connected):
    seen = []
    llm.script(lambda turn: seen.append(is_connected()) or use("slow"), "Done.")
    slow = tool(lambda: time.sleep(0.5) or seen.append(is_connected()), name="slow")
    loop.advance((run := runs.start(agent(tools=[slow]), "Go")).pk)
    assert (fresh(run).output, seen) == ("Done.", [False, False])


def test_a_pause_before_a_retry_holds_none(llm, agent, is_connected, monkeypatch):
    seen, pause = [], model_request._Pause.perform
    monkeypatch.setattr(backoff.random, "uniform", lambda low, high: 0)
    monkeypatch.setattr(model_request._Pause, "perform", lambda self: pause(self) or seen.append(is_connected()))
    llm.first(error(503, "Busy."))
    loop.advance((run := runs.start(agent(), "Go")).pk)
    assert (fresh(run).output, seen) == ("Done.", [False])


def test_code_holds_none_from_its_start_or_after_a_call(llm, is_connected, monkeypatch):
    seen, execute = [], Block._until_a_call
    monkeypatch.setattr(Block, "_until_a_call", lambda *given: seen.append(is_connected()) or execute(*given))
    llm.script("<code>final_answer(one() + 1)</code>")
    coder = type("Coder", (CodeAgent,), {"name": "coder", "tools": [tool(lambda: 1, name="one")]})
    loop.advance((run := runs.start(coder, "Go")).pk)
    assert (fresh(run).output, seen) == (2, [False, False])

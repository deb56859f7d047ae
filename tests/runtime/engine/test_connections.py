"""No operation holds a database connection while it waits. SQLite's are never closed, so these need PostgreSQL."""

import threading
import time
from base64 import b64encode

import pytest
from asgiref.sync import sync_to_async
from django.db import OperationalError, connections, transaction

from agents_app import CodeAgent, runs, tasks, tool
from agents_app.core.llm.types import Media
from agents_app.core.sandbox.monty.sandbox import MontySandbox
from agents_app.models import Attachment, Run
from agents_app.runtime.engine import backoff, failed_request, loop
from agents_app.runtime.engine.invoke_tool import call_outside_run
from agents_app.runtime.infra import background, own_connections
from agents_app.runtime.state.policy import ExecutionPolicy
from tests.support.files import PNG
from tests.support.model_server import error
from tests.support.runs import fresh, in_a_worker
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


def test_runs_do_not_take_turns_to_load_their_users(llm, agent, is_connected, monkeypatch):
    both = threading.Barrier(2, timeout=10)
    monkeypatch.setattr(ExecutionPolicy, "tool_user", lambda policy: both.wait() and None)
    started = [runs.start(agent(), "Go"), runs.start("helper", "Go")]
    for worker in [in_a_worker(run) for run in started]:
        worker.join()
    assert [fresh(run).status for run in started] == ["succeeded"] * 2


def test_a_pause_before_a_retry_holds_none(llm, agent, is_connected, monkeypatch):
    seen, pause = [], failed_request._Pause.perform
    monkeypatch.setattr(backoff.random, "uniform", lambda low, high: 0)
    monkeypatch.setattr(failed_request._Pause, "perform", lambda self: pause(self) or seen.append(is_connected()))
    llm.first(error(503, "Busy."))
    loop.advance((run := runs.start(agent(), "Go")).pk)
    assert (fresh(run).output, seen) == ("Done.", [False])


def test_code_holds_none_from_its_start_or_after_a_call(llm, is_connected, monkeypatch):
    seen, execute = [], MontySandbox._until_a_call
    monkeypatch.setattr(MontySandbox, "_until_a_call", lambda *given: seen.append(is_connected()) or execute(*given))
    llm.script("<code>final_answer(one() + 1)</code>")
    coder = type("Coder", (CodeAgent,), {"name": "coder", "tools": [tool(lambda: 1, name="one")]})
    loop.advance((run := runs.start(coder, "Go")).pk)
    assert (fresh(run).output, seen) == (2, [False, False])


def test_a_warm_cpython_run_holds_none_while_it_waits_for_its_model(bubblewrap, llm, is_connected):
    seen = []
    llm.script("<code>x = 1</code>", lambda turn: seen.append(is_connected()) or "<code>final_answer(x)</code>")
    coder = type("Coder", (CodeAgent,), {"name": "coder", "sandbox": "cpython"})
    loop.advance((run := runs.start(coder, "Go")).pk)
    assert (fresh(run).output, seen) == (1, [False])


def test_tools_share_a_stated_number_of_connections_outside_the_pool(transactional_db, settings):
    settings.AGENTS = {"TOOL_CONNECTIONS": 1}
    with own_connections.for_tool(0.01):
        assert (Run.objects.count(), connections["default"].pool) == (0, None)
        with own_connections.for_tool(0.01), pytest.raises(OperationalError, match="TOOL_CONNECTIONS"):
            Run.objects.count()
    with own_connections.for_tool(0.01):
        assert Run.objects.count() == 0


def test_a_call_that_gets_no_connection_fails_before_its_outcome_is_in_doubt(transactional_db, settings):
    settings.AGENTS = {"TOOL_CONNECTIONS": 1}
    count = tool(lambda: Run.objects.count(), name="count", timeout=2)
    with own_connections.for_tool(1):
        Run.objects.count()
        with transaction.atomic():  # Keeps the connection from being released.
            assert "TOOL_CONNECTIONS" in call_outside_run(count, {}, None)["error"]["message"]


def test_the_async_orm_uses_the_tools_own_connection(transactional_db):
    @tool
    async def is_pooled() -> bool:
        return await sync_to_async(lambda: connections["default"].pool is not None)()

    assert call_outside_run(is_pooled, {}, None) == {"result": False}


def test_the_task_called_directly_sees_its_callers_transaction(db, woken, llm, agent):
    run = runs.start(agent(), "Go")
    tasks.advance(str(run.pk))
    assert fresh(run).status == "succeeded"


def test_a_tools_file_is_stored_while_other_tools_hold_every_connection(transactional_db, settings, llm, agent):
    settings.AGENTS = {"TOOL_CONNECTIONS": 1}
    llm.script(use("draw"), "Done.")
    draw = tool(lambda: Media(media_type="image/png", data=b64encode(PNG).decode()), name="draw", timeout=5)
    holding, done = threading.Event(), threading.Event()

    def hold():
        with own_connections.for_tool(1):
            Run.objects.count()
            holding.set()
            done.wait(30)

    holder = background.spawn("holder", hold)
    assert holding.wait(30)
    run = runs.run(agent(tools=[draw]), "Go")
    done.set()
    holder.join()
    assert (run.status, Attachment.objects.count()) == ("succeeded", 1)

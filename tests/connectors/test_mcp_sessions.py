import os
import signal
import sys
import threading
import time

import pytest

from agents_app import ToolCollection, runs, tool
from agents_app.definitions import mcp_import
from agents_app.models import Connection, ToolDefinition
from tests.support import mcp_peer
from tests.support.loopback import Raw, until
from tests.support.mcp_peer import Peer, listed, text
from tests.support.runs import calls, fresh, in_a_worker, open_approvals, outcomes, work_off
from tests.support.wire import Say, use


@pytest.fixture
def peer(loopback, transactional_db):
    peer = Peer(loopback, [listed("one"), listed("two")])
    mcp_import.import_tools(Connection.objects.create(name="peer", kind="mcp", location=peer.url))
    ToolDefinition.objects.update(on_unknown="tell_model")
    return peer


@pytest.fixture
def program(settings, transactional_db):
    settings.AGENTS = {"MCP_SERVERS": {"own": {"command": sys.executable, "args": [mcp_peer.__file__]}}}
    mcp_import.import_tools(Connection.objects.create(name="own", kind="mcp_stdio", location="own"))
    ToolDefinition.objects.update(on_unknown="tell_model")


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def codes(run):
    return [code for _, code in outcomes(run)]


def test_parallel_and_later_calls_share_one_session_that_ends_with_the_run(peer, llm, agent):
    ToolDefinition.objects.update(annotations={"read_only_hint": True})
    together = threading.Barrier(2, timeout=10)
    peer.answer = lambda name, arguments: text(str(arguments and together.wait()))
    llm.script(Say(calls=[("one", {"wait": 1}), ("two", {"wait": 1})]), use("one"), "Done.")
    assert codes(runs.run(agent(tools=["one", "two"]), "Go")) == ["succeeded"] * 3
    assert len(set(peer.sessions_called)) == 1
    assert peer.open == set()


def test_runs_at_the_same_time_and_calls_outside_a_run_have_their_own_sessions(peer, llm, agent, woken):
    together = threading.Barrier(3, timeout=10)
    peer.answer = lambda *_: text(str(together.wait()))
    llm.script(use("one"), "Done.")
    helper = agent(tools=["one"])
    workers = [in_a_worker(runs.start(helper, "Go")) for _ in range(2)]
    ToolCollection.from_mcp(peer.url)["one"](wrap_result=False)
    for worker in workers:
        worker.join()
    assert len(set(peer.sessions_called)) == 3
    assert peer.open == set()


def test_a_run_that_waits_holds_no_session(peer, llm, agent, person):
    ToolDefinition.objects.filter(name="two").update(requires_approval=True)
    llm.script(use("one"), use("two"), "Done.")
    run = runs.run(agent(tools=["one", "two"]), "Go")
    assert (run.status, peer.open) == ("waiting", set())
    runs.decide(open_approvals()[0], "approve", user=person())
    work_off()
    assert (fresh(run).status, len(set(peer.sessions_called))) == ("succeeded", 2)


def test_a_call_under_way_when_its_run_is_cancelled_keeps_its_outcome(peer, llm, agent, woken, settings):
    settings.AGENTS = {"LEASE_SECONDS": 2}
    go_on = threading.Event()
    peer.answer = lambda *_: text("Paid." if go_on.wait(20) else "")
    llm.script(use("one"), "Done.")
    worker = in_a_worker(run := runs.start(agent(tools=["one"]), "Go"))
    until(lambda: peer.calls)
    runs.cancel(run)
    worker.join()
    go_on.set()
    assert until(lambda: calls(run)[0].late_outcome) == {"result": "Paid."}
    until(lambda: not peer.open)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ({**text("No."), "isError": True}, "tool_error"),
        (Raw({"jsonrpc": "2.0", "id": None, "error": {"code": -32602, "message": "No."}}), "tool_error"),
        (
            Raw({"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "Step 2 failed."}}, 400),
            "tool_error",
        ),
        (Raw({"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "Bad session_id"}}, 400), "tool_error"),
        (Raw({"error": "Checkout session expired", "stack": "at Session.handle"}, 400), "tool_error"),
        (Raw("Slow down", 429), "tool_error"),
        (Raw("Oops", 500), "outcome_unknown"),
        (Raw("", 202), "outcome_unknown"),
        (Raw("<html>", content_type="text/html"), "outcome_unknown"),
        (Raw(hang_up=True), "outcome_unknown"),
        (None, "outcome_unknown"),
    ],
)
def test_a_failed_call_is_not_repeated_and_the_session_goes_on(peer, llm, agent, answer, code):
    ToolDefinition.objects.filter(name="one").update(timeout=1.5)
    peer.answer = lambda name, _: text("ok") if name == "two" else answer or time.sleep(2)
    llm.script(use("two"), use("one"), use("two"), "Done.")
    assert codes(runs.run(agent(tools=["one", "two"]), "Go")) == ["succeeded", code, "succeeded"]
    assert [name for name, _ in peer.calls] == ["two", "one", "two"]
    assert len(set(peer.sessions_called)) == 1


@pytest.mark.parametrize(
    "gone",
    [
        Raw("", 404),
        Raw({"jsonrpc": "2.0", "error": {"code": -32000, "message": "No valid session ID provided"}}, 400),
        Raw({"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "Server not initialized"}}, 400),
        Raw({"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "Session not found"}}, 400),
        Raw("Invalid or missing session ID", 400, "text/plain"),
    ],
)
def test_a_session_that_the_server_dropped_is_opened_again(peer, llm, agent, gone):
    peer.gone = gone
    llm.script(use("one"), lambda turn: peer.open.clear() or use("two"), "Done.")
    assert codes(runs.run(agent(tools=["one", "two"]), "Go")) == ["succeeded"] * 2
    assert [name for name, _ in peer.calls] == ["one", "two"]
    assert len(set(peer.sessions_called)) == 2


def test_a_redirect_to_the_same_server_is_followed(peer):
    answer = peer.server.handle
    peer.server.handle = lambda seen: (
        answer(seen) if seen.path == "/mcp/" else Raw("", 307, headers={"Location": "/mcp/"})
    )
    assert ToolCollection.from_mcp(f"{peer.url}/mcp")["one"](wrap_result=False) == "ok"
    assert (peer.calls, peer.open) == ([("one", {})], set())
    peer.answer = lambda *_: Raw(hang_up=True)
    assert ToolCollection.from_mcp(f"{peer.url}/mcp")["one"]().error.code == "outcome_unknown"


def test_a_call_to_a_server_that_has_gone_is_known_not_to_be_sent(peer, llm, agent):
    def last_answer(name, arguments):
        peer.server.close()
        return Raw({"jsonrpc": "2.0", "id": None, "error": {"code": -32602, "message": "No."}}, headers=closing)

    closing, peer.answer = {"Connection": "close"}, last_answer
    llm.script(use("one"), use("two"), "Done.")
    second = calls(runs.run(agent(tools=["one", "two"]), "Go"))[1]
    assert second.error_code == "tool_error"
    assert "cannot be reached" in second.error_message


def test_a_token_that_expires_is_renewed_within_the_session(peer, loopback, llm, agent):
    issuer = loopback(lambda seen: {"access_token": f"token-{len(issuer.requests)}"})
    auth = {"type": "oauth2_client_credentials", "token_url": issuer.url, "client_id": "a", "client_secret": "b"}

    def expire(turn):
        peer.accepts = lambda seen: seen.headers["authorization"] == "Bearer token-2"
        return use("two")

    llm.script(use("one"), expire, "Done.")
    assert codes(runs.run(agent(tools=ToolCollection.from_mcp(peer.url, auth=auth)), "Go")) == ["succeeded"] * 2
    assert [name for name, _ in peer.calls] == ["one", "two"]
    assert (len(set(peer.sessions_called)), peer.open) == (1, set())


def test_a_program_lasts_for_the_run_and_is_started_again_if_it_ends(program, llm, agent):
    @tool
    def kill(pid: str) -> None:
        os.kill(int(pid), signal.SIGKILL)
        until(lambda: not is_running(pid))
        time.sleep(0.1)

    kill_it = lambda turn: use("kill", pid=turn.results[0])  # noqa: E731
    llm.script(use("pid"), use("pid"), kill_it, use("pid"), use("crash"), use("pid"), "Done.")
    run = runs.run(agent(tools=["pid", "crash", kill]), "Go")
    assert codes(run) == [*["succeeded"] * 4, "outcome_unknown", "succeeded"]
    first, second, after_kill, after_crash = (call.result for call in calls(run) if call.name == "pid")
    assert first == second
    assert len({first, after_kill, after_crash}) == 3
    assert not is_running(after_crash)


def test_a_program_that_hangs_is_replaced_after_two_timeouts(program, llm, agent):
    ToolDefinition.objects.update(timeout=1.5)
    llm.script(use("pid"), use("pid", seconds=60), use("pid", seconds=0), use("pid"), "Done.")
    run = runs.run(agent(tools=["pid"]), "Go")
    assert codes(run) == ["succeeded", "outcome_unknown", "outcome_unknown", "succeeded"]
    assert not is_running(calls(run)[0].result)


def test_the_password_in_a_programs_url_is_masked(settings):
    own = {"command": sys.executable, "args": [mcp_peer.__file__], "env": {"DB": "postgres://me:long-password@db/x"}}
    settings.AGENTS = {"MCP_SERVERS": {"own": own}}
    assert ToolCollection.from_mcp("own")["pid"](variable="DB") == "postgres://me:[secret]@db/x"

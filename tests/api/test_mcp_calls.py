"""Who may call /mcp, and the record that a call leaves."""

import threading
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import OperationalError, connection
from django.utils import timezone
from rest_framework.authtoken.models import Token

from agents_app import ToolContext, ToolError, tool
from agents_app.definitions import lookup
from agents_app.models import ServedCall, ToolDefinition
from tests.support.loopback import until

CALLS = "/api/v1/mcp-calls/"


@pytest.fixture
def user(person):
    return person("add_run")


@pytest.fixture
def serve(api, user):
    """Serves a function as "pay", and returns a way to call it."""

    def serve(function, **options):
        tool(function, name="pay", **options)
        lookup.mirror_python()
        ToolDefinition.objects.filter(name="pay").update(serve_mcp=True)

        def call(**arguments):
            body = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "tools/call",
                "params": {"name": "pay", "arguments": arguments},
            }
            return api(user).post("/mcp", body, HTTP_ACCEPT="*/*")

        return call

    return serve


@pytest.mark.parametrize(("word", "status"), [("Bearer", 200), ("bearer", 200), ("Token", 200), ("Basic", 401)])
def test_a_token_may_follow_either_word(api, user, word, status):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    for key, expected in ((Token.objects.create(user=user).key, status), ("wrong", 401)):
        headers = {"Authorization": f"{word} {key}", "Accept": "*/*"}
        assert api().post("/mcp", listing, headers=headers).status_code == expected
        assert api().get("/api/v1/runs/", headers=headers).status_code == expected


def test_a_call_is_on_record_before_it_runs_and_then_gets_its_outcome(serve, api, user, person, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_BANK", "a-long-secret")

    def pay(note: str, context: ToolContext) -> list[str]:
        return [ServedCall.objects.get(pk=context.idempotency_key).status, note, str(len(note))]

    serve(pay)(note="a-long-secret")

    [shown] = api(user).get(CALLS).json()["results"]
    assert (shown["user"], shown["tool"], shown["arguments"]) == (user.username, "pay", {"note": "[secret]"})
    assert (shown["status"], shown["result"], shown["error"]) == ("succeeded", ["running", "[secret]", "13"], None)
    assert api(user).get(f"{CALLS}?tool=other").json()["results"] == []
    assert api(person("add_run")).get(CALLS).json()["results"] == []
    assert api(person("view_run")).get(CALLS).json()["results"] == [shown]


def test_a_failure_is_recorded_and_a_refusal_is_not(serve):
    def pay(amount: int) -> None:
        raise ToolError("No funds.")

    call = serve(pay)
    call(amount="much")
    call(amount=1)
    row = ServedCall.objects.get()
    assert (row.status, row.error) == ("failed", {"code": "tool_error", "message": "No funds."})


def test_a_late_call_is_unknown_until_its_outcome_comes(serve):
    go_on = threading.Event()
    response = serve(lambda: go_on.wait(20), timeout=0.2)()
    row = ServedCall.objects.get()
    assert str(row.pk) in response.text
    assert row.status == "unknown"
    go_on.set()
    until(lambda: ServedCall.objects.get().status == "succeeded")


def test_a_call_that_cannot_be_recorded_is_not_made(serve):
    def refuse(execute, sql, *rest):
        if "servedcall" in sql:
            raise OperationalError("down")
        return execute(sql, *rest)

    made = []
    call = serve(lambda: made.append(1))
    with connection.execute_wrapper(refuse):
        assert (call().status_code, made) == (503, [])


def test_old_calls_are_pruned(transactional_db):
    now = timezone.now()
    old = now - timedelta(days=9)
    for name, deadline, finished_at in (("done", old, old), ("lost", old, None), ("late", old, now), ("on", now, None)):
        ServedCall.objects.create(tool=name, arguments={}, deadline=deadline, finished_at=finished_at)
    ServedCall.objects.update(created_at=old)
    call_command("agents_prune", days=7)
    assert {row.tool for row in ServedCall.objects.all()} == {"late", "on"}

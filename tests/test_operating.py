"""What an operator can see: the health check, notices and logs."""

import asyncio
import threading
from datetime import timedelta

import pytest
from django.core.asgi import get_asgi_application
from django.utils import timezone
from rest_framework.authtoken.models import Token

from agents_app import runs, tool
from agents_app.asgi import limit_bodies
from agents_app.models import Run, Worker
from agents_app.runtime.control import wait
from agents_app.runtime.infra import worker_health
from tests.support.model_server import error
from tests.support.wire import use


@pytest.fixture
def queued(llm, agent):
    Worker.objects.create(name="busy", seen_at=timezone.now())
    return runs.start(agent(), "Go")


def test_an_old_queued_run_shows_in_the_health_check_and_its_notice(queued, admin_client):
    def look():
        return admin_client.get("/healthz").json(), admin_client.get(f"/api/v1/runs/{queued.pk}/").json()["notice"]

    health, notice = look()
    assert (health["status"], health["queued"], notice) == ("ok", 1, None)
    Run.objects.update(queued_at=timezone.now() - timedelta(seconds=90))
    health, notice = look()
    assert (health["status"], 90 <= health["oldest_queued_seconds"] < 150) == ("degraded", True)
    assert notice == "Waiting for a free worker. Runs in the queue: 1."


def test_a_long_queue_shows_at_once(queued, client, monkeypatch):
    monkeypatch.setattr(worker_health, "BACKLOG_RUNS", 2)
    runs.start("helper", "Go")
    assert client.get("/healthz").json()["status"] == "degraded"
    assert worker_health.notice(queued) == "Waiting for a free worker. Runs in the queue: 2."


def test_a_failed_run_logs_one_warning_whose_template_has_only_its_code(llm, agent, caplog):
    llm.script(error(402, "No credit for openai-test-key"))
    first, _ = (runs.run(agent(name), "Go") for name in ("one", "two"))
    assert len({record.msg for record in caplog.records}) == 1
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2
    assert ("quota_exhausted" in caplog.records[0].msg, caplog.records[0].agent_run) == (True, str(first.pk))
    assert "openai-test-key" not in caplog.text


@pytest.mark.parametrize("said", ["nothing secret", "openai-test-key"])
@pytest.mark.parametrize("where", ["tool", "agent"])
def test_an_exception_is_logged_with_its_type_and_traceback_and_no_secret(llm, agent, caplog, said, where):
    def broken(*given):
        try:
            raise OSError(said)
        except OSError as cause:
            raise LookupError(said) from cause

    llm.script(use("work"), "Done.")
    parts = {"tools": [tool(lambda: broken(), name="work")]} if where == "tool" else {"build_request": broken}
    runs.run(agent(**parts), "Go")

    [record] = [each for each in caplog.records if each.exc_info]
    assert (record.exc_info[0].__name__, record.levelname) == ("LookupError", "ERROR")
    assert ("in broken" in caplog.text, "OSError" in caplog.text) == (True, True)
    assert "openai-test-key" not in caplog.text


def test_a_wait_ends_when_its_client_hangs_up(queued, admin_user, monkeypatch):
    waiting, ended, wait_for = threading.Event(), threading.Event(), wait.wait_for
    monkeypatch.setattr(wait, "wait_for", lambda *given: [waiting.set(), wait_for(*given), ended.set()][1])
    token = f"Token {Token.objects.create(user=admin_user).key}".encode()
    headers = [(b"host", b"localhost"), (b"authorization", token), (b"prefer", b"wait=120")]
    scope = {"type": "http", "method": "GET", "path": f"/api/v1/runs/{queued.pk}/", "headers": headers}
    messages = [{"type": "http.request"}]

    async def receive():
        if messages:
            return messages.pop()
        await asyncio.to_thread(waiting.wait, 30)
        return {"type": "http.disconnect"}

    async def send(message):
        pass

    application = limit_bodies(get_asgi_application())
    (server := threading.Thread(target=asyncio.run, args=(application(scope, receive, send),), daemon=True)).start()
    assert ended.wait(30)
    server.join(30)

"""Starting a run inside the host's own transaction."""

import os
from contextlib import suppress
from uuid import uuid4

import pytest
from django.apps import apps
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import call_command
from django.db import connection, transaction
from django.http import HttpResponse
from django.urls import path

from agents_app import ToolCallingAgent, accounts, runs, signals
from agents_app.models import AgentVersion, Attachment, Run
from agents_app.runtime.control import host_transaction
from agents_app.runtime.infra import background
from agents_app.testing import ScriptedModel
from tests.support.files import GIF


def start_and_fail(request):
    runs.start("helper", "Go", files=[GIF])
    raise RuntimeError


urlpatterns = [path("", start_and_fail), path("ok", lambda request: HttpResponse(runs.start("helper", "Go").pk))]


@pytest.fixture
def stored(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    return lambda: sorted(each.name for each in tmp_path.rglob("*") if each.is_file())


@pytest.fixture
def traces(llm, agent, stored, woken):
    """Lists whatever a start has left anywhere. A version is only the agent's definition."""
    agent(on_finish=lambda self, run: None)
    sent = []
    for signal in (signals.run_started, signals.run_finished):
        signal.connect(lambda **details: sent.append(details), weak=False)
    tables = [model for model in apps.get_app_config("agents_app").get_models() if model is not AgentVersion]
    return lambda: [*sent, *woken, *stored(), *(row for m in tables if m._meta.managed for row in m.objects.all())]


def test_a_rollback_leaves_nothing(traces):
    with suppress(RuntimeError), transaction.atomic():
        runs.cancel(runs.start("helper", "Go", files=[GIF, b"Some notes."], budget={"max_tokens": 9}))
        raise RuntimeError
    assert traces() == []


def test_a_request_that_fails_under_atomic_requests_leaves_nothing(traces, client, settings, monkeypatch, woken):
    settings.ROOT_URLCONF = __name__
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with pytest.raises(RuntimeError):
        client.get("/")
    assert traces() == []
    assert [client.get("/ok").text] == [str(each) for each in woken]


def test_a_savepoints_rollback_takes_only_its_own_start(traces, stored, woken):
    with transaction.atomic():
        with transaction.atomic():
            kept = runs.start("helper", "Kept", files=[GIF])
        with suppress(RuntimeError), transaction.atomic():
            start_and_fail(None)
        assert woken == []
    assert (list(Run.objects.all()), woken) == ([kept], [kept.pk])
    assert {name[:36] for name in stored()} == {str(Attachment.objects.get().pk)}


def test_files_go_with_a_savepoint_that_is_rolled_back_by_hand(traces, stored):
    with transaction.atomic():
        point = transaction.savepoint()
        runs.start("helper", "Go", files=[GIF])
        transaction.savepoint_rollback(point)
    assert stored() == []


def test_files_stay_if_the_commit_worked_and_an_earlier_hook_of_the_hosts_raised(traces, stored):
    with suppress(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        runs.start("helper", "Go", files=[b"Some notes."])
    assert stored() == [str(Attachment.objects.get().pk)]


def test_in_a_test_case_files_outlast_a_replaced_on_commit_and_go_without_a_query(db, stored, monkeypatch, caplog):
    class Helper(ToolCallingAgent):
        name, model = "helper", ScriptedModel([])

    monkeypatch.setattr(transaction, "on_commit", lambda hook, **options: None)
    with transaction.atomic():
        runs.start(Helper, "Go", files=[b"Some notes."])
        assert stored() == [str(Attachment.objects.get().pk)]
        # Another thread's query would fail on Django's default test database, which is in memory.
        monkeypatch.setattr(host_transaction, "Attachment", None)
        transaction.set_rollback(True)
    assert (stored(), caplog.messages) == ([], [])

    runs.start(Helper, "Go", files=[b"Some notes."])
    while connection.run_on_commit:  # As tests do that act out a commit.
        connection.run_on_commit.pop()[1]()
    assert stored() == [str(Attachment.objects.get().pk)]


def test_pruning_deletes_old_files_of_ours_that_no_row_has(traces, stored, tmp_path, capsys):
    call_command("agents_prune", "--days=1", "--orphan-files")
    runs.start("helper", "Go", files=[b"Some notes."])
    for name in (uuid4(), f"{uuid4()}-resized", "theirs.txt"):
        default_storage.save(f"agents/2020/01/{name}", ContentFile(b"x"))
    for each in tmp_path.rglob("*"):
        os.utime(each, (0, 0))
    default_storage.save(f"agents/2020/01/{(young := uuid4())}", ContentFile(b"x"))
    call_command("agents_prune", "--days=1", "--orphan-files")
    assert "Orphan files deleted: 2." in capsys.readouterr().out
    assert stored() == sorted([str(Attachment.objects.get().pk), str(young), "theirs.txt"])


def test_an_open_transaction_blocks_no_other_start_of_the_same_new_version(traces, person):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has one writer. Run with --postgres.")
    user = person()
    accounts.set_limit("org:1", max_tokens=10_000, period="day")
    with transaction.atomic():
        runs.start("helper", "Slow", user=user, account="org:1")
        other = background.spawn("other", lambda: runs.start("helper", "Other", user=user, account="org:1"))
        other.join(20)
        was_blocked = other.is_alive()
        transaction.set_rollback(True)
    other.join()
    assert (was_blocked, Run.objects.get().task) == (False, "Other")


def test_a_transaction_with_a_snapshot_can_start_a_new_version(traces):
    if connection.vendor != "postgresql":
        pytest.skip("Only PostgreSQL has this level. Run with --postgres.")
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        run = runs.start("helper", "Go")
    assert Run.objects.get() == run

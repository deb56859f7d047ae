import logging

import pytest
from celery import current_app
from django.db import connection

from agents_app import runs, tool
from agents_app.chat import ChatView
from agents_app.checks import check_settings
from tests.support.wire import use

urlpatterns = []


class OneAgent(ChatView):
    agent = "helper"


class Replicas:
    def db_for_read(self, model, **hints):
        return "replica"


def codes():
    return [message.id.removeprefix("agents_app.") for message in check_settings()]


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("AGENTS", {"QUEU": "x"}, "E001"),
        ("AGENTS", {"CHAT_VIEW": "nowhere.Chat"}, "E007"),
        ("AGENTS", {"CHAT_VIEW": ""}, "E007"),
        ("AGENTS", {"CHAT_VIEW": "django.views.View"}, "E007"),
        ("AGENTS", {"CHAT_VIEW": f"{__name__}.OneAgent"}, "E007"),
        ("USE_TZ", False, "E002"),
        ("DATABASE_ROUTERS", [Replicas()], "E003"),
        ("ROOT_URLCONF", __name__, "W005"),
        ("LOGIN_URL", "/nowhere/", "W006"),
        ("LOGIN_URL", "no-such-name", "W006"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, name, value, code):
    assert codes() == []
    setattr(settings, name, value)
    assert codes() == [code]


@pytest.mark.parametrize(("vendor", "code"), [("mysql", "E004"), ("postgresql", "W003"), ("sqlite", "W004")])
def test_a_database_with_djangos_defaults_is_named(monkeypatch, vendor, code):
    monkeypatch.setattr(connection, "vendor", vendor)
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {})
    assert codes() == [code]


def test_celerys_time_limit_and_missing_tokens_are_named(monkeypatch, settings):
    settings.INSTALLED_APPS = [name for name in settings.INSTALLED_APPS if "authtoken" not in name]
    monkeypatch.setitem(current_app.conf, "task_time_limit", 60)
    assert codes() == ["W001"]
    settings.CELERY_WORKER_POOL = "prefork"
    assert codes() == ["W001", "W002"]


def test_the_deploy_check_is_clean_with_https(site):
    site.environment["HTTPS"] = "1"
    assert "no issues" in site.manage("check", "--deploy", "--fail-level=WARNING").stdout


def test_starting_the_project_imports_no_heavy_library(site):
    script = "import sys; from django.core import checks; checks.run_checks(); print(*sys.modules)"
    imported = set(site.manage("shell", "-c", script).stdout.split())
    heavy = "anthropic genai_prices litellm markdownify mcp openai pydantic_monty pymysql quickjs"
    assert "agents_app.api.runs" in imported
    assert imported.intersection(heavy.split()) == set()


def test_what_a_tool_logs_carries_its_runs_id(llm, agent, caplog):
    llm.script(use("note"), "Done.")
    run = runs.run(agent(tools=[tool(lambda: logging.getLogger("shop").warning("In"), name="note")]), "Go")
    logging.getLogger("shop").warning("Out")
    assert [(record.message, record.agent_run) for record in caplog.records] == [("In", str(run.pk)), ("Out", "-")]


def test_a_pool_with_persistent_connections_is_named(monkeypatch):
    monkeypatch.setattr(connection, "vendor", "postgresql")
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"pool": True})
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 60)
    assert codes() == ["E005"]


@pytest.mark.parametrize(
    ("slots", "found"), [(None, ["W007"]), (2, ["W007"]), (32, []), ("32", []), ("auto", ["W007"])]
)
def test_a_worker_with_few_slots_is_named(settings, slots, found):
    settings.CELERY_BROKER_URL, settings.CELERY_WORKER_CONCURRENCY = "redis://127.0.0.1:1/0", slots
    assert codes() == found

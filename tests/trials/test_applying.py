import pytest

from agents_app import runs
from agents_app.admin.base import admin_url
from agents_app.models import AgentDefinition, Run
from agents_app.trials import running, setup
from agents_app.workers import inline
from tests.support.forms import text_of


@pytest.fixture
def trial(load, llm):
    load('agents = [{ name = "sorter", provider = "openai", model = "gpt-4o", options = { temperature = 0 } }]')
    runs.run("sorter", "Go")
    with inline.without_workers():
        return running.start_trial(setup.plan(Run.objects.all(), "sorter", ["anthropic:claude-haiku-4-5"]), None)


def apply(client, trial):
    body = {"backend": "anthropic:claude-haiku-4-5"}
    return client.post(f"/api/v1/trials/{trial.pk}/apply/", body, content_type="application/json")


def test_a_candidate_with_no_cases_is_not_applied(admin_client, trial):
    running.cancel(trial)

    refused = apply(admin_client, trial)

    assert (refused.status_code, "has finished no case" in refused.json()["error"]["message"]) == (409, True)
    assert AgentDefinition.objects.get().model == "gpt-4o"
    assert "Apply" not in text_of(admin_client.get(admin_url(trial)))


def test_the_report_shows_what_was_applied(admin_client, trial):
    with inline.without_workers():
        running.drive(trial, inline.drive)

    saved = apply(admin_client, trial).json()["definition"]

    assert (saved["provider"], saved["model"], saved["options"]) == (
        "anthropic",
        "claude-haiku-4-5",
        {"temperature": 0},
    )
    [applied] = admin_client.get(f"/api/v1/trials/{trial.pk}/").json()["applied"]
    assert (applied["backend"], applied["by"], applied["version"]) == ("anthropic:claude-haiku-4-5", "admin", 2)
    assert "anthropic:claude-haiku-4-5 was applied by admin on" in text_of(admin_client.get(admin_url(trial)))

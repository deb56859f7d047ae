from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from bs4 import BeautifulSoup
from django.db import connections

from agents_app import runs
from agents_app.admin.base import admin_url
from agents_app.definitions import dependents
from agents_app.models import AgentDefinition, Run, Trial
from agents_app.trials import applying, running, setup
from agents_app.workers import inline
from tests.support.forms import text_of
from tests.support.model_server import error


@pytest.fixture
def trial(load, llm):
    load('agents = [{ name = "sorter", provider = "openai", model = "gpt-4o", options = { temperature = 0 } }]')
    runs.run("sorter", "Go")
    with inline.without_workers():
        return running.start_trial(setup.plan(Run.objects.all(), "sorter", ["anthropic:claude-haiku-4-5"]), None)


def apply(client, trial):
    body = {"backend": "anthropic:claude-haiku-4-5"}
    return client.post(f"/api/v1/trials/{trial.pk}/apply/", body, content_type="application/json")


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_a_candidate_with_no_successful_case_is_not_applied(admin_client, trial, llm, ending):
    llm.script(error(404, "There is no such model."))
    with inline.without_workers():
        running.cancel(trial) if ending == "cancelled" else running.drive(trial, inline.drive)

    refused = apply(admin_client, trial)

    assert (refused.status_code, "has succeeded on no case" in refused.json()["error"]["message"]) == (409, True)
    assert AgentDefinition.objects.get().model == "gpt-4o"
    assert "Apply" not in text_of(admin_client.get(admin_url(trial)))


def test_applying_waits_for_a_save_that_is_under_way_and_keeps_it(trial):
    with inline.without_workers():
        running.drive(trial, inline.drive)

    with ThreadPoolExecutor(1) as pool:
        with dependents.protected():
            AgentDefinition.objects.update(max_steps=3)
            applied = pool.submit(closing_connections, applying.apply, trial, "anthropic:claude-haiku-4-5", None)
            assert not wait([applied], timeout=0.5).done
        applied.result()

    assert AgentDefinition.objects.values_list("model", "max_steps").get() == ("claude-haiku-4-5", 3)


def closing_connections(function, *arguments):
    try:
        return function(*arguments)
    finally:
        connections.close_all()


def test_a_trials_figures_link_to_that_trial(admin_client, trial):
    with inline.without_workers():
        running.drive(trial, inline.drive)
    Trial.objects.create(agent="other", subject="other", candidates=[], budget={}, status="finished")
    for by in ("agent", "model", "backend", "day"):
        page = BeautifulSoup(admin_client.get("/admin/agents_app/usage/", {"by": by}).text, "html.parser")
        links = {link["href"] for link in page.select("#content a[href*='/trial/']")}
        assert {tuple(admin_client.get(link).context["cl"].result_list) for link in links} == {(trial,)}


def test_the_report_shows_what_was_applied(admin_client, trial):
    with inline.without_workers():
        running.drive(trial, inline.drive)

    saved = apply(admin_client, trial).json()["definition"]
    apply(admin_client, trial)

    assert (saved["provider"], saved["model"], saved["options"]) == (
        "anthropic",
        "claude-haiku-4-5",
        {"temperature": 0},
    )
    [applied] = admin_client.get(f"/api/v1/trials/{trial.pk}/").json()["applied"]
    assert (applied["backend"], applied["by"], applied["version"]) == ("anthropic:claude-haiku-4-5", "admin", 2)
    assert "anthropic:claude-haiku-4-5 was applied by admin on" in text_of(admin_client.get(admin_url(trial)))

"""Finding the runs of an outage, in the admin and over the API."""

from datetime import UTC, datetime

import pytest
from bs4 import BeautifulSoup

from agents_app import delegate_to, runs
from agents_app.models import DelegationBackend, Run
from tests.support.forms import text_of
from tests.support.model_server import error
from tests.support.wire import use

RUNS = "/admin/agents_app/run/"


def at(hour, minute=0):
    return datetime(2026, 3, 14, hour, minute, tzinfo=UTC)


@pytest.fixture
def made(llm, agent, settings):
    settings.TIME_ZONE = "Asia/Kolkata"  # 5:30 ahead, so that an hour there is not one in UTC.
    llm.script(error(401, 'The key "abc" is revoked'), model="gpt-4o")
    llm.script(use("child", task="Part"), "Done.", model="boss")
    spare = {"provider": "anthropic", "model": "claude-haiku-4-5"}
    found = {
        "failed": runs.run(agent(model="gpt-4o"), "Größe of John's order 20260314, can't"),
        "fell back": runs.run(agent("careful", model="gpt-4o", fallbacks=[spare]), "Go"),
        "parent": runs.run(agent("boss", delegations=[delegate_to(agent("child", model="qwen3:8b"))]), "Go"),
    }
    found["child"] = found["parent"].children.get()
    times = [(at(8, 29), at(8, 31)), (at(9, 29), at(9, 40)), (at(9, 30), at(9, 31)), (at(7), at(12))]
    for run, (created, finished) in zip(found.values(), times, strict=True):
        Run.objects.filter(pk=run.pk).update(created_at=created, finished_at=finished)
    return found


def named(made, ids):
    return {name for name, run in made.items() if str(run.pk) in set(map(str, ids))}


def listed(client, made, path=RUNS, **query):
    return named(made, [run.pk for run in client.get(path, query).context["cl"].result_list])


def test_the_admin_and_the_api_find_the_same_runs_by_error_model_and_words(admin_client, made):
    child = made["child"]
    for key, value, expected in (
        ("error_code", made["failed"].error_code, {"failed"}),
        ("model", "gpt-4o", {"failed", "fell back"}),
        ("model", "OpenAI:GPT-4o", {"failed", "fell back"}),
        ("model", "anthropic", {"fell back"}),
        ("model", "qwen3:8b", {"child"}),
        ("model", "openai:qwen3:8b", {"child"}),
        ("model", "gpt-4", set()),
        ("q", str(child.pk)[:8], {"child"}),
        ("q", f" {str(child.pk).upper()} ", {"child"}),
        ("q", child.pk.hex, {"child"}),
        ("q", str(child), {"child"}),
        ("q", f"https://shop.example{child.get_absolute_url()}", {"child"}),
        ("q", made["parent"].thread, {"parent"}),
        ("q", '"abc" revoked', {"failed"}),
        ("q", "Größe 20260314", {"failed"}),
        ("q", '"order 20260314"', {"failed"}),
        ("q", '"20260314 order"', set()),
        ("q", str(child.pk)[:14], {"child"}),
        ("q", "openai:gpt-4o", {"failed", "fell back"}),
        ("q", "anthropic", {"fell back"}),
        ("q", '"', {"failed"}),
        ("q", "can't order John's", {"failed"}),
        ("q", "%", set()),
    ):
        assert listed(admin_client, made, **{key: value}) == expected, value
        answer = admin_client.get("/api/v1/runs/", {{"error_code": "error", "q": "search"}.get(key, key): value})
        assert named(made, [run["id"] for run in answer.json()["results"]]) == expected, value


def test_an_hour_holds_the_runs_that_started_or_ended_in_it_in_the_sites_zone(admin_client, made):
    assert listed(admin_client, made, hour="2026-03-14T14:00") == {"failed", "fell back"}
    assert listed(admin_client, made, since="2026-03-14 15:00", until="2026-03-14 15:05") == {"parent"}
    assert listed(admin_client, made, until="2026-03-14T08:00Z") == {"child"}


def test_a_rows_error_model_and_time_lead_to_the_runs_like_it(admin_client, made):
    page = admin_client.get(RUNS, {"q": str(made["failed"].pk)})
    links = BeautifulSoup(page.text, "html.parser").select("#result_list tbody a[href^='?']")

    assert "is revoked" in text_of(page)
    found = [listed(admin_client, made, RUNS + link["href"]) for link in links]
    assert found == [{"failed"}, {"failed", "fell back"}, {"failed"}]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ({"since": "yesterday"}, "Write a time between 1970 and 9000"),
        ({"hour": "9999-12-31T23:59"}, "Write a time between 1970 and 9000"),
        ({"until": "0001-01-01T00:00"}, "Write a time between 1970 and 9000"),
        ({"since": "2026-03-15", "until": "2026-03-14"}, "To must be later than From."),
        ({"since": "2026-03-14", "hour": "2026-03-14T14:00"}, "Give either an hour, or From and To."),
        ({"model": "a\0"}, "Null characters are not allowed."),
    ],
)
def test_a_bad_filter_says_why_and_lists_nothing(admin_client, made, query, said):
    page = admin_client.get(RUNS, query)
    assert (said in text_of(page), list(page.context["cl"].result_list)) == (True, [])


def test_a_nul_in_a_stock_filter_is_a_bad_request(admin_client):
    assert admin_client.get(RUNS, {"priority__exact": "\0"}).status_code == 400


def test_the_filters_offer_only_what_is_in_ones_own_runs(client, person, made):
    DelegationBackend.objects.create(name="secret_backend")
    client.force_login(user := person("add_run", is_staff=True))
    runs.run("child", "Go", user=user)

    offered = BeautifulSoup(client.get(RUNS).text, "html.parser").select_one("#changelist-filter").text

    assert "child" in offered
    assert [name for name in ("secret_backend", made["failed"].error_code) if name in offered] == []

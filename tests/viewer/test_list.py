"""The list of runs: one row for a conversation, and finding things."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from bs4 import BeautifulSoup
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from agents_app import ask_user, delegate_to, runs
from agents_app.models import Run
from agents_app.viewer import listing
from tests.support.forms import text_of
from tests.support.model_server import error
from tests.support.wire import use

NOON = datetime(2026, 3, 14, 12, tzinfo=UTC)


def rows(client, query=""):
    return BeautifulSoup(client.get(f"/runs/{query}").text, "html.parser").select("#runs li")


def words(row):
    return " ".join(row.get_text(" ").split())


@pytest.fixture
def talk(admin_user, llm, agent):
    """Three turns. The second failed, on another model and in another hour."""
    agent(model="gpt-5")
    first = runs.run("helper", "Hello there", user=admin_user)
    llm.first(error(401, "Bad key"))
    second = runs.run("helper", "Refund it", user=admin_user, thread=first.thread, backend="openai:gpt-4o")
    third = runs.run("helper", "Goodbye", user=admin_user, thread=first.thread)
    for hours, run in enumerate((first, second, third)):
        at = NOON + timedelta(hours=hours)
        Run.objects.filter(pk=run.pk).update(created_at=at, finished_at=at, total_cost=Decimal("0.5"))
    return first, second, third


def test_a_conversation_is_one_row_with_its_first_message_and_its_latest_state(admin_client, talk):
    alone = runs.run("helper", "Only once")
    single, row = rows(admin_client)
    assert words(row) == f"succeeded helper Hello there {str(talk[2].pk)[:8]} 3 turns gpt-5 $1.50 {words(row.time)}"
    assert row.time["datetime"] == "2026-03-14T14:00:00+00:00"
    assert row.a["href"] == reverse("agents_app:conversation", args=[talk[0].thread])
    assert single.a["href"] == alone.get_absolute_url()


def test_a_conversation_with_a_turn_of_unknown_cost_shows_no_total(admin_client, talk):
    Run.objects.filter(turn=2).update(total_cost=None)
    assert "$" not in words(*rows(admin_client))


def test_a_row_shows_the_turn_that_holds_up_the_later_ones(admin_client, llm, agent):
    llm.script(use("ask_user", question="Which?"))
    runs.start("helper", "Two", thread=runs.run(agent(tools=[ask_user]), "One").thread)
    assert words(*rows(admin_client)).startswith("needs a person helper One")


@pytest.mark.parametrize(
    "query",
    [
        "status=failed",
        "error_code=authentication",
        "model=openai:gpt-4o",
        "hour=2026-03-14T13:00",
        "hour=2026-03-14T14:00%2B01:00",
        "since=2026-03-14T12:30&until=2026-03-14T13:30",
        "q=refund",
        "q=bad+key&agent=helper",
        "q={short}",
        "q={whole}",
    ],
)
def test_a_filter_finds_a_conversation_by_an_earlier_turn_and_shows_that_turn(admin_client, talk, query):
    runs.run("helper", "Something else")
    [row] = rows(admin_client, "?" + query.format(short=str(talk[1].pk)[:8], whole=talk[1].pk))
    assert words(row).startswith("failed helper Hello there")
    assert "the latest turn: succeeded Found in turn 2: Refund it authentication gpt-4o" in words(row)
    assert row.select_one(".match")["href"] == talk[1].get_absolute_url()


def test_the_error_model_and_time_of_a_row_are_links_that_find_it(admin_client, talk):
    links = [link["href"] for link in rows(admin_client, "?status=failed")[0].select(".filter")]
    assert [link.split("&")[1].split("=")[0] for link in links] == ["error_code", "model", "hour"]
    assert [len(rows(admin_client, link)) for link in links] == [1, 1, 1]


def test_a_sub_agent_is_found_by_the_id_on_its_page_and_by_its_error(client, person, llm, agent):
    client.force_login(owner := person("add_run"))
    llm.script(use("clerk", task="Pay"), "Done.", model="helper")
    llm.script(error(401, "Bad key"), model="clerk")
    child = runs.run(agent(delegations=[delegate_to(agent("clerk"))]), "Go", user=owner).children.get()
    short = str(child.pk)[:8]
    assert f"id {short}" in text_of(client.get(child.get_absolute_url()))
    for query in (f"?q={short}", "?error_code=authentication", "?model=clerk"):
        [row] = rows(client, query)
        assert "the run: succeeded Found in the sub-agent clerk: Pay authentication" in words(row)
        assert row.select_one(".match")["href"] == child.get_absolute_url()
    assert rows(client, "?status=failed") == []

    client.force_login(person("add_run"))
    assert rows(client, f"?q={short}") == []
    assert "authentication" not in client.get("/runs/").text


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("hour=noon", "Hour: Write a time between"),
        ("since=0001-01-01T00:00", "From: Write a time between"),
        ("since=2026-03-15&until=2026-03-14", "To must be later than From."),
        ("model=%00", "Model: Null characters"),
        ("q=%00%25_%5C&before=2026-01-01T00:00%2B00:00&before_id=x", "No run matches."),
    ],
)
def test_a_filter_that_cannot_be_read_says_so_and_lists_nothing(admin_client, talk, query, said):
    page = admin_client.get(f"/runs/?{query}")
    assert (page.status_code, said in text_of(page), page.context["rows"]) == (200, True, [])


@pytest.mark.parametrize("seed", range(4))
def test_paging_shows_each_matching_conversation_once_and_newest_first(admin_client, llm, agent, monkeypatch, seed):
    monkeypatch.setattr(listing, "ROWS", 3)
    monkeypatch.setattr(listing, "_BATCH", 4)
    chance, threads = random.Random(seed), [f"t{n}" for n in range(12)]
    for _ in range(30):
        run = runs.cancel(runs.start(agent(), "Go", thread=chance.choice(threads)))
        # Few distinct times, so that many runs share one.
        changes = {"created_at": NOON + timedelta(hours=chance.randrange(6)), "model": chance.choice("ab")}
        Run.objects.filter(pk=run.pk).update(**changes, **({"thread": "", "turn": 0} if chance.random() < 0.1 else {}))

    for query, matching in (("", Run.objects.all()), ("?model=a", Run.objects.filter(model="a"))):
        newest = sorted(matching, key=lambda run: (run.created_at, run.pk), reverse=True)
        listed = []
        while query is not None:
            page = admin_client.get(f"/runs/{query}")
            listed += [row.first.thread or row.first.pk for row in page.context["rows"]]
            query = (BeautifulSoup(page.text, "html.parser").select_one("#older a") or {}).get("href")
        assert listed == list(dict.fromkeys(run.thread or run.pk for run in newest))


def test_the_list_makes_no_more_queries_for_more_conversations(admin_client, talk):
    def count():
        with CaptureQueriesContext(connection) as queries:
            assert all(rows(admin_client, query) for query in ("", "?model=gpt-5"))
        return len(queries)

    count()  # Caches fill.
    few = count()
    for n in range(6):
        runs.run("helper", "More", thread=f"t{n % 3}")
    assert count() == few


def test_a_run_links_to_its_conversation_and_its_reply_form_leads_there(admin_client, talk):
    address = reverse("agents_app:conversation", args=[talk[2].thread])
    page = BeautifulSoup(admin_client.get(talk[2].get_absolute_url()).text, "html.parser")
    assert page.find("a", string="Open the conversation")["href"] == f"{address}#turn-{talk[2].pk}"
    form = page.select_one("#reply")
    hidden = {field["name"]: field["value"] for field in form.select("[type=hidden]")}
    assert admin_client.post(form["action"], {**hidden, "task": "Four"}).url == address
    # A program that posts only the message still gets the new run's address.
    assert admin_client.post(form["action"], {"task": "Five"}).url == Run.objects.get(turn=5).get_absolute_url()

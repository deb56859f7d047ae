"""Drafts and audits on the run pages, in the lists and in the usage figures."""

import pytest
from bs4 import BeautifulSoup

from agents_app import runs
from agents_app.models import Run
from agents_app.runtime.engine import loop
from tests.support.model_server import error
from tests.support.runs import work_off
from tests.support.wire import use
from tests.usage.test_page import listed, sheet, table

from .conftest import FULL, HAIKU, MINI, says

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def agreeing(thrifty, llm):
    thrifty("audit = 1")
    llm.script(use("sorter", task="Sort it"), "Done", model="boss")
    llm.script(use("look"), says("a", sure=1), model=MINI)
    llm.script(says("a"), model=HAIKU)
    llm.script(says("b"), model=FULL)


def soup(client, where):
    response = client.get(where if isinstance(where, str) else where.get_absolute_url())
    assert response.status_code == 200
    return BeautifulSoup(response.text, "html.parser")


def words(element):
    return " ".join(element.get_text(" ").split())


@pytest.mark.parametrize(("agent", "backend"), [("sorter", "thrifty"), ("boss", None)])
def test_an_accepted_run_shows_each_draft_its_steps_once_and_its_audit(agreeing, admin_client, agent, backend):
    page = soup(admin_client, runs.run(agent, "Sort", backend=backend))
    served, audit = Run.objects.get(agent="sorter", shadow=""), Run.objects.get(shadow="audit")

    [card] = page.select(".cascade")
    assert words(card).startswith('Cascade accepted The 2 drafts agree on "answer".')
    assert [words(each) for each in card.select(".drafts > div")] == [
        f"openai:{MINI} succeeded $0.000042 answer a",
        f"anthropic:{HAIKU} succeeded $0.00015 answer a",
    ]
    assert [link["href"] for link in card.select("a")] == [each.get_absolute_url() for each in (*served.drafts, audit)]
    assert words(card).endswith("Audit the full model disagrees")
    assert words(page).count("real /look") == 1
    assert f"copied from the draft of {MINI}" in words(page.select_one(f"#run-{served.pk} .step"))
    assert f"draft: {HAIKU}" in words(page.select_one(".timeline"))


def test_an_escalated_run_shows_why_and_keeps_what_drafts_said_as_text(agreeing, llm, admin_client):
    llm.script(says(HOSTILE), model=MINI)
    run = runs.run("sorter", "Sort", backend="thrifty")

    page = soup(admin_client, run)

    assert run.cascade["reason"] in words(page.select_one(".cascade"))
    assert (words(page.select_one(".drafts dd")), page.select("main img")) == (HOSTILE, [])
    assert "copied" not in words(page)
    assert "cascade: escalated" in words(soup(admin_client, page.select_one("#to-conversation")["href"]))


def test_a_draft_that_was_stopped_or_failed_says_so(agreeing, llm, admin_client):
    llm.script(use("pay"), model=MINI)
    llm.script(error(400, "No such luck."), model=HAIKU)

    stopped, failed = soup(admin_client, runs.run("sorter", "Sort", backend="thrifty")).select(".drafts > div")

    assert 'stopped $0.000021 diverged It wanted to call "pay"' in words(stopped)
    assert (words(failed.select_one(".badge")), "No such luck." in words(failed)) == ("failed", True)


def test_a_bypassed_run_shows_why(agreeing, admin_client):
    branch = runs.branch(runs.run("sorter", "Sort", backend="thrifty"), 2)
    work_off()

    page = soup(admin_client, branch)

    assert words(page.select_one(".cascade")).startswith("Cascade bypassed The run continues earlier work")
    assert "from the original run" in words(page.select_one(".step"))


def test_the_page_follows_the_drafts_and_then_the_audit(agreeing, admin_client, woken):
    run = runs.start("sorter", "Sort", backend="thrifty")
    loop.advance(run.pk)
    drafting = soup(admin_client, run)
    assert words(drafting.select_one("[data-status]")) == "waiting for its drafts"
    assert [words(each) for each in drafting.select(".cascade .badge")] == ["drafting", "queued", "queued"]

    for each in (*run.drafts, run):
        loop.advance(each.pk)
    assert soup(admin_client, run).select("[data-every]")
    work_off()
    assert not soup(admin_client, run).select("[data-every]")


def test_a_drafts_and_an_audits_page_say_what_they_are_and_offer_nothing(agreeing, admin_client):
    run = runs.run("sorter", "Sort", backend="thrifty")

    draft, audit = soup(admin_client, run.drafts[0]), soup(admin_client, Run.objects.get(shadow="audit"))

    assert "This is a cascade's draft" in words(draft.select_one("#shadow"))
    assert f"disagrees Accepted, from {MINI} answer a The full model, {FULL} answer b" in words(audit)
    for page in (draft, audit):
        assert page.select_one("#shadow a")["href"].startswith(run.get_absolute_url())
        assert ("branch" in str(page.main).lower(), page.select("main form")) == (False, [])


def test_the_owner_is_not_shown_the_audit(agreeing, person, client):
    run = runs.run("sorter", "Sort", backend="thrifty", user=(owner := person("add_run")))
    client.force_login(owner)

    page = soup(client, run)

    assert (len(page.select(".drafts > div")), "Audit" in words(page)) == (2, False)


def test_a_search_finds_a_run_once_and_names_a_draft_that_alone_matches(agreeing, admin_client):
    runs.run("sorter", "Sort", backend="thrifty")

    [by_task], [by_model] = (soup(admin_client, f"/runs/?q={q}").select("li.row") for q in ("Sort", HAIKU))

    assert "match" not in words(by_task)
    assert f"Found in the draft of {HAIKU}" in words(by_model)


@pytest.mark.parametrize("by", ["agent", "model", "backend", "account", "day"])
def test_each_usage_figure_lists_its_own_runs_whether_audits_or_not(agreeing, admin_client, by):
    runs.run("boss", "Sort")
    audit = Run.objects.get(shadow="audit")

    rows = {label: cells for label, cells in table(admin_client, by=by).items() if cells["Runs"].a}

    [audits] = [cells for label, cells in rows.items() if label.endswith("(audits)")]
    assert (listed(admin_client, audits["Cost"]), audits["Cost"].text) == ([audit], "$0.00035")
    for label, cells in rows.items():
        found = listed(admin_client, cells["Runs"])
        assert (len(found), audit in found) == (int(cells["Runs"].text), label.endswith("(audits)")), label


def test_audits_have_their_own_tile_and_line(agreeing, admin_client):
    runs.run("sorter", "Sort", backend="thrifty")

    tiles = words(soup(admin_client, "/admin/agents_app/usage/").select_one(".totals"))
    results = admin_client.get("/api/v1/usage/?purpose=audit").json()["results"]

    assert tiles.endswith("Cost of runs $0.000192 Cost of audits $0.00035 Cost in all $0.000542")
    assert [line[:3] for line in sheet(admin_client, csv=1)[1:]] == [["(audits)", "audit", "1"], ["sorter", "run", "3"]]
    assert [(each["key"], each["cost"]) for each in results] == [("(audits)", 0.00035)]

"""Drafts and audits in the REST API and in agents_run."""

import json
from io import StringIO

import pytest
from django.core.management import call_command

from agents_app import runs
from agents_app.models import Run
from tests.support.wire import use

from .conftest import FULL, HAIKU, MINI, says

ACCEPTED = {"outcome": "accepted", "reason": 'The 2 drafts agree on "answer".'}


@pytest.fixture
def agreeing(thrifty, llm):
    thrifty("audit = 1")
    llm.script(use("look"), says("a"), model=MINI)
    llm.script(says("a"), model=HAIKU)
    llm.script(says("b"), model=FULL)


def test_a_run_has_its_cascade_and_drafts_and_audits_can_be_told_apart(agreeing, person, client):
    run = runs.run("sorter", "Sort", backend="thrifty")
    audit = Run.objects.get(shadow="audit")
    client.force_login(person("view_run"))

    def listed(query):
        return [(each["shadow"], each["cascade"]) for each in client.get(f"/api/v1/runs/?{query}").json()["results"]]

    detail = client.get(f"/api/v1/runs/{run.pk}/").json()
    assert (detail["cascade"], detail["shadow"]) == (ACCEPTED, None)
    assert detail["audit"] == {"run": str(audit.pk), "status": "succeeded", "agreed": False}
    assert listed("") == [("draft", None), ("draft", None), (None, ACCEPTED)]
    assert listed("shadow=none") == listed("top=true") == [(None, ACCEPTED)]
    assert listed("shadow=draft") == listed(f"parent={run.pk}") == [("draft", None)] * 2
    assert listed("shadow=audit") == [("audit", None)]


def test_the_owner_of_a_run_sees_its_drafts_and_not_its_audit(agreeing, person, client):
    run = runs.run("sorter", "Sort", backend="thrifty", user=(owner := person("add_run")))
    client.force_login(owner)

    assert client.get(f"/api/v1/runs/{run.pk}/").json()["audit"] is None
    assert len(client.get("/api/v1/runs/?shadow=draft").json()["results"]) == 2
    assert client.get("/api/v1/runs/?shadow=audit").json()["results"] == []
    assert client.get(f"/api/v1/runs/{Run.objects.get(shadow='audit').pk}/").status_code == 404


def printed(*options):
    call_command("agents_run", "sorter", "Sort", "--backend", "thrifty", *options, stdout=(out := StringIO()))
    return out.getvalue()


def test_the_command_shows_each_drafts_work_once_and_then_the_outcome(agreeing):
    lines = printed().splitlines()

    assert [line for line in lines if "> look" in line] == [f"  draft {MINI}: > look {{}}"]
    assert f'  draft {HAIKU}: {{"answer":"a"}}' in lines
    assert lines[-3:] == [f"= accepted, on openai:{MINI}. {ACCEPTED['reason']}", "", '{"answer":"a"}']
    assert json.loads(printed("--json"))["cascade"] == ACCEPTED


def test_the_command_says_why_it_escalates_before_the_full_model_works(agreeing, llm):
    llm.script(use("pay"), model=MINI)
    llm.script(use("pay"), says("b"), model=FULL)

    lines = printed().splitlines()

    assert lines[lines.index("> pay {}") - 1].startswith(f"= escalated, on openai:{FULL}. The draft of openai:{MINI}")

"""A released database, with runs in mid-flight, is migrated and its runs are finished."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.loopback import until

from . import scenario
from .scenario import every_release, missing


@pytest.fixture
def shop():
    with closing(scenario.Shop()) as shop:
        yield shop


def restore(site, recorded, request):
    dump = (recorded / "dump.sql").read_text(encoding="utf-8")
    shutil.copytree(recorded / "uploads", site.folder / "data" / "uploads")
    if recorded.name == "sqlite":
        with closing(sqlite3.connect(site.folder / "data" / "agents.sqlite3")) as connection:
            connection.executescript(dump)
    else:
        postgres = request.getfixturevalue("postgres")
        postgres.execute(name := postgres.new_database(), dump)
        site.environment["DATABASE_URL"] = postgres.url(name)


@every_release
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_it_opens_whole_and_every_run_finishes_without_repeating_a_write(site, llm, shop, release, database, request):
    restore(site, release / database, request)
    scenario.configure(site, llm, shop)
    before = json.loads((release / database / "api.json").read_text())
    runs = {run["task"]: run for run in before["runs/"]["results"] if not run["parent"]}
    assert {task: run["waiting_for"] or run["status"] for task, run in runs.items()} == {
        "succeeded": "succeeded",
        "failed": "failed",
        "queued": "queued",
        "child awaits approval": "children",
        "in a code block": "person",
        "killed inside a tool": "running",
        "turn 1": "succeeded",
        "turn 2": "person",
        "turn 3": "thread",
    }

    site.manage("migrate")
    assert missing(before, scenario.read_api(site)) == []

    site.serve()
    decisions = {
        "approval": {"decision": "approve"},
        "question": {"decision": "resolve", "result": "Blue"},
        "unknown_outcome": {"decision": "resolve", "result": "Charged once."},
    }
    for approval in site.approvals(4):
        site.api.post(f"approvals/{approval['id']}/", json=decisions[approval["kind"]]).raise_for_status()
    site.api.post(f"runs/{runs['failed']['id']}/resume/", json={"budget": {"max_tokens": 9999}}).raise_for_status()

    assert {task: site.wait(run["id"])["output"] for task, run in runs.items()} == {
        "succeeded": {"total": 42},
        "failed": {"total": 42},
        "queued": "3 left.",
        "child awaits approval": "Refunded A.",
        "in a code block": ["/refund/B", "/refund/C"],
        "killed inside a tool": "Charged once.",
        "turn 1": "I see a lid.",
        "turn 2": "Blue it is.",
        "turn 3": "Goodbye.",
    }
    assert shop.writes == {"/refund/A": 1, "/refund/C": 1}  # The release had already made the charge and refunded B.
    # The release stored a photo that is only a PNG's signature. It is found and read, and the thread goes on.
    assert "The image is damaged or incomplete" in llm.turns_of("chat")[-1].text
    assert "It is broken." in llm.turns_of("clerk")[-1].text
    assert site.wait(site.start("counter"))["version"] == runs["succeeded"]["version"]
    check_webhook(shop, "succeeded", old=runs["succeeded"]["id"], new=runs["queued"]["id"])
    check_webhook(shop, "failed", old=runs["failed"]["id"], new=site.start("counter", budget={"max_tokens": 1}))
    asking = site.start("boss", inputs={"customer": "a guest"})
    check_webhook(shop, "waiting", old=runs["child awaits approval"]["id"], new=asking)


def check_webhook(shop, status, old, new):
    """The message that the release left unsent is delivered, and today's message has all of its keys."""

    def body_of(run):
        bodies = (body for body in shop.webhooks.values() if body["data"]["status"] == status)
        return next((body for body in bodies if body["data"]["run"] == run), None)

    def keys(body):
        data = body["data"]
        parts = {"": body, "data.": data, **{f"data.{name}.": data.get(name) or {} for name in ("approval", "error")}}
        return {body["type"], *(prefix + key for prefix, part in parts.items() for key in part)}

    assert keys(until(lambda: body_of(old))) - keys(until(lambda: body_of(new))) == set()

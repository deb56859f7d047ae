"""The migration fills the ledger with what a release had stored."""

import json
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.metrics import TOKEN, Scrape

from .scenario import every_release
from .test_database import restore

READ = """
import json, os
from django.contrib.auth.models import User
from rest_framework.test import APIClient
from agents_app.runtime.control import ledger_totals
ledger_totals.settle()
client = APIClient(SERVER_NAME="localhost")
client.force_authenticate(User.objects.filter(is_superuser=True).first())
groupings = ("agent", "model", "backend", "day", "account")
read = lambda path, **query: client.get(f"/api/v1/{path}/", query).json()["results"]
tried = [run for trial in read("trials") for run in read("runs", trial=trial["id"])]
metrics = client.get("/metrics", HTTP_AUTHORIZATION="Bearer " + os.environ["AGENTS_METRICS_TOKEN"]).text
print(json.dumps({"tried": tried, "metrics": metrics, **{by: read("usage", by=by) for by in groupings}}))
"""


@every_release
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_ledger_holds_what_the_released_api_showed(site, release, database, request):
    restore(site, release / database, request)
    runs = json.loads((release / database / "api.json").read_text())["runs/"]["results"]
    site.manage("migrate")
    site.environment["AGENTS_METRICS_TOKEN"] = TOKEN
    report = json.loads(site.manage("shell", "-v0", "-c", READ).stdout)
    assert report["tried"]
    runs += report["tried"]

    keys = {
        "agent": lambda run: "(trials)" if run["trial"] else run["agent"],
        "model": lambda run: f"{run['provider']}:{run['model']}",
        "backend": lambda run: run["backend"],
        "day": lambda run: run["created_at"][:10],
        "account": lambda run: None,
    }
    assert sum(run["usage"]["input_tokens"] for run in runs) > 0
    for by, key in keys.items():
        expected, unpriced = Counter(), {key(run) for run in runs if run["usage"]["cost"] is None}
        for run in runs:
            amounts = {**run["usage"], "runs": 1, "failed": int(run["status"] == "failed")}
            expected.update({(key(run), name): amount or 0 for name, amount in amounts.items()})
        expected = {
            (name, column): None if column == "cost" and name in unpriced else amount
            for (name, column), amount in expected.items()
        }
        found = {(row["key"], name): row[name] for row in report[by] for name in row.keys() - {"key", "known_cost"}}
        assert found == pytest.approx(expected), by

    metrics = Scrape(SimpleNamespace(status_code=200, text=report["metrics"]))
    totals = {
        "runs": metrics.total("runs_started_total"),
        "failed": metrics.total("runs_finished_total", outcome="failed"),
        "input_tokens": metrics.total("tokens_total", type="input"),
        "known_cost": metrics.total("cost_dollars_total"),
    }
    assert totals == pytest.approx({name: sum(row[name] for row in report["day"]) for name in totals})
    assert metrics.total("waiting_runs") == sum(run["status"] == "waiting" for run in runs) > 0

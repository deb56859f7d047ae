"""The migration fills the ledger with what a release had stored."""

import json
from collections import Counter

import pytest

from .scenario import every_release
from .test_database import restore

READ = """
import json
from django.contrib.auth.models import User
from rest_framework.test import APIClient
from agents_app.runtime.control import ledger_totals
ledger_totals.settle()
client = APIClient(SERVER_NAME="localhost")
client.force_authenticate(User.objects.filter(is_superuser=True).first())
groupings = ("agent", "model", "backend", "day", "account")
read = lambda path, **query: client.get(f"/api/v1/{path}/", query).json()["results"]
tried = [run for trial in read("trials") for run in read("runs", trial=trial["id"])]
print(json.dumps({"tried": tried, **{by: read("usage", by=by) for by in groupings}}))
"""


@every_release
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_ledger_holds_what_the_released_api_showed(site, release, database, request):
    restore(site, release / database, request)
    runs = json.loads((release / database / "api.json").read_text())["runs/"]["results"]
    site.manage("migrate")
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

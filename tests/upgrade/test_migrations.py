"""The migrations that change stored values."""

from importlib import import_module

from django.apps import apps
from django.db import connection

from agents_app import runs
from agents_app.models import Allowance, Run


def migrate(name, step):
    getattr(import_module(f"agents_app.migrations.{name}"), step)(apps, connection.schema_editor())


def test_stored_runs_get_their_owners_lane(llm, agent, person):
    user = person()
    runs.start(agent(), "Owned", user=user)
    runs.start(agent(), "Unowned")
    Run.objects.update(lane="")
    migrate("0003_place_stored_runs", "place_in_the_queue")
    assert dict(Run.objects.values_list("task", "lane")) == {"Owned": str(user.pk), "Unowned": ""}


def test_a_cost_with_an_extreme_exponent_is_rounded_and_others_are_unchanged(llm, agent):
    for cost in ("0E-100000000", "1E-200", "0E+200", "0.30000000000000004"):
        run = runs.start(agent(), "Go", budget={"max_tokens": 5})
        Allowance.objects.filter(run=run).update(limits={"max_tokens": 5, "max_cost": cost})
    migrate("0004_bound_stored_costs", "bound_costs")
    costs = [each.limits["max_cost"] for each in Allowance.objects.order_by("pk")]
    assert costs == ["0.0000000000", "0.0000000001", "0.0000000000", "0.30000000000000004"]

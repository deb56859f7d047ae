from decimal import ROUND_UP, Decimal
from typing import Any

from django.db import migrations

_BUDGETS = {
    "Allowance": ["limits"],
    "Trial": ["budget", "edge_budget"],
    "AgentDefinition": ["budget", "delegation_budget"],
    "Delegation": ["budget"],
    "AgentVersion": ["spec"],
}


def _round(value: Any) -> bool:
    """Round up each `max_cost` in this budget or spec whose exponent is now refused. Return whether there was one."""
    if not isinstance(value, dict):
        return False
    if (cost := value.get("max_cost")) is not None:
        if abs(int(Decimal(str(cost)).as_tuple().exponent)) <= 100:
            return False
        value["max_cost"] = f"{Decimal(str(cost)).quantize(Decimal('1e-10'), ROUND_UP):f}"
        return True
    parts = [value.get("budget"), value.get("delegation_budget"), *value.get("delegations", ())]
    return sum(map(_round, parts)) > 0


def bound_costs(apps: Any, schema_editor: Any) -> None:
    """The first release took a cost such as 0e-100000000. It can no longer be read, so its run could not be cancelled."""
    for model, names in _BUDGETS.items():
        rows = apps.get_model("agents_app", model).objects.using(schema_editor.connection.alias)
        for name in names:
            for pk, value in rows.values_list("pk", name).iterator():
                if _round(value):
                    rows.filter(pk=pk).update(**{name: value})


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0003_place_stored_runs")]

    operations = [migrations.RunPython(bound_costs, migrations.RunPython.noop)]

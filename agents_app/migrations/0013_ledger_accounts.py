from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db import migrations, models

_COPIED = (
    "day, purpose, agent, backend, model, error_code, runs, model_runs, succeeded, failed, seconds, slowest, "
    "requests, unpriced, input_tokens, output_tokens, cost"
)


def fill(apps: Any, schema_editor: Any) -> None:
    """No earlier run had an account, so the site's totals are also those of the empty account."""
    connection = schema_editor.connection
    table = connection.ops.quote_name(apps.get_model("agents_app", "LedgerLine")._meta.db_table)
    new_id = "gen_random_uuid()" if connection.vendor == "postgresql" else "lower(hex(randomblob(16)))"
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} (id, level, {_COPIED}) "
            f"SELECT {new_id}, 'account', {_COPIED} FROM {table} WHERE level = 'site'"
        )


def empty(apps: Any, schema_editor: Any) -> None:
    lines = apps.get_model("agents_app", "LedgerLine").objects.using(schema_editor.connection.alias)
    lines.filter(level="account").delete()


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0012_accounts"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]

    operations = [
        migrations.AddField(
            model_name="ledgerline",
            name="account",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddField(
            model_name="ledgerline",
            name="estimated_cost",
            field=models.DecimalField(db_default=Decimal("0"), decimal_places=10, default=Decimal("0"), max_digits=28),
        ),
        migrations.AddField(
            model_name="ledgerline", name="estimated_tokens", field=models.BigIntegerField(db_default=0, default=0)
        ),
        migrations.AlterField(
            model_name="ledgerline",
            name="level",
            field=models.CharField(
                choices=[
                    ("entry", "Entry"),
                    ("owner", "Owner"),
                    ("account", "Account"),
                    ("site", "Site"),
                    ("agent", "Agent"),
                    ("model", "Model"),
                ],
                default="entry",
                max_length=8,
            ),
        ),
        migrations.AddIndex(
            model_name="ledgerline",
            index=models.Index(fields=["account", "level", "day"], name="agents_ledger_account"),
        ),
        migrations.RunPython(fill, empty),
    ]

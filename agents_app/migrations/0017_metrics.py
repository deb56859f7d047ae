from typing import Any

from django.db import migrations, models

import agents_app.models.fields

_KEY = "purpose, agent, model, error_code"
_SUMS = (
    *("runs", "model_runs", "succeeded", "failed", "seconds"),
    *("requests", "unpriced", "input_tokens", "output_tokens", "cost"),
)


def fill(apps: Any, schema_editor: Any) -> None:
    """Add up the site's daily totals. Entries get into the totals for all time when they are folded."""
    connection = schema_editor.connection
    table = connection.ops.quote_name(apps.get_model("agents_app", "LedgerLine")._meta.db_table)
    new_id = "gen_random_uuid()" if connection.vendor == "postgresql" else "lower(hex(randomblob(16)))"
    sums = ", ".join(f"sum({name})" for name in _SUMS)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} (id, level, day, backend, {_KEY}, {', '.join(_SUMS)}, slowest) "
            f"SELECT {new_id}, 'all_time', '1970-01-01', '', {_KEY}, {sums}, max(slowest) "
            f"FROM {table} WHERE level = 'site' GROUP BY {_KEY}"
        )


def empty(apps: Any, schema_editor: Any) -> None:
    lines = apps.get_model("agents_app", "LedgerLine").objects.using(schema_editor.connection.alias)
    lines.filter(level="all_time").delete()


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0016_traces")]

    operations = [
        migrations.CreateModel(
            name="MetricLabel",
            fields=[
                ("name", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("values", agents_app.models.fields.JSONTextField(default=list)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField(
            model_name="ledgerline", name="cancelled", field=models.BigIntegerField(db_default=0, default=0)
        ),
        migrations.AddField(
            model_name="ledgerline",
            name="latency_bucket",
            field=models.PositiveSmallIntegerField(
                db_default=0, default=0, help_text="From 1, or 0 if nothing was timed."
            ),
        ),
        migrations.AddField(
            model_name="ledgerline", name="request_errors", field=models.BigIntegerField(db_default=0, default=0)
        ),
        migrations.AddField(
            model_name="ledgerline",
            name="request_micros",
            field=models.BigIntegerField(db_default=0, default=0, help_text="The microseconds that the requests took."),
        ),
        migrations.AddField(
            model_name="ledgerline",
            name="resumed",
            field=models.BigIntegerField(
                db_default=0, default=0, help_text="With `failed`, it adds up to every failure."
            ),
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
                    ("all_time", "All Time"),
                ],
                default="entry",
                max_length=8,
            ),
        ),
        migrations.RunPython(fill, empty),
    ]

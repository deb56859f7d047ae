import uuid
from decimal import Decimal
from typing import Any

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models
from django.db.models import Case, Count, F, Max, Q, Sum, Value, When
from django.db.models.functions import Cast, Concat, Extract, Greatest, TruncDate
from django.utils import timezone

_KEY = ("day", "purpose", "agent", "backend", "model", "error_code")
_SUMS = (
    *("runs", "model_runs", "succeeded", "failed", "seconds"),
    *("requests", "unpriced", "input_tokens", "output_tokens", "cost"),
)
# The owners' totals come first, so that PostgreSQL knows the type of the others' NULL.
_LEFT_OUT = {
    "owner": {},
    "site": {"owner": "NULL"},
    "agent": {"owner": "NULL", "backend": "''", "model": "''", "error_code": "''"},
    "model": {"owner": "NULL", "agent": "''"},
}


def fill(apps: Any, schema_editor: Any) -> None:
    """Book the stored runs and requests. The database does all the work, so no row passes through Python."""
    connection = schema_editor.connection
    runs, requests = (
        apps.get_model("agents_app", name).objects.using(connection.alias).order_by() for name in ("Run", "ModelCall")
    )
    succeeded, failed = Q(status="succeeded"), Q(status="failed")
    is_billed = Q(error_code="") | Q(input_tokens__gt=0) | Q(output_tokens__gt=0)
    took = F("finished_at") - F("created_at")
    # SQLite keeps a duration as microseconds.
    length = Extract(took, "epoch") if connection.vendor == "postgresql" else Cast(took, models.FloatField()) / 1e6
    seconds = Greatest(Cast(length, models.FloatField()), 0.0)
    sources = [
        _lines(
            runs,
            _key("", "created_at") | {"error_code": Case(When(failed, then="error_code"), default=Value(""))},
            runs=Count("*"),
            model_runs=Count("*"),
            succeeded=Count("pk", filter=succeeded),
            failed=Count("pk", filter=failed),
            seconds=Sum(seconds, filter=succeeded),
            slowest=Max(seconds, filter=succeeded),
        ),
        _lines(
            requests.exclude(provider=F("run__provider"), model=F("run__model")),
            _key("run__", "run__created_at"),
            model_runs=Count("run", distinct=True),
        ),
        _lines(
            requests,
            _key("run__", "started_at"),
            requests=Count("*"),
            unpriced=Count("pk", filter=is_billed & Q(cost=None)),
            input_tokens=Sum("input_tokens"),
            output_tokens=Sum("output_tokens"),
            cost=Sum("cost"),
        ),
    ]
    compiled = [source.query.get_compiler(connection.alias).as_sql() for source in sources]
    lines = " UNION ALL ".join(sql for sql, _ in compiled)
    table = connection.ops.quote_name(apps.get_model("agents_app", "LedgerLine")._meta.db_table)
    new_id = "gen_random_uuid()" if connection.vendor == "postgresql" else "lower(hex(randomblob(16)))"
    amounts = ", ".join([*(f"coalesce(sum(line_{name}), 0)" for name in _SUMS), "coalesce(max(line_slowest), 0)"])
    totals = []
    for level, left_out in _LEFT_OUT.items():
        key = ", ".join(left_out.get(name, f"line_{name}") for name in ("owner", *_KEY))
        groups = ", ".join(f"line_{name}" for name in ("owner", *_KEY) if name not in left_out)
        where = "" if "owner" in left_out else "WHERE line_owner IS NOT NULL"
        totals.append(f"SELECT {new_id}, '{level}', {key}, {amounts} FROM lines {where} GROUP BY {groups}")
    columns = ", ".join(("id", "level", "owner_id", *_KEY, *_SUMS, "slowest"))
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH lines AS ({lines}) INSERT INTO {table} ({columns}) {' UNION ALL '.join(totals)}",
            [value for _, values in compiled for value in values],
        )


def _key(run: str, moment: str) -> dict[str, Any]:
    """Return the expressions for a line's key. `run` leads from the row to its run, and `moment` gives its day."""
    is_ordinary = Q(**{f"{run}trial": None})
    return {
        "owner": Case(When(is_ordinary, then=f"{run}owner"), default=f"{run}trial__owner"),
        "day": TruncDate(moment, tzinfo=timezone.get_default_timezone()),
        "purpose": Case(When(is_ordinary, then=Value("run")), default=Value("trial")),
        "agent": F(f"{run}agent"),
        "backend": F(f"{run}backend_name"),
        "model": Concat("provider", Value(":"), "model"),
        "error_code": Value(""),
    }


def _lines(rows: Any, key: dict[str, Any], **amounts: Any) -> Any:
    """Group the rows into lines that have every column, always in the same order."""
    amounts = {name: amounts.get(name, Value(0)) for name in (*_SUMS, "slowest")}
    key, amounts = ({f"line_{name}": value for name, value in each.items()} for each in (key, amounts))
    return rows.values(**key).annotate(**amounts).values(*key, *amounts)


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0010_submissions_and_grants"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="LedgerLine",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                (
                    "level",
                    models.CharField(
                        choices=[
                            ("entry", "Entry"),
                            ("owner", "Owner"),
                            ("site", "Site"),
                            ("agent", "Agent"),
                            ("model", "Model"),
                        ],
                        default="entry",
                        max_length=8,
                    ),
                ),
                (
                    "day",
                    models.DateField(
                        help_text="In the site's time zone: when the request was made, or the run was started."
                    ),
                ),
                (
                    "purpose",
                    models.CharField(
                        choices=[("run", "Run"), ("trial", "Trial"), ("try_out", "Try Out")],
                        default="run",
                        max_length=8,
                    ),
                ),
                ("agent", models.CharField(blank=True, max_length=64)),
                ("backend", models.CharField(blank=True, max_length=64)),
                ("model", models.CharField(blank=True, help_text="As provider:model.", max_length=401)),
                ("error_code", models.CharField(blank=True, help_text="Why the runs in `failed` did.", max_length=64)),
                ("runs", models.BigIntegerField(default=0)),
                (
                    "model_runs",
                    models.BigIntegerField(default=0, help_text="Counts a run once for each model that it used."),
                ),
                ("succeeded", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0, help_text="Resuming a run books -1.")),
                (
                    "seconds",
                    models.FloatField(default=0, help_text="From start to answer, of the runs that succeeded."),
                ),
                ("slowest", models.FloatField(default=0, help_text="The longest of those times.")),
                ("requests", models.BigIntegerField(default=0)),
                (
                    "unpriced",
                    models.BigIntegerField(default=0, help_text="Replies whose cost is unknown, and so not in `cost`."),
                ),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("cost", models.DecimalField(decimal_places=10, default=Decimal("0"), max_digits=28)),
            ],
            options={"default_permissions": ()},
        ),
        # The stored requests are booked below. Giving them the default first saves an update of every row. On
        # PostgreSQL this also locks the table until the end, so no request is missed or booked twice.
        migrations.AddField(model_name="modelcall", name="is_booked", field=models.BooleanField(db_default=True)),
        migrations.AlterField(
            model_name="modelcall",
            name="is_booked",
            field=models.BooleanField(db_default=False, default=False, help_text="Whether the ledger has it."),
        ),
        migrations.AddIndex(
            model_name="modelcall",
            index=models.Index(
                condition=models.Q(("is_booked", False)), fields=["started_at"], name="agents_request_unbooked"
            ),
        ),
        migrations.AddField(
            model_name="ledgerline",
            name="owner",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddIndex(
            model_name="ledgerline", index=models.Index(fields=["level", "day"], name="agents_ledger_level")
        ),
        migrations.AddIndex(
            model_name="ledgerline", index=models.Index(fields=["owner", "day"], name="agents_ledger_owner")
        ),
        migrations.AddIndex(
            model_name="ledgerline", index=models.Index(fields=["level", "agent", "day"], name="agents_ledger_agent")
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]

from decimal import Decimal
from typing import Any

import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.models.fields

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
    dependencies = [
        ("agents_app", "0011_ledger"),
        ("contenttypes", "0002_remove_content_type_name"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        # A live worker locks a run before anything else, so this must too, or they deadlock on PostgreSQL.
        migrations.AddField(
            model_name="run",
            name="about_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=255),
        ),
        migrations.CreateModel(
            name="AccountLimit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("account", models.CharField(help_text="Its key, such as org:7.", max_length=200)),
                (
                    "period",
                    models.CharField(
                        choices=[("month", "Month"), ("day", "Day")],
                        default="month",
                        help_text="A calendar month or day in the site's time zone.",
                        max_length=8,
                    ),
                ),
                (
                    "max_cost",
                    models.DecimalField(
                        blank=True,
                        decimal_places=10,
                        help_text="Under a limit on cost, a model without a known price is refused.",
                        max_digits=20,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000000),
                        ],
                        verbose_name="cost ($)",
                    ),
                ),
                (
                    "max_tokens",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="In and out together.",
                        null=True,
                        validators=[django.core.validators.MaxValueValidator(1000000000000000)],
                        verbose_name="tokens",
                    ),
                ),
                (
                    "alerted",
                    agents_app.models.fields.JSONTextField(
                        editable=False, help_text="The latest alert's period, percentage and amounts.", null=True
                    ),
                ),
            ],
            options={"ordering": ["account", "period"]},
        ),
        migrations.CreateModel(
            name="Callback",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("ended_at", models.DateTimeField(verbose_name="run ended")),
                (
                    "failure",
                    agents_app.models.fields.JSONTextField(
                        help_text="The fields of a failed run that a resume clears.", null=True
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[("pending", "Pending"), ("delivered", "Delivered"), ("failed", "Failed")],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(blank=True, verbose_name="last error")),
                ("running_since", models.DateTimeField(null=True)),
                (
                    "due_at",
                    models.DateTimeField(
                        help_text="While it runs, the end of its lease.", null=True, verbose_name="next attempt"
                    ),
                ),
            ],
            options={"verbose_name": "on_finish call", "ordering": ["-pk"], "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="ErasedFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=255)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="GuardAction",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "step",
                    models.PositiveIntegerField(
                        help_text="The number of the step that it concerns, if one does.", null=True
                    ),
                ),
                ("guard", models.CharField(max_length=64)),
                ("place", models.CharField(max_length=16)),
                (
                    "subject",
                    models.CharField(
                        help_text="What the value was, such as the task or a tool's name.", max_length=200
                    ),
                ),
                ("action", models.CharField(max_length=16)),
                ("reason", agents_app.models.fields.JSONTextField(default=str)),
                ("created_at", models.DateTimeField()),
            ],
            options={"ordering": ["pk"], "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("account", models.CharField(db_index=True, max_length=200)),
                ("run_id", models.UUIDField()),
                ("epoch", models.PositiveIntegerField(help_text="The run's, when the request was admitted.")),
                ("day", models.DateField()),
                ("tokens", models.BigIntegerField()),
                ("cost", models.DecimalField(decimal_places=10, max_digits=20)),
                (
                    "prompt_tokens",
                    models.BigIntegerField(help_text="The estimate that is charged if no outcome is ever known."),
                ),
                ("prompt_cost", models.DecimalField(decimal_places=10, max_digits=20)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AlterModelOptions(
            name="run",
            options={
                "default_permissions": (),
                "ordering": ["-created_at"],
                "permissions": [
                    ("add_run", "Can start runs"),
                    ("view_run", "Can see everyone's runs"),
                    ("view_account_runs", "Can see the runs of their own account"),
                    ("change_run", "Can cancel and resume others' runs"),
                ],
            },
        ),
        migrations.AddField(
            model_name="agentdefinition",
            name="guards",
            field=agents_app.models.fields.JSONTextField(
                blank=True, help_text="They check its inputs, its tools' results or its answers.", null=True
            ),
        ),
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
        migrations.AddField(
            model_name="run",
            name="about_type",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="contenttypes.contenttype",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="account",
            field=models.CharField(
                blank=True, db_default="", default="", help_text="The host's key of a tenant.", max_length=200
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="as_member",
            field=models.BooleanField(
                db_default=False, default=False, help_text="Its owner belonged to the account at the start."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="context",
            field=agents_app.models.fields.JSONTextField(
                help_text="The server's values, for instructions and tools.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="owner_was_deleted",
            field=models.BooleanField(db_default=False, default=False, help_text="On a root: it must not be resumed."),
        ),
        migrations.AddField(
            model_name="servedcall",
            name="account",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddField(
            model_name="step",
            name="held_code",
            field=agents_app.models.fields.JSONTextField(
                help_text="Code that may hold an unguarded answer, until it has run.", null=True
            ),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="source_markers",
            field=agents_app.models.fields.JSONTextField(
                help_text="Tell the sources in its result from data that imitates one.", null=True
            ),
        ),
        migrations.AddField(
            model_name="webhook",
            name="on_limit",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Whichever agent spent it.",
                verbose_name="when an account nears or reaches its limit",
            ),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="run",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="agents_app.run"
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
                ],
                default="entry",
                max_length=8,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="waiting_for",
            field=models.CharField(
                blank=True,
                choices=[
                    ("children", "a sub-agent"),
                    ("person", "a person"),
                    ("retry", "another try at the model"),
                    ("thread", "an earlier run on its thread"),
                    ("budget", "other requests on its budget to settle"),
                    ("pacing", "its turn under the provider's rate limit"),
                    ("account", "other requests under its account's limit to settle"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddIndex(
            model_name="ledgerline",
            index=models.Index(fields=["account", "level", "day"], name="agents_ledger_account"),
        ),
        migrations.AddIndex(
            model_name="providerpace", index=models.Index(fields=["slowed_until"], name="agents_pace_slowed")
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("account__gt", "")), fields=["account", "created_at"], name="agents_run_account"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("about_type__isnull", False)),
                fields=["about_type", "about_id"],
                name="agents_run_about",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("waiting_for", "account")), fields=["account", "created_at"], name="agents_run_held"
            ),
        ),
        migrations.AddIndex(
            model_name="servedcall",
            index=models.Index(
                condition=models.Q(("account__gt", "")), fields=["account"], name="agents_served_account"
            ),
        ),
        migrations.AddConstraint(
            model_name="accountlimit",
            constraint=models.UniqueConstraint(fields=("account", "period"), name="agents_limit_unique"),
        ),
        migrations.AddConstraint(
            model_name="accountlimit",
            constraint=models.CheckConstraint(
                condition=models.Q(("account", ""), _negated=True), name="agents_limit_account"
            ),
        ),
        migrations.AddConstraint(
            model_name="accountlimit",
            constraint=models.CheckConstraint(
                condition=models.Q(("max_cost__isnull", False), ("max_tokens__isnull", False), _connector="OR"),
                name="agents_limit_amount",
                violation_error_message="Give a cost, a number of tokens or both.",
            ),
        ),
        migrations.AddField(
            model_name="callback",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="callbacks", to="agents_app.run"
            ),
        ),
        migrations.AddField(
            model_name="guardaction",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="guard_actions", to="agents_app.run"
            ),
        ),
        migrations.AddIndex(
            model_name="callback",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="agents_callback_due"
            ),
        ),
        migrations.AddConstraint(
            model_name="callback",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("due_at__isnull", False), ("status", "pending")),
                    models.Q(models.Q(("status", "pending"), _negated=True), ("due_at", None)),
                    _connector="OR",
                ),
                name="agents_callback_status",
            ),
        ),
        migrations.RunPython(fill, empty),
    ]

import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0016_callbacks"),
        ("contenttypes", "0002_remove_content_type_name"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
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
            model_name="run",
            index=models.Index(
                condition=models.Q(("waiting_for", "account")), fields=["account", "created_at"], name="agents_run_held"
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
    ]

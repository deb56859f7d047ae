import django.db.models.functions.datetime
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0001_initial"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]

    operations = [
        migrations.CreateModel(
            name="ProviderPace",
            fields=[
                (
                    "key",
                    models.CharField(
                        help_text="A provider, or provider:model after a 429.",
                        max_length=401,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("requests_at", models.FloatField(default=0)),
                ("tokens_at", models.FloatField(default=0)),
                (
                    "gap",
                    models.FloatField(default=0, help_text="The seconds between two requests, as last worked out."),
                ),
                ("output_tokens", models.FloatField(help_text="The average length of the latest replies.", null=True)),
                ("slowed_at", models.FloatField(default=0, help_text="When a 429 last widened the gap.")),
                ("slowed_until", models.DateTimeField(null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.RemoveIndex(model_name="run", name="agents_run_due"),
        migrations.AddField(
            model_name="agentdefinition",
            name="priority",
            field=models.CharField(
                choices=[("interactive", "interactive"), ("normal", "normal"), ("bulk", "bulk")],
                db_default="normal",
                default="normal",
                help_text="Which runs go first when workers or a provider are busy.",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="commits",
            field=models.PositiveIntegerField(
                db_default=0, default=0, help_text="Shows whether a doubtful commit landed."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="inline_until",
            field=models.DateTimeField(help_text="On a root: until when its caller executes the tree.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="is_new",
            field=models.BooleanField(
                db_default=True, default=True, help_text="Whether its tree has yet to make a request."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="lane",
            field=models.CharField(
                db_default="", default="", help_text="Whose it is. Lanes take turns.", max_length=255
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="missing",
            field=agents_app.models.fields.JSONTextField(
                help_text="The failure of a worker that lacked its code.", null=True
            ),
        ),
        migrations.AddField(model_name="run", name="missing_since", field=models.DateTimeField(null=True)),
        migrations.AddField(
            model_name="run",
            name="paced_by",
            field=models.CharField(
                db_default="", default="", help_text="The pace whose turn it awaits.", max_length=401
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="priority",
            field=models.CharField(
                choices=[("interactive", "interactive"), ("normal", "normal"), ("bulk", "bulk")],
                db_default="normal",
                default="normal",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="queued_at",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(),
                default=django.utils.timezone.now,
                help_text="When it was last queued.",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="refusals",
            field=models.PositiveSmallIntegerField(
                db_default=0, default=0, help_text="How many of those were rate limited."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="sending_to",
            field=models.CharField(
                db_default="", default="", help_text="Counts against max_concurrent.", max_length=200
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="worker",
            field=models.CharField(
                db_default="", default="", help_text="The worker that last claimed it.", max_length=200
            ),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="unsettled_attempts",
            field=agents_app.models.fields.JSONTextField(
                help_text="Each attempt that gave no outcome in time.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="due_at",
            field=models.DateTimeField(help_text="When its lease or its timed wait ends.", null=True),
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
                ],
                max_length=16,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["status", "due_at"], name="agents_run_status_due"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "queued")),
                fields=["priority", "lane", "is_new", "created_at"],
                name="agents_run_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("paced_by__gt", "")),
                fields=["paced_by", "status", "priority", "lane", "is_new", "created_at"],
                name="agents_run_paced",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("waiting_for", "thread")), fields=["thread", "turn"], name="agents_run_blocked"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("inline_until__isnull", False)), fields=["inline_until"], name="agents_run_inline"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("sending_to__gt", "")), fields=["sending_to"], name="agents_run_sending"
            ),
        ),
    ]

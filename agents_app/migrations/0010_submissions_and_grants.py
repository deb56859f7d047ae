from django.conf import settings
from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("agents_app", "0009_tool_headers_and_connectors"),
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Submission",
            fields=[
                (
                    "key",
                    models.CharField(
                        help_text="A digest of the user, the form and its values.",
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "answer",
                    agents_app.models.fields.JSONTextField(
                        help_text="Where the user was sent, and what they were told. Null until then.", null=True
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField(
            model_name="agentdefinition",
            name="granted_groups",
            field=models.ManyToManyField(
                blank=True,
                help_text='These groups may run this agent without "Can start runs", but then cannot choose a backend.',
                related_name="+",
                to="auth.group",
                verbose_name="also granted to",
            ),
        ),
        migrations.AddField(
            model_name="trial",
            name="applied",
            field=agents_app.models.fields.JSONTextField(
                help_text="Each time that a candidate was applied: which, by whom and when.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "failed")), fields=["error_code", "created_at"], name="agents_run_failed"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)), fields=["finished_at"], name="agents_run_finished"
            ),
        ),
        migrations.AddIndex(
            model_name="approval", index=models.Index(fields=["decided_at"], name="agents_approval_decided_at")
        ),
    ]

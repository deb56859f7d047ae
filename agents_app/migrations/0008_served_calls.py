import uuid

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0007_original_calls"), migrations.swappable_dependency(settings.AUTH_USER_MODEL)]

    operations = [
        migrations.CreateModel(
            name="ServedCall",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("tool", models.CharField(max_length=64)),
                ("arguments", agents_app.models.fields.JSONTextField()),
                ("result", agents_app.models.fields.JSONTextField(null=True)),
                ("error", agents_app.models.fields.JSONTextField(null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True, db_index=True)),
                ("deadline", models.DateTimeField()),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="agent_served_calls",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="user",
                    ),
                ),
            ],
            options={"verbose_name": "MCP call", "ordering": ["-created_at"], "default_permissions": ()},
        )
    ]

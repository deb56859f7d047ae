from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0015_sandboxes")]

    operations = [
        migrations.AddField(
            model_name="run",
            name="resumed_at",
            field=models.DateTimeField(help_text="When it was last resumed.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="trace",
            field=agents_app.models.fields.JSONTextField(
                help_text="The OpenTelemetry trace that its tree belongs to.", null=True
            ),
        ),
    ]

from django.db import migrations, models

import agents_app.models.fields


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0014_cascades")]

    operations = [
        migrations.AddField(
            model_name="agentdefinition",
            name="sandbox",
            field=models.CharField(
                choices=[("monty", "Monty"), ("cpython", "CPython")],
                db_default="monty",
                default="monty",
                help_text="Where a code agent's Python runs. CPython has files and libraries such as pandas.",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="observation",
            name="files",
            field=agents_app.models.fields.JSONTextField(
                help_text="Each path that the code wrote, and its attachment. Null if deleted.", null=True
            ),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="files",
            field=agents_app.models.fields.JSONTextField(
                help_text="Each attachment that its sub-agent saved, and its path. Null if none may pass.", null=True
            ),
        ),
        migrations.AddField(
            model_name="sandboxstate",
            name="sandbox",
            field=models.CharField(
                db_default="monty", default="monty", help_text="The one that can read it.", max_length=16
            ),
        ),
        migrations.AddField(
            model_name="attachment",
            name="size",
            field=models.PositiveIntegerField(
                blank=True, help_text="In bytes. Earlier releases did not store it.", null=True
            ),
        ),
        migrations.AlterField(model_name="attachment", name="media_type", field=models.CharField(max_length=128)),
    ]

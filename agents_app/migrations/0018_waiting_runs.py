from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0017_metrics")]

    # Apart from the ledger's changes, because a transaction that locks both tables could deadlock with a live worker.
    operations = [
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "waiting")), fields=["waiting_for"], name="agents_run_waiting"
            ),
        )
    ]

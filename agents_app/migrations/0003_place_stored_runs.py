from typing import Any

from django.db import migrations
from django.db.models import CharField, Q
from django.db.models.functions import Cast


def place_in_the_queue(apps: Any, schema_editor: Any) -> None:
    """Give each run that can still be queued its owner's lane. A failed run can, by being resumed."""
    runs = apps.get_model("agents_app", "Run").objects.using(schema_editor.connection.alias)
    live = runs.exclude(status__in=["succeeded", "cancelled"])
    live.exclude(owner=None).update(lane=Cast("owner_id", CharField()))
    live.filter(Q(parent__isnull=False) | Q(started_at__isnull=False)).update(is_new=False)


class Migration(migrations.Migration):
    dependencies = [("agents_app", "0002_scheduling")]

    operations = [migrations.RunPython(place_in_the_queue, migrations.RunPython.noop)]

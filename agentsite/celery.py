import gc
import os
from typing import Any

from celery import Celery, signals

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agentsite.settings")

app = Celery("agentsite")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


@signals.worker_init.connect
def collect_garbage_less_often(**kwargs: Any) -> None:
    """Every run stands still during a collection, so leave out the objects of start-up, and let more die young."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000, 5, 5)

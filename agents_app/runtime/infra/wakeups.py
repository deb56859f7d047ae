"""Sends the Celery message that wakes a worker. If the message is lost, the sweep sends another."""

import logging
from collections.abc import Sequence
from contextvars import ContextVar
from uuid import UUID

from celery import Celery, current_app
from django.db.models.functions import Now
from kombu import pools

from ... import conf
from ...models import Run

logger = logging.getLogger(__name__)

TASK = "agents_app.advance"
inline: ContextVar[bool] = ContextVar("inline", default=False)
"""True while the caller executes the tree itself, so that no worker is woken."""
local_app: Celery | None = None
"""The app of the worker in this process, if there is one."""

# Short timeouts, so that a web request does not hang on a broker that is down.
_IMPATIENT = {"max_retries": 0, "socket_connect_timeout": 2, "socket_timeout": 2}


def has_broker(app: Celery) -> bool:
    """Whether the app's messages can reach another process."""
    url = app.conf.broker_write_url or app.conf.broker_url
    return bool(url) and not str(url).startswith("memory:")


def wake(run_ids: Sequence[UUID]) -> None:
    if inline.get() or not run_ids:
        return
    app = local_app or current_app
    try:
        if local_app or has_broker(app):
            _publish(app, run_ids)
            return
    except Exception as error:
        logger.warning("The broker cannot be reached, so the sweep will deliver %d runs: %s", len(run_ids), error)
    leave_to_sweep(run_ids)


def leave_to_sweep(run_ids: Sequence[UUID]) -> None:
    Run.objects.filter(pk__in=run_ids, status=Run.Status.QUEUED).update(due_at=Now())


def _publish(app: Celery, run_ids: Sequence[UUID]) -> None:
    options = {**app.conf.broker_transport_options, **_IMPATIENT}
    connection = app.connection_for_write(connect_timeout=2, transport_options=options)
    with pools.producers[connection].acquire(block=True, timeout=2) as producer:
        for run_id in run_ids:
            app.send_task(
                TASK,
                args=[str(run_id)],
                queue=conf.config().queue,
                producer=producer,
                ignore_result=True,
                # Retry once, at once, because a pooled connection goes stale when the broker restarts.
                retry_policy={"max_retries": 1, "interval_start": 0, "interval_step": 0},
            )

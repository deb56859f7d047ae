"""The Celery task, and the sweep that every worker runs beside it."""

from typing import Any
from uuid import UUID

from celery import shared_task, signals

from . import conf
from .runtime import dispatch, presence, worker

_present: list[presence.Presence] = []


# Acknowledged early and never retried: recovery is the sweep's job, not the broker's.
@shared_task(name=dispatch.TASK, ignore_result=True, acks_late=False)
def advance(run_id: str) -> None:
    worker.advance(UUID(run_id))


@signals.worker_ready.connect
def _arrive(sender: Any, **kwargs: Any) -> None:
    app = sender.app
    queue = conf.config().queue or app.amqp.router.route({}, dispatch.TASK)["queue"].name
    # A host's workers for other queues are no sign that agents will run.
    if queue in app.amqp.queues.consume_from:
        _present.append(presence.Presence(app))


@signals.worker_shutting_down.connect
def _leave(**kwargs: Any) -> None:
    for each in _present:
        each.leave()


@signals.worker_shutdown.connect
def _close(**kwargs: Any) -> None:
    while _present:
        _present.pop().close()

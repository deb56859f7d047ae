"""The Celery tasks, and the signal handlers that start and stop each worker's sweep."""

from typing import Any

from celery import shared_task, signals
from django.contrib.auth import get_user_model

from . import runs
from .core.errors import InvalidRequest
from .runtime.engine import loop
from .runtime.infra import own_connections, wakeups
from .workers import presence

_present: list[presence.Presence] = []


# Acknowledged early and never retried, because the sweep recovers lost runs.
@shared_task(name=wakeups.TASK, ignore_result=True, acks_late=False)
def advance(run_id: str | None = None) -> None:
    """Execute the most deserving queued run, which need not be the one that the message names."""
    with own_connections.for_worker():
        loop.advance_next(presence.slots())


@shared_task(name="agents_app.start_run", bind=True)
def start_run(self: Any, /, agent: str, task: str = "", *, user: str | None = None, **options: Any) -> str:
    """Start a run, as `runs.start` does but with a username, and return its id. For Celery beat."""
    # A message that is delivered twice keeps its id, and so starts one run.
    options.setdefault("idempotency_key", self.request.id)
    with own_connections.for_worker():
        owner = get_user_model()._default_manager.get_by_natural_key(user) if user else None
        if owner and not owner.is_active:
            raise InvalidRequest(f'The user "{user}" is not active.')
        return str(runs.start(agent, task, user=owner, **options).pk)


@signals.worker_init.connect
def _adopt(sender: Any, **kwargs: Any) -> None:
    presence.adopt(sender)


@signals.worker_ready.connect
def _arrive(sender: Any, **kwargs: Any) -> None:
    app = sender.app
    # Ignore a worker that does not consume the agents' queue, since it will never execute a run.
    if (slots := presence.slots()) and wakeups.queue_name(app) in app.amqp.queues.consume_from:
        _present.append(presence.Presence(app, slots))


@signals.worker_shutting_down.connect
def _leave(**kwargs: Any) -> None:
    for each in _present:
        each.leave()


@signals.worker_shutdown.connect
def _close(**kwargs: Any) -> None:
    while _present:
        _present.pop().close()

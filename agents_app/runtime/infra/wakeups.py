"""Sends the Celery messages that tell workers that there is work.

The database decides which run a worker takes. A message still names a run, because a worker of the first release takes
only the run that it is sent.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from celery import Celery, current_app
from kombu import pools
from kombu.exceptions import ChannelError

from ... import conf

logger = logging.getLogger(__name__)

TASK = "agents_app.advance"
inline: ContextVar[bool] = ContextVar("inline", default=False)
"""True while new runs are for the caller to execute, and not for workers."""
local_app: Celery | None = None
"""The app of the worker in this process, if there is one."""

# Short timeouts, so that a web request does not hang on a broker that is down.
_IMPATIENT = {"max_retries": 0, "socket_connect_timeout": 2, "socket_timeout": 2}
# Retry once, at once, because a pooled connection goes stale when the broker restarts.
_ONCE_MORE: Any = {"max_retries": 1, "interval_start": 0, "interval_step": 0}


def has_broker(app: Celery) -> bool:
    """Whether the app's messages can reach another process."""
    url = app.conf.broker_write_url or app.conf.broker_url
    return bool(url) and not str(url).startswith("memory:")


def queue_name(app: Celery) -> str:
    return conf.config().queue or str(app.amqp.router.route({}, TASK)["queue"].name)


def wake(run_ids: Sequence[UUID]) -> None:
    """Send one message for each run. If that fails, a worker with a free slot finds the runs itself."""
    app = local_app or current_app
    if not (run_ids and (local_app or has_broker(app))):
        return
    try:
        with _producer(app) as producer:
            for run_id in run_ids:
                options: Any = {"queue": conf.config().queue, "producer": producer, "retry_policy": _ONCE_MORE}
                app.send_task(TASK, args=[str(run_id)], ignore_result=True, **options)
    except Exception as error:
        logger.warning("The broker cannot be reached, so %d runs wait for it: %s", len(run_ids), error)


def top_up(run_ids: Sequence[UUID]) -> None:
    """Send only enough messages for the broker to hold one for each of these runs, so that they cannot multiply."""
    if run_ids and (held := messages_held()) is not None:
        wake(run_ids[held:])


def messages_held() -> int | None:
    """Return the length of the agents' queue in the broker, or None if the broker cannot be reached."""
    app = local_app or current_app

    def count(channel: Any) -> int:
        try:
            return int(channel.queue_declare(queue_name(app), passive=True).message_count)
        except ChannelError:  # In Redis, an empty queue does not exist.
            return 0

    try:
        with _producer(app) as producer:
            held: int = producer.connection.autoretry(count, **_ONCE_MORE)()[0]
            return held
    except Exception as error:
        logger.info("The broker cannot be reached: %s", error)
        return None


@contextmanager
def _producer(app: Celery) -> Iterator[Any]:
    options = {**app.conf.broker_transport_options, **_IMPATIENT}
    connection = app.connection_for_write(connect_timeout=2, transport_options=options)
    with pools.producers[connection].acquire(block=True, timeout=2) as producer:
        yield producer

"""Runs a Celery worker on a thread of the web process, so that no separate service is needed."""

import threading
import time
from typing import Any

from celery import Celery, current_app, signals

from .. import conf
from ..runtime.engine import loop
from ..runtime.infra import background, wakeups
from ..runtime.state import leases

CONCURRENCY = 16
_lock = threading.Lock()
_controller: Any = None


def start() -> None:
    """Start the worker unless it is running. It uses the project's broker, or else one in memory."""
    global _controller
    with _lock:
        if _controller is not None:
            return
        ready = threading.Event()
        app = _app()
        queue = conf.config().queue
        _controller = app.WorkController(
            pool_cls="threads",
            concurrency=CONCURRENCY,
            # No prefetch limit with the memory broker. Once that limit is reached, it polls only every two seconds.
            prefetch_multiplier=1 if wakeups.has_broker(app) else 0,
            queues=[queue] if queue else None,
            ready_callback=lambda consumer: _ready(consumer, ready),
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )
        # Python joins the pool's threads before atexit runs. This earlier hook lets them requeue their runs first.
        threading._register_atexit(loop.drain)  # type: ignore[attr-defined]
        background.spawn("embedded worker", _controller.start)
        ready.wait(5)


def start_unless_brokered() -> None:
    if not wakeups.has_broker(current_app):
        start()


def stop() -> None:
    """Make the worker requeue its runs after their current operation, and wait until it has."""
    if _controller is not None:
        signals.worker_shutting_down.send(sender=_controller.hostname, sig="SIGTERM", how="Warm", exitcode=0)
        while not leases.heartbeat.is_idle:
            time.sleep(0.05)
        signals.worker_shutdown.send(sender=_controller)


def _app() -> Celery:
    if wakeups.has_broker(current_app):
        return current_app._get_current_object()  # type: ignore[attr-defined,no-any-return]
    app = Celery("agents_app", broker="memory://localhost/", set_as_current=False, fixups=[])
    app.conf.update(broker_transport_options={"polling_interval": 0.01}, worker_enable_remote_control=False)
    return app


def _ready(consumer: Any, ready: threading.Event) -> None:
    # Celery's command line sends this signal, but a bare WorkController does not.
    signals.worker_ready.send(sender=consumer)
    ready.set()

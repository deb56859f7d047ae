"""Starts background threads that close their database connections when they end."""

import contextvars
import logging
import threading
from collections.abc import Callable

from django.db import connections

from . import own_connections
from .db import is_outage

logger = logging.getLogger(__name__)


def spawn(name: str, work: Callable[[], object]) -> threading.Thread:
    def run() -> None:
        try:
            work()
        finally:
            connections.close_all()

    # A daemon, because a tool that hangs must not keep the process alive.
    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), name=name, daemon=True)
    thread.start()
    return thread


def repeat(
    name: str, work: Callable[[], object], interval: Callable[[], float], stop: threading.Event
) -> threading.Thread:
    """Call `work` at intervals until `stop` is set, on a thread with a database connection of its own."""

    def loop() -> None:
        with own_connections.for_upkeep():
            while not stop.wait(interval()):
                try:
                    work()
                except Exception as error:
                    # Most likely the database is restarting. The next round gets a new connection.
                    logger.warning("The %s failed, and will try again: %s", name, error, exc_info=not is_outage(error))
                    connections.close_all()

    return spawn(name, loop)

"""Helpers for transactions and database connections."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, connections, transaction

from ... import conf
from .batched_sql import Statement, send


def idle_limit() -> list[Statement]:
    """Return the statement that makes PostgreSQL abort a transaction that stays idle for a whole lease.

    A frozen process then cannot keep its locks.
    """
    if connection.in_atomic_block or connection.vendor != "postgresql":
        return []
    return [(f"SET LOCAL idle_in_transaction_session_timeout = {int(conf.config().lease_seconds * 1000)}", [])]


@contextmanager
def short_transaction() -> Iterator[None]:
    opening = idle_limit()
    with transaction.atomic():
        if opening:
            send(opening)
        yield


def release_connections() -> None:
    """Close this thread's connections, or return them to the pool. Call it before any wait."""
    for each in connections.all(initialized_only=True):
        # Keep SQLite connections. They use no server resources, and closing the last one forces a checkpoint.
        if not each.in_atomic_block and each.vendor != "sqlite":
            each.close()


def threads_share_data() -> bool:
    """Whether other threads can see this thread's data.

    They cannot inside a transaction or with an in-memory database, as in tests. All work must then stay on this thread.
    """
    in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()  # type: ignore[attr-defined]
    return not (connection.in_atomic_block or in_memory)

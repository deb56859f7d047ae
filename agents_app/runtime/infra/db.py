"""How the runtime uses the database."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, connections, transaction

from ... import conf
from .batched_sql import Statement, send


def idle_limit() -> list[Statement]:
    """What makes PostgreSQL end the next transaction if this process freezes inside it, so that its locks come free."""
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
    """Called before any wait, so that a waiting run holds no connection."""
    for each in connections.all(initialized_only=True):
        # A SQLite connection costs the server nothing, and closing the last one forces a checkpoint.
        if not each.in_atomic_block and each.vendor != "sqlite":
            each.close()


def threads_share_data() -> bool:
    """False in tests that run in a transaction or in memory, where all work must stay on one thread."""
    in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()  # type: ignore[attr-defined]
    return not (connection.in_atomic_block or in_memory)

"""Helpers for transactions and database connections."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from django.db import Error, InterfaceError, connection, connections, transaction
from django.db.models import Model, QuerySet
from django.db.utils import OperationalError

from ... import conf
from .batched_sql import Statement, send

logger = logging.getLogger(__name__)

T = TypeVar("T")
LONGEST_OUTAGE = 3600
# PostgreSQL's codes for a lost connection, a deadlock or conflict, a lack of resources, a shutdown, a lock's timeout,
# a session that was idle too long, and a primary that has become a standby.
_PASSING = ("08", "40", "53", "57P", "55P03", "25P03", "25006")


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


@contextmanager
def writing(model: type[Model]) -> Iterator[None]:
    """Open a short transaction that reads before it writes to this model's table."""
    with short_transaction():
        if not connection.features.has_select_for_update:
            # SQLite has no row locks, so take its write lock before reading, with an update that matches nothing.
            table, key = (
                connection.ops.quote_name(str(name)) for name in (model._meta.db_table, model._meta.pk.column)
            )
            send([(f"UPDATE {table} SET {key} = {key} WHERE 0 = 1", [])])
        yield


def lock_rows(rows: QuerySet[Any], *, for_deletion: bool = False) -> list[Any]:
    """Lock the rows in the order of their keys, and return those. `for_deletion` also holds off new references."""
    no_key = connection.features.has_select_for_no_key_update and not for_deletion
    return list(rows.order_by("pk").select_for_update(no_key=no_key).values_list("pk", flat=True))


def release_connections() -> None:
    """Close this thread's connections, or return them to the pool. Call it before any wait."""
    for each in connections.all(initialized_only=True):
        # Keep SQLite connections. They use no server resources, and closing the last one forces a checkpoint.
        if not each.in_atomic_block and each.vendor != "sqlite":
            each.close()


def release_pooled_connection() -> None:
    """Like `release_connections`, but only where getting a connection back is cheap. Call it before user code."""
    if connection.settings_dict["OPTIONS"].get("pool"):
        release_connections()


def is_outage(error: BaseException) -> bool:
    """Whether the database failed in a way that passes. Any other error would recur, however often it is tried."""
    if not isinstance(error, Error):
        return False
    if state := getattr(error.__cause__, "sqlstate", None):
        return bool(state.startswith(_PASSING))
    if name := getattr(error.__cause__, "sqlite_errorname", None):
        return bool(name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")))
    return isinstance(error, OperationalError | InterfaceError)


def despite_outage(work: Callable[[], T]) -> T:
    """Call `work`, and call it again while the database is out of reach, for up to `LONGEST_OUTAGE` seconds."""
    started, failures = time.monotonic(), 0
    while True:
        try:
            return work()
        except Error as error:
            # Inside a caller's transaction nothing can be tried again, because the transaction is lost.
            if not is_outage(error) or connection.in_atomic_block or time.monotonic() > started + LONGEST_OUTAGE:
                raise
            if not failures:
                logger.warning("The database failed, so this worker waits for it: %s", error)
        with suppress(Error):
            connections.close_all()
        time.sleep(min(failures * 0.1, 0.5))
        failures += 1


def threads_share_data() -> bool:
    """Whether other threads can see this thread's data.

    They cannot inside a transaction or with an in-memory database, as in tests. All work must then stay on this thread.
    """
    in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()  # type: ignore[attr-defined]
    return not (connection.in_atomic_block or in_memory)

"""Sends statements to PostgreSQL as one message, which it runs as one transaction.

On a connection that lasts, each statement is prepared at its first use. Behind a pooler such as PgBouncer the next
message may reach another server process, so there they are sent in full.
"""

import hashlib
import itertools
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError, connection

from . import batched_sql
from .batched_sql import Statement

_MOST_PER_CONNECTION = 50
# PostgreSQL's codes for a prepared statement that is missing, as after DISCARD ALL, or that exists already.
_OUT_OF_STEP = ("26000", "42P05")
_prepared: WeakKeyDictionary[Any, set[str] | None] = WeakKeyDictionary()
"""The statements that each connection has prepared, or None if it must not prepare any."""


def is_available() -> bool:
    return batched_sql.can_join(connection) and connection.get_autocommit()


def send(statements: Sequence[Statement]) -> list[Any]:
    """Return the last statement's rows. Call it only if `is_available`."""
    connection.ensure_connection()
    try:
        return batched_sql.send(_shortened(statements), fetch=True)
    except DatabaseError as error:
        if getattr(error.__cause__, "sqlstate", None) not in _OUT_OF_STEP:
            raise
    _prepared[connection.connection] = None
    return batched_sql.send(statements, fetch=True)


def _shortened(statements: Sequence[Statement]) -> Sequence[Statement]:
    if not connection.settings_dict["OPTIONS"].get("pool"):
        return statements
    if (raw := connection.connection) not in _prepared:
        # A pooler gives its clients process ids of its own.
        [[server_process]] = batched_sql.send([("SELECT pg_backend_pid()", [])], fetch=True)
        _prepared[raw] = set() if server_process == raw.info.backend_pid else None
    if (known := _prepared[raw]) is None:
        return statements
    new = dict.fromkeys(sql for sql, _ in statements if sql not in known)
    if new and len(known) < _MOST_PER_CONNECTION:
        batched_sql.send([(_forms(sql)[0], []) for sql in new])
        known.update(new)
    return [(_forms(sql)[1] if sql in known else sql, values) for sql, values in statements]


@lru_cache(maxsize=4 * _MOST_PER_CONNECTION)
def _forms(sql: str) -> tuple[str, str]:
    """Return the SQL that prepares the statement, and the SQL that executes it."""
    name, numbers = f"agents_{hashlib.sha256(sql.encode()).hexdigest()[:16]}", itertools.count(1)
    numbered, count = re.subn("%s", lambda _: f"${next(numbers)}", sql)
    return (
        f"PREPARE {name} AS {numbered}",
        f"EXECUTE {name}({','.join(['%s'] * count)})" if count else f"EXECUTE {name}",
    )

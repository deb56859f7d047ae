"""The lock on an account's spend. Take it after a tree's lock and before a pace's, and never for two accounts.

It is not the limit's row, which a host may keep locked for a whole transaction of its own. Cancelling a run does not
take it, so a host may cancel many in one transaction.
"""

import zlib

from django.db import connection

from ....models import AccountLimit
from ...infra.batched_sql import send


def key_of(account: str) -> int:
    """Return the key of the account's advisory lock in PostgreSQL."""
    return zlib.crc32(f"agents_app account {account}".encode())


def lock(account: str, *, wait: bool = True) -> bool:
    """Hold the lock until the transaction ends. Without `wait`, return False if another has it."""
    if connection.vendor != "postgresql":
        # SQLite has one writer, which an update that matches nothing makes of this transaction.
        AccountLimit.objects.filter(account="").update(alerted=None)
        return True
    key = key_of(account)
    if wait:
        send([("SELECT pg_advisory_xact_lock(%s)", [key])])
        return True
    return bool(send([("SELECT pg_try_advisory_xact_lock(%s)", [key])], fetch=True)[0][0])

"""PostgreSQL connections outside Django's pool.

Tools get them so that they cannot empty the pool that commits need. The heartbeat and the sweep get them so that they
never wait for it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections

from ... import conf


@contextmanager
def for_upkeep() -> Iterator[None]:
    with _instead_of_the_pool(type(connections[DEFAULT_DB_ALIAS])):
        yield


@contextmanager
def for_tool(timeout: float) -> Iterator[None]:
    """The connection opens at the tool's first query, which waits up to `timeout` if tools hold too many."""
    shared: Any = type(connections[DEFAULT_DB_ALIAS])
    with _instead_of_the_pool(_rationed(shared, conf.config().tool_connections)) as own:
        own.patience = timeout
        yield


@contextmanager
def _instead_of_the_pool(wrapper: Any) -> Iterator[Any]:
    shared = connections[DEFAULT_DB_ALIAS]
    options = {key: value for key, value in shared.settings_dict["OPTIONS"].items() if key != "pool"}
    own = wrapper({**shared.settings_dict, "OPTIONS": options}, DEFAULT_DB_ALIAS)
    if shared.vendor == "postgresql":
        connections[DEFAULT_DB_ALIAS] = own
    try:
        yield own
    finally:
        connections[DEFAULT_DB_ALIAS] = shared
        own.close()


@cache
def _rationed(wrapper: Any, limit: int) -> Any:
    """Return a subclass of the database's wrapper, of which only `limit` instances can be connected at once."""
    permits = threading.Semaphore(limit)

    class Rationed(wrapper):  # type: ignore[misc]
        patience, has_permit = 0.0, False

        def connect(self) -> None:
            self.has_permit = self.has_permit or permits.acquire(timeout=self.patience)
            if not self.has_permit:
                raise OperationalError(f"Tools hold all {limit} connections that TOOL_CONNECTIONS allows a process.")
            super().connect()

        def close(self) -> None:
            try:
                super().close()
            finally:
                if self.has_permit:
                    self.has_permit = False
                    permits.release()

    return Rationed

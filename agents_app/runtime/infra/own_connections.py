"""PostgreSQL connections outside Django's pool, so that user code cannot take those that the engine needs.

A worker's runs share a second pool. The heartbeat and the sweep never wait for one. Tools connect directly, up to a
limit.
"""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections
from django.db.utils import load_backend

from ... import conf

_TRUSTED_SECONDS = 1
_backend = cache(load_backend)
in_worker = False
"""False where a task is called directly, as in a test, and must see its caller's transaction."""


def for_worker() -> AbstractContextManager[object]:
    """Use the workers' pool. A thread that a tool starts uses Django's, and may never give its connection back."""
    return _using(_with_own_pool(_wrapper(), os.getpid()), pooled=True) if in_worker else nullcontext()


@contextmanager
def for_upkeep() -> Iterator[None]:
    with _using(_wrapper()):
        yield


@contextmanager
def for_tool(timeout: float) -> Iterator[None]:
    """The connection opens at the tool's first query, which waits if tools hold too many."""
    with _using(_rationed(_wrapper(), conf.config().tool_connections)) as own:
        own.deadline = time.monotonic() + timeout
        yield


def _wrapper() -> Any:
    return _backend(connections[DEFAULT_DB_ALIAS].settings_dict["ENGINE"]).DatabaseWrapper


@contextmanager
def _using(wrapper: Any, *, pooled: bool = False) -> Iterator[Any]:
    shared = connections[DEFAULT_DB_ALIAS]
    options = {key: value for key, value in shared.settings_dict["OPTIONS"].items() if pooled or key != "pool"}
    own = wrapper({**shared.settings_dict, "OPTIONS": options}, DEFAULT_DB_ALIAS)
    if shared.vendor == "postgresql":
        connections[DEFAULT_DB_ALIAS] = own
    try:
        yield own
    finally:
        connections[DEFAULT_DB_ALIAS] = shared
        own.close()


@cache
def _with_own_pool(wrapper: Any, pid: int) -> Any:
    """Django keeps its pools on the wrapper's class. The pid keeps a forked worker off its parent's sockets."""
    last_used: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    class Pooled(wrapper):  # type: ignore[misc]
        _connection_pools: ClassVar[dict[str, Any]] = {}

        def __init__(self, settings: dict[str, Any], alias: str) -> None:
            # The pool would spend a round trip on checking a connection that has only just worked.
            self.checks_idle = settings["CONN_HEALTH_CHECKS"] and settings["OPTIONS"].get("pool")
            super().__init__({**settings, "CONN_HEALTH_CHECKS": False} if self.checks_idle else settings, alias)

        def get_new_connection(self, parameters: Any) -> Any:
            while True:
                taken = super().get_new_connection(parameters)
                if not self.checks_idle or time.monotonic() - last_used.get(taken, -math.inf) < _TRUSTED_SECONDS:
                    return taken
                try:
                    self.pool.check_connection(taken)
                    return taken
                except self.Database.Error:
                    taken.close()
                    self.pool.putconn(taken)

        def close(self) -> None:
            if self.connection is not None:
                last_used[self.connection] = time.monotonic()
                if getattr(self.connection, "broken", False):
                    last_used.clear()  # The others are probably broken too.
            super().close()

    return Pooled


@cache
def _rationed(wrapper: Any, limit: int) -> Any:
    """Return a subclass of the database's wrapper, of which only `limit` instances can be connected at once."""
    permits = threading.Semaphore(limit)

    class Rationed(wrapper):  # type: ignore[misc]
        deadline, has_permit = 0.0, False

        def connect(self) -> None:
            # Give up well before the call times out, which would make its outcome unknown.
            patience = max(self.deadline - time.monotonic(), 0) / 2
            self.has_permit = self.has_permit or permits.acquire(timeout=patience)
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

"""Decides which calls share a session, and when it closes."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...core.declared.connections import MCPServer
from ...core.jsonvalues import JSONObject
from ...core.tools.tool import ToolContext

if TYPE_CHECKING:
    from .session import Session

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 10


class Link:
    """The way to one server for one user. It has one current session, and opens another if that is lost."""

    def __init__(self, server: MCPServer) -> None:
        self.server = server
        self.secrets: list[str] = []
        """Every credential that the server has been given, for masking."""
        self.is_stalled = False
        """Whether the last request timed out."""
        self._lock = threading.Lock()
        self._current: Session | None = None
        self._requests: Counter[Session] = Counter()
        """How many requests are under way in each session that was ever opened."""
        self._is_closed = False

    @contextmanager
    def session(self, target: str | JSONObject, headers: dict[str, str]) -> Iterator["Session"]:
        from .session import Session

        with self._lock:
            if self._current is None or self._current.is_lost:
                if self._current:
                    logger.info("The session with an MCP server was lost, so a new one is opened.")
                self._current, self.is_stalled = Session(target, headers), False
            session = self._current
            session.headers = headers
            self._requests[session] += 1
        try:
            yield session
        finally:
            with self._lock:
                self._requests[session] -= 1
                self._close_unused()

    def close(self) -> list["Session"]:
        """Start to close the sessions, and return those. One with a request under way closes when that has ended."""
        with self._lock:
            self._is_closed = True
            return self._close_unused()

    def _close_unused(self) -> list["Session"]:
        unused = [each for each, count in self._requests.items() if not count and (self._is_closed or each.is_lost)]
        for session in unused:
            session.close()
            session.is_lost = True
        return unused


@dataclass
class _RunLinks:
    run_id: str
    links: dict[tuple[str, object], Link] = field(default_factory=dict)
    is_over: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


# A tool's thread starts with a copy of its worker's context, so it finds the links of its own run.
_held: ContextVar[_RunLinks | None] = ContextVar("mcp_links", default=None)


@contextmanager
def sessions_for_run(run_id: str, *, before_closing: Callable[[], object]) -> Iterator[None]:
    """Let the run's calls share sessions until the block ends. If any is open then, call `before_closing`."""
    held = _RunLinks(run_id)
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)
        with held.lock:
            held.is_over = True
        if closing := [session for link in held.links.values() for session in link.close()]:
            before_closing()
            _wait_for(closing, _CLOSING_SECONDS)


@contextmanager
def link_to(server: MCPServer, context: ToolContext) -> Iterator[Link]:
    """Yield the run's link to the server. Outside a run, yield a new one that ends with the block."""
    if shared := _shared_link(server, context):
        yield shared
        return
    link = Link(server)
    try:
        yield link
    finally:
        _wait_for(link.close(), min(_CLOSING_SECONDS, context.seconds_left))


def _shared_link(server: MCPServer, context: ToolContext) -> Link | None:
    held = _held.get()
    if held is None or held.run_id != context.run_id:
        return None
    key = (server.model_dump_json(), getattr(context.user, "pk", id(context.user)))
    with held.lock:
        return None if held.is_over else held.links.setdefault(key, Link(server))


def _wait_for(closing: list["Session"], seconds: float) -> None:
    """Wait, because the process may be about to end, which would leave the sessions open."""
    deadline = time.monotonic() + seconds
    for session in closing:
        session.wait_until_closed(max(deadline - time.monotonic(), 0))

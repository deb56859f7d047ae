"""Holds a request to one deadline, and its response to a size, whichever library reads it.

An HTTP client's timeout applies to each read, so a server that keeps dripping bytes never triggers it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from . import failures, reply_body
from .types import ModelError

MAX_ERROR_BYTES = 1_000_000
_DRAINING_SECONDS = 0.05


@dataclass
class Limits:
    deadline: float
    breach: ModelError | None = None
    error_body: bytearray = field(default_factory=bytearray)
    """The last error as it was sent. The libraries keep only parts of it, and a delay can be in any part."""
    responses: ExitStack = field(default_factory=ExitStack)

    def seconds_left(self) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            self.breach = failures.timed_out()
            raise self.breach
        return left

    def drain(self, chunks: Iterator[bytes]) -> None:
        """Read what follows a complete reply, if it comes at once. Only then can the connection be used again."""
        self.deadline = min(self.deadline, time.monotonic() + _DRAINING_SECONDS)
        with suppress(Exception):  # The reply is in hand, so a failure costs only the connection.
            for _ in chunks:
                pass


_current: ContextVar[Limits] = ContextVar("http_limits")


@contextmanager
def applied(seconds: float) -> Iterator[Limits]:
    """Limit the requests that this block makes through a client that went through `install`, and close them."""
    limits = Limits(time.monotonic() + seconds)
    token = _current.set(limits)
    try:
        with limits.responses:
            yield limits
    except Exception:
        # The SDKs and LiteLLM wrap whatever is raised beneath them in errors of their own.
        if limits.breach:
            raise limits.breach from None
        raise
    finally:
        _current.reset(token)


def install(client: Any) -> Any:
    """Add the hooks to a client of httpx or httpx2, and return it."""
    client.event_hooks["request"].append(_on_request)
    client.event_hooks["response"].append(_on_response)
    return client


def _on_request(request: Any) -> None:
    request.extensions["trace"] = _on_trace


def _on_trace(event: str, info: dict[str, Any]) -> None:
    """Put the deadline on each new connection. Unlike a wrapper around the body, this covers the headers too."""
    if event.endswith(("connect_tcp.complete", "start_tls.complete")):
        stream = info["return_value"]
        stream.read, stream.write = partial(_in_time, stream.read), partial(_in_time, stream.write)


def _in_time(transfer: Callable[[Any, float | None], Any], amount: Any, timeout: float | None = None) -> Any:
    # Look the deadline up each time, because later requests reuse the connection.
    if (limits := _current.get(None)) is None:
        return transfer(amount, timeout)
    try:
        return transfer(amount, limits.seconds_left())
    except Exception:
        limits.seconds_left()  # If the deadline was the cause, report that instead.
        raise


def _on_response(response: Any) -> None:
    # Ignore the declared charset. JSON is UTF-8, and some of Python's codecs raise or are very slow.
    response.encoding = "utf-8"
    if limits := _current.get(None):
        # Every way of reading a body goes through iter_bytes, which yields it decompressed.
        chunks = response.iter_bytes
        limits.error_body.clear()
        response.iter_bytes = lambda chunk_size=None: _body(chunks(chunk_size), response.is_success, limits)
        limits.responses.callback(response.close)


def _body(chunks: Iterator[bytes], is_success: bool, limits: Limits) -> Iterator[bytes]:
    try:
        for chunk in reply_body.limited(chunks) if is_success else _cut(chunks, limits):
            limits.seconds_left()  # LiteLLM reads an error on another thread, where the connection sees no deadline.
            yield chunk
    except ModelError as error:
        limits.breach = error
        raise


def _cut(chunks: Iterator[bytes], limits: Limits) -> Iterator[bytes]:
    """Cut an error's body instead of refusing it, because the status still tells whether to retry."""
    for chunk in chunks:
        yield chunk[: MAX_ERROR_BYTES - len(limits.error_body)]
        limits.error_body += chunk
        if len(limits.error_body) >= MAX_ERROR_BYTES:
            return

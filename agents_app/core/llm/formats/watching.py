"""Tells a watcher what `on_text` leaves out of a streamed reply: its calls, and which of its text is commentary.

The watcher is in a context variable, so that it is reached through any subclass's `generate` and `send`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Watcher(Protocol):
    def on_arguments(self, call: int, name: str, piece: str) -> None:
        """Take the next piece of a call's JSON. `call` tells the calls of one reply apart."""

    def on_message(self, *, is_commentary: bool) -> None:
        """Note that the text from here on is another message. Only the Responses format has several."""


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def current() -> Watcher | None:
    return _watcher.get()


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def tell_arguments(call: int, name: object, piece: object) -> None:
    if (watcher := current()) and isinstance(name, str) and isinstance(piece, str):
        watcher.on_arguments(call, name, piece)


def tell_message(*, is_commentary: bool) -> None:
    if watcher := current():
        watcher.on_message(is_commentary=is_commentary)

"""Encodes a request's body, without converting or encoding again the history that the last request sent.

What is kept is checked against each request, so the bytes are always those of `dumps(body)`. It belongs to one run. It
is in a context variable, so that it is reached through any subclass's `generate` and `send`.
"""

import marshal
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from ...jsonvalues import JSONObject, dumps
from ..types import Message


class Writer(Protocol):
    """Converts messages to one format. Writers that are equal must write the same."""

    def write(self, messages: Sequence[Message]) -> list[JSONObject]: ...

    def may_split(self, before: Message, after: Message) -> bool:
        """Whether writing a history in two parts, split between these messages, gives the same items."""


@dataclass(frozen=True)
class Encoded:
    """Stands in a list of the body for some of its items, but never for the last."""

    pieces: list[bytes]
    """Each holds one or more items as JSON, with a comma after each."""


@dataclass(frozen=True)
class _Kept:
    writer: Writer | None = None
    messages: tuple[Message, ...] = ()
    pieces: list[bytes] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """For each piece, the index of the message after it."""
    values: list[Any] = field(default_factory=list)
    """What can be changed in place in the messages."""
    snapshot: bytes = b""


class SentHistory:
    """The messages of a run's last request, as they were encoded."""

    def __init__(self) -> None:
        # It is replaced and never changed, because a subclass may send several requests at once.
        self._kept = _Kept()

    def items(self, writer: Writer, messages: tuple[Message, ...]) -> list[Any]:
        """Return what `writer.write(messages)` would, with all but the last turn as one `Encoded`."""
        kept = self._kept
        try:
            same = _unchanged(kept, messages) if kept.writer == writer else 0
            known = kept.messages[:same] + messages[same:]
            values = kept.values + _values(known[same:]) if same == len(kept.messages) else _values(known)
            snapshot = _snapshot(values)
        except ValueError:  # A value is not plain JSON, so a change to it could not be noticed.
            self._kept = _Kept()
            return writer.write(messages)
        valid = bisect_left(kept.ends, same)
        pieces, ends = kept.pieces[:valid], kept.ends[:valid]
        start = ends[-1] if ends else 0
        for end in range(start + 1, len(messages)):
            if writer.may_split(messages[end - 1], messages[end]) and (items := writer.write(messages[start:end])):
                pieces.append(f"{dumps(items)[1:-1]},".encode())
                ends.append(start := end)
        self._kept = _Kept(writer, known, pieces, ends, values, snapshot)
        latest = writer.write(messages[start:])
        return [Encoded(pieces), *latest] if pieces and latest else writer.write(messages)


def _unchanged(kept: _Kept, messages: tuple[Message, ...]) -> int:
    """Count the messages at the start that would be written as they were last time."""
    if _snapshot(kept.values) != kept.snapshot:
        return 0
    for index, (old, new) in enumerate(zip(kept.messages, messages, strict=False)):
        # Fitting makes a message anew for each request if it has files or aliases.
        if old is not new and (old != new or _snapshot(_values([old])) != _snapshot(_values([new]))):
            return index
    return min(len(kept.messages), len(messages))


def _values(messages: Sequence[Message]) -> list[Any]:
    values = (value for each in messages for value in (each.opaque, *(call.arguments for call in each.calls)))
    return [value for value in values if value is not None]


def _snapshot(values: list[Any]) -> bytes:
    """Unlike `==`, this tells 1 from true and sees the order of keys. It is several times faster than JSON."""
    return marshal.dumps(values, 2)  # Later versions also depend on how many references an object has.


_current: ContextVar[SentHistory | None] = ContextVar("sent_history", default=None)


def current() -> SentHistory | None:
    return _current.get()


@contextmanager
def reusing(history: SentHistory) -> Iterator[None]:
    token = _current.set(history)
    try:
        yield
    finally:
        _current.reset(token)


def items(writer: Writer, messages: tuple[Message, ...], sent: SentHistory | None) -> list[Any]:
    return sent.items(writer, tuple(messages)) if sent else writer.write(messages)


def encode(body: JSONObject) -> bytes:
    """Return the body as JSON. One of its lists may hold an `Encoded`."""
    pairs = list(body.items())
    for index, (key, value) in enumerate(pairs):
        for at, item in enumerate(value if isinstance(value, list) else ()):
            if isinstance(item, Encoded):
                head = dumps({**dict(pairs[:index]), key: value[:at]}).removesuffix("]}") + ("," if at else "")
                tail = dumps({key: value[at + 1 :], **dict(pairs[index + 1 :])}).removeprefix(f"{{{dumps(key)}:[")
                return b"".join([head.encode(), *item.pieces, tail.encode()])
    return dumps(body).encode()

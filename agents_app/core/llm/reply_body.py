"""Parses a reply's body, as a stream or as one JSON object.

The content decides which, because providers mislabel it or ignore the request to stream.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from ..jsonvalues import JSONObject
from . import failures, reply_limits
from .formats import meter

DONE = {"type": "done"}
"""Stands for the `[DONE]` that ends a Chat Completions stream."""
_STREAM_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_MAX_STRAY_BYTES = 20_000
_NOT_JSON = object()


def limited(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Pass a body on, until the whole of it or one of its JSON values is too large."""
    size = line_count = unended = 0
    start = b""
    for chunk in chunks:
        size, line_count = size + len(chunk), line_count + chunk.count(b"\n")
        unended = len(chunk.rpartition(b"\n")[2]) if b"\n" in chunk else unended + len(chunk)
        start = start or chunk.lstrip()[:1]
        reply_limits.check(size if start in (b"{", b"[") else unended, reply_limits.MAX_JSON_BYTES, "bytes")
        reply_limits.check(size, reply_limits.MAX_STREAM_BYTES, "bytes")
        reply_limits.check(line_count, reply_limits.MAX_STREAM_LINES, "lines")
        yield chunk


def lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # Split as bytes. Splitting text would also break at U+2028, which JSON allows inside a string.
    pending: list[bytes] = []
    for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for part in ended:
            yield b"".join([*pending, part]).rstrip(b"\r")
            pending = []
        pending.append(rest)
    yield b"".join(pending)


def sniff(body: Iterator[bytes]) -> tuple[bool, Iterator[bytes]]:
    """Return whether the body is a stream, and an iterator over all its lines."""
    first = next((line for line in body if line.strip()), b"").removeprefix(b"\xef\xbb\xbf")
    return first.startswith(_STREAM_STARTS), chain([first], body)


def events(body: Iterable[bytes]) -> Iterator[JSONObject]:
    for name, event in _parsed_events(body):
        _raise_if_error(meter.note(event), name)
        if isinstance(event, dict):
            yield event


def _parsed_events(body: Iterable[bytes]) -> Iterator[tuple[bytes, Any]]:
    """Yield each event's name and value. Some providers leave out the blank line that should end an event."""
    name, data, stray = b"", bytearray(), bytearray()
    for line in chain(body, [b""]):
        field, _, value = line.partition(b":")
        if not line:
            if data:
                yield name, _ended(bytes(data), name)
            name, data = b"", bytearray()
        elif field == b"event":
            name = value.strip()
        elif field == b"data" and value.strip() == b"[DONE]":
            yield b"", DONE
            return
        elif field == b"data" and value.strip():
            if not data and (event := _parse(value)) is not _NOT_JSON:
                yield name, event
                continue
            data += value.removeprefix(b" ")  # The JSON may continue on the next line.
            reply_limits.check(len(data), reply_limits.MAX_JSON_BYTES, "bytes")
        elif len(stray) < _MAX_STRAY_BYTES and not line.startswith(_STREAM_STARTS):
            stray += line
    # Gemini can end a stream with an error in bare JSON, outside any event.
    _raise_if_error(_parse(bytes(stray)))


def _ended(data: bytes, name: bytes) -> Any:
    if (event := _parse(data)) is not _NOT_JSON:
        return event
    if name != b"error":
        raise failures.cut_short()
    return data.decode(errors="replace")


def whole(body: Iterable[bytes]) -> JSONObject:
    content = bytearray()
    for line in body:
        content += line + b"\n"
        reply_limits.check(len(content), reply_limits.MAX_JSON_BYTES, "bytes")
    if (parsed := _parse(bytes(content))) is _NOT_JSON:
        if not content.strip() or content.lstrip().startswith(b"{"):
            raise failures.cut_short()
        raise failures.malformed("it is not JSON")
    _raise_if_error(meter.note(parsed))
    if not isinstance(parsed, dict):
        raise failures.malformed("it is not a JSON object")
    return parsed


def _parse(content: bytes) -> Any:
    reply_limits.check_json(content)
    try:
        return json.loads(content)
    except ValueError:
        return _NOT_JSON


def _raise_if_error(event: Any, name: bytes = b"") -> None:
    inner = event[0] if isinstance(event, list) and event else event  # Gemini wraps its error in a list.
    if name == b"error" or (isinstance(inner, dict) and (inner.get("error") or inner.get("type") == "error")):
        raise failures.provider_error(event, kind="stream", status=200)

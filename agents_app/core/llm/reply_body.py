"""Parses a reply's body, as a stream or as one JSON object.

The content decides which, because providers mislabel it or ignore the request to stream.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain

from ..jsonvalues import JSONObject
from . import failures

DONE = {"type": "done"}
"""Stands for the `[DONE]` that ends a Chat Completions stream."""
_STREAM_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")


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
    data, name = b"", b""
    for line in body:
        field, _, value = line.partition(b":")
        if field == b"event":
            name = value.strip()
        elif field == b"data" and value.strip() == b"[DONE]":
            yield DONE
            return
        elif field == b"data" and (data := data + value.removeprefix(b" ")).strip():
            try:
                event = json.loads(data)
            except ValueError:
                continue  # The JSON may continue on the next line.
            data = b""
            if isinstance(event, dict):
                yield _unless_error(event, name)
        elif not line and data.strip():
            raise failures.cut_short()
        elif not line:
            name = b""
    if data.strip():
        raise failures.cut_short()


def whole(body: Iterable[bytes]) -> JSONObject:
    content = b"\n".join(body)
    try:
        parsed = json.loads(content)
    except ValueError:
        if content.lstrip()[:1] in (b"", b"{"):
            raise failures.cut_short() from None
        raise failures.malformed("it is not JSON") from None
    if not isinstance(parsed, dict):
        raise failures.malformed("it is not a JSON object")
    return _unless_error(parsed)


def _unless_error(event: JSONObject, name: bytes = b"") -> JSONObject:
    if event.get("error") or name == b"error" or event.get("type") == "error":
        raise failures.provider_error(event, kind="stream", status=200)
    return event

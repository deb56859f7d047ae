"""Reads Bedrock's binary event stream, as the lines of the text stream that it stands for."""

import base64
import json
import struct
from collections.abc import Iterator
from itertools import chain
from typing import Any

from .. import failures, reply_body, reply_limits
from ..types import ModelError

# The HTTP status that each error has outside a stream. Any other is a passing failure of the service.
_STATUSES = {"validationException": 400, "accessDeniedException": 403, "throttlingException": 429}
# botocore copies its whole buffer after each frame, so a large chunk of small frames would be slow.
_PIECE_BYTES = 65_536


def lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    body = chain([first], chunks)
    # A frame starts with its length in four bytes. Neither JSON nor a text stream can start like that.
    if not first.startswith((b"\0", b"\1")):
        yield from reply_body.lines(body)
        return
    for frame in _frames(body):
        reply_limits.check_json(frame.payload)
        if frame.headers.get(":message-type") in ("exception", "error"):
            raise _error(frame)
        if frame.headers.get(":event-type") == "chunk":
            yield b"data: " + base64.b64decode(json.loads(frame.payload)["bytes"])
            yield b""


def _frames(chunks: Iterator[bytes]) -> Iterator[Any]:
    from botocore.eventstream import EventStreamBuffer, ParserError

    buffer: Any = EventStreamBuffer()  # Its stubs give the wrong type for a prelude.
    unread = 0
    for chunk in chunks:
        for start in range(0, len(chunk), _PIECE_BYTES):
            piece = chunk[start : start + _PIECE_BYTES]
            buffer.add_data(piece)
            unread += len(piece)
            reply_limits.check(unread, reply_limits.MAX_JSON_BYTES, "bytes")
            try:
                for frame in buffer:
                    unread -= frame.prelude.total_length
                    yield frame
            except (ParserError, struct.error):
                raise ModelError("The stream was damaged.", kind="stream", status=200, retryable=True) from None


def _error(frame: Any) -> ModelError:
    kind = str(frame.headers.get(":exception-type") or frame.headers.get(":error-code"))
    said = failures.parse_error(frame.payload)
    message = (said.get("message") if isinstance(said, dict) else said) or frame.headers.get(":error-message") or kind
    details = {"type": kind, "message": message, "status_code": _STATUSES.get(kind, 500)}
    return failures.provider_error(details, kind="stream", status=200)

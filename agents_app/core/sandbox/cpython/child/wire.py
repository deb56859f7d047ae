"""Messages to and from the worker. Each part is its length and then its bytes, and a message starts with JSON."""

import io
import json
import os
import signal
import sys
from typing import Any

LENGTH_BYTES = 8
MAX_MESSAGE_BYTES = 8_000_000
MAX_VARIABLES_BYTES = 64_000_000
MAX_STATE_BYTES = MAX_VARIABLES_BYTES + 1_000_000
"""Compressing random data makes it a little larger."""
OUTPUT_MARK = b"\0"
"""Ends the output that precedes a message. A launcher may deliver the two streams at different speeds."""
_SPARE_SECONDS = 5


class Wire:
    """Moves the messages off the standard streams. All that the code prints then leaves through standard error."""

    def __init__(self) -> None:
        self._in, self._out, self._output = os.fdopen(os.dup(0), "rb"), os.dup(1), os.dup(2)
        self._empty = os.open(os.devnull, os.O_RDONLY)
        self.reset_streams()

    def reset_streams(self) -> None:
        """Open the standard streams afresh, since the last block may have closed or replaced them."""
        for source, target in ((self._empty, 0), (self._output, 1), (self._output, 2)):
            os.dup2(source, target)
        sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
        printer = open(1, "wb", buffering=0, closefd=False)  # noqa: SIM115
        text = io.TextIOWrapper(printer, encoding="utf-8", errors="replace", write_through=True)
        vars(sys).update(stdout=text, stderr=text, __stdout__=text, __stderr__=text)

    def send(self, kind: str, *parts: bytes, **fields: Any) -> None:
        message = json.dumps({"kind": kind, **fields}, allow_nan=False).encode()
        if len(message) > MAX_MESSAGE_BYTES:
            raise ValueError(f"they take over {MAX_MESSAGE_BYTES // 10**6} MB")
        # Cancel it first. The worker may pause this process as soon as it has the message.
        signal.alarm(0)
        self._write(self._output, OUTPUT_MARK)
        for part in (message, *parts):
            self.send_part(part)

    def send_part(self, part: bytes) -> None:
        self._write(self._out, len(part).to_bytes(LENGTH_BYTES, "big"))
        self._write(self._out, part)

    def _write(self, pipe: int, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(pipe, rest) :]
        except OSError:
            os._exit(0)  # The worker is gone, and the code must not get to catch that.

    def receive(self) -> Any:
        return json.loads(self.receive_part())

    def receive_turn(self) -> Any:
        """Wait for leave to run. Then set an alarm that ends this process if the worker is no longer there to do it."""
        request = self.receive()
        signal.alarm(int(request["seconds"]) + _SPARE_SECONDS)
        return request

    def receive_part(self) -> bytes:
        length = self._in.read(LENGTH_BYTES)
        if len(length) < LENGTH_BYTES:
            os._exit(0)  # The worker is gone.
        return self._in.read(int.from_bytes(length, "big"))

"""The worker's end of the pipes to a sandbox. Every read and write has a deadline, and every read a size limit."""

import codecs
import json
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar, cast

from pydantic import BaseModel

from ...jsonvalues import loads
from .child.wire import LENGTH_BYTES, MAX_MESSAGE_BYTES, OUTPUT_MARK

_Message = TypeVar("_Message", bound=BaseModel)
_CHUNK_BYTES = 1 << 16
_WATCH_SECONDS = 0.05


class Broken(Exception):
    """The process is of no more use. It broke the named limit, or else it died or spoke nonsense."""

    def __init__(self, limit: str = "") -> None:
        self.limit = limit


class Process:
    def __init__(self, command: list[str], env: dict[str, str], pass_fds: tuple[int, ...] = ()) -> None:
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd="/", pass_fds=pass_fds, start_new_session=True
        )
        self._pipes = cast(list[IO[bytes]], [self._child.stdin, self._child.stdout, self._child.stderr])
        self._requests, self._replies, self._output = (each.fileno() for each in self._pipes)
        for each in self._pipes:
            os.set_blocking(each.fileno(), False)
        self.on_output: Callable[[str], None] = lambda text: None
        self.on_wait: Callable[[], None] = lambda: None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._has_output, self._is_marked = True, False
        self._deadline = self._next_watch = 0.0

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def allow(self, seconds: float) -> None:
        """Let the process run, and set the deadline for what follows."""
        self._deadline = time.monotonic() + seconds

    def started(self) -> None:
        """Called once the process has answered."""

    def pause(self) -> None:
        """Keep the process off the CPU until `allow`, if the launcher makes that possible."""

    def watch(self) -> None:
        """Raise Broken if the process is over a limit. Called often while it runs."""

    def send(self, message: Any) -> None:
        self.send_part(json.dumps(message).encode())

    def send_part(self, part: bytes) -> None:
        for data in (len(part).to_bytes(LENGTH_BYTES, "big"), part):
            rest = memoryview(data)
            while rest:
                self._wait(self._requests, selectors.EVENT_WRITE)
                try:
                    rest = rest[os.write(self._requests, rest) :]
                except BlockingIOError:
                    continue
                except OSError:
                    raise self._died() from None

    def receive(self, *kinds: type[_Message]) -> _Message:
        """Return the next message, which must be of one of these kinds, after passing on the output before it."""
        message = _parse(self.receive_part(MAX_MESSAGE_BYTES), kinds)
        while self._has_output and not self._is_marked:
            self._wait(self._output, selectors.EVENT_READ)
        self._read_output()
        self._is_marked = False
        self.watch()
        return message

    def receive_part(self, limit: int) -> bytes:
        size = int.from_bytes(self._read(LENGTH_BYTES), "big")
        if size > limit:
            raise Broken
        return self._read(size)

    def close(self) -> None:
        if self._pipes[0].closed:
            return
        self._read_output()
        for each in self._pipes:
            each.close()
        # Ask first, so that a launcher can remove its container.
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.is_alive:
                with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                    os.killpg(self._child.pid, number)
                    self._child.wait(1)

    def _read(self, size: int) -> bytes:
        chunks = []
        while size:
            self._wait(self._replies, selectors.EVENT_READ)
            chunks.append(os.read(self._replies, min(size, _CHUNK_BYTES)))
            if not chunks[-1]:
                raise self._died()
            size -= len(chunks[-1])
        return b"".join(chunks)

    def _died(self) -> Broken:
        """Wait a moment for the last output, which often says why."""
        self._deadline = min(self._deadline, time.monotonic() + 1)
        with suppress(Broken):
            while self._has_output:
                self._wait(self._output, selectors.EVENT_READ)
        return Broken()

    def _wait(self, pipe: int, event: int) -> None:
        """Wait until the pipe is ready. Read the output meanwhile, or the process would block on printing."""
        while (left := self.seconds_left) > 0:
            if time.monotonic() >= self._next_watch:
                self._next_watch = time.monotonic() + _WATCH_SECONDS
                self.on_wait()
                self.watch()
            with selectors.PollSelector() as selector:
                selector.register(pipe, event)
                if self._has_output and pipe != self._output:
                    selector.register(self._output, selectors.EVENT_READ)
                ready = {key.fd for key, _ in selector.select(min(left, _WATCH_SECONDS))}
            if self._output in ready:
                self._read_output()
            if pipe in ready:
                return
        raise Broken("time")

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._output, _CHUNK_BYTES)
            self._has_output = bool(data)
            self._is_marked = self._is_marked or OUTPUT_MARK in data
            if text := self._decoder.decode(data.replace(OUTPUT_MARK, b"")):
                self.on_output(text)


def _parse(part: bytes, kinds: tuple[type[_Message], ...]) -> _Message:
    with suppress(ValueError):
        fields = loads(part.decode())
        for kind in kinds:
            with suppress(ValueError):
                return kind.model_validate(fields)
    raise Broken

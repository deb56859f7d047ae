"""A small HTTP server on loopback, which records what it is sent."""

import json
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: object
    content: bytes = b""
    at: float = field(default_factory=time.monotonic)


@dataclass
class Raw:
    """A response. A body that is not text or an iterator of text is sent as JSON."""

    body: object = None
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    hang_up: bool = False
    framed: bool = True
    """If false, the body is an iterator of bytes that holds the status line and the headers too."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        length = int(self.headers.get("Content-Length") or 0)
        content = self.rfile.read(length)
        if len(content) < length:  # The client was killed while it was sending.
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = (
            json.loads(content)
            if content and "json" in headers.get("content-type", "")
            else content.decode(errors="replace") or None
        )
        seen = Seen(self.command, self.path, headers, body, content)
        self.server.owner.requests.append(seen)
        answer = self.server.owner.handle(seen)
        self.send(answer if isinstance(answer, Raw) else Raw(answer))

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def send(self, raw):
        self.close_connection = raw.hang_up
        if raw.hang_up and raw.body is None:
            return
        if not raw.framed:
            self.close_connection = True
            self.wfile.writelines(raw.body)
            return
        self.send_response(raw.status)
        for name, value in {"Content-Type": raw.content_type, "Transfer-Encoding": "chunked", **raw.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        body = raw.body if isinstance(raw.body, str | bytes | Iterator) else json.dumps(raw.body)
        for part in body if isinstance(body, Iterator) else [body]:
            if data := part if isinstance(part, bytes) else part.encode():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if not raw.hang_up:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass


class Loopback:
    def __init__(self, handle=None, port=0):
        self.requests = []
        if handle:
            self.handle = handle
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def handle(self, seen):
        return {"ok": True}

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def until(condition, timeout=30, what="the condition"):
    """Poll until the condition gives a true value, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.03)
    return value

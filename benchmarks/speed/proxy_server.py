"""A TCP proxy that holds back what clients send: `proxy_server.py PORT`. It prints the port that it listens on.

Each line of its input is a new delay in seconds. It answers with the times of the round trips since the last line.
It waits with `select`, which takes microseconds, where asyncio rounds every wait up to a millisecond.
"""

import json
import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress


class _Relay:
    def __init__(self, port: int) -> None:
        self.port, self.delay = port, 0.0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.other_end: dict[socket.socket, socket.socket] = {}
        self.was_answered: dict[socket.socket, bool] = {}  # By client.
        # Each piece is delayed from its own arrival, so that pipelined statements share one delay, as on a network.
        self.held: deque[tuple[float, socket.socket, bytes]] = deque()
        self.trips: list[float] = []

    def serve(self) -> None:
        print(self.listener.getsockname()[1], flush=True)
        while True:
            timeout = max(self.held[0][0] - time.monotonic(), 0) if self.held else None
            for ready in select.select([sys.stdin, self.listener, *self.other_end], [], [], timeout)[0]:
                if ready is self.listener:
                    self._accept()
                elif isinstance(ready, socket.socket):
                    self._read(ready)
                elif line := sys.stdin.readline():
                    print(json.dumps(self.trips), flush=True)
                    self.delay, self.trips = float(line), []
                else:
                    return
            while self.held and self.held[0][0] <= time.monotonic():
                _send(*self.held.popleft()[1:])

    def _accept(self) -> None:
        client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.other_end |= {client: server, server: client}
        self.was_answered[client] = True

    def _read(self, source: socket.socket) -> None:
        data, target = b"", self.other_end[source]
        with suppress(ConnectionError):
            data = source.recv(2**16)
        if source in self.was_answered:
            # A round trip begins when a client speaks after its server did.
            if data and self.was_answered[source]:
                self.trips.append(time.time())
            self.was_answered[source] = False
            self.held.append((time.monotonic() + self.delay, target, data))
        else:
            _send(target, data)
            if target in self.was_answered:
                self.was_answered[target] = True
        if not data:
            del self.other_end[source]
            self.was_answered.pop(source, None)


def _send(target: socket.socket, data: bytes) -> None:
    """No data means that the other end has closed."""
    with suppress(OSError):
        if data:
            target.sendall(data)
        else:
            target.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    _Relay(int(sys.argv[1])).serve()

"""Watches a request as it arrives, for an oversized body and for a client that hangs up.

Under ASGI, Django would store the whole body before any view could refuse it, and it tells no view of a disconnect.
"""

import json
import threading
from typing import Any

from .limits import MAX_UPLOAD_BYTES

_HUNG_UP = "agents_app.hung_up"


def limit_bodies(application: Any, limit: int = MAX_UPLOAD_BYTES) -> Any:
    """Wrap an ASGI application, so that it answers 413 to any body over `limit` bytes."""
    refusal = json.dumps({"error": {"code": "too_large", "message": f"A request may hold at most {limit:,} bytes."}})
    plain = (
        f"The files are too large, so nothing was done. A form may hold at most {limit / 10**6:g} MB. "
        "Go back, where what you typed should still be, and choose fewer or smaller files."
    )

    async def limited(scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope.get("headers", ()))
        stated = headers.get(b"content-length", b"")
        received, gone = 0, threading.Event()

        async def refuse() -> None:
            is_browser = b"text/html" in headers.get(b"accept", b"")
            kind, body = (b"text/plain", plain) if is_browser else (b"application/json", refusal)
            await send({"type": "http.response.start", "status": 413, "headers": [(b"content-type", kind)]})
            await send({"type": "http.response.body", "body": body.encode()})

        async def counted() -> Any:
            nonlocal received
            message = await receive()
            if message["type"] == "http.disconnect":
                gone.set()
            received += len(message.get("body", b""))
            if received <= limit:
                return message
            await refuse()
            return {"type": "http.disconnect"}

        if stated.isdigit() and int(stated) > limit:
            await refuse()
        else:
            await application({**scope, _HUNG_UP: gone}, counted, send)

    return limited


def hung_up(request: Any) -> threading.Event:
    """Return an event that is set when the request's client goes away. Without `limit_bodies`, it is never set."""
    return getattr(request, "scope", {}).get(_HUNG_UP) or threading.Event()

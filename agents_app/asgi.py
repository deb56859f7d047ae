"""Refuses an oversized request body while it arrives.

Under ASGI, Django would store the whole body before any view could refuse it.
"""

import json
from typing import Any

from .limits import MAX_UPLOAD_BYTES


def limit_bodies(application: Any, limit: int = MAX_UPLOAD_BYTES) -> Any:
    """Wrap an ASGI application, so that it answers 413 to any body over `limit` bytes."""
    refusal = json.dumps({"error": {"code": "too_large", "message": f"A request may hold at most {limit:,} bytes."}})

    async def limited(scope: Any, receive: Any, send: Any) -> None:
        stated = dict(scope.get("headers", ())).get(b"content-length", b"")
        received = 0

        async def refuse() -> None:
            await send(
                {"type": "http.response.start", "status": 413, "headers": [(b"content-type", b"application/json")]}
            )
            await send({"type": "http.response.body", "body": refusal.encode()})

        async def counted() -> Any:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received <= limit:
                return message
            await refuse()
            return {"type": "http.disconnect"}

        if stated.isdigit() and int(stated) > limit:
            await refuse()
        else:
            await application(scope, counted, send)

    return limited

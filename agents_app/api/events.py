"""A tree's events as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from rest_framework import renderers

from ..core.jsonvalues import dumps
from ..models import Event, Run
from ..runtime.database import release_connections
from .serializers import EventOutput

BATCH = 500
_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 15
# Reconnecting checks the watcher's permission again.
_LONGEST_STREAM_SECONDS = 600
_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class EventStreamRenderer(renderers.JSONRenderer):
    """Lets the request through content negotiation. Only errors are rendered by it."""

    media_type = "text/event-stream"
    format = "sse"


def events_after(root_id: UUID, after: int) -> list[Event]:
    return list(Event.objects.filter(root_id=root_id, number__gt=after)[:BATCH])


def stream(request: Any, root_id: UUID, after: int) -> HttpResponseBase:
    events, ended = _poll(root_id, after)
    if ended and not events:
        return HttpResponse(status=204)  # This tells an EventSource not to come back.
    if isinstance(request, ASGIRequest):
        return StreamingHttpResponse(_follow(root_id, after), content_type="text/event-stream", headers=_HEADERS)
    # Under WSGI an open stream would hold a thread, so the client is told to ask again: polling.
    return HttpResponse(f"retry: 500\n\n{_frames(events)}", content_type="text/event-stream", headers=_HEADERS)


async def _follow(root_id: UUID, after: int) -> AsyncIterator[str]:
    yield "retry: 500\n\n"
    opened = sent = time.monotonic()
    while time.monotonic() - opened < _LONGEST_STREAM_SECONDS:
        events, ended = await sync_to_async(_poll)(root_id, after)
        if events or time.monotonic() - sent > _HEARTBEAT_SECONDS:
            yield _frames(events) or ": heartbeat\n\n"
            after, sent = events[-1].number if events else after, time.monotonic()
        if ended:
            return
        await asyncio.sleep(_POLL_SECONDS)


def _poll(root_id: UUID, after: int) -> tuple[list[Event], bool]:
    """New events, and whether they are the last."""
    status, last = Run.objects.filter(pk=root_id).values_list("status", "last_event").first() or ("", 0)
    events = events_after(root_id, after) if last > after else []
    release_connections()
    return events, status not in Run.UNFINISHED and (events[-1].number if events else after) >= last


def _frames(events: list[Event]) -> str:
    return "".join(f"id: {event.number}\ndata: {dumps(EventOutput(event).data)}\n\n" for event in events)

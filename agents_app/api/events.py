"""A tree's events as server-sent events."""

import time
from collections.abc import AsyncIterator
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from rest_framework import renderers

from ..core.jsonvalues import JSONObject, clean, dumps
from ..models import Event, Run
from ..runtime.infra import live
from ..runtime.infra.db import release_connections
from .outputs import TreeEvent

BATCH = 500
_HEARTBEAT_SECONDS = 15
# Streams end after this long, so that the client reconnects and its permission is checked again.
_LONGEST_STREAM_SECONDS = 600
_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_OPENING = "retry: 500\n\n"
_PIECE_KEYS = ("run", "step", "attempt", "index", "text")


class EventStreamRenderer(renderers.JSONRenderer):
    """Lets a request for text/event-stream pass content negotiation. The view writes the response itself."""

    media_type = "text/event-stream"
    format = "sse"


def events_after(root_id: UUID, after: int) -> list[Event]:
    return list(Event.objects.filter(root_id=root_id, number__gt=after)[:BATCH])


def stream(request: Any, root_id: UUID, after: int, *, with_text: bool) -> HttpResponseBase:
    events, ended = _poll(root_id, after)
    if ended and not events:
        return HttpResponse(status=204)  # A 204 tells an EventSource not to reconnect.
    if isinstance(request, ASGIRequest):
        following = _follow(root_id, after, with_text)
        return StreamingHttpResponse(following, content_type="text/event-stream", headers=_HEADERS)
    # Under WSGI an open stream would occupy a thread. Send what there is and close, so that the client polls.
    frames = _frames(events, _written(root_id) if with_text else [])
    return HttpResponse(_OPENING + frames, content_type="text/event-stream", headers=_HEADERS)


async def _follow(root_id: UUID, after: int, with_text: bool) -> AsyncIterator[str]:
    channel = live.channel()
    async with channel.listen(root_id) as receive:
        yield _OPENING
        opened = sent = polled = time.monotonic()
        messages: list[JSONObject] = [{"missed": True}]
        while time.monotonic() - opened < _LONGEST_STREAM_SECONDS:
            pieces = [message for message in messages if with_text and "text" in message]
            events: list[Event] = []
            if with_text and any("missed" in message for message in messages):
                pieces += await sync_to_async(_written)(root_id)
            ended = False
            if any("run" not in each for each in messages) or time.monotonic() - polled >= channel.poll_seconds:
                (events, ended), polled = await sync_to_async(_poll)(root_id, after), time.monotonic()
                after = events[-1].number if events else after
            if events or pieces or time.monotonic() - sent > _HEARTBEAT_SECONDS:
                yield _frames(events, pieces) or ": heartbeat\n\n"
                sent = time.monotonic()
            if ended:
                return
            messages = [{}] if len(events) == BATCH else await receive(channel.poll_seconds)


def _poll(root_id: UUID, after: int) -> tuple[list[Event], bool]:
    """Return the new events, and whether the tree has ended with no more events to come."""
    status, last = Run.objects.filter(pk=root_id).values_list("status", "last_event").first() or ("", 0)
    events = events_after(root_id, after) if last > after else []
    release_connections()
    return events, status not in Run.UNFINISHED and (events[-1].number if events else after) >= last


def _written(root_id: UUID) -> list[JSONObject]:
    running = list(Run.objects.filter(root=root_id, status=Run.Status.RUNNING).values_list("pk", flat=True))
    release_connections()
    return [piece for piece in live.channel().written(running) if "text" in piece]


def _frames(events: list[Event], pieces: list[JSONObject]) -> str:
    # Text frames have no id, so that they do not move the position from which a stream resumes.
    public = [{key: piece[key] for key in _PIECE_KEYS} for piece in pieces]
    text = clean(f"event: text\ndata: {dumps(public)}\n\n") if pieces else ""
    return text + "".join(
        f"id: {each['number']}\ndata: {dumps(each)}\n\n" for each in TreeEvent(events, many=True).data
    )

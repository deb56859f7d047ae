"""What a live page hears of the typed updates: its drafts, and whether anything else has changed."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import cast
from uuid import UUID

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404

from .. import access
from ..core.errors import InvalidRequest
from ..core.jsonvalues import JSONObject, dumps
from ..models import Run
from ..runtime.updates.cursor import Cursor
from ..runtime.updates.reader import Batch, Reader, present
from ..runtime.updates.types import DraftEnded, TextAdded
from . import guards, turns

# Streams end after this long, so that the page reconnects and its login and permissions are checked again.
_LONGEST_STREAM_SECONDS = 120
_TYPE = "text/event-stream"


@guards.page
def of_conversation(request: HttpRequest, thread: str) -> HttpResponse:
    turns.latest(request.user, thread)
    visible = turns.visible(request.user, thread)
    return _answer(request, Reader(visible, None if "cursor" in request.GET else present(visible)))


@guards.page
def of_run(request: HttpRequest, pk: UUID) -> HttpResponse:
    """Follow a run's tree. Until the page has a cursor, `after` is the last event that it shows."""
    visible = access.visible_runs(request.user).select_related("root").only("root__turn", "root__last_event")
    root = get_object_or_404(visible, pk=pk).root
    after = request.GET.get("after", "")
    number = min(int(after), root.last_event) if after.isdecimal() and len(after) < 10 else root.last_event
    return _answer(request, Reader(Run.objects.filter(pk=root.pk), Cursor({root.turn: number}, root.turn)))


def _answer(request: HttpRequest, reader: Reader) -> HttpResponse:
    try:
        if "cursor" in request.GET:
            reader.cursor = Cursor.parse(request.GET["cursor"])
    except InvalidRequest as error:
        return HttpResponse(error.message, content_type="text/plain", status=400)
    # Under WSGI an open stream would occupy a thread. Send what there is and close, so that the page polls.
    if request.GET.get("stream") and isinstance(request, ASGIRequest):
        stream = StreamingHttpResponse(_stream(reader), content_type=_TYPE, headers={"X-Accel-Buffering": "no"})
        return cast(HttpResponse, stream)
    return HttpResponse(_frame(reader.read()), content_type=_TYPE)


async def _stream(reader: Reader) -> AsyncIterator[str]:
    deadline = time.monotonic() + _LONGEST_STREAM_SECONDS
    async with aclosing(reader.follow()) as batches:
        async for batch in batches:
            yield _frame(batch)
            if batch.is_idle or time.monotonic() > deadline:
                return


def _frame(batch: Batch) -> str:
    drafts = [_draft(each) for each in batch.updates if isinstance(each, TextAdded | DraftEnded)]
    frame = {
        "cursor": str(batch.cursor),
        "drafts": drafts,
        "changed": len(drafts) < len(batch.updates),
        "more": batch.has_more,
        "idle": batch.is_idle,
    }
    return f"data: {dumps(frame)}\n\n"


def _draft(update: TextAdded | DraftEnded) -> JSONObject:
    about = {"run": str(update.source.run), "draft": update.draft}
    if isinstance(update, DraftEnded):
        return {**about, "outcome": update.outcome}
    return {**about, "step": update.step, "role": update.role, "text": update.text}

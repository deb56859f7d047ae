"""The Vercel AI SDK's UI message stream, which `useChat` reads."""

from collections.abc import Callable
from functools import partial

from django.http import HttpRequest, HttpResponse, HttpResponseBase

from ...core.jsonvalues import JSONObject, clean
from ..conversations import Conversation
from ..handling import Call, Route, json_response
from ..types import Citation, Exchange, File, State
from ..wording import Refusal
from . import history, incoming
from .encoding import Events, ReplyEncoder, details_of, words_of


def _send(call: Call) -> HttpResponseBase:
    chat, body = call.open(), incoming.body_of(call.request)
    conversation = chat.conversation(body.get("id"))
    # The SDK's manual suggests sending only "message" to a server that keeps the history.
    messages = incoming.messages_of([body["message"]] if "message" in body else body.get("messages"))
    message, exchanges = incoming.last_message(messages, "parts", _file_of), conversation.exchanges()
    exchange = history.find(exchanges, message) or conversation.send(message.id, message.text, message.files())
    has_failed_last = exchange in exchanges[-1:] and exchange.reply.state == State.FAILED
    if has_failed_last and body.get("trigger") == "regenerate-message":
        exchange = conversation.retry()
    return _stream(call.request, "ai-sdk/", conversation, exchange)


def _resume(call: Call) -> HttpResponseBase:
    conversation = call.conversation()
    working = [each for each in conversation.exchanges() if each.reply.state == State.WORKING]
    end = f"/{call.kwargs['conversation']}/stream"
    route = f"ai-sdk/{end}" if call.request.path.endswith(f"/{end}") else f"ai-sdk{end}"
    return _stream(call.request, route, conversation, working[-1]) if working else HttpResponse(status=204)


def _history(call: Call) -> HttpResponseBase:
    """Return the UIMessages. A reply that is being written is left out, because its stream begins at its start."""
    conversation, route = call.conversation(), f"ai-sdk/{call.kwargs['conversation']}/messages"
    url_of = partial(history.file_url, call.request, route, conversation)
    messages: list[JSONObject] = []
    for message_id, exchange in history.with_message_ids(conversation.exchanges()).items():
        parts = [_file_part(file, url_of(file)) for file in exchange.files]
        messages.append({"id": message_id, "role": "user", "parts": [*parts, {"type": "text", "text": exchange.text}]})
        if (reply := exchange.reply).state != State.WORKING:
            parts = [{"type": "text", "text": words_of(reply), "state": "done"}, *map(_source, reply.sources)]
            parts += [_file_part(file, url_of(file)) for file in reply.files]
            metadata = details_of(conversation, exchange)
            messages.append(
                {"id": history.reply_id(exchange), "role": "assistant", "parts": parts, "metadata": metadata}
            )
    return json_response(messages)


def _stream(request: HttpRequest, route: str, conversation: Conversation, exchange: Exchange) -> HttpResponseBase:
    url_of = partial(history.file_url, request, route, conversation)
    # Before version 7 the SDK fails on a "reset-step", and no request says which version sent it.
    response = _Chunks(conversation, exchange, url_of, can_reset="reset-step" in request.GET).response(request)
    response["X-Vercel-AI-UI-Message-Stream"] = "v1"
    return response


class _Chunks(ReplyEncoder):
    last_frame = "data: [DONE]\n\n"

    def __init__(
        self, conversation: Conversation, exchange: Exchange, url_of: Callable[[File], str], *, can_reset: bool
    ) -> None:
        super().__init__(conversation, exchange)
        self._url_of, self._can_reset, self._part = url_of, can_reset, 0

    def begin(self) -> Events:
        metadata = self.details() | {"state": State.WORKING.value}
        yield {"type": "start", "messageId": history.reply_id(self.exchange), "messageMetadata": metadata}
        yield {"type": "start-step"}

    def change_status(self, old: str, new: str) -> Events:
        yield {"type": "data-status", "data": {"text": new}, "transient": True}

    def add(self, text: str) -> Events:
        if not self.text:
            self._part += 1
            yield self._of_text("text-start")
        yield self._of_text("text-delta") | {"delta": text}

    def withdraw(self) -> Events:
        yield self._of_text("text-end") | {"providerMetadata": {"chat": {"withdrawn": True}}}
        if self._can_reset:
            yield {"type": "reset-step"}
        else:
            yield from ({"type": "finish-step"}, {"type": "start-step"})

    def finish(self) -> Events:
        if self.text:
            yield self._of_text("text-end")
        yield from map(_source, self.exchange.reply.sources)
        for file in self.exchange.reply.files:
            # The SDK's chunk has no key for a name, and older releases refuse unknown keys. The metadata has it.
            yield {"type": "file", "mediaType": file.media_type, "url": self._url_of(file)}
        yield {"type": "finish-step"}
        yield {"type": "finish", "finishReason": "stop", "messageMetadata": self.details()}

    def fail(self, code: str, message: str) -> Events:
        if self.text:
            yield self._of_text("text-end")
        # The client reads nothing after the error.
        yield {"type": "message-metadata", "messageMetadata": self.details()}
        yield {"type": "error", "errorText": message}

    def _of_text(self, kind: str) -> JSONObject:
        return {"type": kind, "id": f"text-{self._part}"}


def _source(source: Citation) -> JSONObject:
    """Return a source as a chunk, which is also its form as a part of a message."""
    shared = {"sourceId": str(source.number), "title": source.title}
    if source.url:
        return {"type": "source-url", "url": source.url, **shared}
    return {"type": "source-document", "mediaType": "text/plain", **shared}


def _file_part(file: File, url: str) -> JSONObject:
    return {"type": "file", "mediaType": file.media_type, "filename": file.name, "url": url}


def _file_of(part: JSONObject) -> incoming.InlineFile | None:
    """Return the file of a part. Other parts, such as "data-…", are the front end's own."""
    return incoming.InlineFile(part.get("url"), part.get("filename")) if part["type"] == "file" else None


def _refuse(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    """Answer in plain text, because the SDK makes the whole body the message of its error."""
    headers = {"Content-Type": "text/plain; charset=utf-8", "X-Error-Code": refusal.code}
    return HttpResponse(clean(str(refusal.message)), status=refusal.status, headers=headers)


ROUTES = [
    Route("ai-sdk/", {"POST": _send}, refuse=_refuse),
    Route("ai-sdk/<str:conversation>/stream", {"GET": _resume}, refuse=_refuse),
    # Older releases of the SDK add a slash to the one that ends their `api`.
    Route("ai-sdk//<str:conversation>/stream", {"GET": _resume}, refuse=_refuse),
    Route("ai-sdk/<str:conversation>/messages", {"GET": _history}, refuse=_refuse),
]

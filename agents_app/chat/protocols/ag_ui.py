"""AG-UI. Each run begins with a snapshot of the server's history, which replaces the client's."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.translation import gettext as _

from ...core.jsonvalues import JSONObject
from ..conversations import Conversation
from ..handling import Call, Route
from ..types import Exchange, State
from . import history, incoming
from .encoding import Events, ReplyEncoder, details_of, frames, words_of
from .incoming import field

_PATH = "ag-ui/"


def _run(call: Call) -> HttpResponseBase:
    chat, body = call.open(), incoming.body_of(call.request)
    conversation, messages = chat.conversation(body.get("threadId")), incoming.messages_of(body.get("messages"))
    if not (isinstance(run_id := body.get("runId"), str) and len(run_id) <= 200):
        raise incoming.invalid(_('"runId" must be text of at most 200 characters.'))
    ids, exchanges = {"threadId": body["threadId"], "runId": run_id}, conversation.exchanges()
    if not (messages or exchanges):
        events = [{"type": "RUN_STARTED", **ids}, _snapshot([]), {"type": "RUN_FINISHED", **ids}]
        return HttpResponse(frames(events), content_type="text/event-stream")
    if not messages or messages[-1].get("id") in [history.reply_id(each) for each in exchanges]:
        exchange = exchanges[-1]  # The client has nothing new, and wants to catch up.
    else:
        message = incoming.last_message(messages, "content", _file_of)
        exchange = history.find(exchanges, message) or conversation.send(message.id, message.text, message.files())
        exchanges = conversation.exchanges()
    earlier = takewhile(lambda each: each.id != exchange.id, exchanges)
    before = list(_messages_before_reply(call.request, conversation, [*earlier, exchange]))
    return _Events(conversation, exchange, ids, before, is_current="protocolVersion" in body).response(call.request)


def _messages_before_reply(
    request: HttpRequest, conversation: Conversation, exchanges: list[Exchange]
) -> Iterator[JSONObject]:
    """Yield the messages of the exchanges, without the reply of the last."""
    for message_id, exchange in history.with_message_ids(exchanges).items():
        parts: list[JSONObject] = [{"type": "text", "text": exchange.text}]
        for file in exchange.files:
            url = history.file_url(request, _PATH, conversation, file)
            kind = "image" if file.media_type.startswith("image/") else "document"
            source = {"type": "url", "value": url, "mimeType": file.media_type}
            parts.append({"type": kind, "source": source, "metadata": {"filename": file.name}})
        yield {"id": message_id, "role": "user", "content": parts if exchange.files else exchange.text}
        if exchange is not exchanges[-1]:
            words, metadata = words_of(exchange.reply), details_of(conversation, exchange)
            yield {"id": history.reply_id(exchange), "role": "assistant", "content": words, "metadata": metadata}


def _snapshot(messages: list[JSONObject]) -> JSONObject:
    return {"type": "MESSAGES_SNAPSHOT", "messages": messages}


class _Events(ReplyEncoder):
    def __init__(
        self, conversation: Conversation, exchange: Exchange, ids: JSONObject, before: list[Any], *, is_current: bool
    ) -> None:
        """`is_current` is whether the client speaks version 1.0 or later."""
        super().__init__(conversation, exchange)
        self._ids, self._before, self._is_current = ids, before, is_current

    def begin(self) -> Events:
        yield {"type": "RUN_STARTED", **self._ids}
        yield _snapshot(self._before)

    def change_status(self, old: str, new: str) -> Events:
        if old:
            yield {"type": "STEP_FINISHED", "stepName": old}
        if new:
            yield {"type": "STEP_STARTED", "stepName": new}

    def add(self, text: str) -> Events:
        if not self.text:
            yield self._of_text("START") | {"role": "assistant"}
        yield self._of_text("CONTENT") | {"delta": text}

    def withdraw(self) -> Events:
        yield self._of_text("END")
        yield _snapshot(self._before)

    def finish(self) -> Events:
        if self.text:
            yield self._of_text("END") | {"metadata": self.details()}
        # A question is not an "interrupt", because the client would then refuse to send a plain message as its answer.
        finished: JSONObject = {"type": "RUN_FINISHED", **self._ids}
        if self.exchange.reply.state == State.STOPPED and self._is_current:
            yield finished | {"outcome": {"type": "cancelled"}}
        else:
            yield finished | {"result": self.details()}

    def fail(self, code: str, message: str) -> Events:
        if self.text:
            yield self._of_text("END")
        yield {"type": "RUN_ERROR", "code": code, "message": message}

    def _of_text(self, kind: str) -> JSONObject:
        return {"type": f"TEXT_MESSAGE_{kind}", "messageId": history.reply_id(self.exchange)}


def _file_of(part: JSONObject) -> incoming.InlineFile:
    if part["type"] == "binary":  # The form before version 1.0.
        return incoming.InlineFile(part.get("data") or part.get("url"), part.get("filename"))
    if part["type"] not in ("image", "document"):
        raise incoming.unknown_part()
    source = part.get("source")
    data = field(source, "value") if field(source, "type") in ("data", "url") else None
    return incoming.InlineFile(data, field(part.get("metadata"), "filename"))


ROUTES = [Route(_PATH, {"POST": _run})]

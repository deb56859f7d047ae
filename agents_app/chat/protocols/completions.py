"""OpenAI's Chat Completions, with each chat agent as a model."""

import time
from contextlib import suppress

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.utils.translation import gettext as _

from ... import access
from ...core.jsonvalues import JSONObject
from .. import wording
from ..conversations import Conversation
from ..handling import Call, Route, json_response
from ..types import Exchange, Reply, State
from ..wording import Refusal
from . import incoming, transcripts
from .encoding import NOT_READY, Events, ReplyEncoder, details_of, words_of
from .incoming import field

LONGEST_WAIT_SECONDS = 300
_FAILURE_STATUSES = {"failed": 500, "blocked": 400, "not_found": 404, "limit": 429, "not_ready": 504}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_WORTH_RETRYING = ("throttled", "conflict", "not_ready")


def _models(call: Call) -> HttpResponseBase:
    usable = []
    for name in access.chat_agents():
        with suppress(Refusal, PermissionDenied, Http404):
            usable.append(_as_model(call.open(name).agent))
    return json_response({"object": "list", "data": usable})


def _model(call: Call) -> HttpResponseBase:
    return json_response(_as_model(call.open(call.kwargs["model"]).agent))


def _as_model(agent: str) -> JSONObject:
    return {"id": agent, "object": "model", "created": 0, "owned_by": "site"}


def _complete(call: Call) -> HttpResponseBase:
    body, headers = incoming.body_of(call.request), call.request.headers
    if not isinstance(model := body.get("model"), str):
        raise incoming.invalid(_('"model" must be the name of an agent.'))
    chat, messages = call.open(model), incoming.messages_of(body.get("messages"))
    if not isinstance(is_streamed := body.get("stream"), bool | None):
        raise incoming.invalid(_('"stream" must be true or false.'))
    transcript = transcripts.Transcript(
        message=incoming.last_message(messages, "content", _file_of),
        earlier=messages[:-1],
        end_user=body.get("safety_identifier") or body.get("user"),
        idempotency_key=headers.get("Idempotency-Key", ""),
        is_retry=headers.get("X-Stainless-Retry-Count", "0") != "0",
    )
    conversation, exchange = transcripts.deliver(chat, transcript)
    if is_streamed:
        return _Chunks(conversation, exchange).response(call.request)
    return _whole(conversation, _awaited(conversation, exchange))


def _awaited(conversation: Conversation, exchange: Exchange) -> Exchange:
    """Wait in the request's thread, because the response's status depends on the outcome."""
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    for exchanges in conversation.watch(exchange.run).poll():
        if not (found := next((each for each in exchanges if each.id == exchange.id), None)):
            break
        if found.reply.state != State.WORKING:
            return found
        if time.monotonic() > deadline:
            raise _failure("not_ready", str(NOT_READY))
    raise wording.not_found()


def _whole(conversation: Conversation, exchange: Exchange) -> HttpResponseBase:
    if (reply := exchange.reply).state == State.FAILED:
        raise _failure(reply.error, reply.notice)
    message = {"role": "assistant", "content": words_of(reply), "refusal": None, "annotations": _annotations(reply, 0)}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    head = _head("chat.completion", conversation, exchange)
    return json_response(head | {"choices": [choice], "chat": details_of(conversation, exchange)})


class _Chunks(ReplyEncoder):
    last_frame = "data: [DONE]\n\n"

    def __init__(self, conversation: Conversation, exchange: Exchange) -> None:
        super().__init__(conversation, exchange)
        self._head = _head("chat.completion.chunk", conversation, exchange)
        self._withdrawn_characters = 0

    def begin(self) -> Events:
        yield self._chunk({"role": "assistant", "content": ""}) | {"chat": self.details() | {"state": "working"}}

    def change_status(self, old: str, new: str) -> Events:
        return ()

    def add(self, text: str) -> Events:
        yield self._chunk({"content": text})

    def withdraw(self) -> Events:
        self._withdrawn_characters += len(self.text) + 2
        yield self._chunk({"content": "\n\n"})

    def finish(self) -> Events:
        if annotations := _annotations(self.exchange.reply, self._withdrawn_characters):
            yield self._chunk({"annotations": annotations})
        yield self._chunk({}, "stop") | {"chat": self.details()}

    def fail(self, code: str, message: str) -> Events:
        yield _error(_failure(code, message))

    def _chunk(self, delta: JSONObject, finish_reason: str | None = None) -> JSONObject:
        return self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _head(kind: str, conversation: Conversation, exchange: Exchange) -> JSONObject:
    agent = conversation.chat.agent
    return {"id": f"chatcmpl-{exchange.id.hex}", "object": kind, "created": int(time.time()), "model": agent}


def _annotations(reply: Reply, offset: int) -> list[JSONObject]:
    """Return a citation for each source with a link. It spans the first [number], or is empty if there is none."""
    text, found = words_of(reply), []
    for source in reply.sources:
        before, mark, _after = text.partition(f"[{source.number}]")
        span = {"start_index": offset + len(before), "end_index": offset + len(before + mark)}
        if source.url:
            found.append({"type": "url_citation", "url_citation": {"url": source.url, "title": source.title, **span}})
    return found


def _file_of(part: JSONObject) -> incoming.InlineFile:
    if part["type"] == "image_url":
        return incoming.InlineFile(field(part.get("image_url"), "url"))
    if part["type"] == "file":
        return incoming.InlineFile(field(part.get("file"), "file_data"), field(part.get("file"), "filename"))
    raise incoming.unknown_part()


def _failure(code: str, message: str) -> Refusal:
    return Refusal(_FAILURE_STATUSES[code], code, message)


def _error(refusal: Refusal) -> JSONObject:
    kind = "server_error" if refusal.status >= 500 else _ERROR_TYPES.get(refusal.status, "invalid_request_error")
    return {"error": {"message": str(refusal.message), "type": kind, "param": None, "code": refusal.code}}


def _refuse(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    response = json_response(_error(refusal), refusal.status)
    # Unless told otherwise, OpenAI's SDKs repeat every request that gets a 409, a 429 or a 5xx.
    response["X-Should-Retry"] = "true" if refusal.code in _WORTH_RETRYING else "false"
    return response


ROUTES = [
    Route("openai/v1/models", {"GET": _models}, refuse=_refuse),
    Route("openai/v1/models/<str:model>", {"GET": _model}, refuse=_refuse),
    Route("openai/v1/chat/completions", {"POST": _complete}, refuse=_refuse),
]

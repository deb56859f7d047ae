"""The JSON routes that the widget calls. Each answer holds whole exchanges, so the widget needs no cursor."""

from typing import Any
from uuid import UUID

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponseBase
from django.middleware.csrf import get_token
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _
from rest_framework.exceptions import NotFound

from ...api import files
from ...core.jsonvalues import JSONObject, dumps
from ...display import markup
from .. import following, wording
from ..conversations import Chat, Conversation
from ..handling import Call, Route, json_response
from ..types import Exchange, State

# Streams end after this long, so that the widget reconnects and its session is checked again.
_LONGEST_STREAM_SECONDS = 120


def _list(call: Call) -> HttpResponseBase:
    """The widget calls it first, so it also begins a visitor's session and gives out the CSRF token."""
    chat = call.open()
    found = [{**vars(each), "updated_at": each.updated_at.isoformat()} for each in chat.recent()]
    customer = {"owner": _owner(chat), "is_visitor": chat.customer.user is None}
    return json_response({"conversations": found, "csrf_token": get_token(call.request), **customer})


def _owner(chat: Chat) -> str:
    """Return an opaque name for the customer, by which the widget notices that someone else has logged in."""
    return salted_hmac("agents_app.chat.owner", chat.customer.key, algorithm="sha256").hexdigest()[:32]


def _read(call: Call) -> HttpResponseBase:
    conversation = call.conversation()
    watch = conversation.watch(_uuid(run) if (run := call.request.GET.get("from")) else None)
    # Under WSGI an open stream would occupy a thread, so the widget gets JSON and polls.
    if call.request.GET.get("stream") and isinstance(call.request, ASGIRequest):
        return following.stream(call.request, watch, _Changes(conversation), seconds=_LONGEST_STREAM_SECONDS)
    return json_response(_shown(conversation, watch.read()))


def _send(call: Call) -> HttpResponseBase:
    conversation, request = call.conversation(), call.request
    body: Any
    if request.content_type == "multipart/form-data":
        # A browser sends each line break of a form as two characters.
        body = {**request.POST.dict(), "text": request.POST.get("text", "").replace("\r\n", "\n")}
    else:
        body = call.json()
    # A message can wait in the browser for a long time. It must not be sent as whoever is logged in by then.
    if body.get("owner") not in (None, _owner(conversation.chat)):
        raise wording.Refusal(409, "session_changed", _("Your session has changed. Please send your message again."))
    sent = conversation.send(body.get("id"), body.get("text", ""), request.FILES.getlist("files"))
    return json_response(_shown(conversation, [sent]))


def _stop(call: Call) -> HttpResponseBase:
    (conversation := call.conversation()).stop()
    return json_response(_shown(conversation, conversation.exchanges()))


def _retry(call: Call) -> HttpResponseBase:
    conversation = call.conversation()
    return json_response(_shown(conversation, [conversation.retry()]))


def _rate(call: Call) -> HttpResponseBase:
    conversation, body = call.conversation(), call.json()
    conversation.rate(_uuid(body.get("run")), body.get("score"), body.get("note", ""))
    return json_response({})


def _file(call: Call) -> HttpResponseBase:
    try:
        return files.response(call.conversation().attachment(call.kwargs["file"]), resized="small" in call.request.GET)
    except NotFound:
        raise wording.not_found() from None


class _Changes:
    """Sends the exchanges that differ from the last frame's, until none is still to come."""

    def __init__(self, conversation: Conversation) -> None:
        self.is_done = False
        self._conversation = conversation
        self._sent: set[Exchange] | None = None

    def write(self, exchanges: list[Exchange]) -> str:
        changed = [each for each in exchanges if each not in (self._sent or ())]
        is_first, self._sent = self._sent is None, set(exchanges)
        self.is_done = not any(each.reply.state in (State.WORKING, State.WAITING) for each in exchanges)
        return f"data: {dumps(_shown(self._conversation, changed))}\n\n" if changed or is_first else ""

    def cut_short(self) -> str:
        return ""


def _shown(conversation: Conversation, exchanges: list[Exchange]) -> JSONObject:
    return {"id": conversation.id, "exchanges": [_exchange(each) for each in exchanges]}


def _exchange(exchange: Exchange) -> JSONObject:
    reply = exchange.reply
    return {
        "id": str(exchange.id),
        "message_id": exchange.message_id,
        "run": str(exchange.run),
        "text": exchange.text,
        "files": [each.to_dict() for each in exchange.files],
        "reply": {
            **vars(reply),
            "html": markup.markdown(reply.text),
            "sources": [vars(each) for each in reply.sources],
            "files": [each.to_dict() for each in reply.files],
        },
    }


def _uuid(value: Any) -> UUID:
    try:
        return UUID(str(value))
    except ValueError:
        raise wording.Refusal(400, "invalid", _("That is not the id of a run.")) from None


_ONE = "conversations/<str:conversation>/"
ROUTES = [
    Route("conversations/", {"GET": _list}, is_from_page=True),
    Route(_ONE, {"GET": _read}, is_from_page=True),
    Route(_ONE + "messages/", {"POST": _send}, is_from_page=True),
    Route(_ONE + "stop/", {"POST": _stop}, is_from_page=True),
    Route(_ONE + "retry/", {"POST": _retry}, is_from_page=True),
    Route(_ONE + "feedback/", {"POST": _rate}, is_from_page=True),
    Route(_ONE + "files/<uuid:file>/", {"GET": _file}, is_from_page=True),
]

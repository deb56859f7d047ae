"""The ids under which a front end holds a conversation's messages, for the protocols that have threads."""

from django.http import HttpRequest
from django.utils.encoding import escape_uri_path

from ..conversations import Conversation
from ..types import Exchange, File
from .incoming import Message


def with_message_ids(exchanges: list[Exchange]) -> dict[str, Exchange]:
    """Return the exchanges by the id of the customer's message: the client's own, unless it used that before."""
    found: dict[str, Exchange] = {}
    for each in exchanges:
        found[str(each.id) if each.message_id in found else each.message_id] = each
    return found


def reply_id(exchange: Exchange) -> str:
    return f"reply-{exchange.id}"


def find(exchanges: list[Exchange], message: Message) -> Exchange | None:
    """Return the exchange of a message that the client got from the history. An edited message is a new one.

    `Conversation.send` also knows a repeated message, but not in this form, where its files are links.
    """
    known = with_message_ids(exchanges).get(message.id) if isinstance(message.id, str) else None
    return known if known and message.text in ("", known.text) else None


def file_url(request: HttpRequest, route: str, conversation: Conversation, file: File) -> str:
    """Return the path of the widget's route for the file. `route` is where the request's path leaves the chat's."""
    base = escape_uri_path(request.path.removesuffix(route))
    return f"{base}conversations/{conversation.id}/files/{file.id}/"

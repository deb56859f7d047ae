"""Reads a client's request. Of the whole history that it holds, only the customer's last message is taken."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from django.core.exceptions import RequestDataTooBig
from django.core.files.base import ContentFile
from django.http import HttpRequest
from django.utils.translation import gettext as _

from ...core import jsonvalues
from ...core.files.kinds import plain_name
from ...core.jsonvalues import JSONObject
from ...limits import MAX_UPLOAD_BYTES
from ..wording import Refusal

_MAX_JSON_VALUES = 500_000
_DATA_URL = re.compile(r"\Adata:[^,]{0,500};base64,")


@dataclass(frozen=True)
class InlineFile:
    data: Any
    """Base64, alone or in a data URL."""
    name: Any = ""

    def decoded(self) -> ContentFile:  # type: ignore[type-arg]
        """Return the content. Any other URL is refused, because the server must not fetch what a customer names."""
        try:
            if not (isinstance(self.data, str) and self.data):
                raise ValueError
            data = _DATA_URL.sub("", self.data).replace("\r", "").replace("\n", "")
            content = base64.b64decode(data, validate=True)
        except ValueError:
            message = _("A file must be in the message itself, as base64 or a base64 data URL. Links are not fetched.")
            raise Refusal(400, "invalid_file", message) from None
        return ContentFile(content, name=plain_name(self.name))


@dataclass(frozen=True, kw_only=True)
class Message:
    id: Any
    text: str
    inline: list[InlineFile]

    def files(self) -> list[Any]:
        return [each.decoded() for each in self.inline]


def body_of(request: HttpRequest) -> JSONObject:
    """Read the JSON under the limit for uploads, as clients send each earlier file again with every message.

    `request.body` would apply DATA_UPLOAD_MAX_MEMORY_SIZE, and one photo would then end a conversation.
    """
    raw = request.read(MAX_UPLOAD_BYTES + 1)
    # A file is one long string. As many bytes of tiny values would take over a gigabyte once parsed.
    if len(raw) > MAX_UPLOAD_BYTES or sum(map(raw.count, (b",", b"[", b"{"))) > _MAX_JSON_VALUES:
        raise RequestDataTooBig
    try:
        body = jsonvalues.loads(raw.decode("utf-8-sig"))
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise invalid(_("The body must be a JSON object."))
    return body


def messages_of(value: Any) -> list[JSONObject]:
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        raise invalid(_('"messages" must be a list of objects.'))
    return value


def last_message(messages: list[JSONObject], key: str, file_of: Callable[[JSONObject], InlineFile | None]) -> Message:
    """Return the last message, which must be the user's. `key` names its content, and `file_of` reads other parts."""
    if not messages or messages[-1].get("role") != "user":
        raise invalid(_('The last message must have the role "user". Tool results and approvals are not accepted.'))
    content = messages[-1].get(key)
    parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not (isinstance(parts, list) and all(map(_is_part, parts))):
        raise invalid(
            _('A message\'s "%(key)s" must be text, or a list of parts that each have a type.') % {"key": key}
        )
    files = [file for part in parts if part["type"] != "text" and (file := file_of(part))]
    return Message(id=messages[-1].get("id", uuid4().hex), text=text_of(parts), inline=files)


def text_of(content: Any) -> str:
    """Return the words of any message's content, and ignore the rest."""
    if isinstance(content, list):
        content = "\n\n".join(part["text"] for part in content if _is_part(part) and part["type"] == "text")
    return content.strip() if isinstance(content, str) else ""


def field(value: Any, key: str) -> Any:
    """Return a key of something that should be an object, or None."""
    return value.get(key) if isinstance(value, dict) else None


def invalid(message: str) -> Refusal:
    return Refusal(400, "invalid", message)


def unknown_part() -> Refusal:
    return invalid(_("A message may hold only text, images and files."))


def _is_part(part: Any) -> bool:
    kind = field(part, "type")
    return isinstance(part.get("text"), str) if kind == "text" else isinstance(kind, str)

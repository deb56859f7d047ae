"""What a chat's route is, and what its handlers are given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.translation import gettext as _

from ..core import jsonvalues
from ..core.jsonvalues import JSONObject
from ..limits import MAX_BODY_BYTES
from .conversations import Chat, Conversation
from .wording import Refusal


class _Opener(Protocol):
    def __call__(self, agent: str | None = None) -> Chat: ...


@dataclass(frozen=True, kw_only=True)
class Call:
    request: HttpRequest
    kwargs: Mapping[str, Any]
    open: _Opener
    """Checks that the customer may chat with the agent, and asks the host's hooks."""

    def conversation(self) -> Conversation:
        """Return the conversation that the URL names."""
        return self.open().conversation(self.kwargs["conversation"])

    def json(self) -> JSONObject:
        if int(self.request.META.get("CONTENT_LENGTH") or 0) > MAX_BODY_BYTES:
            raise RequestDataTooBig
        try:
            is_form = self.request.content_type == "multipart/form-data"
            body = None if is_form else jsonvalues.loads(self.request.body.decode("utf-8-sig"))
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise Refusal(400, "invalid", _("The body must be a JSON object."))
        return body


def json_response(data: Any, status: int = 200) -> HttpResponse:
    return HttpResponse(jsonvalues.clean(jsonvalues.dumps(data)), content_type="application/json", status=status)


def refuse_as_json(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    return json_response({"error": {"code": refusal.code, "message": str(refusal.message)}}, refusal.status)


@dataclass(frozen=True)
class Route:
    path: str
    handlers: Mapping[str, Callable[[Call], HttpResponseBase]]
    """By HTTP method."""
    is_from_page: bool = False
    """Whether our own page calls it."""
    refuse: Callable[[HttpRequest, Refusal], HttpResponse] = refuse_as_json

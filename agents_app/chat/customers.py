"""Who is chatting: a user, by token or by session, or a visitor, who is known only by their session."""

import secrets
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _
from rest_framework import authentication, exceptions

from .. import conf, limits
from ..api.authenticating import TokenHeader, host_has_read_header
from ..models.runs import VISITOR
from .wording import Refusal

_SESSION_KEY = "agents_app.visitor"


@dataclass(frozen=True, kw_only=True)
class Customer:
    key: str
    """What `Run.customer` holds."""
    user: Any
    address: str

    def count_message(self) -> None:
        """Count something that costs money. A visitor can drop their session, so their address is counted too."""
        config = conf.config()
        self._count(f"chat:{self.key}", config.chat_messages_per_minute)
        if self.user is None:
            self._count(f"chat-address:{self.address}", config.chat_messages_per_address)

    def count_write(self) -> None:
        """Count something that is free, such as a rating."""
        self._count(f"chat-writes:{self.key}", 10 * conf.config().chat_messages_per_minute)

    def _count(self, key: str, limit: int) -> None:
        if wait := limits.wait_after_counting(key, limit):
            raise Refusal(429, "throttled", _("You are sending too quickly. Please wait a minute."), wait)


def authenticate(request: HttpRequest, *, is_from_page: bool) -> None:
    """Log in the request's token. Without one, a request that changes anything must pass the CSRF check."""
    words = request.headers.get("Authorization", "").split()
    if words and words[0].lower() in ("token", "bearer"):
        try:
            request.user = TokenHeader().read(words)[0]
            return
        except exceptions.AuthenticationFailed as error:
            # A login proxy adds its own bearer token to the requests of our page.
            if words[0].lower() == "token" or not (is_from_page or host_has_read_header(request)):
                raise Refusal(401, "authentication_failed", str(error.detail)) from None
    try:
        authentication.SessionAuthentication().enforce_csrf(request)  # type: ignore[arg-type]
    except exceptions.PermissionDenied:
        message = _("The CSRF check failed. Reload the page, or send the header X-CSRFToken.")
        raise Refusal(403, "csrf_failed", message) from None


def identify(request: HttpRequest, address: str) -> Customer:
    if request.user.is_authenticated:
        return Customer(key=f"user:{request.user.pk}", user=request.user, address=address)
    # Not the session's own key, which is a credential, and which staff would then see.
    visitor = request.session.setdefault(_SESSION_KEY, secrets.token_hex(16))
    return Customer(key=VISITOR + visitor, user=None, address=address)

"""Reads the Authorization header. One that is not understood is refused, and never acts as the logged-in user."""

from typing import Any

from django.apps import apps
from django.contrib.auth import SESSION_KEY
from django.http import HttpRequest
from rest_framework import authentication, exceptions

_WORDS = ("token", "bearer")  # Most MCP clients can send only "Bearer".


class TokenHeader(authentication.TokenAuthentication):
    def authenticate(self, request: Any) -> Any:
        words = request.headers.get("Authorization", "").split()
        if not words:
            return None
        try:
            return self.read(words)
        except exceptions.AuthenticationFailed:
            if words[0].lower() != "token" and _is_for_the_host(request):
                return None
            raise

    def read(self, words: list[str]) -> Any:
        if not apps.is_installed("rest_framework.authtoken"):
            raise exceptions.AuthenticationFailed(
                'This site takes no tokens: "rest_framework.authtoken" is not installed.'
            )
        if len(words) != 2 or words[0].lower() not in _WORDS or not (words[1].isascii() and words[1].isprintable()):
            raise exceptions.AuthenticationFailed(
                'The Authorization header is not understood. Write "Token" or "Bearer", a space, and then the token.'
            )
        return self.authenticate_credentials(words[1])


def _is_for_the_host(request: Any) -> bool:
    """Whether the host's own middleware has read the header, or a proxy added it to a request of one of our pages."""
    http, view = request._request, request.parser_context["view"]
    return host_has_read_header(http) or (_has_user(http) and view.action in view.loaded_by_pages)


def host_has_read_header(request: HttpRequest) -> bool:
    return _has_user(request) and SESSION_KEY not in getattr(request, "session", ())


def _has_user(request: HttpRequest) -> bool:
    return getattr(getattr(request, "user", None), "is_authenticated", False)

"""The HTML that puts the widget in a page."""

import json
import logging
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.http.request import HttpHeaders
from django.shortcuts import resolve_url
from django.template.loader import render_to_string
from django.urls import NoReverseMatch, reverse
from django.utils.translation import get_language

from ... import access
from ..conversations import MAX_CHARACTERS, MAX_FILE_BYTES, MAX_FILES
from ..view import claimed_agents
from . import words

logger = logging.getLogger(__name__)


def widget(
    request: HttpRequest | None, agent: str, *, url: str, title: str, greeting: str | None, layout: str, theme: str
) -> str:
    """Return the widget, or nothing for someone who may not chat. It holds nothing of theirs, so it can be cached."""
    if layout not in ("launcher", "inline", "page"):
        raise ImproperlyConfigured(f'agent_chat "{agent}": layout is "launcher", "inline" or "page", not "{layout}".')
    if theme not in ("", "light", "dark"):
        raise ImproperlyConfigured(f'agent_chat "{agent}": theme is "light" or "dark", not "{theme}".')
    if not (audience := access.chat_audience(agent)):
        logger.warning('agent_chat shows nothing: no agent "%s" has `chat` set to "users" or "public".', agent)
        return ""
    url = _checked_url(request, agent, url)
    if not _may_chat(request, agent, audience):
        return ""
    strings = words.translated()
    config = {
        "url": url,
        "loginUrl": _login_url(),
        "csrfHeader": HttpHeaders.parse_header_name(settings.CSRF_HEADER_NAME),
        "limits": {"characters": MAX_CHARACTERS, "files": MAX_FILES, "fileBytes": MAX_FILE_BYTES},
        "words": strings,
    }
    context = {
        "config": json.dumps(config, ensure_ascii=False),
        "words": strings,
        "title": title or strings["title"],
        "greeting": strings["greeting"] if greeting is None else greeting,
        "layout": layout,
        "theme": theme,
        "language": (get_language() or settings.LANGUAGE_CODE).partition("@")[0],
        "nonce": nonce_of(request),
    }
    # Without the request, because the host's context processors might read the session.
    return render_to_string("agents_app/chat/widget.html", context)


def nonce_of(request: HttpRequest | None) -> str:
    """Return the nonce of django-csp, or of Django's own middleware. Both are lazy, and false until they are read."""
    found: list[Any] = [getattr(request, name, None) for name in ("csp_nonce", "_csp_nonce")]
    return next((str(each) for each in found if each is not None), "")


def _may_chat(request: HttpRequest | None, agent: str, audience: str) -> bool:
    # Reading the user makes the host's page vary by cookie, so do not if anyone may chat.
    if access.can_chat(AnonymousUser(), agent, audience):
        return True
    if request is None or not hasattr(request, "user"):
        logger.warning('agent_chat shows nothing: "%s" needs a login, and the template has no request.user.', agent)
        return False
    return access.can_chat(request.user, agent, audience)


def _checked_url(request: HttpRequest | None, agent: str, url: str) -> str:
    if url:
        if not url.startswith("/") or url.startswith("//") or "?" in url or "#" in url:
            raise ImproperlyConfigured(
                f'agent_chat "{agent}": url must be a path on this site, such as "/help/chat/", and not "{url}".'
            )
        return url.removesuffix("/") + "/"
    if agent in claimed_agents(request):
        raise ImproperlyConfigured(
            f'agent_chat "{agent}": a subclass of ChatView serves this agent. Say where it is mounted, with url="/…/".'
        )
    try:
        return reverse("agents_app:chat", kwargs={"agent": agent})
    except NoReverseMatch:
        raise ImproperlyConfigured(
            f'agent_chat "{agent}": the chat has no route. Include "agents_app.urls", or give the url of a ChatView.'
        ) from None


def _login_url() -> str:
    with suppress(NoReverseMatch):
        return resolve_url(settings.LOGIN_URL)
    return ""

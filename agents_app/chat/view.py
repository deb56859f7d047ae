"""`ChatView`, which every chat route passes through. It finds the customer, asks the host, and words each refusal."""

import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import lru_cache, wraps
from typing import Any, ClassVar

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import ImproperlyConfigured, PermissionDenied, RequestDataTooBig, SuspiciousOperation
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponseBase
from django.http.multipartparser import MultiPartParserError
from django.urls import URLPattern, URLResolver, get_resolver, include, path
from django.utils.cache import patch_cache_control
from django.utils.translation import gettext as _
from django.views import View
from django.views.decorators.csrf import csrf_exempt

from .. import access, checks, conf, logs
from ..core.errors import AgentsError, ConfigurationError
from ..limits import MAX_UPLOAD_BYTES
from ..models import Run
from ..runtime.state import account_keys
from ..runtime.tracing import identity
from . import customers, routes, wording
from .conversations import Chat
from .handling import Call, Route
from .wording import Refusal

logger = logging.getLogger(__name__)


class ChatView(View):
    """Subclass it to choose the account, the context and the object of a chat, and mount it with `urls()`."""

    agent = ""
    """The agent's name. An agent that a mounted subclass names is served by that subclass alone."""
    shows_drafts: ClassVar[bool] = True
    """If false, a customer gets each answer only once it is whole."""
    route: Route | None = None

    def get_account(self) -> Any:
        """Return the key of the account that pays. This and the next two may raise Http404 or PermissionDenied."""
        return account_keys.of_user(self.request.user, spare_staff=True)

    def get_context(self) -> Mapping[str, Any] | None:
        """Return the values that the next turn's instructions and tools get."""
        return None

    def get_about(self) -> Any:
        """Return the model instance that the conversations are about."""
        return None

    def get_address(self) -> str:
        """Return the address by which visitors are rate limited. Behind a proxy, read the header that it sets."""
        return str(self.request.META.get("REMOTE_ADDR", ""))

    @classmethod
    def urls(cls, name: str | None = None) -> list[URLPattern]:
        """Return the chat's routes, for `include`. `name` is the URL name of its page."""
        own = [*routes.OF_A_CHAT, *(routes.OF_OPENAI if cls.agent else ())]
        return [path(route.path, cls.as_view(route=route), name=None if route.path else name) for route in own]

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Callable[..., HttpResponseBase]:
        if not (route := initkwargs.get("route")):
            raise ImproperlyConfigured(f'A chat has several routes. Write path("…/", include({cls.__name__}.urls())).')
        view = super().as_view(**initkwargs)

        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            try:
                if int(request.META.get("CONTENT_LENGTH") or 0) > MAX_UPLOAD_BYTES:
                    raise RequestDataTooBig
                customers.authenticate(request, is_from_page=route.is_from_page)
                response = view(request, *args, **kwargs)
            except Exception as error:
                response = route.refuse(request, refusal := _refusal_of(error))
                if refusal.retry_after:
                    response["Retry-After"] = refusal.retry_after
                if refusal.status == 405:
                    response["Allow"] = ", ".join(route.handlers)
            patch_cache_control(response, private=True, no_store=True)
            return response

        # `authenticate` makes the CSRF check. A run must be committed before its reply can be awaited.
        return csrf_exempt(login_not_required(transaction.non_atomic_requests(guarded)))

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        handlers = self.route.handlers if self.route else {}
        if not (handler := handlers.get("GET" if request.method == "HEAD" else request.method or "")):
            raise Refusal(
                405, "method_not_allowed", _("This route takes %(methods)s.") % {"methods": ", ".join(handlers)}
            )
        # A visitor may not choose the trace, or they could fill another's, force sampling or avoid it.
        with identity.joining(request) if request.user.is_authenticated else nullcontext():
            return handler(Call(request=request, kwargs=kwargs, open=self._open))

    def _open(self, agent: str | None = None) -> Chat:
        """Return the customer's chat with the agent, or refuse. By default the class or the URL names the agent."""
        own = type(self).agent
        agent = (own or self.kwargs.get("agent", "")) if agent is None else agent
        if (agent != own if own else agent in claimed_agents(self.request)) or not (
            audience := access.chat_audience(agent)
        ):
            raise wording.not_found()
        user = self.request.user
        if not access.can_chat(user, agent, audience):
            if user.is_authenticated:
                raise PermissionDenied
            raise Refusal(401, "not_authenticated", _("Please log in to chat."))
        self.agent = agent
        account = self.get_account()
        return Chat(
            agent=agent,
            account="" if account is None else account_keys.read(account),
            about=self.get_about(),
            context=self.get_context(),
            shows_drafts=self.shows_drafts,
            customer=customers.identify(self.request, self.get_address()),
        )


def site_urls() -> list[URLResolver]:
    """Return `/chat/` and `/openai/v1/`, served by the class that `CHAT_VIEW` names."""
    try:
        view: type[ChatView] = checks.chat_view()
    except ConfigurationError as error:
        # Raising here would take the host's other pages down, and hide the system check behind a traceback.
        logger.error("The chat is not served. %s", error.message)
        return []
    of_openai = [path(route.path, view.as_view(route=route)) for route in routes.OF_OPENAI]
    return [path("chat/<slug:agent>/", include(view.urls("chat"))), path("", include(of_openai))]


def claimed_agents(request: HttpRequest | None) -> set[str]:
    """Return the agents that mounted subclasses name. The site's own routes would bypass what those choose."""
    return _named_under(get_resolver(getattr(request, "urlconf", None)))


@lru_cache(maxsize=256)
def _named_under(pattern: URLPattern | URLResolver) -> set[str]:
    if isinstance(pattern, URLResolver):
        return {agent for each in pattern.url_patterns for agent in _named_under.__wrapped__(each)}
    view: Any = getattr(pattern.callback, "view_class", object)
    return {view.agent} if issubclass(view, ChatView) and view.agent else set()


def _refusal_of(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case Http404() | Run.DoesNotExist():
            return wording.not_found()
        case PermissionDenied():
            return Refusal(403, "permission_denied", _("You cannot use this chat."))
        case RequestDataTooBig():
            return Refusal(413, "too_large", _("The request is too large."))
        case SuspiciousOperation() | MultiPartParserError():
            return Refusal(400, "invalid", _("The request could not be read."))
        case AgentsError():
            return wording.refusal_of(error)
    # Answer here, because with DEBUG Django's page would show the exception and the agent's instructions.
    logger.error("A chat request failed.", exc_info=logs.masked(error, conf.secrets().redact))
    return Refusal(500, "failed", wording.FAILURES["failed"])

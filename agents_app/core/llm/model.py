"""The base of every model: fit the request, send it, correct it if need be, and price the reply."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject
from . import corrections, refusals, reply_limits
from .fitting.tools import with_real_names
from .formats import chat, meter, watching
from .normalizer import Fitted, normalize
from .options import SAMPLING, check_options
from .prices import cost_of
from .profiles import Profile, builtin_profile
from .providers import Provider
from .types import CHAT, RESPONSES, ModelError, OnText, Reply, Request

DEFAULT_TIMEOUT = 600.0
_MOST_CORRECTIONS = 10


class Model(ABC):
    """A model on one provider. Subclass it and write `send` to reach a provider of your own."""

    endpoints: ClassVar[tuple[str, ...]] = (CHAT,)

    def __init__(self, model_id: str, *, provider: Provider | None = None, **options: Any) -> None:
        if not model_id:
            raise ConfigurationError(f"{type(self).__name__} needs the name of a model.")
        self.model_id = model_id
        self.provider = provider or Provider(name="custom")
        self.options = {**self.provider.options, **check_options(options)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.provider.name}:{self.model_id}>"

    @property
    def profile(self) -> Profile:
        profile = builtin_profile(self.provider.name, self.provider.vendor, self.model_id)
        if profile.tools_need_responses and profile.vendor == "compatible" and RESPONSES not in self.endpoints:
            return replace(profile, tools_need_responses=False)  # A class with its own `send` may use any format.
        return profile

    def named(self, model_id: str) -> Self:
        """Return a copy that uses another model of the same provider."""
        other = copy(self)
        other.model_id = model_id
        return other

    def check(self) -> None:
        """Raise ConfigurationError if no request could succeed."""
        self.provider.check()

    def warm_up(self) -> None:  # noqa: B027
        """Do the slow set-up of a first request, such as imports, without sending anything and without raising."""

    def fit(self, request: Request, *, profile: Profile | None = None, routing: bool = True) -> Fitted:
        request = replace(request, options={**self.options, **request.options})
        return normalize(request, profile or self.profile, self.endpoints, routing=routing)

    def generate(
        self, request: Request, *, profile: Profile | None = None, routing: bool = True, on_text: OnText | None = None
    ) -> Reply:
        """Send the request and return the reply, or raise ModelError. Waiting and retrying is up to the caller."""
        profile = profile or self.profile
        for left in reversed(range(_MOST_CORRECTIONS + 1)):
            fitted = _without_refused_options(self.fit(request, profile=profile, routing=routing), request)
            try:
                # A subclass that keeps the text from its caller's watchers keeps the rest from them too.
                with meter.request(profile), watching.watched_by(watching.current() if on_text else None):
                    reply = reply_limits.checked(meter.note(self.send(fitted, reply_limits.counting(on_text))))
                break
            except ModelError as error:
                may_route = routing and RESPONSES in self.endpoints and "endpoint" not in fitted.request.options
                correction = refusals.correction_for(error, fitted, may_route=may_route)
                if not left or correction is None or corrections.has(request, correction.subject):
                    raise
                request = corrections.added(request, (correction,))
        reply = with_real_names(reply, fitted.renamings)
        decisions = (*fitted.decisions, *request.corrections)
        # If the provider reports no usage, do not price the reply at zero.
        cost = cost_of(reply.usage, profile) if reply.usage.tokens else reply.usage.cost
        return replace(reply, usage=replace(reply.usage, cost=cost), issuer=fitted.issuer, decisions=decisions)

    def write(self, fitted: Fitted) -> JSONObject:
        """Return the request body that `send` would send, for display. The default is Chat Completions."""
        return chat.write(fitted, self.model_id, self.provider.vendor)

    @abstractmethod
    def send(self, fitted: Fitted, on_text: OnText) -> Reply:
        """Send a request that already fits this model, passing its text to `on_text` as it arrives."""


def timeout_of(options: JSONObject) -> float:
    return float(options.get("timeout") or DEFAULT_TIMEOUT)


def _without_refused_options(fitted: Fitted, request: Request) -> Fitted:
    """Drop the refused sampling options that a subclass's `fit` has put back."""
    refused = {each.subject for each in request.corrections if each.subject in SAMPLING}
    if refused.isdisjoint(fitted.request.options):
        return fitted
    options = {key: value for key, value in fitted.request.options.items() if key not in refused}
    return replace(fitted, request=replace(fitted.request, options=options))

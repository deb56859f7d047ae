"""Models that are reached through their vendor's own SDK."""

from abc import abstractmethod
from contextlib import suppress
from typing import Any, ClassVar

from ..jsonvalues import JSONObject
from .clouds.routes import body_on, path_on, profile_on
from .formats import chat, encoding, messages, responses
from .gateway import LiteLLMModel
from .model import Model, timeout_of
from .normalizer import Fitted
from .profiles import Profile
from .providers import Provider
from .transport import SDK, WireFormat, client_for, direct_provider, exchange
from .types import CHAT, MESSAGES, RESPONSES, OnText, Reply

_FORMATS: dict[str, WireFormat] = {CHAT: chat, RESPONSES: responses, MESSAGES: messages}


class _SDKModel(Model):
    sdk: ClassVar[SDK]

    def __init__(
        self,
        model_id: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        headers: dict[str, str] | None = None,
        provider: Provider | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            model_id, provider=provider or direct_provider(self.sdk, api_key, base_url, headers), **options
        )

    @property
    def profile(self) -> Profile:
        profile = super().profile
        return profile_on(self.provider.cloud, profile) if self.provider.cloud else profile

    def warm_up(self) -> None:
        with suppress(Exception):  # `generate` reports what is wrong.
            client_for(self.sdk, self.provider)
            self.provider.check()  # It imports the cloud's library.

    def send(self, fitted: Fitted, on_text: OnText) -> Reply:
        timeout = timeout_of(fitted.request.options)
        wire = _FORMATS[fitted.endpoint]
        path = wire.PATH
        if cloud := self.provider.cloud:
            path = path_on(cloud, self.provider.vendor, self.model_id, path, fitted.request.options.get("stream", True))
        # A subclass's own `write` may read or change any message, so it gets them all as plain values.
        is_built_in = getattr(self.write, "__func__", None) is _WRITE
        body = self._for_host(self._format_body(fitted, encoding.current())) if is_built_in else self.write(fitted)
        return exchange(self.sdk, self.provider, wire, path, body, timeout, on_text)

    def write(self, fitted: Fitted) -> JSONObject:
        return self._for_host(self._format_body(fitted, None))

    @abstractmethod
    def _format_body(self, fitted: Fitted, sent: encoding.SentHistory | None) -> JSONObject: ...

    def _for_host(self, body: JSONObject) -> JSONObject:
        return body_on(self.provider.cloud, self.provider.vendor, body) if self.provider.cloud else body


_WRITE = _SDKModel.write


class OpenAIModel(_SDKModel):
    """OpenAI, or any provider that is compatible with it."""

    sdk = "openai"
    endpoints = (CHAT, RESPONSES)

    def _format_body(self, fitted: Fitted, sent: encoding.SentHistory | None) -> JSONObject:
        if fitted.endpoint == RESPONSES:
            return responses.write(fitted, self.model_id, sent)
        return chat.write(fitted, self.model_id, self.provider.vendor, sent)


class AnthropicModel(_SDKModel):
    sdk = "anthropic"
    endpoints = (MESSAGES,)

    def _format_body(self, fitted: Fitted, sent: encoding.SentHistory | None) -> JSONObject:
        return messages.write(fitted, self.model_id, sent)


def model_class_for(vendor: str) -> type[Model]:
    classes: dict[str, type[Model]] = {"anthropic": AnthropicModel, "litellm": LiteLLMModel}
    return classes.get(vendor, OpenAIModel)

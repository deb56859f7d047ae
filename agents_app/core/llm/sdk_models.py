"""Models that are reached through their vendor's own SDK."""

from contextlib import suppress
from typing import Any, ClassVar

from ..jsonvalues import JSONObject
from .clouds.routes import body_on, path_on, profile_on
from .formats import chat, messages, responses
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
        return exchange(self.sdk, self.provider, wire, path, self.write(fitted), timeout, on_text)

    def _for_host(self, body: JSONObject) -> JSONObject:
        return body_on(self.provider.cloud, self.provider.vendor, body) if self.provider.cloud else body


class OpenAIModel(_SDKModel):
    """OpenAI, or any provider that is compatible with it."""

    sdk = "openai"
    endpoints = (CHAT, RESPONSES)

    def write(self, fitted: Fitted) -> JSONObject:
        body = responses.write(fitted, self.model_id) if fitted.endpoint == RESPONSES else super().write(fitted)
        return self._for_host(body)


class AnthropicModel(_SDKModel):
    sdk = "anthropic"
    endpoints = (MESSAGES,)

    def write(self, fitted: Fitted) -> JSONObject:
        return self._for_host(messages.write(fitted, self.model_id))


def model_class_for(vendor: str) -> type[Model]:
    classes: dict[str, type[Model]] = {"anthropic": AnthropicModel, "litellm": LiteLLMModel}
    return classes.get(vendor, OpenAIModel)

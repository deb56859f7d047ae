"""Models that are reached through their vendor's own SDK."""

from typing import Any, ClassVar

from .formats import chat, messages, responses
from .gateway import LiteLLMModel
from .model import Model, OnText, timeout_of
from .normalizer import Fitted
from .providers import Provider
from .transport import SDK, direct_provider, exchange
from .types import CHAT, MESSAGES, RESPONSES, Reply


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


class OpenAIModel(_SDKModel):
    """OpenAI, or any host that is compatible with it."""

    sdk = "openai"
    endpoints = (CHAT, RESPONSES)

    def send(self, fitted: Fitted, on_text: OnText) -> Reply:
        timeout = timeout_of(fitted.request.options)
        if fitted.endpoint == RESPONSES:
            body = responses.write(fitted, self.model_id)
            return exchange(self.sdk, self.provider, responses, body, timeout, on_text)
        body = chat.write(fitted, self.model_id, self.provider.vendor)
        return exchange(self.sdk, self.provider, chat, body, timeout, on_text)


class AnthropicModel(_SDKModel):
    sdk = "anthropic"
    endpoints = (MESSAGES,)

    def send(self, fitted: Fitted, on_text: OnText) -> Reply:
        body = messages.write(fitted, self.model_id)
        return exchange(self.sdk, self.provider, messages, body, timeout_of(fitted.request.options), on_text)


def model_class_for(vendor: str) -> type[Model]:
    classes: dict[str, type[Model]] = {"anthropic": AnthropicModel, "litellm": LiteLLMModel}
    return classes.get(vendor, OpenAIModel)

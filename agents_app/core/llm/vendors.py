"""The model classes that ship with the package."""

import os
from importlib.util import find_spec
from typing import Any, ClassVar

from ..errors import ConfigurationError
from ..secrets import redact
from . import failures
from .formats import chat, messages, responses
from .model import Model, OnText, timeout_of
from .normalizer import Fitted
from .options import SAMPLING
from .providers import Provider
from .transport import SDK, direct_provider, exchange, read_reply
from .types import CHAT, MESSAGES, RESPONSES, ModelError, Reply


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
            reasons = self.provider.vendor == "openai" and self.profile.thinking != "none"
            body = responses.write(fitted, self.model_id, reasons=reasons)
            return exchange(self.sdk, self.provider, responses, body, timeout, on_text)
        body = chat.write(fitted, self.model_id, self.provider.vendor)
        return exchange(self.sdk, self.provider, chat, body, timeout, on_text)


class AnthropicModel(_SDKModel):
    sdk = "anthropic"
    endpoints = (MESSAGES,)

    def send(self, fitted: Fitted, on_text: OnText) -> Reply:
        body = messages.write(fitted, self.model_id)
        return exchange(self.sdk, self.provider, messages, body, timeout_of(fitted.request.options), on_text)


class LiteLLMModel(Model):
    """Any provider that LiteLLM knows, by a name such as "mistral/mistral-large-latest"."""

    def __init__(
        self, model_id: str, *, api_key: str = "", base_url: str = "", provider: Provider | None = None, **options: Any
    ) -> None:
        provider = provider or Provider(name="litellm", vendor="litellm", api_key=api_key, base_url=base_url)
        super().__init__(model_id, provider=provider, **options)

    def check(self) -> None:
        super().check()
        if find_spec("litellm") is None:
            raise ConfigurationError('LiteLLM is not installed. Install this package with its "litellm" extra.')

    def send(self, fitted: Fitted, on_text: OnText) -> Reply:
        self.check()
        # Otherwise importing it downloads a price list that is not used here.
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        import litellm
        import openai

        arguments = self._arguments(fitted)
        try:
            answer = litellm.completion(**arguments)
            if not arguments["stream"]:
                return read_reply(chat, answer.model_dump)
            reply = read_reply(chat, lambda: chat.assemble((chunk.model_dump() for chunk in answer), on_text))
        except openai.OpenAIError as error:
            raise self._failure(error) from None
        # LiteLLM makes up a finish reason for a stream that ends early.
        if not (answer.received_finish_reason or answer.intermittent_finish_reason):
            raise failures.cut_short()
        return reply

    def _arguments(self, fitted: Fitted) -> dict[str, Any]:
        arguments = chat.write(fitted, self.model_id, "litellm")
        # LiteLLM's other keywords include hosts and callbacks, which an admin user must not be able to set.
        own = (fitted.request.options.keys() & arguments.keys()) - {*SAMPLING, "stream", "max_tokens", "tool_choice"}
        if extra := {key: arguments.pop(key) for key in own if self.provider.options.get(key) != arguments[key]}:
            arguments["extra_body"] = extra
        if self.provider.base_url:
            # Without a key of its own it would send this host the one in the environment.
            arguments |= {"api_base": self.provider.base_url, "api_key": "no-key"}
        if self.provider.api_key:
            arguments["api_key"] = self.provider.api_key
        if self.provider.headers:
            arguments["extra_headers"] = dict(self.provider.headers)
        return {**arguments, "timeout": timeout_of(fitted.request.options), "max_retries": 0}

    def _failure(self, error: Exception) -> ModelError:
        message = redact(str(error), [self.provider.api_key, *self.provider.headers.values()])
        status = getattr(error, "status_code", None) or 500
        headers = getattr(error, "litellm_response_headers", None)
        return failures.provider_error(message, kind="http", status=int(status), headers=headers)


def model_class_for(vendor: str) -> type[Model]:
    classes: dict[str, type[Model]] = {"anthropic": AnthropicModel, "litellm": LiteLLMModel}
    return classes.get(vendor, OpenAIModel)

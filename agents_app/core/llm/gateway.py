"""Other providers, through LiteLLM."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject
from ..secrets import redact
from . import failures, http_limits
from .formats import chat
from .model import Model, timeout_of
from .normalizer import Fitted
from .options import SAMPLING
from .providers import Provider
from .transport import client_for, inherited_headers, read_reply
from .types import ModelError, OnText, Reply

# The providers that LiteLLM is known to call through an HTTPHandler. Others may expect another kind of client.
_TAKE_A_HANDLER = ("anthropic", "deepseek", "gemini", "groq", "mistral", "ollama_chat", "openrouter", "xai")


class LiteLLMModel(Model):
    """Any provider that LiteLLM knows, by a name such as "mistral/mistral-large-latest"."""

    def __init__(
        self,
        model_id: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        provider: Provider | None = None,
        **options: Any,
    ) -> None:
        provider = provider or Provider(
            name="litellm", vendor="litellm", api_key=api_key or "", base_url=base_url or ""
        )
        super().__init__(model_id, provider=provider, **options)

    def check(self) -> None:
        super().check()
        if find_spec("litellm") is None:
            raise ConfigurationError('LiteLLM is not installed. Install this package with its "litellm" extra.')

    def warm_up(self) -> None:
        with suppress(Exception):  # `generate` reports what is wrong.
            _import_litellm()

    def send(self, fitted: Fitted, on_text: OnText) -> Reply:
        self.check()
        litellm = _import_litellm()
        import openai

        arguments = self._arguments(fitted)
        with http_limits.applied(arguments["timeout"]) as limits:
            try:
                answer = litellm.completion(**{**arguments, **self._isolation(arguments)})
                if not arguments["stream"]:
                    return read_reply(chat, answer.model_dump)
                reply = read_reply(chat, lambda: chat.assemble(_events(answer, limits), on_text))
            except openai.OpenAIError as error:
                raise self._failure(error, limits.error_body) from None
        # LiteLLM makes up a finish reason for a stream that ends early.
        if not (answer.received_finish_reason or answer.intermittent_finish_reason):
            raise failures.cut_short()
        return reply

    def _arguments(self, fitted: Fitted) -> dict[str, Any]:
        arguments = chat.write(fitted, self.model_id, "litellm")
        # Send unknown options in the body, and not as keywords. LiteLLM's keywords can set hosts and callbacks, which
        # admin users must not control.
        own = (fitted.request.options.keys() & arguments.keys()) - {*SAMPLING, "stream", "max_tokens", "tool_choice"}
        if extra := {key: arguments.pop(key) for key in own if self.provider.options.get(key) != arguments[key]}:
            arguments["extra_body"] = extra
        if self.provider.base_url:
            # Pass a dummy key, or LiteLLM would send the environment's key to this custom host.
            arguments |= {"api_base": self.provider.base_url, "api_key": "no-key"}
        if self.provider.api_key:
            arguments["api_key"] = self.provider.api_key
        if self.provider.headers:
            arguments["extra_headers"] = dict(self.provider.headers)
        return {**arguments, "timeout": timeout_of(fitted.request.options), "max_retries": 0}

    def _isolation(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return arguments that limit the response, and keep OpenAI's environment variables from other hosts.

        LiteLLM calls many providers through OpenAI's SDK, which adds those variables as headers.
        """
        import litellm
        import openai
        from litellm.llms.openai_like.json_loader import JSONProviderRegistry

        _, vendor, key, url = litellm.get_llm_provider(
            self.model_id, api_base=arguments.get("api_base"), api_key=arguments.get("api_key")
        )
        if vendor == "azure":
            return {
                "extra_headers": {**dict.fromkeys(inherited_headers("openai"), openai.omit), **self.provider.headers}
            }
        if vendor in _TAKE_A_HANDLER:
            return {"client": _handler(os.getpid())}
        listed = ("openai", "custom_openai", "bigmodel", *litellm.openai_compatible_providers)
        compatible = vendor in listed or JSONProviderRegistry.exists(vendor)
        if vendor == "openai" and not self.provider.base_url:
            # The variables are meant for OpenAI itself, but only beside the site's key.
            url = litellm.OpenAIGPTConfig.get_api_base(url) if self.provider.account else None
        if not (url and compatible):
            return {}
        host = replace(self.provider, base_url=url, api_key=self.provider.api_key or key or "")
        return {"client": client_for("openai", host)}

    def _failure(self, error: Exception, body: bytearray) -> ModelError:
        import openai

        if isinstance(error, openai.APITimeoutError):
            return failures.timed_out()
        message = redact(str(error), [self.provider.api_key, *self.provider.headers.values()])
        # LiteLLM's message can leave out most of the provider's, such as the delay that it asks for.
        both = {"error": {"message": message}, "original": failures.parse_error(body)}
        status = getattr(error, "status_code", None) or 500
        headers = getattr(error, "litellm_response_headers", None)
        return failures.provider_error(both, kind="http", status=int(status), headers=headers)


def _import_litellm() -> Any:
    # Without these, LiteLLM downloads tables from GitHub at import and on first use.
    for table in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS"):
        os.environ.setdefault(f"LITELLM_LOCAL_{table}", "True")
    import litellm

    litellm.suppress_debug_info = True  # LiteLLM would print advice to stdout, where commands print JSON.
    return litellm


@lru_cache(maxsize=1)
def _handler(pid: int) -> Any:
    """Return LiteLLM's own HTTP client, with our limits. The pid keeps a forked worker off its parent's sockets."""
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    handler = HTTPHandler()
    http_limits.install(handler.client)
    return handler


def _events(chunks: Iterable[Any], limits: http_limits.Limits) -> Iterator[JSONObject]:
    for chunk in chunks:
        limits.seconds_left()  # For the providers whose client we cannot choose.
        yield chunk.model_dump()

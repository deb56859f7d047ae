"""The options that providers, agents and backends may set."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, StrictBool, field_validator

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject, dumps
from ..validation import Checked, Seconds

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
SAMPLING = ("temperature", "top_p", "top_k", "stop", "seed", "presence_penalty", "frequency_penalty")
# Options that this package interprets, and does not pass through to the request body.
HANDLED = ("stream", "thinking", "cache", "timeout", "retries", "endpoint", "max_tokens", "tool_choice", "context_size")
# These mean the same everywhere, so they survive a change of provider.
PORTABLE = frozenset(
    {"temperature", "top_p", "stop", "max_tokens", "stream", "thinking", "cache", "timeout", "retries"}
)
_SETTINGS_ONLY = frozenset(
    {"api_key", "api_base", "base_url", "host", "uri_base", "access_token", "auth_token", "organization"}
    | {"headers", "extra_headers", "default_headers"}
)
_CREDENTIAL = re.compile(r"secret|password|credential|(api|access|private)_?key|_token$", re.IGNORECASE)
_SET_BY_THE_RUN = frozenset({"model", "messages", "input", "instructions", "system", "tools", "store", "n"})
_SYNONYMS = {"reasoning_effort": "thinking", "max_completion_tokens": "max_tokens", "stop_sequences": "stop"}
_SYNONYMS |= {"max_output_tokens": "max_tokens"}

_Number = Annotated[float, Field(strict=True)]


class _Options(Checked):
    model_config = ConfigDict(extra="allow")

    temperature: Annotated[_Number, Field(ge=0, le=2)] | None = None
    top_p: Annotated[_Number, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(strict=True)] | None = None
    seed: Annotated[int, Field(strict=True)] | None = None
    presence_penalty: _Number | None = None
    frequency_penalty: _Number | None = None
    stop: list[str] | None = None
    max_tokens: Annotated[int, Field(gt=0, le=10**7, strict=True)] | None = None
    context_size: Annotated[int, Field(gt=0, le=10**9, strict=True)] | None = None
    stream: StrictBool | None = None
    cache: StrictBool | None = None
    thinking: Any = None
    timeout: Seconds | None = None
    retries: Annotated[int, Field(ge=0, le=20, strict=True)] | None = None
    endpoint: Literal["chat_completions", "responses", "messages"] | None = None
    tool_choice: str | None = None

    @field_validator("thinking")
    @classmethod
    def _known_thinking(cls, value: Any) -> Any:
        if value is None or isinstance(value, bool) or value in EFFORTS or (isinstance(value, int) and value > 0):
            return value
        raise ValueError(f"use true, false, a number of tokens, or one of: {', '.join(EFFORTS)}")


def check_options(options: Mapping[str, Any]) -> JSONObject:
    """Validate the known options. Any other key is the provider's own, and is sent in the request body."""
    named = {_SYNONYMS.get(key, key): value for key, value in options.items()}
    if isinstance(named.get("stop"), str):
        named["stop"] = [named["stop"]]
    if isinstance(thinking := named.get("thinking"), Mapping):
        named["thinking"] = _thinking_from_table(thinking)
    for key in named.keys() - _Options.model_fields.keys():
        _check_provider_option(key, named[key])
    _Options.parse(named)
    return named


def portable(options: Mapping[str, Any]) -> JSONObject:
    return {key: value for key, value in options.items() if key in PORTABLE}


def saveable(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> JSONObject:
    """Return the options that may be written to a file.

    That leaves out a provider's own defaults from the settings, and anything named like a credential.
    """
    return {
        key: value
        for key, value in options.items()
        if key in PORTABLE or key in SAMPLING or not (_CREDENTIAL.search(key) or (key, value) in defaults.items())
    }


def body_options(options: Mapping[str, Any]) -> JSONObject:
    return {key: value for key, value in options.items() if key not in HANDLED}


def _thinking_from_table(table: Mapping[str, Any]) -> Any:
    """Convert `thinking` from the form of a provider's own API, which people also write, to ours."""
    if table.get("type") == "disabled":
        return False
    asked = table.get("budget_tokens") or table.get("effort")
    return asked or (True if table.get("type") in ("enabled", "adaptive") else table)


def _check_provider_option(key: Any, value: Any) -> None:
    if not isinstance(key, str):
        raise ConfigurationError(f"An option's name must be text, not {key!r}.")
    if key in _SETTINGS_ONLY:
        raise ConfigurationError(f'"{key}" is not an option: hosts and keys belong in AGENTS["PROVIDERS"].')
    if key in _SET_BY_THE_RUN:
        raise ConfigurationError(f'"{key}" cannot be set as an option.')
    # With any other value, an option of this name may be a provider's own.
    misplaced = ["cascade"] if isinstance(value, Mapping) and "first" in value else []
    if key in misplaced:
        raise ConfigurationError('"cascade" is not an option. It is a key of a backend, beside "options".')
    if near := get_close_matches(key, [*_Options.model_fields, "provider", "model", "fallbacks", *misplaced], 1, 0.85):
        raise ConfigurationError(f'Unknown option "{key}". Did you mean "{near[0]}"?')
    try:
        dumps(value)
    except (TypeError, ValueError):
        raise ConfigurationError(f'The option "{key}" is not a JSON value.') from None


Options = Annotated[JSONObject, AfterValidator(check_options)]

"""Providers: where requests go, and with which key."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field

from ..errors import ConfigurationError, blaming, suggest
from ..jsonvalues import JSONObject
from ..validation import check_name
from . import pace
from .clouds import credentials
from .clouds.libraries import LIBRARIES
from .clouds.settings import AZURE, BEDROCK, VERTEX, Cloud, CloudSettings, advice_for, locate
from .options import Options
from .pace import RateLimits

ALIASES = ("default", "fast")


@dataclass(frozen=True, kw_only=True)
class Provider:
    name: str
    vendor: str = "compatible"
    base_url: str = ""
    api_key: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    model: str = ""
    fast_model: str = ""
    options: JSONObject = field(default_factory=dict)
    model_class: Any = None
    key_source: str = ""
    """Where the key should come from. Empty for a provider that needs none."""
    ambient: bool = False
    """Whether this provider may be sent the SDK's environment variables, such as OPENAI_ORG_ID."""
    cloud: Cloud | None = None
    account: str = ""
    """The account whose own key `api_key` is. Empty for the site's."""

    @property
    def pace_name(self) -> str:
        return pace.name_of(self.name, self.account)

    @property
    def identity(self) -> str:
        """Whose credentials it uses instead of a key, such as "AWS". Empty if it uses none."""
        return LIBRARIES[self.cloud.name].identity if self.cloud and not (self.api_key or self.key_source) else ""

    @property
    def has_event_stream(self) -> bool:
        """Whether its streams come in Bedrock's binary format."""
        return self.cloud is not None and (self.cloud.name, self.vendor) == (BEDROCK, "anthropic")

    @property
    def secrets(self) -> list[str]:
        return [self.api_key, *self.headers.values(), *(credentials.secrets_of(self.cloud) if self.cloud else ())]

    @property
    def is_set_up(self) -> bool:
        return bool(self.api_key or not self.key_source) and bool(self.model)

    def check(self) -> None:
        if self.key_source and not self.api_key:
            raise ConfigurationError(
                f'The provider "{self.name}" has no API key. Set {self.key_source} and restart.', code="missing_key"
            )
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise ConfigurationError(f'The API key of "{self.name}" holds characters that no key has.')
        if self.base_url and urlsplit(self.base_url).scheme not in ("http", "https"):
            raise ConfigurationError(f'The base URL of "{self.name}" must start with http:// or https://.')
        if self.cloud and (self.identity or self.has_event_stream):
            LIBRARIES[self.cloud.name].require(self.name)


# Name: (base URL, a capable model, a cheap model). The aliases use the first provider that is set up.
_PRESETS = {
    "openai": ("https://api.openai.com/v1", "gpt-5.4", "gpt-5.4-mini"),
    "anthropic": ("https://api.anthropic.com", "claude-sonnet-5-5", "claude-haiku-4-5"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-pro-latest", "gemini-flash-latest"),
    "deepseek": ("https://api.deepseek.com", "deepseek-v4-pro", "deepseek-v4-flash"),
    "groq": ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b", "openai/gpt-oss-20b"),
    "openrouter": ("https://openrouter.ai/api/v1", "openai/gpt-5.4", "openai/gpt-5.4-mini"),
    "ollama": ("http://127.0.0.1:11434/v1", "", ""),
}
VENDORS = (*_PRESETS, "litellm", "compatible")


class _Settings(RateLimits, CloudSettings):
    vendor: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    model: str = ""
    fast_model: str = ""
    options: Options = Field(default_factory=dict)
    model_class: Any = None


def preset(name: str) -> Provider:
    """Return a built-in provider, with its URL and key read from the environment."""
    url, model, fast_model = _PRESETS[name]
    prefix = name.upper()
    provider = Provider(
        name=name,
        vendor=name,
        base_url=_env(f"{prefix}_BASE_URL") or url,
        api_key=_env(f"{prefix}_API_KEY"),
        key_source=f"{prefix}_API_KEY",
        model=model,
        fast_model=fast_model,
        ambient=name in ("openai", "anthropic"),
    )
    if name != "ollama":
        return provider
    # Ollama's own variables name the server without its /v1.
    url = provider.base_url.rstrip("/")
    return replace(
        provider, key_source="", model=_env("OLLAMA_MODEL"), base_url=url if urlsplit(url).path else f"{url}/v1"
    )


def load_providers(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Provider]:
    providers = {name: preset(name) for name in _PRESETS}
    providers["litellm"] = Provider(name="litellm", vendor="litellm")
    for name, values in settings.items():
        where = f'AGENTS["PROVIDERS"]["{name}"]'
        if check_name(name) in ALIASES:
            raise ConfigurationError(f"{where}: this name is an alias. Set AGENTS_{name.upper()}_MODEL instead.")
        parsed = _Settings.parse(values, where)
        configure = _configured if parsed.cloud is None else _on_cloud
        providers[name] = configure(name, parsed, providers.get(name), where)
    return providers


def _configured(name: str, settings: _Settings, built_in: Provider | None, where: str) -> Provider:
    vendor = settings.vendor or (built_in.vendor if built_in else "compatible")
    if vendor not in VENDORS:
        raise ConfigurationError(
            f'{where}: unknown vendor "{vendor}". {advice_for(vendor) or suggest(vendor, VENDORS)}'
        )
    if stray := [key for key in CloudSettings.model_fields if getattr(settings, key)]:
        raise ConfigurationError(f'{where}: "{stray[0]}" needs a "cloud": "{AZURE}", "{BEDROCK}" or "{VERTEX}".')
    named = settings.model_fields_set - {"vendor", *RateLimits.model_fields, *CloudSettings.model_fields}
    given: dict[str, Any] = {key: getattr(settings, key) or "" for key in named}
    given |= {"headers": settings.headers, "options": settings.options, "model_class": settings.model_class}
    if not settings.base_url:
        given.pop("base_url", None)
    own_host = bool(settings.base_url or settings.model_class or vendor in ("litellm", "ollama"))
    if "api_key" in given or not own_host:
        given["key_source"] = f'{where}["api_key"]'
    if built_in and built_in.vendor == vendor:
        moved = given.get("base_url", built_in.base_url) != built_in.base_url
        return replace(built_in, ambient=built_in.ambient and not moved and "api_key" not in given, **given)
    if vendor == "compatible" and not own_host:
        problem = f'{where}: give a "base_url", or a "vendor" whose own host to use. {advice_for(name)}'
        raise ConfigurationError(problem.strip())
    # Inherit the vendor's URL and models, but not its key. The key in the environment is the built-in provider's.
    url, model, fast_model = _PRESETS.get(vendor, ("", "", ""))
    return replace(Provider(name=name, vendor=vendor, base_url=url, model=model, fast_model=fast_model), **given)


def _on_cloud(name: str, settings: _Settings, built_in: Provider | None, where: str) -> Provider:
    """Build a provider that inherits no key, host or model, even if it replaces a built-in one."""
    usual_vendor = "openai" if settings.cloud == AZURE else ""
    vendor = settings.vendor or (built_in.vendor if built_in else usual_vendor)
    # A key that is named but empty is missing. It must not fall back on the machine's own identity.
    has_key = "api_key" in settings.model_fields_set
    with blaming(where):
        cloud, base_url = locate(settings, vendor, settings.base_url or "")
        if has_key and cloud.name == VERTEX:
            raise ConfigurationError('Vertex is reached with Google credentials. Leave "api_key" out.')
        if has_key and cloud.credentials:
            raise ConfigurationError('give "api_key" or "credentials", not both.')
        if "authorization" in map(str.lower, settings.headers):
            raise ConfigurationError('on a cloud, "api_key" or the credentials set the Authorization header.')
    return Provider(
        name=name,
        vendor=vendor,
        cloud=cloud,
        base_url=base_url,
        api_key=settings.api_key or "",
        key_source=f'{where}["api_key"]' if has_key else "",
        headers=settings.headers,
        model=settings.model,
        fast_model=settings.fast_model,
        options=settings.options,
        model_class=settings.model_class,
    )


def _env(name: str) -> str:
    return os.environ.get(name, "").strip()

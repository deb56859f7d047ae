"""The `AGENTS` setting.

It is read again for each request and each time a worker claims a run, so changes need no restart.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast

from django.conf import settings
from django.utils.module_loading import import_string
from pydantic import ConfigDict, Field, IPvAnyNetwork, field_validator

from .core.llm.pace import RateLimits, without_account
from .core.llm.providers import Provider, load_providers
from .core.secrets import Secrets
from .core.validation import Checked, Seconds

_FROM_ENVIRONMENT: tuple[str, ...] = ("DEFAULT_MODEL", "FAST_MODEL", "ALLOWED_SECRETS", "LEASE_SECONDS", "ROUTING")
_FROM_ENVIRONMENT += ("ALLOWED_NETWORKS", "DATABASE_ALIASES", "MAX_ACTIVE_RUNS", "WRITES_PER_MINUTE")
_FROM_ENVIRONMENT += ("DEPLOY_WAIT_SECONDS", "TOOL_CONNECTIONS", "VISITORS_DAILY_COST", "VISITORS_DAILY_TOKENS")
_FROM_ENVIRONMENT += ("CHAT_VIEW", "CHAT_MESSAGES_PER_MINUTE", "CHAT_MESSAGES_PER_ADDRESS")
_FROM_ENVIRONMENT += ("SANDBOX_PYTHON", "SANDBOX_COMMAND", "TRACES", "METRICS_TOKEN")
DEFAULT_CHAT_VIEW = "agents_app.chat.ChatView"


class Program(Checked):
    command: str
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: Path | None = None


class Config(Checked):
    model_config = ConfigDict(alias_generator=str.upper)

    providers: dict[str, dict[str, Any]] = {}
    default_model: str = ""
    fast_model: str = ""
    offline_providers: dict[str, str] = {}
    routing: Literal["auto", "off"] = "auto"
    queue: str | None = None
    lease_seconds: Annotated[float, Field(ge=0.5, le=3600)] = 30
    deploy_wait_seconds: Annotated[float, Field(ge=0, le=7 * 24 * 3600)] = 900
    tool_connections: Annotated[int, Field(ge=1, le=10_000)] = 32
    allowed_secrets: tuple[str, ...] = ("AGENTS_SECRET_*",)
    sqlite_dirs: tuple[Path, ...] = ()
    database_aliases: tuple[str, ...] = ()
    allowed_networks: tuple[IPvAnyNetwork, ...] = ()
    oauth_token_hook: Any = None
    account_hook: Any = None
    api_key_hook: Any = None
    connectors: dict[str, Any] = {}
    mcp_servers: dict[str, Program] = {}
    mcp_wait_seconds: Seconds = 120
    code_seconds: Seconds = 30
    code_memory_mb: Annotated[int, Field(ge=16)] | None = None
    code_disk_mb: Annotated[int, Field(ge=1, le=10**6)] = 256
    sandbox_python: str = ""
    sandbox_command: tuple[str, ...] = ()
    max_depth: Annotated[int, Field(ge=0, le=100)] = 5
    max_runs_per_tree: Annotated[int, Field(ge=1)] = 200
    max_active_runs: Annotated[int, Field(ge=1)] = 5000
    writes_per_minute: Annotated[int, Field(ge=1)] = 6000
    chat_view: str = DEFAULT_CHAT_VIEW
    chat_messages_per_minute: Annotated[int, Field(ge=1)] = 12
    chat_messages_per_address: Annotated[int, Field(ge=1)] = 60
    visitors_daily_cost: Annotated[Decimal, Field(ge=0, le=10**9)] = Decimal(5)
    visitors_daily_tokens: Annotated[int, Field(ge=0, le=10**15)] = 2_000_000
    phone_regions: tuple[Annotated[str, Field(pattern="^[A-Z]{2}$")], ...] = ("US", "GB", "DE", "FR")
    live_url: str = ""
    traces: Literal["off", "metadata", "content"] = "metadata"
    metrics_token: str = Field(default="", repr=False)
    worker_command: str = "celery -A <your project> worker"

    @field_validator("allowed_secrets", "allowed_networks", "database_aliases", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value

    @field_validator("metrics_token", mode="before")
    @classmethod
    def _check_token(cls, value: Any) -> str:
        if value is None:
            return ""
        if not isinstance(value, str) or not re.fullmatch(r"([!-~]{16,})?", value.strip()):
            raise ValueError("must be 16 or more ASCII characters without spaces. Make one with: openssl rand -hex 32")
        return value.strip()

    @field_validator("sandbox_python", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @field_validator("sandbox_command", mode="before")
    @classmethod
    def _split_as_a_shell(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [cls._path_as_text(word) for word in value]
        return shlex.split(value) if isinstance(value, str) else value


_Function = TypeVar("_Function", bound=Callable[..., Any])
_cached: ContextVar[Config | None] = ContextVar("config", default=None)
_derived: ContextVar[dict[tuple[Any, ...], Any]] = ContextVar("derived_from_config")
_kept_secrets: ContextVar[set[str] | None] = ContextVar("kept_secrets", default=None)


def has_settings() -> bool:
    """False in a plain script, where tools and models work without Django."""
    return settings.configured or "DJANGO_SETTINGS_MODULE" in os.environ


def config() -> Config:
    if found := _cached.get():
        return found
    environment = {key: value for key in _FROM_ENVIRONMENT if (value := os.environ.get(f"AGENTS_{key}"))}
    given = getattr(settings, "AGENTS", {}) if has_settings() else {}
    return Config.parse({**environment, **given} if isinstance(given, Mapping) else given, "AGENTS")


@contextmanager
def cached() -> Iterator[None]:
    """Parse the setting once for this block, because every step reads it many times."""
    token, derived = _cached.set(config()), _derived.set({})
    try:
        yield
    finally:
        _derived.reset(derived)
        _cached.reset(token)


def cached_with_config(function: _Function) -> _Function:
    """Inside a `cached` block, call the function only once with the same arguments."""

    @wraps(function)
    def remembering(*given: Any) -> Any:
        known, key = _derived.get({}), (function, *given)
        if key not in known:
            known[key] = function(*given)
        return known[key]

    return cast(_Function, remembering)


def hook(setting: Any) -> Callable[..., Any] | None:
    """Return the function that a hook's setting holds, or names by its dotted path."""
    found: Callable[..., Any] | None = import_string(setting) if isinstance(setting, str) else setting
    return found


@cached_with_config
def providers() -> dict[str, Provider]:
    return load_providers(config().providers)


@cached_with_config
def rate_limits(pace_name: str, /) -> RateLimits:
    provider = without_account(pace_name)
    given = config().providers.get(provider, {})
    limits = {key: given[key] for key in RateLimits.model_fields if key in given}
    return RateLimits.parse(limits, f'AGENTS["PROVIDERS"]["{provider}"]')


@contextmanager
def keeping_secrets() -> Iterator[None]:
    """In this block, `secrets` also masks what was passed to `keep_secret`."""
    token = _kept_secrets.set(set())
    try:
        yield
    finally:
        _kept_secrets.reset(token)


def keep_secret(value: str) -> None:
    if (kept := _kept_secrets.get()) is not None:
        kept.add(value)


def secrets() -> Secrets:
    # A key in the environment may have changed since the providers were read.
    keys = [key for each in providers().values() for key in (*each.secrets, os.environ.get(each.key_source, ""))]
    given = config()
    keys += [*(_kept_secrets.get() or ()), given.metrics_token]
    return Secrets(given.allowed_secrets, (*keys, str(settings.SECRET_KEY) if has_settings() else ""))

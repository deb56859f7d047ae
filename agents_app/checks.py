"""System checks for a host project's likely mistakes."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from celery import current_app
from django.apps import apps
from django.conf import settings
from django.core import checks
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, router, transaction
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, get_script_prefix, is_valid_path, reverse
from django.utils.module_loading import import_string

from . import conf
from .core.agents import AGENTS
from .core.errors import ConfigurationError, shorten
from .core.llm.fitting import context_window
from .core.sandbox.choice import sandbox_of
from .definitions import sandboxes
from .models import AgentDefinition, Run
from .runtime.infra import wakeups
from .workers.presence import FEW_SLOTS

Problems = Iterator[tuple[str, str]]


@checks.register()
def check_settings(**kwargs: Any) -> list[checks.CheckMessage]:
    problems = (*_settings(), *_database(), *_pages())
    return [
        (checks.Error if code[0] == "E" else checks.Warning)(text, id=f"agents_app.{code}") for code, text in problems
    ]


@checks.register()
def check_sandbox(databases: Sequence[str] | None = None, **kwargs: Any) -> list[checks.CheckMessage]:
    """Only warn, because this machine may serve pages while others run the workers."""
    classes = (cls for found in AGENTS.entries.values() for cls in found.values())
    names = {cls.name for cls in classes if sandbox_of(cls) == "cpython"}
    # Django names the databases that a check may query, as it does for `migrate` and `check --database`.
    if DEFAULT_DB_ALIAS in (databases or ()):
        rows = AgentDefinition.objects.filter(kind=AgentDefinition.Kind.CODE, sandbox="cpython", is_active=True)
        with suppress(DatabaseError), transaction.atomic():  # It may not be migrated yet.
            names.update(rows.values_list("name", flat=True))
    try:
        if names or conf.config().sandbox_python or conf.config().sandbox_command:
            sandboxes.cpython().check()
    except ConfigurationError as error:
        if error.code == "sandbox_unavailable":
            agents = shorten(", ".join(sorted(names))) or 'any with sandbox = "cpython"'
            hint = f"Runs of these agents fail on this machine: {agents}."
            return [checks.Warning(error.message, hint=hint, id="agents_app.W009")]
    return []


def _settings() -> Problems:
    try:
        conf.providers()
    except ConfigurationError as error:
        yield "E001", error.message
    else:
        yield from _context_sizes()
        yield from _hook("ACCOUNT_HOOK", conf.config().account_hook, "user")
        yield from _hook("API_KEY_HOOK", conf.config().api_key_hook, "account", "provider")
        yield from _chat_view()
    if not settings.USE_TZ:
        yield "E002", "Leases compare times across hosts. Set USE_TZ = True."
    if not apps.is_installed("rest_framework.authtoken"):
        yield (
            "W001",
            'The API takes only sessions. For tokens and MCP, add "rest_framework.authtoken" to INSTALLED_APPS.',
        )
    celery = current_app.conf
    if (celery.task_time_limit or celery.task_soft_time_limit) and celery.worker_pool != "threads":
        yield (
            "W002",
            "Celery's time limits kill long runs under prefork. Set worker_pool to threads, or silence this check.",
        )
    slots = str(celery.worker_concurrency)
    if wakeups.has_broker(current_app) and not (slots.isdecimal() and int(slots) >= FEW_SLOTS):
        yield (
            "W007",
            "A run holds a slot while it waits for its model, and Celery's default is one slot for each core. "
            "Set worker_pool to threads and worker_concurrency to 32. If you pass them as options, silence this check.",
        )


def _hook(name: str, setting: Any, *parameters: str) -> Problems:
    if setting is None:
        return
    wanted = f'AGENTS["{name}"] must be a function that takes ({", ".join(parameters)}), or its dotted path'
    try:
        hook: Any = conf.hook(setting)
        inspect.signature(hook).bind(*parameters)
    except (ImportError, TypeError) as error:
        yield "E006", f"{wanted}: {error}."
    except ValueError:  # A built-in function may not tell its signature.
        return
    else:
        if inspect.iscoroutinefunction(hook):
            yield "E006", f"{wanted}. It cannot be async."


def chat_view() -> Any:
    """Return the class that `CHAT_VIEW` names, or raise ConfigurationError."""
    wanted = 'AGENTS["CHAT_VIEW"] must be the dotted path of a subclass of agents_app.chat.ChatView'
    try:
        view = import_string(name := conf.config().chat_view)
    except ImportError as error:
        raise ConfigurationError(f"{wanted}: {error}.") from None
    if not (isinstance(view, type) and issubclass(view, import_string(conf.DEFAULT_CHAT_VIEW))):
        raise ConfigurationError(f"{wanted}, which {name} is not.")
    if view.agent:  # type: ignore[attr-defined]
        raise ConfigurationError(f"{wanted} that names no agent, because it serves them all. Mount {name} with urls().")
    return view


def _chat_view() -> Problems:
    try:
        chat_view()
    except ConfigurationError as error:
        yield "E007", error.message


def _context_sizes() -> Problems:
    for provider in conf.providers().values():
        at_risk = provider.is_set_up and context_window.cuts_silently(provider.vendor, provider.model)
        if at_risk and not context_window.stated_size(provider.vendor, provider.options):
            yield (
                "W008",
                f'The provider "{provider.name}" has no context size. By default Ollama keeps as few as '
                f"{context_window.OLLAMA_DEFAULT:,} tokens, and cuts a longer history without an error. "
                f"{context_window.OLLAMA_ADVICE} If a model profile gives the size, silence this check.",
            )


def _database() -> Problems:
    database = connections[DEFAULT_DB_ALIAS]
    options = database.settings_dict["OPTIONS"]
    if {router.db_for_read(Run), router.db_for_write(Run)} != {DEFAULT_DB_ALIAS}:
        yield "E003", 'A router sends agents_app to another database. Its reads and writes must go to "default".'
    if database.vendor not in ("postgresql", "sqlite"):
        yield (
            "E004",
            "The guarantees rest on partial unique indexes, so the default database must be PostgreSQL or SQLite.",
        )
    if database.vendor == "postgresql" and not options.get("pool"):
        yield (
            "W003",
            'A run gives its connection back before every wait. Set "OPTIONS": {"pool": True} and "CONN_MAX_AGE": 0 '
            "on the database.",
        )
    if options.get("pool") and database.settings_dict["CONN_MAX_AGE"] != 0:
        yield "E005", 'Django cannot combine a pool with persistent connections. Set "CONN_MAX_AGE": 0 on the database.'
    if database.vendor == "sqlite" and str(options.get("transaction_mode")).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield (
            "W004",
            'Concurrent runs fail with "database is locked" unless OPTIONS has "transaction_mode": "IMMEDIATE".',
        )


def _pages() -> Problems:
    try:
        reverse("agents_app:runs")
    except (NoReverseMatch, AttributeError):
        yield "W005", 'The API and the pages are not served. Add path("", include("agents_app.urls")) to your URLs.'
        return
    try:
        login = resolve_url(settings.LOGIN_URL).partition("?")[0]
        found = not login.startswith("/") or is_valid_path(f"/{login.removeprefix(get_script_prefix()).lstrip('/')}")
    except NoReverseMatch:
        found = False
    if not found:
        yield "W006", 'LOGIN_URL leads to no page. If you have no login of your own, set LOGIN_URL = "admin:login".'

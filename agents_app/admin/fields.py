"""Chooses the form field for each model column, and the keys of a JSON column that get their own input."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from django import forms
from django.db import models
from django.utils.text import capfirst

from .. import conf
from ..core.budget import MAX_DECIMAL_PLACES
from ..core.llm.options import EFFORTS
from ..core.llm.prices import listed_models
from .editing.backend_inputs import BackendField
from .editing.keys import Choices, Key, Keys
from .widgets import ApprovalField, JSONInput, KeysField, RowsField


def providers() -> Choices:
    found = {"default": "default (alias)", "fast": "fast (alias)"}
    for name, provider in conf.providers().items():
        if name not in conf.config().offline_providers.values():
            found[name] = f"{name} (no key)" if provider.key_source and not provider.api_key else name
    return list(found.items())


def known_models() -> dict[str, list[str]]:
    """Return model names to suggest for each provider. The form accepts other names too."""
    known = {}
    for name, each in conf.providers().items():
        # A cloud serves only the models that were deployed or enabled there, under names of its own.
        others = list(each.cloud.deployments) if each.cloud else listed_models(each.vendor)
        known[name] = list(dict.fromkeys(filter(None, [each.model, each.fast_model, *others])))
    return known


def _one_of(*names: str) -> Callable[[], Choices]:
    return lambda: [(name, name) for name in names]


def _yes_no() -> Choices:
    return [(True, "Yes"), (False, "No")]


def _option(*names: str) -> tuple[str, ...]:
    """Return the paths of an option with these names. A backend takes each also inside "options"."""
    return (*names[1:], *(f"options.{name}" for name in names))


MODEL = (
    Key("provider", "Provider", choices=providers, hint="Unchanged"),
    Key("model", "Model", "model", also=_option("model")),
)
_OPTIONS = (
    Key("temperature", "Temperature", "number", hint="0 to 2", also=_option("temperature")),
    Key(
        "max_tokens",
        "Output tokens",
        "number",
        also=_option("max_tokens", "max_completion_tokens", "max_output_tokens"),
    ),
    Key(
        "thinking",
        "Thinking",
        choices=lambda: [(False, "off"), (True, "on"), *_one_of(*EFFORTS[1:])()],
        hint="Default",
        also=_option("thinking", "reasoning_effort"),
    ),
    Key("stream", "Stream", choices=_yes_no, hint="Default"),
    Key("timeout", "Timeout (s)", "number", hint="600"),
)
BUDGET = Keys(
    (
        Key("max_tokens", "Tokens", "number"),
        Key("max_cost", "Cost ($)", "amount"),
        Key("max_calls", "Calls", "number"),
        Key("max_duration", "Duration (s)", "number"),
        Key("timeout", "Each call (s)", "number"),
        Key("on_exceeded", "When spent", choices=lambda: [("raise", "Fail the parent")], hint="Refuse"),
    ),
    rest="",
)
_PARAMETER = (
    Key("name", "Name"),
    Key(
        "type",
        "Type",
        choices=_one_of("integer", "number", "boolean", "array", "object"),
        hint="string",
        also=("schema.type",),
    ),
    Key("required", "Required", choices=lambda: [(True, "Yes")], hint="No"),
    Key("default", "Default", "value", also=("schema.default",)),
    Key("from_context", "From context", hint="No"),
    Key("description", "Description"),
)
_ANNOTATIONS = (
    Key("read_only_hint", "Only reads", choices=_yes_no, hint="By its kind"),
    Key("idempotent_hint", "Safe to run twice", choices=_yes_no, hint="By its kind"),
)
_AUTH = ("bearer", "basic", "api_key", "oauth2_client_credentials", "oauth_passthrough")
_CONNECTION = (
    Key("max_rows", "Most rows", "number", hint="1000"),
    Key("query_timeout_ms", "Query timeout (ms)", "number", hint="30000"),
    Key("auth.type", "Authentication", choices=_one_of(*_AUTH), hint="None"),
    Key("auth.token", "Token", hint="${AGENTS_SECRET_NAME}"),
    Key("auth.username", "Username"),
    Key("auth.password", "Password", hint="${AGENTS_SECRET_NAME}"),
)

BY_COLUMN: dict[str, Callable[..., forms.Field]] = {
    "options": partial(KeysField, Keys(_OPTIONS, "Other options, as JSON")),
    "inline_backend": partial(KeysField, Keys((*MODEL, *_OPTIONS[:3]), "Other options or a cascade, as JSON")),
    "default_backend": partial(BackendField, MODEL),
    "fallbacks": partial(RowsField, Keys(MODEL, "Its options, as JSON"), "fallback"),
    "budget": partial(KeysField, BUDGET),
    "delegation_budget": partial(KeysField, BUDGET),
    "parameters": partial(RowsField, Keys(_PARAMETER, "Other keys, such as enum, in or schema, as JSON"), "parameter"),
    "annotations": partial(KeysField, Keys(_ANNOTATIONS, "Other hints, as JSON")),
    "settings": partial(KeysField, Keys(_CONNECTION, "Other settings, as JSON")),
    "requires_approval": ApprovalField,
}
_TALL = ("instructions", "sql", "python", "script")
_ONE_LINE = ("location", "path", "base_url", "url")


def _plain_amount(amount: Decimal) -> None:
    # Django's count of digits lets 0e2000000000 through, which the database refuses.
    if int(amount.as_tuple().exponent) > MAX_DECIMAL_PLACES:
        raise forms.ValidationError("Write it as a plain amount, such as 0.25.")


def for_column(column: Any, default: Callable[..., Any]) -> Any:
    if column.name in BY_COLUMN:
        return BY_COLUMN[column.name](label=capfirst(column.verbose_name), help_text=column.help_text)
    if isinstance(column, models.JSONField):
        return JSONInput(label=capfirst(column.verbose_name), help_text=column.help_text)
    if isinstance(column, models.DecimalField):
        return default(validators=[_plain_amount])
    if column.name in _ONE_LINE:
        return default(widget=forms.TextInput({"size": 80}))
    if isinstance(column, models.TextField):
        return default(widget=forms.Textarea({"rows": 8 if column.name in _TALL else 2, "cols": 80}))
    return default()

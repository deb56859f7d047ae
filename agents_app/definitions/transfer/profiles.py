"""Carries the model profiles that give an agent's models their prices and limits."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError

from ...core.backend import Backend
from ...core.declared.installation import ProfileEntry
from ...core.errors import ConfigurationError
from ...core.jsonvalues import JSONObject
from ...core.llm.providers import ALIASES
from ...core.tool_calling import ToolCallingAgent
from ...models import AgentDefinition, ModelProfile
from ...permissions import permission
from .. import backends, lookup, model_selection, profile_overrides
from .saving import Saver


def entry_of(row: ModelProfile) -> JSONObject:
    values = {name: value for name in ProfileEntry.model_fields if (value := getattr(row, name)) not in (None, "")}
    return {name: f"{value.normalize():f}" if isinstance(value, Decimal) else value for name, value in values.items()}


def serving(agent: lookup.Source | None, backend: Backend) -> Iterator[tuple[list[ModelProfile], str]]:
    """For each model that may serve the agent, yield its profiles and the alias that chose it, if one did."""
    cls = _stand_in(agent)
    served_by = [backend, *backends.resolved(backend).drafts]
    for each in (each for one in served_by for each in model_selection.with_fallbacks(cls, one)):
        asked = each.provider or cls.provider or ("default" if isinstance(cls.model, str | None) else "")
        rows: list[ModelProfile] = []
        with suppress(ConfigurationError):  # No model serves it here, so no profile applies.
            rows = profile_overrides.matching(model_selection.select(cls, each, {}).model.profile)
        yield rows, asked if asked in ALIASES else ""


def _stand_in(agent: lookup.Source | None) -> Any:
    """Return a class that is served as the agent is. Without the tools, it is quick to build and cannot be broken."""
    body = {"name": getattr(agent, "name", "")}
    if isinstance(agent, AgentDefinition):
        own: Any = {"provider": agent.provider or None, "model": agent.model or None, "fallbacks": agent.fallbacks}
        body |= own
    elif agent:
        body |= {key: getattr(agent, key) for key in ("provider", "model", "fallbacks")}
    return type("StandIn", (ToolCallingAgent,), body, register=False)


def save(saver: Saver, entry: ProfileEntry) -> None:
    """Save the values that the entry names. A profile serves the whole site, so its other values stay."""
    identity = {"pattern": entry.pattern, "provider": entry.provider}
    values = {name: value for name, value in entry if name in entry.model_fields_set and name not in identity}
    row = ModelProfile.objects.filter(**identity).first() or ModelProfile(**identity)
    # Without the ending, the pattern "openai:x" would read like the pattern "x" for the provider "openai".
    label = f'model profile "{row}"' + (" for any provider" if ":" in row.pattern and not row.provider else "")
    before = entry_of(row)
    for name, value in values.items():
        setattr(row, name, value)
    try:
        row.clean_fields()
        row.validate_constraints(exclude={"pattern"})
    except ValidationError as error:
        key, [problem, *_] = next(iter(error.message_dict.items()))
        where = f"{label}: {key}" if key in ProfileEntry.model_fields else label
        raise ConfigurationError(f"{where}: {problem}") from None
    try:
        row.clean()
    except ValidationError as error:
        # It could match no model here. An agent that needs its provider is refused by its own check.
        saver.report.warnings.append(f"{label} was left out: {error.messages[0]}")
        return
    after = entry_of(row)
    changes = [
        f"{name} from {before.get(name, 'empty')} to {after.get(name, 'empty')}"
        for name in values
        if before.get(name) != after.get(name)
    ]
    action = "change" if row.pk else "add"
    if (changes or not row.pk) and not saver.may(action, ModelProfile):
        needed = permission(action, ModelProfile)
        saver.report.warnings.append(f"{label} was left out: to {action} it, you need the permission {needed}.")
        return
    if changes and row.pk:
        saver.report.warnings.append(f"{label} changes for every agent that uses these models: {', '.join(changes)}.")
    saver.save(ModelProfile, label, values, **identity)

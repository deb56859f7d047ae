"""Chooses an agent's provider and model, from its backend, its own settings, the aliases and the defaults."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from django.utils.module_loading import import_string

from .. import conf
from ..core.agents import MultiStepAgent
from ..core.backend import Backend
from ..core.code.agent import CodeAgent
from ..core.errors import ConfigurationError, suggest
from ..core.jsonvalues import JSONObject
from ..core.llm.fitting.context_window import stated_size
from ..core.llm.model import Model
from ..core.llm.prices import context_size
from ..core.llm.profiles import Profile
from ..core.llm.providers import ALIASES, Provider
from ..core.llm.sdk_models import model_class_for
from ..core.llm.types import Decision, Request
from . import own_keys, profile_overrides, sandboxes

test_models: dict[str | None, Model] = {}
"""Replacement models, by agent name. The key None replaces every agent's. Set by `agents_app.testing.use_model`."""


@dataclass(frozen=True)
class Selection:
    agent: MultiStepAgent
    model: Model
    profile: Profile
    decisions: tuple[Decision, ...]
    """The options and tools that were dropped here, before the request was fitted to the model."""


def select(cls: type[MultiStepAgent], backend: Backend, pins: JSONObject, account: str = "") -> Selection:
    """Choose the model and its profile. With `account`, the model gets that account's own key, if it has one.

    Aliases and profile overrides come from `pins`. Any that are missing are looked up and added to `pins`, which is how
    a new run pins them.
    """
    agent = backend.apply(backend.agent_class_for(cls)())
    model = test_models.get(agent.name) or test_models.get(None) or agent.model
    if isinstance(model, Model):
        model = own_keys.model_for(account, model)
    else:
        model = _model(agent, model, pins.setdefault("models", {}), account)
    pinned, key = pins.setdefault("profiles", {}), f"{model.provider.name}:{model.model_id}"
    if key not in pinned:
        pinned[key] = profile_overrides.stored_overrides(model.profile)
    reason = "It is not carried over to another provider."
    left_behind = (name for name in cls.options if name not in agent.options)
    decisions = tuple(Decision(action="drop_parameter", subject=name, reason=reason) for name in left_behind)
    return Selection(agent, model, _profile(agent, model, pinned[key]), decisions)


def select_for_run(
    cls: type[MultiStepAgent], backend: Backend, pins: JSONObject, instructions: str | None, account: str = ""
) -> Selection:
    """Like `select`, but also give the agent its context size, rendered instructions and usable tools."""
    selection = select(cls, backend, pins, account)
    agent = selection.agent
    agent.context_size = context_size(selection.profile)
    if instructions is not None:
        agent.instructions = instructions
    if not isinstance(agent, CodeAgent):
        return selection
    agent.sandbox_notes = sandboxes.sandbox_for(agent).describe()
    # A code agent's tools are listed in its prompt, where fitting cannot drop them. So find the unusable ones now.
    offered = tuple(tool.schema for tool in agent.toolbox.values())
    fitted = selection.model.fit(Request(messages=(), tools=offered), profile=selection.profile, routing=False)
    dropped = [decision for decision in fitted.decisions if decision.action == "drop_tool"]
    agent.unavailable = {decision.subject for decision in dropped}
    return replace(selection, decisions=(*selection.decisions, *dropped))


def with_fallbacks(cls: type[MultiStepAgent], backend: Backend) -> Iterator[Backend]:
    """Yield the backend, and then the backend that each of its fallbacks results in."""
    yield backend
    for fallback in backend.options.get("fallbacks", backend.agent_class_for(cls).fallbacks):
        yield backend.then(Backend.build(fallback))


def check_provider(name: str | None) -> None:
    known = [*conf.providers(), *ALIASES]
    if name and name not in known:
        raise ConfigurationError(f'Unknown provider "{name}". {suggest(name, known)}', code="unknown_provider")


def check_providers(backend: Backend) -> None:
    check_provider(backend.provider)
    for fallback in backend.options.get("fallbacks", ()):
        check_provider(fallback.get("provider"))


def check_saved_backend(name: str, backend: Backend) -> None:
    check_providers(backend)
    if name in conf.providers() and backend.provider != name:
        raise ConfigurationError(f'"{name}" is the name of another provider, whose requests this backend would take.')


def _profile(agent: MultiStepAgent, model: Model, overrides: JSONObject) -> Profile:
    profile = profile_overrides.overridden(model.profile, overrides)
    # The most specific wins: the agent or its backend, then a profile, then the provider.
    size = agent.options.get("context_size") or profile.context_size or stated_size(profile.vendor, model.options)
    return replace(profile, context_size=size)


def _model(agent: MultiStepAgent, model_id: str | None, pinned: JSONObject, account: str) -> Model:
    asked = agent.provider or "default"
    key = f"{agent.name}/{asked}"
    if key not in pinned:
        pinned[key] = list(_resolve(asked, agent.name, account))
    name, default_model = pinned[key]
    provider = own_keys.provider_for(account, _provider(name))
    if not (model_id or default_model):
        hint = " or set OLLAMA_MODEL" if name == "ollama" else ""
        raise ConfigurationError(f'The provider "{name}" has no default model. Name one for "{agent.name}"{hint}.')
    cls = provider.model_class or model_class_for(provider.vendor)
    try:
        model: Model = (import_string(cls) if isinstance(cls, str) else cls)(
            model_id or default_model, provider=provider
        )
    except ImportError as error:
        raise ConfigurationError(f'The model_class of the provider "{name}" cannot be imported: {error}') from None
    return model


def _provider(name: str) -> Provider:
    check_provider(name)
    return conf.providers()[name]


def _resolve(name: str, agent_name: str, account: str) -> tuple[str, str]:
    if name not in ALIASES:
        return name, _provider(name).model
    config = conf.config()
    fast = name == "fast"
    if chosen := config.fast_model if fast else config.default_model:
        provider_name, _, model_id = chosen.partition(":")
        if provider_name not in conf.providers():
            raise ConfigurationError(
                f'AGENTS_{name.upper()}_MODEL must be provider:model, and "{provider_name}" is no provider. '
                + suggest(provider_name, conf.providers()),
                code="unknown_provider",
            )
        provider = _provider(provider_name)
        return provider_name, model_id or (fast and provider.fast_model) or provider.model
    for provider in conf.providers().values():
        if provider.is_set_up:
            return provider.name, (fast and provider.fast_model) or provider.model
    if fast and config.default_model:
        return _resolve("default", agent_name, account)
    for provider in conf.providers().values():
        if provider.model and own_keys.provider_for(account, provider).is_set_up:
            return provider.name, (fast and provider.fast_model) or provider.model
    if agent_name in config.offline_providers:
        return config.offline_providers[agent_name], f"scripted-{name}"
    raise ConfigurationError(
        f'The agent "{agent_name}" uses the "{name}" model, but no provider has a key. '
        "Set OPENAI_API_KEY or ANTHROPIC_API_KEY, or AGENTS_DEFAULT_MODEL, and restart.",
        code="missing_key",
    )

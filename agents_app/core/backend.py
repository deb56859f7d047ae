"""Serving an agent from another provider or model, without changing the agent."""

import hashlib
import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import AfterValidator, WithJsonSchema

from .cascade import MAX_DRAFTS, Cascade
from .errors import ConfigurationError, blaming, shorten
from .jsonvalues import JSONObject
from .llm.model import Model
from .llm.options import check_options, portable

if TYPE_CHECKING:
    from .agents import MultiStepAgent

Agent = TypeVar("Agent", bound="MultiStepAgent")
MAX_OPTIONS = 100
MAX_FALLBACKS = 100
_building = threading.Lock()


@dataclass(frozen=True, init=False)
class Backend:
    """A provider and options that override an agent's own. `model` and `fallbacks` count as options.

    With a `cascade`, cheaper backends draft first, and this one serves only the calls whose drafts are not accepted.
    """

    provider: str | None
    options: Mapping[str, Any]
    cascade: Cascade | None

    def __init__(self, provider: str | None = None, options: Mapping[str, Any] | None = None, **more: Any) -> None:
        """Options may also be given as keywords, which win over those in `options`."""
        options = {**(options or {}), **more}
        object.__setattr__(self, "cascade", read_cascade(options.pop("cascade", None)))
        if len(options) > MAX_OPTIONS:
            raise ConfigurationError(f"A backend may have at most {MAX_OPTIONS} options.")
        named = {"model": options.pop("model", None), "fallbacks": options.pop("fallbacks", None)}
        for key, value in (("provider", provider), ("model", named["model"])):
            if value is not None and not (isinstance(value, str) and value.isprintable() and len(value) <= 200):
                raise ConfigurationError(f"A backend's {key} must be a name, not {shorten(repr(value))}.")
        if named["fallbacks"] is not None:
            named["fallbacks"] = check_fallbacks(named["fallbacks"])
        checked = {**{key: value for key, value in named.items() if value not in (None, "")}, **check_options(options)}
        object.__setattr__(self, "provider", provider or None)
        object.__setattr__(self, "options", MappingProxyType(checked))

    @classmethod
    def build(cls, spec: "Backend | Mapping[str, Any] | str | None") -> "Backend":
        if isinstance(spec, Backend):
            return spec
        if spec is None or isinstance(spec, str):
            return cls(spec)
        if isinstance(spec, Mapping) and isinstance(nested := spec.get("options", {}), Mapping):
            flat = {key: value for key, value in spec.items() if key not in ("provider", "options")}
            return cls(spec.get("provider"), {**nested, **flat})
        raise ConfigurationError(f"A backend is a provider name, a mapping or a Backend, not {shorten(repr(spec))}.")

    @property
    def overrides(self) -> bool:
        return bool(self.provider or self.options or self.cascade)

    @property
    def drafts(self) -> list["Backend"]:
        """The backends that draft. One that names no provider uses this one's, and none has the agent's fallbacks."""
        first = self.cascade.first if self.cascade else []
        return [
            Backend.build({"provider": self.provider, "fallbacks": [], **Backend.build(x).to_dict()}) for x in first
        ]

    @property
    def digest(self) -> str:
        """Identifies a cascade to its audits. Auditing more or less often makes no new cascade."""
        values = self.to_dict()
        values.get("cascade", {}).pop("audit", None)
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    def to_dict(self) -> JSONObject:
        cascade = {"cascade": self.cascade.to_dict()} if self.cascade else {}
        return {**({"provider": self.provider} if self.provider else {}), **self.options, **cascade}

    def agent_class_for(self, cls: type[Agent]) -> type[Agent]:
        """Return a subclass of `cls` that uses this backend's provider, or `cls` itself if it names none."""
        if self.provider is None:
            return cls
        with _building:
            if self.provider not in cls._variants:
                body = {
                    "__module__": cls.__module__,
                    "__qualname__": cls.__qualname__,
                    "provider": self.provider,
                    "model": None,
                    "options": portable({**getattr(cls.model, "options", {}), **cls.options}),
                    # Drop fallbacks that name no provider, because their models belong to the old provider.
                    "fallbacks": [each for each in check_fallbacks(cls.fallbacks) if "provider" in each],
                }
                cls._variants[self.provider] = type(cls.__name__, (cls,), body, register=False)
            variant: type[Agent] = cls._variants[self.provider]
            return variant

    def apply(self, agent: Agent) -> Agent:
        """Override the options of this agent instance with the backend's."""
        options = dict(self.options)
        if name := options.pop("model", None):
            agent.model = agent.model.named(name) if isinstance(agent.model, Model) else name
        agent.fallbacks = options.pop("fallbacks", agent.fallbacks)
        agent.options = {**agent.options, **options}
        return agent

    def then(self, fallback: "Backend") -> "Backend":
        """Return the backend that results when this one fails over to `fallback`."""
        if fallback.provider is None:
            return Backend(self.provider, {**self.options, **fallback.options})
        return Backend(fallback.provider, {**portable(self.options), **fallback.options})


def check_fallbacks(fallbacks: Any) -> list[JSONObject]:
    if isinstance(fallbacks, str | Mapping) or not isinstance(fallbacks, Iterable):
        raise ConfigurationError(f"fallbacks must be a list of backends, not {shorten(repr(fallbacks))}.")
    listed = list(fallbacks)
    if len(listed) > MAX_FALLBACKS:
        raise ConfigurationError(f"There may be at most {MAX_FALLBACKS} fallbacks.")
    backends = [Backend.build(item) for item in listed]
    if any("fallbacks" in backend.options or not backend.overrides for backend in backends):
        raise ConfigurationError("Each fallback names a provider or a model, and has no fallbacks of its own.")
    if any(backend.cascade for backend in backends):
        raise ConfigurationError("A fallback cannot be a cascade.")
    return [backend.to_dict() for backend in backends]


def read_cascade(given: Any) -> Cascade | None:
    if given is None:
        return None
    cascade = Cascade.parse(given, "cascade")
    with blaming("cascade: first"):
        return cascade.model_copy(update={"first": [_check_draft(each) for each in cascade.first]})


def _check_draft(draft: Any) -> JSONObject | str:
    # Refuse it before building it, which would recurse as deep as the input goes.
    if (isinstance(draft, Mapping) and "cascade" in draft) or (isinstance(draft, Backend) and draft.cascade):
        raise ConfigurationError("A draft's backend cannot itself be a cascade.")
    backend = Backend.build(draft)
    if backend.cascade or not backend.overrides:
        raise ConfigurationError("Each draft names a saved backend, a provider, a model or an option.")
    return draft if isinstance(draft, str) else backend.to_dict()


def check_reference(given: Any) -> JSONObject | str | None:
    """Return a backend as JSON: a name as it is, and anything else as a table."""
    backend = Backend.build(given)
    return (given if isinstance(given, str) else backend.to_dict()) or None


def default_backend_of(agent: Any) -> Any:
    """Return the default backend of a row or a class. One written before this key may use the name for a method."""
    given = agent.default_backend
    return None if callable(given) or hasattr(given, "__get__") else given


def _check_cascade(given: Any) -> JSONObject | None:
    cascade = read_cascade(given)
    return cascade.to_dict() if cascade else None


def _check_backend_options(options: JSONObject) -> JSONObject:
    named: JSONObject = {key: options[key] for key in ("model", "fallbacks") if key in options}
    Backend(options=named)
    return {**named, **check_options({key: value for key, value in options.items() if key not in named})}


_NAMED = "A saved backend, a provider, provider:model, or an object with provider, model and options."
_SHARE = {"type": "number", "minimum": 0, "maximum": 1}
_CASCADE_SCHEMA: JSONObject = {
    "type": ["object", "null"],
    "required": ["first"],
    "properties": {
        "first": {
            "type": "array",
            "minItems": 1,
            "maxItems": MAX_DRAFTS,
            "items": {"type": ["string", "object"], "description": _NAMED},
        },
        "agree_on": {"type": "array", "items": {"type": "string"}, "description": "By default, the whole output."},
        "accept": {"type": ["object", "null"], "description": "A JSON Schema that each draft must fit."},
        **{key: {**_SHARE, "default": Cascade.model_fields[key].default} for key in ("audit", "min_agreement")},
    },
}
REFERENCE_SCHEMA: JSONObject = {
    "type": ["string", "object", "null"],
    "description": _NAMED,
    "properties": {"provider": {"type": "string"}, "model": {"type": "string"}, "cascade": _CASCADE_SCHEMA},
}
"""How the API's schema describes a backend."""
BackendReference = Annotated[Any, AfterValidator(check_reference), WithJsonSchema(REFERENCE_SCHEMA)]
CascadeTable = Annotated[Any, AfterValidator(_check_cascade), WithJsonSchema(_CASCADE_SCHEMA)]
Fallbacks = Annotated[list[Any], AfterValidator(check_fallbacks)]
BackendOptions = Annotated[JSONObject, AfterValidator(_check_backend_options)]
"""Options that may also hold a model and fallbacks, as those of a backend in the admin may."""

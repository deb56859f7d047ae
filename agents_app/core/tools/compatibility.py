"""Says which providers and endpoints a tool works on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ..errors import ConfigurationError, suggest
from ..jsonvalues import JSONObject

ENDPOINTS = ("chat_completions", "responses", "messages")

# Pairs of a provider and its endpoints. An empty set means all of its endpoints.
Rules = frozenset[tuple[str, frozenset[str]]]
Names = str | Iterable[str]


class Target(Protocol):
    @property
    def provider(self) -> str: ...
    @property
    def vendor(self) -> str: ...
    @property
    def endpoint(self) -> str: ...


@dataclass(frozen=True)
class Compatibility:
    """An allowlist of providers and endpoints, with exceptions. The empty value allows everything."""

    allowed: Rules = frozenset()
    excluded: Rules = frozenset()

    @classmethod
    def parse(cls, *providers: str, exclude: Names | Mapping[str, Names] = (), **endpoints: Names) -> "Compatibility":
        return cls(allowed=_rules({**dict.fromkeys(_names(providers), ()), **endpoints}), excluded=_rules(exclude))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Compatibility":
        """Read the form that files use: `providers`, `endpoints` and `except`."""
        keys = ("providers", "endpoints", "except")
        if unknown := data.keys() - keys:
            key = unknown.pop()
            raise ConfigurationError(f'unknown key "{key}". {suggest(key, keys)}')
        endpoints = data.get("endpoints", {})
        if not isinstance(endpoints, Mapping):
            raise ConfigurationError('endpoints must be a table, as in { openai = ["responses"] }')
        allowed = {**dict.fromkeys(_names(data.get("providers", ())), ()), **endpoints}
        return cls(allowed=_rules(allowed), excluded=_rules(data.get("except", ())))

    def to_dict(self) -> JSONObject:
        data = {
            "providers": sorted(name for name, endpoints in self.allowed if not endpoints),
            "endpoints": {name: sorted(endpoints) for name, endpoints in sorted(self.allowed) if endpoints},
            "except": {name: sorted(endpoints) for name, endpoints in sorted(self.excluded)},
        }
        return {key: value for key, value in data.items() if value}

    def allows(self, profile: Target, effective_endpoint: str | None = None) -> bool:
        def matches(rules: Rules) -> bool:
            return any(
                name in (profile.provider, profile.vendor)
                and (not endpoints or (effective_endpoint or profile.endpoint) in endpoints)
                for name, endpoints in rules
            )

        return not matches(self.excluded) and (not self.allowed or matches(self.allowed))


def _names(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    for name in names:
        if not isinstance(name, str) or not name:
            raise ConfigurationError(f"Expected the name of a provider or an endpoint, not {name!r}.")
    return names


def _rules(value: Names | Mapping[str, Names]) -> Rules:
    table = value if isinstance(value, Mapping) else dict.fromkeys(_names(value), ())
    rules = frozenset((provider, frozenset(_names(endpoints))) for provider, endpoints in table.items())
    for _, endpoints in rules:
        if unknown := set(endpoints).difference(ENDPOINTS):
            endpoint = unknown.pop()
            raise ConfigurationError(f'Unknown endpoint "{endpoint}". {suggest(endpoint, ENDPOINTS)}')
    return rules

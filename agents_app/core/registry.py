"""Agents and tools that are written in Python, findable by name."""

from typing import Generic, TypeVar

from .errors import ConfigurationError

T = TypeVar("T")
UNLISTED = "saved in "
"""Prefixes the "module" of an agent loaded from a folder. An agent in code with the same name wins over it."""


class Registry(Generic[T]):
    """Items by name and module. Two modules may use one name, which is an error only in a lookup by name alone."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.entries: dict[str, dict[str, T]] = {}

    def add(self, name: str, module: str, item: T) -> None:
        self.entries.setdefault(name, {})[module] = item

    def __contains__(self, name: object) -> bool:
        return any(not module.startswith(UNLISTED) for module in self.entries.get(str(name), ()))

    def holds(self, name: str, item: T) -> bool:
        return item in self.entries.get(name, {}).values()

    def names(self) -> list[str]:
        return sorted(name for name in self.entries if name in self)

    def get(self, name: str, module: str | None = None) -> T:
        found = self.entries.get(name, {})
        if module in found:
            return found[module]
        found = {key: item for key, item in found.items() if not key.startswith(UNLISTED)} or found
        if not found:
            raise ConfigurationError(
                f'The Python {self.kind} "{name}" is not registered in this process. '
                "Define it in the agents.py of an installed app, and restart the workers.",
                code=f"unknown_{self.kind}",
            )
        if len(found) > 1:
            raise ConfigurationError(
                f'The {self.kind} name "{name}" is defined in both {" and ".join(sorted(found))}. Rename one.'
            )
        # Accept another module than the one asked for, because a deploy may have moved the item while a run waited.
        return next(iter(found.values()))

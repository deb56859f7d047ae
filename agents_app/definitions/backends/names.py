"""The names inside a reference to a backend: the reference itself if it is text, or else its cascade's drafts."""

from collections.abc import Callable, Container
from typing import Any

from ... import conf
from ...core.backend import check_reference
from ...core.errors import ConfigurationError
from ...core.llm.providers import ALIASES


def is_provider(name: str) -> bool:
    return name in conf.providers() or name in ALIASES


def draft_label(draft: Any) -> str:
    """Return a few words for a draft, which is a name or a table."""
    if not isinstance(draft, dict):
        return str(draft)
    return ":".join(draft[key] for key in ("provider", "model") if key in draft) or "other options"


def found_in(reference: Any) -> list[str]:
    """Return each name once. A reference that cannot be read has none."""
    found: list[str] = []
    replaced(reference, found.append)
    return list(dict.fromkeys(found))


def replaced(reference: Any, replace: Callable[[str], Any]) -> Any:
    """Return the reference with each name replaced by what `replace` returns, unless that is None."""
    if not reference:
        return reference
    if isinstance(reference, str):
        return reference if (new := replace(reference)) is None else new
    try:
        table: Any = check_reference(reference) or {}
    except ConfigurationError:
        return reference
    if "cascade" not in table:
        return reference
    first = [replaced(each, replace) for each in table["cascade"]["first"]]
    return {**table, "cascade": {**table["cascade"], "first": first}}


def to_store(reference: Any, saved: Container[str]) -> Any:
    """Write a provider's name as a table, so that a backend saved under that name later cannot take its place."""
    return replaced(reference, lambda name: {"provider": name} if name not in saved and is_provider(name) else None)

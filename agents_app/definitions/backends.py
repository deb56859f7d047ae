"""Finding a backend by its name, and replacing the names inside a cascade with what they name."""

from typing import Any

from .. import conf
from ..core.backend import Backend
from ..core.errors import ConfigurationError, blaming, shorten, suggest
from ..core.llm.providers import ALIASES
from ..models import DelegationBackend
from . import catalog, from_rows


def find(backend: Any) -> tuple[Backend, str]:
    """Resolve a saved backend's name, "provider:model", or anything that `Backend.build` takes.

    Return the backend, and its saved name or "".
    """
    found, name = _named(backend)
    return resolved(found), name


def resolved(backend: Backend) -> Backend:
    """Return the backend with each draft written out, so that a later edit of a saved one leaves a run alone."""
    if backend.cascade is None:
        return backend
    with blaming("cascade"):
        first = [_named(each)[0].to_dict() for each in backend.cascade.first]
    return Backend(backend.provider, backend.options, cascade={**backend.cascade.to_dict(), "first": first})


def _named(backend: Any) -> tuple[Backend, str]:
    if not isinstance(backend, str) or not backend:
        return Backend.build(backend), ""
    if backend.isprintable() and (row := catalog.current().named(DelegationBackend, backend)):
        return from_rows.read_backend(row), row.name
    if ":" in backend:
        provider, _, model = backend.partition(":")
        return Backend(provider, model=model), ""
    if backend not in (providers := [*conf.providers(), *ALIASES]):
        known = [*catalog.current().names(DelegationBackend), *providers]
        raise ConfigurationError(
            f'Unknown backend or provider "{shorten(backend, 80)}". {suggest(backend, known)}', code="unknown_provider"
        )
    return Backend(backend), ""

"""Finding a backend by its name, and replacing the names inside a cascade with what they name."""

from typing import Any

from ... import conf
from ...core.backend import Backend
from ...core.errors import ConfigurationError, blaming, shorten, suggest
from ...core.jsonvalues import JSONObject
from ...core.llm.providers import ALIASES
from ...core.schemas import output_models
from ...models import DelegationBackend
from .. import catalog, from_rows, model_selection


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
        first = written_out(backend.cascade.first)
    return Backend(backend.provider, backend.options, cascade={**backend.cascade.to_dict(), "first": first})


def written_out(drafts: list[Any]) -> list[JSONObject]:
    tables = []
    for draft, name in map(_named, drafts):
        if draft.cascade:
            raise ConfigurationError(f'The backend "{name}" is itself a cascade, so it cannot be a draft.')
        if not draft.overrides:
            raise ConfigurationError(
                f'The backend "{name}" sets no provider, model or option, so it cannot be a draft.'
            )
        model_selection.check_providers(draft)
        tables.append(draft.to_dict())
    return tables


def check_fields(backend: Backend, agent: Any) -> None:
    """Refuse a cascade that must agree on a field which the output of this agent, a row or a class, lacks."""
    if backend.cascade:
        backend.cascade.check_fields(output_models.schema_of(agent.output_schema))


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

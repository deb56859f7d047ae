"""What is checked when a backend, or a reference to one, is saved. None of it needs a provider's key."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from ...core.errors import ConfigurationError, blaming
from ...models import AgentDefinition, DelegationBackend
from .. import catalog, from_rows, model_selection
from ..catalog import Snapshot
from . import check_fields, find, names, resolved, uses


def check_default(agent: AgentDefinition) -> None:
    with blaming("default_backend"):
        backend = find(agent.default_backend)[0]
        model_selection.check_providers(backend)
        check_fields(backend, agent)


def unknown_fields(row: DelegationBackend) -> Iterator[str]:
    """Warn of a field that looks misspelt. Until the cascade serves an agent, no one schema can refuse it."""
    if not (paths := (row.cascade or {}).get("agree_on")):
        return
    schemas = AgentDefinition.objects.filter(output_schema__isnull=False).values_list("output_schema", flat=True)
    known = {name for schema in schemas if isinstance(schema, dict) for name in schema.get("properties", ())}
    for path in paths:
        head = path.partition(".")[0]
        if not {path, head} & known and (near := get_close_matches(head, known, 1, 0.8)):
            yield f'backend "{row.name}": agree_on names "{path}", which no saved agent has. Did you mean "{near[0]}"?'


def broken_cascades(before: Snapshot, after: Snapshot) -> Iterator[tuple[str, str]]:
    """Yield each saved cascade that a change to its drafts breaks, whether or not an agent has it, and why."""
    for pk, row in after.rows[DelegationBackend].items():
        old = before.rows[DelegationBackend].get(pk)
        if row.cascade and old and (problem := _problem(after, row)) and not _problem(before, old):
            yield f'the backend "{old.name}"', problem


def changed_meanings(before: Snapshot, after: Snapshot) -> Iterator[tuple[str, str, bool]]:
    """Yield each Python agent in whose code a name turns from a provider into a saved backend, or the other way.

    With it come the name, and whether it is saved now. Rows are safe from this: see `names.to_store`.
    """
    differing = {*before.names(DelegationBackend)} ^ {*after.names(DelegationBackend)}
    if doubtful := {name for name in differing if names.is_provider(name)}:
        for use in uses.in_snapshot(after):
            if use.name in doubtful and use.is_in_code:
                is_saved = after.named(DelegationBackend, use.name) is not None
                yield f'the Python agent "{use.holder.name}"', use.name, is_saved


def _problem(state: Snapshot, row: Any) -> str:
    try:
        with catalog.reading(state):
            resolved(from_rows.read_backend(row))
    except ConfigurationError as error:
        return error.message
    return ""

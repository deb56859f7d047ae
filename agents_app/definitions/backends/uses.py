"""Who names a saved backend as a draft or as a default. No foreign key holds these, so they are found here."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast

from ...core.backend import default_backend_of
from ...models import AgentDefinition, Delegation, DelegationBackend
from .. import catalog
from ..catalog import Snapshot
from . import names

_COLUMNS: dict[Any, str] = {
    DelegationBackend: "cascade",
    AgentDefinition: "default_backend",
    Delegation: "inline_backend",
}


@dataclass(frozen=True)
class Use:
    name: str
    holder: Any
    """What the name is written in: the row of a backend, an agent or a delegation, or an agent's class."""
    role: str

    @property
    def user(self) -> Any:
        return self.holder.parent if isinstance(self.holder, Delegation) else self.holder

    @property
    def is_in_code(self) -> bool:
        return isinstance(self.holder, type)


def of(backend: DelegationBackend) -> list[Use]:
    rows: list[Any] = []
    for model, column in _COLUMNS.items():  # Narrow them by their text first, because reading a row validates it.
        rows += model.objects.alias(text=Cast(column, TextField())).filter(text__contains=f'"{backend.name}"')
    return [use for use in _found(rows) if use.name == backend.name]


def in_snapshot(state: Snapshot) -> Iterator[Use]:
    return _found(row for model in _COLUMNS for row in state.rows[model].values())


def agents_served(backend: DelegationBackend) -> set[int]:
    """Return the keys of the stored agents that name this backend, or a cascade that it drafts for."""
    found = set(backend.delegations.values_list("parent", flat=True))
    for use in of(backend):
        if isinstance(use.user, AgentDefinition):
            found.add(use.user.pk)
        elif isinstance(use.user, DelegationBackend) and not backend.cascade:  # A draft is never a cascade.
            found |= agents_served(use.user)
    return found


def follow_rename(stored: DelegationBackend, name: str) -> None:
    """Put the new name in every row that has the old one, as a delegation's foreign key would follow it."""
    for row in {use.holder for use in of(stored) if not use.is_in_code}:
        renamed = names.replaced(_reference_in(row), {stored.name: name}.get)
        column = _COLUMNS[type(row)]
        type(row).objects.filter(pk=row.pk).update(**{column: renamed[column] if column == "cascade" else renamed})


def _reference_in(row: Any) -> Any:
    value = getattr(row, _COLUMNS[type(row)])
    return {"cascade": value} if value and isinstance(row, DelegationBackend) else value


def _found(rows: Iterable[Any]) -> Iterator[Use]:
    for row in rows:
        yield from _in(row, _reference_in(row))
    for cls in catalog.classes():
        with suppress(TypeError, AttributeError):  # A class this wrong cannot start, whatever changes.
            for reference in (default_backend_of(cls), *(edge.backend for edge in cls.delegations)):
                yield from _in(cls, reference)


def _in(holder: Any, reference: Any) -> Iterator[Use]:
    role = "as its default backend" if isinstance(reference, str) else "as a draft"
    return (Use(name, holder, role) for name in names.found_in(reference))

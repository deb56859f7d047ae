"""Imports a file only if it would still do what its preview showed."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.utils.crypto import salted_hmac

from ...core.jsonvalues import JSONObject
from ...definitions import dependents, importing, lookup
from ...models import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition

_MODELS: list[Any] = [AgentDefinition, ToolDefinition, DelegationBackend, Connection, ModelProfile]


@dataclass(frozen=True)
class Preview:
    report: importing.Report
    stamp: str
    """A digest of the file, its report, and the stored rows that it replaces."""
    is_saved: bool


def attempt(user: Any, data: JSONObject, name: str, *, save: bool, previewed: str) -> Preview:
    """Import the file, and undo that unless `save` is set and the stamp is `previewed`. A script sends no stamp."""
    lookup.mirror_python()  # Before the rollback, or these rows would have other ids, and another stamp, each time.
    with transaction.atomic():
        with dependents.protected():  # Its lock is held until the outer transaction ends.
            before = _stored()
        report = importing.load_for(user, data, name=name, note=f"Imported {name}")
        after = _stored()
        replaced = [state for key, state in before.items() if state != after.get(key)]
        effect = [data, report.lines(), sorted(report.warnings), replaced]
        stamp = salted_hmac(__name__, repr(effect), algorithm="sha256").hexdigest()
        is_saved = save and previewed in ("", stamp)
        transaction.set_rollback(not is_saved)
    return Preview(report, stamp, is_saved)


def _stored() -> dict[tuple[Any, int], list[Any]]:
    """Return the values of every definition, with an agent's links and delegations."""
    found: dict[tuple[Any, int], list[Any]] = defaultdict(list)
    for model in _MODELS:
        for row in model.objects.order_by("pk").values():
            found[model, row["id"]].append(row)
    for relation in AgentDefinition._meta.many_to_many:
        for pk, linked in AgentDefinition.objects.values_list("pk", relation.name).order_by(f"{relation.name}__pk"):
            found[AgentDefinition, pk].append((relation.name, linked))
    for edge in Delegation.objects.order_by("pk").values():
        found[AgentDefinition, edge["parent_id"]].append(edge)
    return found

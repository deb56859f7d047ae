"""The history of an agent's row, and going back in it."""

from collections.abc import Iterable
from typing import Any

from django.db import transaction
from django.db.models import Q

from ..core.errors import ConfigurationError
from ..models import AgentDefinition, Connection, DelegationBackend, Revision, ToolDefinition
from . import definitions, exporting, pinning

# Who may run an agent is no part of its history, so a restore can open nothing up.
ACCESS = ("groups", "serve_mcp")


@transaction.atomic
def record(agents: Iterable[AgentDefinition], user: Any = None, note: str = "") -> None:
    """Add a revision for each of these that differs from its last one."""
    rows = AgentDefinition.objects.filter(pk__in=[agent.pk for agent in agents]).exclude(kind=definitions.PYTHON)
    for row in rows.select_for_update():
        try:
            spec, _ = definitions.agent_spec(row)
        except ConfigurationError:
            continue  # It cannot run as it stands, so there is no version to keep.
        entry = {key: value for key, value in exporting.agent_entry(row).items() if key not in ACCESS}
        last = row.revisions.first()
        if last is None or (last.version_id, last.entry) != (spec.digest, entry):
            pinning.keep([spec])
            author = user.get_username() if user else ""
            number = last.number + 1 if last else 1
            Revision.objects.create(
                agent=row, number=number, version_id=spec.digest, entry=entry, author=author, note=note
            )


def affected_by(row: Any) -> list[AgentDefinition]:
    """The agents whose version this row is part of."""
    paths = {
        AgentDefinition: Q(pk=row.pk) | Q(delegations__agent=row.pk),
        ToolDefinition: Q(tools=row.pk),
        DelegationBackend: Q(delegations__backend=row.pk),
        Connection: Q(tools__connection=row.pk),
    }
    return list(AgentDefinition.objects.filter(paths[type(row)]).distinct()) if type(row) in paths else []

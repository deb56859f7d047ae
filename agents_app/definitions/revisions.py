"""Records each change to an agent's row as a revision, which the admin can restore."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from django.db import transaction
from django.db.models import Q

from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject
from ..models import AgentDefinition, Connection, DelegationBackend, Revision, ToolDefinition
from . import exporting, lookup, pinning

# Access settings are left out of revisions, so that restoring one cannot widen access.
ACCESS = ("groups", "granted_groups", "serve_mcp", "chat")


@transaction.atomic
def record(agents: Iterable[AgentDefinition], user: Any = None, note: str = "") -> None:
    """Add a revision for each of these agents that has changed since its last one."""
    rows = AgentDefinition.objects.filter(pk__in=[agent.pk for agent in agents]).exclude(kind=lookup.PYTHON)
    for row in rows.select_for_update():
        try:
            spec, _ = lookup.agent_spec(row)
        except ConfigurationError:
            continue  # An invalid definition has no spec, and so no version to record.
        entry = {key: value for key, value in exporting.agent_entry(row).items() if key not in ACCESS}
        last = row.revisions.first()
        if last is None or (last.version_id, last.entry) != (spec.digest, entry):
            pinning.store_versions([spec])
            author = user.get_username() if user else ""
            number = last.number + 1 if last else 1
            Revision.objects.create(
                agent=row,
                number=number,
                version_id=spec.digest,
                entry=entry,
                links=_links(row),
                author=author,
                note=note,
            )


def entry_with_current_names(revision: Revision) -> JSONObject:
    """Return the revision's entry, with renamed tools, agents and backends under their current names."""

    def today(model: Any, name: Any) -> Any:
        pk = revision.links[model._meta.model_name].get(name) if isinstance(name, str) else None
        return model.objects.filter(pk=pk).values_list("name", flat=True).first() or name

    entry: JSONObject = deepcopy(revision.entry)
    entry["tools"] = [today(ToolDefinition, name) for name in entry.get("tools", ())]
    for edge in entry.get("delegations", ()):
        edge |= {
            "agent": today(AgentDefinition, edge["agent"]),
            "backend": today(DelegationBackend, edge.get("backend")),
        }
    return entry


def _links(row: AgentDefinition) -> JSONObject:
    edges = row.delegations.all()
    return {
        "tooldefinition": {tool.name: tool.pk for tool in row.tools.all()},
        "agentdefinition": {edge.agent.name: edge.agent_id for edge in edges},
        "delegationbackend": {edge.backend.name: edge.backend_id for edge in edges if edge.backend},
    }


def affected_by(row: Any) -> list[AgentDefinition]:
    """Return the agents whose spec would change if this row did."""
    paths = {
        AgentDefinition: Q(pk=row.pk) | Q(delegations__agent=row.pk),
        ToolDefinition: Q(tools=row.pk),
        DelegationBackend: Q(delegations__backend=row.pk),
        Connection: Q(tools__connection=row.pk),
    }
    return list(AgentDefinition.objects.filter(paths[type(row)]).distinct()) if type(row) in paths else []

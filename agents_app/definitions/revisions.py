"""Records each change to an agent's row as a revision, which the admin can restore."""

from collections.abc import Iterable
from copy import deepcopy
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Q

from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject
from ..models import AgentDefinition, Connection, DelegationBackend, Revision, ToolDefinition
from . import exporting, lookup, pinning
from .backends import names, uses

# Access settings are left out of revisions, so that restoring one cannot widen access.
ACCESS = ("groups", "granted_groups", "serve_mcp", "chat")


@transaction.atomic
def record(agents: Iterable[AgentDefinition], user: Any = None, note: str = "") -> None:
    """Add a revision for each of these agents that has changed since its last one."""
    rows = AgentDefinition.objects.filter(pk__in=[agent.pk for agent in agents]).exclude(kind=lookup.PYTHON)
    for row in rows.select_for_update():
        try:
            spec, _ = lookup.agent_spec(row)
            default = lookup.backend_for(row)[0].to_dict()
        except ConfigurationError:
            continue  # An invalid definition has no spec, and so no version to record.
        entry = {key: value for key, value in exporting.agent_entry(row).items() if key not in ACCESS}
        last = row.revisions.first()
        if last is None or (last.version_id, last.entry, default_of(last)) != (spec.digest, entry, default):
            pinning.store_versions([spec])
            author = user.get_username() if user else ""
            number = last.number + 1 if last else 1
            Revision.objects.create(
                agent=row,
                number=number,
                version_id=spec.digest,
                entry=entry,
                links={**_links(row), **({"default_backend": default} if default else {})},
                author=author,
                note=note,
            )


def default_of(revision: Revision) -> JSONObject:
    """Return the default backend as it was then, with its names written out. The version's spec does not hold it."""
    default: JSONObject = revision.links.get("default_backend", {})
    return default


def entry_with_current_names(revision: Revision) -> JSONObject:
    """Return the revision's entry, with renamed tools, agents and backends under their current names."""

    def today(model: Any, name: Any) -> Any:
        pk = revision.links[model._meta.model_name].get(name) if isinstance(name, str) else None
        return model.objects.filter(pk=pk).values_list("name", flat=True).first() or name

    backend = partial(today, DelegationBackend)
    entry: JSONObject = deepcopy(revision.entry)
    entry["tools"] = [today(ToolDefinition, name) for name in entry.get("tools", ())]
    for edge in entry.get("delegations", ()):
        edge |= {
            "agent": today(AgentDefinition, edge["agent"]),
            "backend": names.replaced(edge.get("backend"), backend),
        }
    if "default_backend" in entry:
        entry["default_backend"] = names.replaced(entry["default_backend"], backend)
    return entry


def _links(row: AgentDefinition) -> JSONObject:
    edges = row.delegations.all()
    references = [row.default_backend, *(edge.inline_backend for edge in edges)]
    named = DelegationBackend.objects.filter(name__in=[name for each in references for name in names.found_in(each)])
    return {
        "tooldefinition": {tool.name: tool.pk for tool in row.tools.all()},
        "agentdefinition": {edge.agent.name: edge.agent_id for edge in edges},
        "delegationbackend": {each.name: each.pk for each in (*(edge.backend for edge in edges), *named) if each},
    }


def affected_by(row: Any) -> list[AgentDefinition]:
    """Return the agents whose spec would change if this row did."""
    if isinstance(row, DelegationBackend):
        # A parent's spec holds the default backends of its sub-agents.
        served = uses.agents_served(row)
        found = Q(pk__in=served) | Q(delegations__agent__in=served, delegations__agent__default_backend__isnull=False)
        return list(AgentDefinition.objects.filter(found).distinct())
    paths = {
        AgentDefinition: Q(pk=row.pk) | Q(delegations__agent=row.pk),
        ToolDefinition: Q(tools=row.pk),
        Connection: Q(tools__connection=row.pk),
    }
    return list(AgentDefinition.objects.filter(paths[type(row)]).distinct()) if type(row) in paths else []

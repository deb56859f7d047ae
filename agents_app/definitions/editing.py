"""Restoring, duplicating and deleting definitions, for the admin and the API."""

from typing import Any

from django.db import models

from ..core.agents import AGENTS
from ..core.errors import Conflict
from ..core.tools.tool import flatten
from ..models import AgentDefinition, Connection, DelegationBackend, Revision, ToolDefinition
from . import dependents, exporting, importing, instructions, revisions
from .backends import uses
from .instructions import carrying


def restore(agent: AgentDefinition, revision: Revision, user: Any) -> None:
    """Restore the agent's own fields, its list of tools and its delegations.

    The tools, backends and sub-agents themselves are shared with other agents, and stay as they are.
    """
    access = {key: value for key, value in exporting.agent_entry(agent).items() if key in revisions.ACCESS}
    entry = {**revisions.entry_with_current_names(revision), **access, "name": agent.name}
    if (earlier_name := revision.entry["name"]) != agent.name:
        # The template file goes by the agent's name, and may have been deleted since the rename.
        carried = carrying.under_name(entry.get("instructions", ""), earlier_name, agent.name)
        is_lost = not (carried or instructions.template_source(agent.name))
        entry["instructions"] = revision.version.spec.get("instructions", "") if is_lost else carried
    importing.load_for(user, {"agents": [entry]}, note=f"Restored version {revision.number}")


def keep_instructions(row: Any) -> list[str]:
    """Call this before saving a row. If it is a renamed agent, its template files are copied into its instructions.

    Return what to tell the user.
    """
    stored = AgentDefinition.objects.filter(pk=row.pk).first() if isinstance(row, AgentDefinition) else None
    if stored is None or stored.name == row.name:
        return []
    if stored.instructions and not row.instructions:  # Cleared on purpose, so that the new name's file is used.
        return []
    typed, row.instructions = row.instructions, carrying.under_name(row.instructions, stored.name, row.name)
    if typed == row.instructions:
        return []
    return [
        f"The template files in agents/{stored.name}/ go by the old name, so they were copied into the instructions. "
        f"To go on using files, move them to agents/{row.name}/ and clear the instructions."
    ]


@dependents.protected()
def duplicate(row: Any, user: Any) -> Any:
    model = type(row)
    copy = model.objects.get(pk=row.pk)
    copy.pk, copy._state.adding, copy.name = None, True, free_name(model, f"{row.name[:55]}_copy")
    if hasattr(copy, "serve_mcp"):
        copy.serve_mcp = False
    if isinstance(row, AgentDefinition):
        copy.chat = ""
        copy.instructions = carrying.under_name(row.instructions, row.name, copy.name)
    copy.save()
    if isinstance(row, AgentDefinition):
        copy.tools.set(row.tools.all())
        # Copy the groups that narrow access, but not `granted_groups`, which would widen it.
        copy.groups.set(row.groups.all())
        for delegation in row.delegations.model.objects.filter(parent=row):
            delegation.pk, delegation.parent = None, copy
            delegation.save(force_insert=True)
        revisions.record([copy], user, f"Copied from {row.name}")
    return copy


def free_name(model: Any, wanted: str, *reserved: str) -> str:
    name, number = wanted, 1
    while name in reserved or model.objects.filter(name=name).exists():
        number += 1
        name = f"{wanted[:60]}_{number}"
    return name


def follow_rename(row: Any) -> None:
    """Call this before saving a row. If it is a renamed backend, the rows that name it get its new name."""
    stored = DelegationBackend.objects.filter(pk=row.pk).first() if isinstance(row, DelegationBackend) else None
    if stored and stored.name != row.name:
        uses.follow_rename(stored, row.name)


def user_name(user: Any) -> str:
    """Return how `users_of` names an agent or a backend."""
    return f"the backend {user.name}" if isinstance(user, DelegationBackend) else str(user.name)


def users_of(row: models.Model) -> list[str]:
    """The names of the agents, the cascades or a connection's tools that would break without this row."""
    if isinstance(row, DelegationBackend):
        users = [*(edge.parent for edge in row.delegations.select_related("parent")), *(x.user for x in uses.of(row))]
        return sorted({user_name(each) for each in users})
    if isinstance(row, Connection):
        return [tool.name for tool in row.tools.all()]
    stored = {agent.name for agent in revisions.affected_by(row) if agent != row}
    classes = [cls for name in AGENTS.names() for cls in AGENTS.entries[name].values()]
    if isinstance(row, ToolDefinition):
        stored |= {cls.name for cls in classes if row.name in flatten(cls.tools)}
    elif isinstance(row, AgentDefinition):
        stored |= {cls.name for cls in classes if any(each.agent == row.name for each in cls.delegations)}
        stored |= {f"the webhook {hook}" for hook in row.webhooks.all()}
    return sorted(stored)


@dependents.protected()
def delete(row: AgentDefinition | ToolDefinition | DelegationBackend) -> None:
    if users := users_of(row):
        raise Conflict(f'"{row.name}" is used by: {", ".join(users)}.', code="in_use")
    row.delete()

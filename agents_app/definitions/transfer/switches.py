"""Carries whether an agent or a tool is on, and who may run it. An import never widens access by leaving a key out."""

from typing import Any

from django.contrib.auth.models import Group

from ...core.definition_files import DefinitionFile
from ...core.errors import ConfigurationError, blaming
from ...core.jsonvalues import JSONObject
from ...models import AgentDefinition, ToolDefinition
from .. import lookup
from . import grants
from .saving import Saver, named

GROUP_KEYS = ("groups", "granted_groups")


def of(row: AgentDefinition | ToolDefinition) -> JSONObject:
    """Return the keys that differ from those of a new row."""
    entry: JSONObject = {} if row.is_active else {"is_active": False}
    if row.serve_mcp:
        entry["serve_mcp"] = True
    if isinstance(row, AgentDefinition):
        if row.is_restricted:
            entry["groups"] = sorted(group.name for group in row.groups.all())
        if granted := sorted(group.name for group in row.granted_groups.all()):
            entry["granted_groups"] = granted
    return entry


def add_groups(saver: Saver, file: DefinitionFile) -> None:
    """Create the groups that the file lists. They have no members and no permissions, so nobody gains anything."""
    for name in (each.name for each in file.groups if not Group.objects.filter(name=each.name).exists()):
        if saver.may("add", Group):
            saver.save(Group, f'group "{name}"', {}, name=name)
            saver.report.warnings.append(f'The group "{name}" is new here. Give it its members and permissions.')
        else:
            saver.report.warnings.append(
                f'The group "{name}" does not exist here, and you may not add groups. It was left out. '
                "An agent that is limited to groups stays limited."
            )


def apply(saver: Saver, file: DefinitionFile, label: str, entry: Any, row: Any) -> None:
    """Set the switch and the groups that the entry gives."""
    if entry.is_active is not None:
        saver.update(row, label, {"is_active": entry.is_active})
    if isinstance(row, AgentDefinition):
        if entry.granted_groups is not None:
            # Check this first, so that the entry's own groups cannot let the user in.
            grants.check(saver, label, row, _groups(file, entry.granted_groups))
        if entry.groups is not None and not row.is_restricted:
            row.is_restricted = True
            row.save(update_fields=["is_restricted"])
            saver.note(row, label, "groups")
        for key in GROUP_KEYS:
            if (names := getattr(entry, key)) is not None:
                _set_groups(saver, label, row, key, _groups(file, names))
    if saver.is_file and (kept := [key for key in of(row) if getattr(entry, key) is None]):
        stays = "It stays switched off." if "is_active" in kept else "The stored setting stays."
        saver.report.warnings.append(f"{label}: the file leaves out {' and '.join(kept)}. {stays}")


def apply_to_python(saver: Saver, file: DefinitionFile) -> None:
    """Check that the Python code which the file needs is here, and set its switches."""
    sections: Any = [(ToolDefinition, "tool", file.python_tools), (AgentDefinition, "agent", file.python_agents)]
    for model, noun, entries in sections:
        for entry in entries:
            label, row = f'Python {noun} "{entry.name}"', model.objects.filter(name=entry.name).first()
            with blaming(label):
                if not lookup.is_python(row):
                    raise ConfigurationError(
                        "it is not registered here, and code does not travel in a file. Install the app whose "
                        f"agents.py defines it. To use a stored {noun} of that name, delete it from [[python_{noun}s]]."
                    )
                if entry.serve_mcp is not None:
                    saver.update(row, label, {"serve_mcp": entry.serve_mcp})
                apply(saver, file, label, entry, row)


def _groups(file: DefinitionFile, names: list[str]) -> set[Group]:
    """A missing group is an error unless the file lists it, in which case `add_groups` has warned of it."""
    listed = {each.name for each in file.groups}
    return {*Group.objects.filter(name__in=names), *(named(Group, "group", n) for n in names if n not in listed)}


def _set_groups(saver: Saver, label: str, row: AgentDefinition, key: str, groups: set[Group]) -> None:
    if groups != set(getattr(row, key).all()):
        getattr(row, key).set(groups)
        if key not in saver.report.changes.get(label, ()):
            saver.note(row, label, key)

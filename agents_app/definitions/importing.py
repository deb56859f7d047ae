"""Saving a definition file as rows, all or nothing."""

from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from django.contrib.auth.models import Group
from django.db import transaction

from .. import conf
from ..connectors.sql import allowed_sqlite_path
from ..connectors.tools import check_tool, connection_warnings
from ..core.backend import Backend
from ..core.declared.connections import AnyConnection, connection_entry
from ..core.definition_files import AgentEntry, DefinitionFile, DelegationEntry, read_definitions
from ..core.errors import ConfigurationError, Forbidden, blaming, suggest
from ..core.jsonvalues import JSONObject
from ..core.llm.providers import ALIASES
from ..core.tools.builtin import FINAL_ANSWER
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ToolDefinition
from ..permissions import permission
from . import dependents, from_rows, lookup, model_selection, pinning, revisions

_MANY_TOOLS = 126  # Two built-in tools are sent too.


@dataclass
class Report:
    changes: dict[str, list[str]] = field(default_factory=dict)
    """The fields that changed, by the entry's label. Empty for an entry that stayed as it was."""
    created: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        def line(label: str, changed: list[str]) -> str:
            if label in self.created:
                return f"created {label}"
            return f"updated {label}: {', '.join(changed)}" if changed else f"unchanged {label}"

        return [line(label, changed) for label, changed in self.changes.items()]


def load(path: Path, *, check: bool = False) -> Report:
    """Import a file without permission checks, for management commands."""
    file = read_definitions(path)
    with blaming(str(path)):
        return _load(_Loader(file, None), check, f"Loaded {path.name}")


def load_for(user: Any, data: JSONObject, *, name: str = "definition", note: str = "", check: bool = False) -> Report:
    """Import parsed definitions for a user of the admin or the API, who needs permission for each change."""
    folders = conf.config().sqlite_dirs
    file = read_definitions(data, place=(folders[0] if folders else Path()) / name)
    return _load(_Loader(file, user), check, note)


def _load(loader: "_Loader", check: bool, note: str) -> Report:
    with transaction.atomic():
        with dependents.protected() as outcome:
            lookup.mirror_python()
            # Record the current state first, in case it was last changed by other means and has no revision yet.
            revisions.record(AgentDefinition.objects.filter(name__in=[entry.name for entry in loader.file.agents]))
            report = loader.load()
        affected = {agent for row in loader.changed for agent in revisions.affected_by(row)}
        revisions.record(affected, loader.user, note)
        transaction.set_rollback(check)
    report.warnings += [line for line in outcome.warnings if not line.endswith(tuple(report.warnings))]
    report.warnings = list(dict.fromkeys(report.warnings))
    return report


class _Loader:
    def __init__(self, file: DefinitionFile, user: Any) -> None:
        self.file, self.user = file, user
        self.report = Report()
        self.changed: list[Any] = []

    def load(self) -> Report:
        self.report.warnings += self.file.warnings
        saved = {id(config): self._connection(name, config) for name, config in self.file.connections}
        for tool in self.file.tools:
            self.report.warnings += check_tool(self.file.tool_spec(tool))
            found = self.file.connection_for(tool)
            connection = saved[id(found[1])] if found else None
            values = {**from_rows.columns(ToolDefinition, tool), "kind": tool.kind, "connection": connection}
            self._save(ToolDefinition, "tool", values, name=tool.name)
        for backend in self.file.backends:
            self._save(DelegationBackend, "backend", from_rows.columns(DelegationBackend, backend), name=backend.name)
            with blaming(f'backend "{backend.name}"'):
                model_selection.check_saved_backend(
                    backend.name, Backend(backend.provider, {"fallbacks": backend.fallbacks})
                )
        agents = [
            (entry, self._save(AgentDefinition, "agent", from_rows.columns(AgentDefinition, entry), name=entry.name))
            for entry in self.file.agents
        ]
        # Create all agents, then link them all, then check them all, so that their order in the file does not matter.
        for action in (self._link, self._check):
            for entry, row in agents:
                with blaming(f'agent "{entry.name}"'):
                    action(entry, row)
        return self.report

    def _save(self, model: Any, noun: str, values: JSONObject, **identity: str) -> Any:
        label = f'{noun} "{identity["name"]}"'
        row, created = model.objects.get_or_create(**identity, defaults=values)
        if lookup.is_python(row):
            raise ConfigurationError(f"{label}: this name is taken by Python code. Rename one.")
        if created:
            self.report.created.add(label)
        changed = [name for name, value in values.items() if getattr(row, name) != value]
        self.report.changes[label] = changed
        if created or changed:
            self._changing(row, "add" if created else "change")
        for name in changed:
            setattr(row, name, values[name])
        row.save(update_fields=changed)
        return row

    def _changing(self, row: Any, action: str, model: Any = None) -> None:
        needed = permission(action, model or type(row))
        if self.user and not self.user.has_perm(needed):
            raise Forbidden(f'The change to "{row.name}" needs the permission {needed}.')
        self.changed.append(row)

    def _connection(self, name: str, config: AnyConnection) -> Connection:
        values = connection_entry(config)
        kind = values.pop("kind")
        noun = f"{kind} connection"
        with blaming(noun):
            self.report.warnings += connection_warnings(config)
        row: Connection = self._save(Connection, noun, values, name=name, kind=kind)
        moved = f'{noun} "{name}"' in self.report.created or "location" in self.report.changes[f'{noun} "{name}"']
        if self.user and moved and kind == Connection.Kind.SQLITE:
            allowed_sqlite_path(row.location)
        others = row.tools.exclude(name__in=[tool.name for tool in self.file.tools])
        if self.report.changes[f'{noun} "{row.name}"'] and (names := [tool.name for tool in others]):
            shared = f'The {noun} "{row.name}" would change for tools outside this file too: {", ".join(names)}.'
            # An unnamed connection takes the file's name, which another file may share by accident. Refuse to redirect
            # that file's tools.
            if not self.file.is_named:
                raise ConfigurationError(
                    f'{shared} Give the file a [server] name: a new one, or "{row.name}" to go ahead.'
                )
            self.report.warnings.append(shared)
        return row

    def _link(self, entry: AgentEntry, row: AgentDefinition) -> None:
        label = f'agent "{entry.name}"'
        changed = self.report.changes[label]
        tools = {_named(ToolDefinition, "tool", name) for name in entry.tools if name != FINAL_ANSWER}
        if tools != set(row.tools.all()):
            changed.append("tools")
            row.tools.set(tools)
        groups = {_named(Group, "group", name) for name in entry.groups or ()}
        if entry.groups is not None and not (row.is_restricted and groups == set(row.groups.all())):
            changed.append("groups")
            row.is_restricted = True
            row.save(update_fields=["is_restricted"])
            row.groups.set(groups)
        granted = {_named(Group, "group", name) for name in entry.granted_groups or ()}
        if entry.granted_groups is not None and granted != set(row.granted_groups.all()):
            changed.append("granted_groups")
            row.granted_groups.set(granted)
        if self._link_delegations(row, [_delegation(each) for each in entry.delegations]):
            changed.append("delegations")
        if changed and label not in self.report.created:
            self._changing(row, "change")

    def _link_delegations(self, row: AgentDefinition, wanted: list[JSONObject]) -> bool:
        """Update the delegation rows in place, so that an open admin form can still be saved.

        Return whether any changed.
        """
        before = len(self.changed)
        for stored, values in zip_longest(list(row.delegations.all()), wanted):
            if values is None:
                self._changing(row, "delete", Delegation)
                stored.delete()
            elif stored is None:
                self._changing(row, "add", Delegation)
                row.delegations.create(**values)
            elif any(getattr(stored, name) != value for name, value in values.items()):
                self._changing(row, "change", Delegation)
                Delegation(pk=stored.pk, parent=row, **values).save()
        return len(self.changed) > before

    def _check(self, entry: AgentEntry, row: AgentDefinition) -> None:
        model_selection.check_providers(Backend(entry.provider, {"fallbacks": entry.fallbacks}))
        spec, _ = lookup.agent_spec(row)
        if (count := len(spec.tools) + len(spec.delegations)) > _MANY_TOOLS:
            self.report.warnings.append(
                f'agent "{entry.name}": all of its {count} tools go with every request, and some providers refuse '
                "more than 128. Give it fewer, or share them out among sub-agents."
            )
        try:
            pinning.pin(row, Backend())
        except ConfigurationError as error:
            # Only warn about a missing key or price, which may be added before the agent runs.
            if error.code not in pinning.NOT_SET_UP:
                raise
            self.report.warnings.append(error.message)


def _named(model: Any, noun: str, name: str) -> Any:
    if row := model.objects.filter(name=name).first():
        return row
    known = model.objects.values_list("name", flat=True)
    raise ConfigurationError(f'unknown {noun} "{name}". {suggest(name, known)}', code=f"unknown_{noun}")


def _delegation(entry: DelegationEntry) -> JSONObject:
    saved = DelegationBackend.objects.filter(name=entry.backend).first() if isinstance(entry.backend, str) else None
    inline = Backend() if saved else Backend.build(entry.backend)
    known = [*DelegationBackend.objects.values_list("name", flat=True), *conf.providers(), *ALIASES]
    if isinstance(entry.backend, str) and entry.backend not in known:
        raise ConfigurationError(f'unknown backend or provider "{entry.backend}". {suggest(entry.backend, known)}')
    model_selection.check_providers(inline)
    agent = _named(AgentDefinition, "agent", entry.agent)
    return {
        **from_rows.columns(Delegation, entry),
        "agent": agent,
        "backend": saved,
        "inline_backend": inline.to_dict(),
    }

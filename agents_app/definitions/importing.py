"""Saving a definition file as rows, all or nothing."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

from django.db import transaction

from .. import conf
from ..connectors.sql import allowed_sqlite_path
from ..connectors.sql.exported_files import SqliteFinder
from ..connectors.tools import check_tool, connection_warnings
from ..core.backend import Backend
from ..core.declared.connections import AnyConnection, connection_entry
from ..core.definition_files import (
    AgentEntry,
    BackendEntry,
    DefinitionFile,
    DelegationEntry,
    FileTool,
    read_definitions,
)
from ..core.errors import ConfigurationError, blaming, suggest
from ..core.jsonvalues import JSONObject
from ..core.llm.providers import ALIASES
from ..core.tools.builtin import FINAL_ANSWER
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ToolDefinition
from . import backends, catalog, dependents, exposure, from_rows, lookup, model_selection, pinning, revisions
from .backends import checking, names
from .instructions import carrying
from .transfer import grants, profiles, switches
from .transfer.saving import Report as Report
from .transfer.saving import Saver, named

_MANY_TOOLS = 126  # Two built-in tools are sent too.


def load(path: Path, *, check: bool = False) -> Report:
    """Import a file without permission checks, for management commands."""
    file = read_definitions(path, find_sqlite=SqliteFinder(stored=_sqlite_paths()))
    with blaming(str(path)):
        return _load(_Loader(file, None, is_file=True), check, f"Loaded {path.name}")


def load_for(user: Any, data: JSONObject, *, name: str = "", note: str = "", check: bool = False) -> Report:
    """Import parsed definitions for a user of the admin or the API, who needs permission for each change.

    `name` is that of the file that they came from, if they did.
    """
    folders = conf.config().sqlite_dirs
    place = (folders[0] if folders else Path()) / (name or "definition")
    file = read_definitions(data, place=place, find_sqlite=SqliteFinder(stored=_sqlite_paths(), looks_nearby=False))
    return _load(_Loader(file, user, is_file=bool(name)), check, note)


def _sqlite_paths() -> dict[str, str]:
    return dict(Connection.objects.filter(kind=Connection.Kind.SQLITE).values_list("name", "location"))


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


class _Loader(Saver):
    def __init__(self, file: DefinitionFile, user: Any, *, is_file: bool) -> None:
        super().__init__(user, is_file=is_file)
        self.file = file
        self.backend_names = {*catalog.current().names(DelegationBackend), *(each.name for each in file.backends)}

    def load(self) -> Report:
        self.report.warnings += self.file.warnings
        switches.add_groups(self, self.file)
        switches.apply_to_python(self, self.file)
        saved = {id(config): self._connection(name, config) for name, config in self.file.connections}
        for tool in self.file.tools:
            self.report.warnings += check_tool(self.file.tool_spec(tool))
            found = self.file.connection_for(tool)
            connection = saved[id(found[1])] if found else None
            self._save_switched(ToolDefinition, "tool", tool, kind=tool.kind, connection=connection)
        for profile in self.file.profiles:
            profiles.save(self, profile)
        # Save all backends before checking any, because a cascade may come before its drafts.
        backend_rows = [self._save_backend(entry) for entry in self.file.backends]
        for row in backend_rows:
            with blaming(f'backend "{row.name}"'):
                model_selection.check_saved_backend(row.name, backends.resolved(from_rows.read_backend(row)))
        for entry in self.file.agents:
            grants.check_chat(self, f'agent "{entry.name}"', entry.name, entry.chat)
        # Create all agents, then link them all, then check them all, so that their order in the file does not matter.
        agents = [(entry, self._save_agent(entry)) for entry in self.file.agents]
        for entry, row in agents:
            with blaming(f'agent "{entry.name}"'):
                self._link(entry, row)
        if agents:
            rehearsal = pinning.Rehearsal(catalog.Snapshot())
            for entry, row in agents:
                with blaming(f'agent "{entry.name}"'):
                    self._check(entry, row, rehearsal.problem(row))
                self.report.warnings += exposure.side_effect_warnings(row)
        self.report.warnings += [warning for row in backend_rows for warning in checking.unknown_fields(row)]
        return self.report

    def _save_backend(self, entry: BackendEntry) -> Any:
        values = from_rows.columns(DelegationBackend, entry)
        values |= names.to_store({"cascade": entry.cascade}, self.backend_names)
        return self.save(DelegationBackend, f'backend "{entry.name}"', values, name=entry.name)

    def _save_agent(self, entry: AgentEntry) -> Any:
        default = names.to_store(entry.default_backend, self.backend_names)
        instructions = self._instructions(entry)
        return self._save_switched(AgentDefinition, "agent", entry, instructions=instructions, default_backend=default)

    def _save_switched(self, model: Any, noun: str, entry: FileTool | AgentEntry, **more: Any) -> Any:
        label, values = f'{noun} "{entry.name}"', {**from_rows.columns(model, entry), **more}
        del values["is_active"]
        row = self.save(model, label, values, name=entry.name)
        with blaming(label):
            switches.apply(self, self.file, label, entry, row)
        return row

    def _instructions(self, entry: AgentEntry) -> str:
        """Return the instructions to store. An agent goes on using its template files if the entry only copies them."""
        if not self.is_file:
            return entry.instructions
        notes = carrying.without_files(entry.instructions, entry.name)[1]
        self.report.warnings += [f'agent "{entry.name}": {note}' for note in notes]
        stored = AgentDefinition.objects.filter(name=entry.name).first()
        if stored and carrying.without_files(stored.instructions, entry.name)[0] == entry.instructions:
            return stored.instructions
        return entry.instructions

    def _connection(self, name: str, config: AnyConnection) -> Connection:
        values = connection_entry(config)
        kind = values.pop("kind")
        noun = f"{kind} connection"
        with blaming(noun):
            self.report.warnings += connection_warnings(config)
        row: Connection = self.save(Connection, f'{noun} "{name}"', values, name=name, kind=kind)
        moved = f'{noun} "{name}"' in self.report.created or "location" in self.report.changes[f'{noun} "{name}"']
        if self.user and moved and kind == Connection.Kind.SQLITE and row.location != ":memory:":
            allowed_sqlite_path(row.location)
        others = row.tools.exclude(name__in=[tool.name for tool in self.file.tools])
        if self.report.changes[f'{noun} "{row.name}"'] and (outside := [tool.name for tool in others]):
            shared = f'The {noun} "{row.name}" would change for tools outside this file too: {", ".join(outside)}.'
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
        found = {tool.name: tool for tool in ToolDefinition.objects.filter(name__in=entry.tools).only("name")}
        tools = {found.get(name) or named(ToolDefinition, "tool", name) for name in entry.tools if name != FINAL_ANSWER}
        if tools != set(row.tools.only("name")):
            row.tools.set(tools)
            self.note(row, label, "tools")
        if self._link_delegations(row, [_delegation(each) for each in entry.delegations]):
            self.note(row, label, "delegations")

    def _link_delegations(self, row: AgentDefinition, wanted: list[JSONObject]) -> bool:
        """Update the delegation rows in place, so that an open admin form can still be saved.

        Return whether any changed.
        """
        before = len(self.changed)
        for stored, values in zip_longest(list(row.delegations.all()), wanted):
            if values is None:
                self.changing(row, "delete", Delegation)
                stored.delete()
            elif stored is None:
                self.changing(row, "add", Delegation)
                row.delegations.create(**values)
            elif any(getattr(stored, name) != value for name, value in values.items()):
                self.changing(row, "change", Delegation)
                Delegation(pk=stored.pk, parent=row, **values).save()
        return len(self.changed) > before

    def _check(self, entry: AgentEntry, row: AgentDefinition, problem: ConfigurationError | None) -> None:
        model_selection.check_providers(Backend(entry.provider, {"fallbacks": entry.fallbacks}))
        if entry.is_active is not False:
            checking.check_default(row)
        if (count := len({*entry.tools} - {FINAL_ANSWER}) + len(entry.delegations)) > _MANY_TOOLS:
            self.report.warnings.append(
                f'agent "{entry.name}": all of its {count} tools go with every request, and some providers refuse '
                "more than 128. Give it fewer, or share them out among sub-agents."
            )
        if problem is None:
            return
        # Only warn about a missing key or price, which may be added before the agent runs. And never stop a file from
        # switching an agent off.
        if problem.code not in pinning.NOT_SET_UP and entry.is_active is not False:
            raise problem
        self.report.warnings.append(problem.message)


def _delegation(entry: DelegationEntry) -> JSONObject:
    saved = DelegationBackend.objects.filter(name=entry.backend).first() if isinstance(entry.backend, str) else None
    inline = Backend() if saved else Backend.build(entry.backend)
    saved_names = catalog.current().names(DelegationBackend)
    known = [*saved_names, *conf.providers(), *ALIASES]
    if isinstance(entry.backend, str) and entry.backend not in known:
        raise ConfigurationError(f'unknown backend or provider "{entry.backend}". {suggest(entry.backend, known)}')
    model_selection.check_providers(backends.resolved(inline))
    agent = named(AgentDefinition, "agent", entry.agent)
    return {
        **from_rows.columns(Delegation, entry),
        "agent": agent,
        "backend": saved,
        "inline_backend": names.to_store(inline.to_dict(), saved_names),
    }

"""The file that an export builds up, with notes on what cannot travel in it."""

import os
import textwrap
from pathlib import Path
from typing import Any

from ... import conf
from ...core.backend import Backend
from ...core.declared.connections import AnyConnection, connection_entry
from ...core.definition_files import SQLITE_DIRS
from ...core.errors import ConfigurationError
from ...core.jsonvalues import JSONObject
from ...core.spec import ToolSpec
from ...core.tomlfiles import LARGEST_FILE, write_toml
from ...models import AgentDefinition, Connection, ToolDefinition
from .. import lookup
from ..instructions import carrying
from . import profiles, sqlite_paths, switches

_SECTIONS = ("connections", "tools", "python_tools", "model_profiles", "delegation_backends", "groups")


class Document:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        """Where it will be saved, if that is known."""
        self.sections: dict[str, dict[Any, JSONObject]] = {name: {} for name in (*_SECTIONS, "agents", "python_agents")}
        self._notes: dict[str, None] = {}
        self._sqlite_locations: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        """What does not travel in the file. These also head it, as comments."""
        code = [f'the {noun} "{name}"' for noun in ("agent", "tool") for name in self.sections[f"python_{noun}s"]]
        needed = [f"Python code is not in this file. It needs {', '.join(code)}."] if code else []
        return [*self._notes, *needed]

    def note(self, text: str) -> None:
        self._notes[text] = None

    def add_tool(self, spec: ToolSpec, connection_name: str, **extra: Any) -> None:
        if spec.declared is None:
            return
        entry = {**spec.declared.to_dict(), **extra}
        if spec.connection:
            entry["connection"] = self.add_connection(connection_name, spec.connection)
        if self.sections["tools"].setdefault(spec.name, entry) != entry:
            raise ConfigurationError(f'Two different tools are named "{spec.name}". Rename one.')

    def add_connection(self, name: str, config: AnyConnection) -> str:
        """Add it, and return its name in the file. The name gets a number if another connection of its type has it."""
        added, entry = self.sections["connections"], connection_entry(config)
        if entry["kind"] == Connection.Kind.SQLITE and entry["location"] != ":memory:":
            entry |= self._sqlite_keys(entry["location"])
        wanted, number = name, 1
        while added.setdefault((name, type(config)), {"name": name, **entry}) != {"name": name, **entry}:
            number += 1
            name = f"{wanted[:190]}-{number}"
        if name != wanted:
            self.note(f'Two connections are named "{wanted}", so the {entry["kind"]} one is "{name}" in this file.')
        return name

    def _sqlite_keys(self, path: str) -> JSONObject:
        if path not in self._sqlite_locations:
            self._sqlite_locations[path] = sqlite_paths.portable(Path(path), self._sqlite_locations.values())
        location = self._sqlite_locations[path]
        self.note(f'The SQLite database is not in this file. Copy it to "{location}" in a folder of SQLITE_DIRS.')
        seen_at = {"fallback_location": os.path.relpath(path, self.folder.resolve())} if self.folder else {}
        return {"location": location, "relative_to": SQLITE_DIRS, **seen_at}

    def add_agent(self, entry: JSONObject) -> None:
        """Add an agent's entry, with copies of its template files."""
        text, notes = carrying.without_files(entry.get("instructions", ""), entry["name"])
        # Put the keys in one order, so that a file is the same whether the text came from a row or from a template.
        first: JSONObject = {key: entry[key] for key in ("name", "description") if key in entry}
        carried = {"instructions": text} if text else {}
        self.sections["agents"][entry["name"]] = {**first, **carried, **entry, **carried}
        for note in notes:
            self.note(f'Agent "{entry["name"]}": {note}')

    def switches_of(self, row: AgentDefinition | ToolDefinition) -> JSONObject:
        """Return the row's switches and groups, and list those groups in the file."""
        found = switches.of(row)
        self.sections["groups"] |= {name: {"name": name} for key in switches.GROUP_KEYS for name in found.get(key, ())}
        return found

    def add_profiles(self, agent: lookup.Source | None, backend: Backend) -> None:
        for rows, alias in profiles.serving(agent, backend):
            self.sections["model_profiles"] |= {row.pk: profiles.entry_of(row) for row in rows}
            if alias:
                self.note(f'The "{alias}" model is used, which each installation chooses for itself.')

    def as_toml(self, **head: Any) -> str:
        content = {**head, **{name: list(entries.values()) for name, entries in self.sections.items() if entries}}
        if conf.secrets().redact(content) != content:
            raise ConfigurationError("These definitions hold the value of a secret. Refer to it as ${NAME} instead.")
        text = write_toml(content)
        if len(text.encode()) > LARGEST_FILE:
            self.note(f"This file is over the {LARGEST_FILE:,} bytes that an import reads. Export fewer at a time.")
        return "".join([*map(_comment, conf.secrets().redact(self.notes)), "\n" if self.notes else "", text])


def _comment(note: str) -> str:
    # A name may hold a line break, which would end the comment.
    printable = "".join(each if each.isprintable() else " " for each in note)
    return textwrap.fill(printable, 120, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False) + "\n"

"""Reading a definition file. Each error names the file, the entry and the key."""

import codecs
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from .backend import Fallbacks
from .errors import ConfigurationError, suggest
from .jsonvalues import JSONObject
from .llm.options import Options
from .spec import AgentSettings, DelegationSettings
from .tools.connections import Database, Service
from .tools.declared import ToolEntry
from .validation import Checked, Label, Name, Text

_SECTIONS = ("server", "database", "backend", "tools", "delegation_backends", "agents")
# Parts of the [[tools]] format that describe a server of its own, and mean nothing here.
_IGNORED = ("metadata", "code_mode", "shared_policy_store", "config_slots", "prompts", "resources")
_LARGEST_FILE = 5_000_000

Entry = TypeVar("Entry", "ToolEntry", "BackendEntry", "AgentEntry")


class _Server(Checked):
    name: Label = ""
    version: Any = None
    id: Any = None
    description: Any = None
    type: Any = None
    is_reference: Any = None
    validation: Any = None


class BackendEntry(Checked):
    name: Name
    description: Text = ""
    provider: Label = ""
    model: Label = ""
    options: Options = {}
    fallbacks: Fallbacks = []


class DelegationEntry(DelegationSettings):
    agent: Name
    backend: Any = None


class AgentEntry(AgentSettings):
    kind: Literal["tool_calling"] = "tool_calling"
    tools: list[Name] = []
    delegations: list[DelegationEntry] = []


@dataclass(frozen=True, kw_only=True)
class DefinitionFile:
    name: str
    is_named: bool
    """False if the name is only the file's stem."""
    database: Database | None
    service: Service | None
    tools: list[ToolEntry]
    backends: list[BackendEntry]
    agents: list[AgentEntry]


def read_file(path: Path) -> DefinitionFile:
    try:
        return _definitions(_toml(path), path)
    except ConfigurationError as error:
        raise ConfigurationError(f"{path}: {error}", code=error.code) from None


def _toml(path: Path) -> JSONObject:
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigurationError(f"cannot be read: {error.strerror}.") from None
    if len(raw) > _LARGEST_FILE:
        raise ConfigurationError(f"is larger than {_LARGEST_FILE:,} bytes.")
    try:
        return tomllib.loads(_decode(raw).replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"is not valid TOML: {error}.") from None


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    if b"\0" in raw[:2]:  # UTF-16 without its mark. TOML begins with an ASCII character.
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    return raw.decode("utf-8-sig")


def _definitions(data: JSONObject, path: Path) -> DefinitionFile:
    for key in data.keys() - {*_SECTIONS, *_IGNORED}:
        raise ConfigurationError(f'unknown section "{key}". {suggest(key, _SECTIONS)}')
    name = _Server.parse(data.get("server", {}), "[server]").name.strip()
    file = DefinitionFile(
        name=name or path.stem,
        is_named=bool(name),
        database=_database(data["database"], path) if "database" in data else None,
        service=Service.parse(data["backend"], "[backend]") if "backend" in data else None,
        tools=_entries(data, "tools", "tool", ToolEntry),
        backends=_entries(data, "delegation_backends", "backend", BackendEntry),
        agents=_entries(data, "agents", "agent", AgentEntry),
    )
    for tool in file.tools:
        if not (file.database if tool.kind == "sql" else file.service):
            section = "[database]" if tool.kind == "sql" else "[backend]"
            raise ConfigurationError(f'tool "{tool.name}": the file has no {section} section for it to use.')
    if not (file.tools or file.backends or file.agents or file.database or file.service):
        raise ConfigurationError("defines nothing. Add [[agents]], [[tools]] or [[delegation_backends]].")
    return file


def _database(section: Any, path: Path) -> Database:
    if isinstance(section, dict):
        section = {key: value for key, value in section.items() if key not in ("pool", "tables")}
        if section.get("type") == "sqlite" and "database" in section:
            section.setdefault("file_path", section.pop("database"))
    database = Database.parse(section, "[database]")
    if database.type != "sqlite" or database.file_path == ":memory:":
        return database
    return database.model_copy(update={"file_path": str((path.parent / database.file_path).resolve())})


def _entries(data: JSONObject, section: str, noun: str, shape: type[Entry]) -> list[Entry]:
    given = data.get(section, [])
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise ConfigurationError(f"write each {noun} under [[{section}]], with two pairs of brackets.")
    entries: dict[str, Entry] = {}
    for number, item in enumerate(given, 1):
        where = f'{noun} "{item["name"]}"' if item.get("name") else f"{noun} number {number}"
        if shape is ToolEntry and item.keys() & {"script", "python"}:
            raise ConfigurationError(f"{where}: script tools are not supported. Write it as a Python tool.")
        entry = shape.parse(item, where)
        if entries.setdefault(entry.name, entry) is not entry:
            raise ConfigurationError(f"{where} is defined twice.")
    return list(entries.values())

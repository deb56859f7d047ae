"""Reading a definition file. Each error names the file, the entry and the key."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, StrictBool, model_validator

from .backend import BackendOptions, CascadeTable, Fallbacks
from .declared.connections import AnyConnection, Database, Service, parse_connection
from .declared.entry import DEFAULT_MAX_LENGTH, ToolEntry
from .declared.installation import GroupEntry, ProfileEntry, PythonAgentEntry, PythonToolEntry
from .errors import ConfigurationError, blaming, suggest
from .jsonvalues import JSONObject
from .sandbox.choice import check_kind
from .spec import AgentSettings, DelegationSettings, ToolSpec
from .tomlfiles import read_toml
from .validation import Checked, Label, Name, Text

_SECTIONS = ("server", "database", "backend", "connections", "tools", "delegation_backends", "agents")
_KNOWN = (*_SECTIONS, "model_profiles", "groups", "python_tools", "python_agents")
# Sections of pmcp's file format that configure its own server. They are accepted and ignored.
_IGNORED = ("metadata", "code_mode", "shared_policy_store", "config_slots", "prompts", "resources")
FORMAT_VERSION = 1
MANIFEST = "agent.toml"
SQLITE_DIRS = "SQLITE_DIRS"
_LONGEST_URL = 65_536

Source = str | Path | Mapping[str, Any]
Entry = TypeVar("Entry", bound=Checked)
FindSqlite = Callable[[str, str, list[Path]], Path | None]
"""Finds an exported SQLite file, given the connection's name, its location, and the places near the definition file."""


class _Validation(Checked):
    enforce_input_schema: bool = True
    additional_properties: bool = False
    default_max_length: Annotated[int, Field(ge=0)] = DEFAULT_MAX_LENGTH
    strict: bool = False


class _Server(Checked):
    name: Label = ""
    version: Any = None
    id: Any = None
    description: Any = None
    type: Any = None
    is_reference: Any = None
    validation: _Validation = Field(default_factory=_Validation)


class FileTool(ToolEntry):
    is_active: StrictBool | None = None
    """If left out, a stored tool stays as it is, and a new one is on."""
    serve_mcp: StrictBool = False
    ui_resource_uri: Any = None
    connection: Label = ""


class _ConnectionEntry(Checked):
    name: Annotated[Label, Field(min_length=1)]
    kind: str
    location: Text
    settings: JSONObject = {}
    relative_to: Literal["file", "SQLITE_DIRS"] = "file"
    fallback_location: Text = ""
    """Where a saved folder's SQLite file was, relative to the folder."""


class BackendEntry(Checked):
    name: Name
    description: Text = ""
    provider: Label = ""
    model: Label = ""
    options: BackendOptions = {}
    fallbacks: Fallbacks = []
    cascade: CascadeTable = None


class DelegationEntry(DelegationSettings):
    agent: Name
    backend: Any = None


class AgentEntry(AgentSettings):
    kind: Literal["tool_calling", "code"] = "tool_calling"
    is_active: StrictBool | None = None
    """If left out, a stored agent stays as it is, and a new one is on."""
    serve_mcp: StrictBool = False
    groups: list[Label] | None = None
    """Who may run it. If left out, the stored groups stay, so that loading a file cannot widen access by omission."""
    granted_groups: list[Label] | None = None
    """Who may run it without the permission to start runs. If left out, the stored groups stay."""
    tools: list[Name] = []
    delegations: list[DelegationEntry] = []

    @model_validator(mode="after")
    def _sandbox_suits_kind(self) -> Self:
        check_kind(self.sandbox, self.kind)
        return self


@dataclass(frozen=True, kw_only=True)
class DefinitionFile:
    name: str
    is_named: bool
    """False if the name is only the file's stem."""
    main_agent: str
    connections: list[tuple[str, AnyConnection]]
    tools: list[FileTool]
    backends: list[BackendEntry]
    agents: list[AgentEntry]
    profiles: list[ProfileEntry]
    groups: list[GroupEntry]
    python_tools: list[PythonToolEntry]
    python_agents: list[PythonAgentEntry]
    warnings: list[str]

    def connection_for(self, tool: FileTool) -> tuple[str, AnyConnection] | None:
        for name, config in self.connections:
            if name == (tool.connection or self.name) and type(config) is tool.tool_class.connection_type:
                return name, config
        return None

    def tool_spec(self, tool: FileTool) -> ToolSpec:
        with blaming(f'tool "{tool.name}"'):
            found = self.connection_for(tool)
            if found is None and (wanted := tool.tool_class.connection_type):
                if tool.connection:
                    raise ConfigurationError(f'the file has no fitting connection "{tool.connection}" for it to use.')
                raise ConfigurationError(wanted.missing_from_file)
            return ToolSpec.of(tool, found[1] if found else None)


def read_definitions(
    source: Source,
    replaced: JSONObject | None = None,
    place: Path = Path("config"),
    find_sqlite: FindSqlite | None = None,
    **context: Any,
) -> DefinitionFile:
    """Read definitions from a file, a saved folder or already parsed data.

    `replaced` holds sections to use instead of the file's own. For parsed data, `place` stands in for the file's path.
    """
    path = place if isinstance(source, Mapping) else Path(source)
    path = path / MANIFEST if not isinstance(source, Mapping) and path.is_dir() else path
    with blaming(path.name if isinstance(source, Mapping) else str(path)):
        data = source if isinstance(source, Mapping) else read_toml(path)
        file = _definitions({**data, **(replaced or {})}, path, find_sqlite, context)
        for tool in file.tools:
            file.tool_spec(tool)
        return file


def _definitions(data: JSONObject, path: Path, find_sqlite: FindSqlite | None, context: JSONObject) -> DefinitionFile:
    main_agent = _read_manifest(data.pop("manifest", {}))
    if unknown := data.keys() - {*_KNOWN, *_IGNORED}:
        key = unknown.pop()
        raise ConfigurationError(f'unknown section "{key}". {suggest(key, _KNOWN)}')
    if not any(data.get(section) for section in _KNOWN if section != "server"):
        raise ConfigurationError("defines nothing. Add [[agents]], [[tools]] or [[delegation_backends]].")
    server = _Server.parse(data.get("server", {}), "[server]")
    name, rules = server.name.strip() or path.stem[:200], server.validation
    loosened = not rules.enforce_input_schema or rules.additional_properties
    return DefinitionFile(
        name=name,
        is_named=bool(server.name.strip()) or "connections" in data,
        main_agent=main_agent,
        connections=list(_connections(data, name, path, find_sqlite, context)),
        tools=[_with_lengths(tool, rules) for tool in _entries(data, "tools", "tool", FileTool)],
        backends=_entries(data, "delegation_backends", "backend", BackendEntry),
        agents=_entries(data, "agents", "agent", AgentEntry),
        profiles=_entries(data, "model_profiles", "model profile", ProfileEntry, ("pattern", "provider")),
        groups=_entries(data, "groups", "group", GroupEntry),
        python_tools=_entries(data, "python_tools", "Python tool", PythonToolEntry),
        python_agents=_entries(data, "python_agents", "Python agent", PythonAgentEntry),
        warnings=["[server.validation]: schema checks cannot be switched off, and stay on."] if loosened else [],
    )


def _read_manifest(manifest: Any) -> str:
    """Check the format version, and return the main agent's name.

    Call it first, so that a newer file is refused for its version and not for an unknown key.
    """
    version = manifest.get("version", 1) if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise ConfigurationError("[manifest] needs a version, which is a whole number from 1.")
    if version > FORMAT_VERSION:
        raise ConfigurationError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade it."
        )
    return str(manifest.get("agent", ""))


def _connections(
    data: JSONObject, name: str, path: Path, find_sqlite: FindSqlite | None, context: JSONObject
) -> Iterator[tuple[str, AnyConnection]]:
    if "database" in data:
        yield name, _database(data["database"], path, context)
    if "backend" in data:
        yield name, Service.parse(data["backend"], "[backend]", **context)
    listed = data.get("connections", [])
    for item in listed if isinstance(listed, list) else [None]:
        entry = _ConnectionEntry.parse(item, "[[connections]]")
        with blaming(f'connection "{entry.name}"'):
            location = entry.location
            if find_sqlite and location and (entry.kind, entry.relative_to) == ("sqlite", SQLITE_DIRS):
                nearby = [path.parent / each for each in (location, entry.fallback_location) if each]
                location = str(find_sqlite(entry.name, location, nearby) or location)
            yield entry.name, _with_absolute_path(parse_connection(entry.kind, location, entry.settings), path)


def _database(section: Any, path: Path, context: JSONObject) -> AnyConnection:
    if isinstance(section, dict):
        unused = ("pool", "tables", *(("database", "output_location") if section.get("type") == "athena" else ()))
        section = {key: value for key, value in section.items() if key not in unused}
        if section.get("type") == "sqlite" and "database" in section:
            section.setdefault("file_path", section.pop("database"))
    return _with_absolute_path(Database.parse(section, "[database]", **context), path)


def _with_absolute_path(config: AnyConnection, path: Path) -> AnyConnection:
    """Resolve a SQLite path relative to the definition file."""
    if not isinstance(config, Database) or config.type != "sqlite" or config.file_path == ":memory:":
        return config
    return config.model_copy(update={"file_path": str((path.parent / config.file_path).resolve())})


def _with_lengths(tool: FileTool, rules: _Validation) -> FileTool:
    """Copy the file's rules on string length into the tool's parameters, so that they are stored with the tool."""
    parameters, in_url = [], tool.in_url
    for parameter in tool.parameters:
        unlimited = parameter.json_type == "string" and "maxLength" not in parameter.json_schema
        by_default = parameter.name in in_url and rules.default_max_length
        if unlimited and rules.strict and not by_default:
            raise ConfigurationError(f'tool "{tool.name}": under strict, "{parameter.name}" needs a max_length.')
        if unlimited and parameter.name in in_url and rules.default_max_length != DEFAULT_MAX_LENGTH:
            parameter = parameter.model_copy(update={"max_length": rules.default_max_length or _LONGEST_URL})
        parameters.append(parameter)
    return tool.model_copy(update={"parameters": parameters})


def _entries(
    data: JSONObject, section: str, noun: str, shape: type[Entry], keys: tuple[str, ...] = ("name",)
) -> list[Entry]:
    given = data.get(section, [])
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise ConfigurationError(f"write each {noun} under [[{section}]], with two pairs of brackets.")
    entries: dict[tuple[str, ...], Entry] = {}
    for number, item in enumerate(given, 1):
        where = f'{noun} "{item[keys[0]]}"' if item.get(keys[0]) else f"{noun} number {number}"
        entry = shape.parse(item, where)
        if entries.setdefault(tuple(getattr(entry, key) for key in keys), entry) is not entry:
            raise ConfigurationError(f"{where} is defined twice.")
    return list(entries.values())

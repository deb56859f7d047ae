"""Groups of tools, from modules, files and MCP servers."""

import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.declared.connections import MCPServer
from ..core.definition_files import Source, read_definitions
from ..core.errors import ConfigurationError, suggest
from ..core.spec import ToolSpec
from ..core.tools.tool import TOOLS, Tool, as_tool
from . import mcp
from .protocols import HttpConnector, SqlConnector
from .sql.exported_files import SqliteFinder
from .tools import build_tool, check_tool

Section = Mapping[str, Any] | str | Path | None


class ToolCollection:
    """A group of tools with unique names. Use it as an agent's `tools`, or as one item of them."""

    def __init__(self, tools: "Iterable[Tool | type[Tool] | ToolCollection]" = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for item in tools:
            for tool in item if isinstance(item, ToolCollection) else [as_tool(item)]:
                tool.check()
                first = self._tools.setdefault(tool.name, tool)
                if first is not tool and item is not type(first):
                    raise ConfigurationError(
                        f'Two tools are named "{tool.name}": one from {first.module}, and one from {tool.module}.'
                    )

    @classmethod
    def from_module(cls, module: ModuleType | str) -> "ToolCollection":
        """Collect a module's public tools.

        A Tool subclass is included too, unless the module also holds an instance of it.
        """
        module = importlib.import_module(module) if isinstance(module, str) else module
        public = [value for name, value in vars(module).items() if not name.startswith("_")]
        made = [value for value in public if isinstance(value, Tool)]
        classes = [value for value in public if isinstance(value, type) and issubclass(value, Tool) and value.name]
        return cls([*made, *(each for each in classes if each not in map(type, made))])

    @classmethod
    def from_file(cls, path: str | Path) -> "ToolCollection":
        """Load the tools of a TOML file or of a Python file. A Python file is executed."""
        path = Path(path)
        if path.suffix != ".py":
            return synthesize_from_config(path)
        spec = importlib.util.spec_from_file_location(f"agents_app_files.{path.stem}", path)
        if not (path.is_file() and spec and spec.loader):
            raise ConfigurationError(f"{path}: there is no such file.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return cls.from_module(module)

    @classmethod
    def from_mcp(cls, server: str, *, auth: Mapping[str, Any] | None = None, prefix: str = "") -> "ToolCollection":
        """The tools that a server lists now. `server` is a URL, or a name in AGENTS["MCP_SERVERS"]."""
        values = {"url" if "://" in server or server.startswith("${") else "stdio": server, "auth": auth or {}}
        config = MCPServer.parse(values, "MCP server", literal_secrets=True)
        return cls(build_tool(ToolSpec.of(entry, config)) for entry in mcp.list_tools(config, prefix))

    def register(self) -> "ToolCollection":
        """Make its tools known by name, so that agents in the admin and in files can use them."""
        for tool in self:
            TOOLS.add(tool.name, tool.module, tool)
        return self

    @property
    def names(self) -> list[str]:
        return list(self._tools)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return name in self._tools or name in self._tools.values()

    def __getitem__(self, name: str) -> Tool:
        if name not in self._tools:
            raise KeyError(f'Unknown tool "{name}". {suggest(name, self._tools)}')
        return self._tools[name]

    def __add__(self, other: "Iterable[Tool | type[Tool]]") -> "ToolCollection":
        return ToolCollection([*self, *other])

    def __repr__(self) -> str:
        return f"<ToolCollection {', '.join(self._tools)}>"


def synthesize_from_config(
    config: Source, *, sql: Section | SqlConnector = None, http: Section | HttpConnector = None
) -> ToolCollection:
    """Build tools from `[[tools]]` entries. `config` is a file's path, or the result of parsing one.

    `sql` and `http` replace the file's `[database]` and `[backend]` sections. Each is a mapping, a URL, a path or a
    connector. A tool with `is_active = false` is left out.
    """
    replaced: dict[str, Any] = {}
    if isinstance(sql, Mapping | str | Path):
        replaced["database"] = dict(sql) if isinstance(sql, Mapping) else _database_at(str(sql))
    elif sql is not None:
        replaced["database"] = {"type": "sql_connector", "connector": sql}
    if isinstance(http, Mapping):
        replaced["backend"] = dict(http)
    elif http is not None:
        replaced["backend"] = {"connector": http} if hasattr(http, "execute") else {"base_url": str(http)}
    # Nothing here is stored, so the caller may pass secrets as they are.
    file = read_definitions(config, replaced, find_sqlite=SqliteFinder(), literal_secrets=True)
    specs = [file.tool_spec(entry) for entry in file.tools if entry.is_active is not False]
    for spec in specs:
        check_tool(spec)
    tools = ToolCollection(map(build_tool, specs))
    for tool in tools:
        tool.origin = sys._getframe(1).f_globals["__name__"] if isinstance(config, Mapping) else str(config)
    return tools


def _database_at(location: str) -> dict[str, str]:
    scheme, found, _ = location.partition("://")
    if found:
        return {"type": "mysql" if scheme in ("mysql", "mariadb") else "postgres", "url": location}
    return {"type": "sqlite", "file_path": location if location == ":memory:" else str(Path(location).resolve())}

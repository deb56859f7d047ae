"""Builds a working tool from its spec, and checks tools and connections when they are saved."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import conf
from ..core.declared.connections import AnyConnection, Database, MCPServer, Service
from ..core.declared.kinds import DeclaredTool
from ..core.declared.parameters import OPENAPI_FORMATS
from ..core.errors import ConfigurationError, blaming
from ..core.schemas import unchecked_formats
from ..core.spec import ToolSpec
from ..core.tools.builtin import FINAL_ANSWER
from ..core.tools.tool import TOOLS, Tool, as_tool
from . import custom, mcp, sql


def build_tool(spec: ToolSpec) -> Tool:
    if spec.declared is None:
        return as_tool(TOOLS.get(spec.name, spec.module))
    with blaming(f'tool "{spec.name}"'):
        return spec.declared.tool_class(spec.declared, spec.connection)


def check_tool(spec: ToolSpec) -> list[str]:
    """Make the checks that are too slow for every run. Raise ConfigurationError, or return warnings."""
    if spec.name == FINAL_ANSWER:
        raise ConfigurationError(f'Every agent already has a tool named "{FINAL_ANSWER}".')
    tool = build_tool(spec)
    tool.check()
    if not isinstance(tool, DeclaredTool):
        return []
    with blaming(f'tool "{spec.name}"'):
        found = tool.check_on_save()
    unchecked = [name for name in unchecked_formats(tool.entry.input_schema) if name not in OPENAPI_FORMATS]
    return [*found, *(f'tool "{spec.name}": the format "{name}" is unknown, and is not checked.' for name in unchecked)]


def connection_warnings(config: AnyConnection) -> list[str]:
    """Return what would stop the connection from working now.

    These are only warnings, because they may be fixed before a tool runs.
    """
    checks: list[Callable[[], object]] = []
    if isinstance(config, Database):
        if config.type == "sqlite":
            sql.check_sqlite_path(Path(config.file_path))
        checks.append(partial(sql.check_database, config))
    if isinstance(config, Service) and config.connector:
        checks.append(partial(custom.find, config.connector))
    if isinstance(config, MCPServer):
        checks.append(partial(mcp.check_server, config))
    location = config.base_url if isinstance(config, Service) else config.url
    needed = [location or "", *([] if isinstance(config, Database) else config.auth.needed)]
    checks += [partial(conf.secrets().resolve, value) for value in needed]
    warnings = []
    for check in checks:
        try:
            check()
        except ConfigurationError as error:
            warnings.append(error.message)
    if isinstance(config, Service) and config.auth.type == "oauth_passthrough" and not conf.config().oauth_token_hook:
        warnings.append('oauth_passthrough needs AGENTS["OAUTH_TOKEN_HOOK"], which is not set.')
    return warnings

"""Makes one request of an MCP server. It is sent again only if the server is known not to have acted on it."""

import re
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ... import conf
from ...core.declared.connections import SECRET_NAME, MCPServer, Service
from ...core.errors import AgentsError, ConfigurationError, OutcomeUnknown, ToolError, shorten, suggest
from ...core.jsonvalues import JSONObject
from ...core.secrets import redact
from ...core.tools.tool import ToolContext
from .sharing import Link

if TYPE_CHECKING:
    from .session import Exchange

MISSING = 'MCP needs its SDK. Install this package with its "mcp" extra.'
_URL_LOGIN = re.compile(r"://([^/:@\s]*):([^/@\s]+)@")


def check_server(server: MCPServer) -> None:
    if find_spec("mcp") is None:
        raise ConfigurationError(MISSING)
    known = conf.config().mcp_servers
    if server.stdio and server.stdio not in known:
        raise ConfigurationError(f'AGENTS["MCP_SERVERS"] has no "{server.stdio}". {suggest(server.stdio, known)}')


def ask(link: Link, context: ToolContext, method: str, send: Callable[[Any], Awaitable[Any]]) -> JSONObject:
    """Return the server's result. Raise ToolError if it did not act, and OutcomeUnknown if it may have."""
    check_server(link.server)
    may_renew, may_reopen, renew = link.server.auth.type == "oauth2_client_credentials", True, False
    while True:
        with link.session(*_address(link, context, renew)) as session:
            was_stalled = link.is_stalled
            exchange = session.request(method, send, context)
            link.is_stalled = exchange.is_sent and isinstance(exchange.error, TimeoutError)
            # One slow call does not cost the run its state. A second in a row suggests that the server hangs.
            if exchange.found_no_session or (was_stalled and link.is_stalled):
                session.is_lost = True
        if exchange.reply is not None:
            return exchange.reply
        renew = may_renew and exchange.status == 401 and exchange.is_refused
        if renew:
            may_renew = False
        elif may_reopen and exchange.found_no_session:
            may_reopen = False
        else:
            raise _failure(exchange, link.secrets)


def _address(link: Link, context: ToolContext, renew: bool) -> tuple[str | JSONObject, dict[str, str]]:
    """Return a program's settings, or a URL with its headers. Read them for each request, because tokens expire."""
    import httpx2

    from ..auth import credentials

    server = link.server
    if server.stdio:
        program = conf.config().mcp_servers[server.stdio]
        named = {value for name, value in program.env.items() if SECRET_NAME.search(name)}
        logins = _URL_LOGIN.findall(" ".join([*program.env.values(), *program.args]))
        # In "postgres:postgres" the password is also an ordinary word, so only the pair is masked.
        in_urls = {f"{user}:{password}" if password == user else password for user, password in logins}
        link.secrets += (named | in_urls) - {*link.secrets}
        return program.model_dump(), {}
    found = credentials(Service.model_construct(base_url=server.url or "", auth=server.auth), context, renew=renew)
    link.secrets += {*found.secrets} - {*link.secrets}
    return str(httpx2.URL(conf.secrets().resolve(server.url or "")).copy_merge_params(found.query)), found.headers


def _failure(exchange: "Exchange", secrets: list[str]) -> AgentsError:
    problem = shorten(redact(str(exchange.error), secrets), 500) or type(exchange.error).__name__
    if isinstance(exchange.error, TimeoutError):
        problem = "it did not answer in time"
    if exchange.status >= 400:
        problem = f"{problem} (HTTP {exchange.status})"
    if exchange.status in (401, 403) and exchange.is_refused:
        return ToolError(f"The MCP server refused the credentials (HTTP {exchange.status}).")
    if not exchange.is_sent:
        return ToolError(f"The MCP server cannot be reached: {problem}")
    if exchange.is_refused:
        return ToolError(f"The MCP server refused: {problem}")
    return OutcomeUnknown(f"The MCP call broke off: {problem}")

"""The tools of other MCP servers. Each call opens a session of its own, so any worker can make it."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Any

from .. import conf
from ..core.declared.connections import SECRET_NAME, MCPServer, Service
from ..core.declared.entry import ToolEntry
from ..core.errors import AgentsError, ConfigurationError, OutcomeUnknown, ToolError, shorten, suggest
from ..core.jsonvalues import JSONObject, jsonable
from ..core.schemas import closed_object, definitions_of
from ..core.secrets import redact
from ..core.tools.tool import ToolContext

logger = logging.getLogger(__name__)

MISSING = 'MCP needs its SDK. Install this package with its "mcp" extra.'
_MAX_TOOLS = 1000
_LARGEST_MESSAGE = 10_000_000


def check_server(server: MCPServer) -> None:
    if find_spec("mcp") is None:
        raise ConfigurationError(MISSING)
    known = conf.config().mcp_servers
    if server.stdio and server.stdio not in known:
        raise ConfigurationError(f'AGENTS["MCP_SERVERS"] has no "{server.stdio}". {suggest(server.stdio, known)}')


def list_tools(
    server: MCPServer,
    prefix: str = "",
    context: ToolContext | None = None,
    skip: Callable[[str], object] = logger.warning,
) -> list[ToolEntry]:
    async def every_page(client: Any) -> list[Any]:
        pages = [await client.list_tools()]
        while pages[-1].next_cursor and sum(len(page.tools) + 1 for page in pages) < _MAX_TOOLS:
            pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
        return [tool for page in pages for tool in page.tools]

    entries = []
    for tool in _in_session(server, (context or ToolContext()).within(30), every_page, []):
        try:
            entries.append(_entry(tool, prefix))
        except ConfigurationError as error:  # Skip a tool that we cannot represent, and keep the others.
            skip(f"Left out: {error}")
    return entries


def call_tool(server: MCPServer, name: str, arguments: JSONObject, context: ToolContext) -> Any:
    secrets: list[str] = []
    reply = _in_session(server, context, lambda client: client.call_tool(name, arguments), secrets)
    text = "\n".join(part.text if part.type == "text" else _describe(part) for part in reply.content)
    if reply.is_error:
        raise ToolError(shorten(redact(text, secrets), 2000) or "The tool failed.")
    value = text if reply.structured_content is None else jsonable(reply.structured_content)
    # Unwrap {"result": x}. Servers wrap other values like this, because MCP used to allow only objects.
    return redact(value["result"] if isinstance(value, dict) and value.keys() == {"result"} else value, secrets)


def _entry(tool: Any, prefix: str) -> ToolEntry:
    theirs = tool.input_schema
    schema = {**closed_object(theirs.get("properties", {}), theirs.get("required", [])), **definitions_of(theirs)}
    hints = tool.annotations.model_dump(exclude_none=True, exclude={"title"}) if tool.annotations else {}
    values = {
        "name": re.sub(r"[^A-Za-z0-9_-]", "_", prefix + tool.name)[:64],
        "description": tool.description or "",
        "remote_name": tool.name,
        "remote_schema": schema,
        "annotations": hints,
    }
    return ToolEntry.parse(values, f'MCP tool "{tool.name}"')


def _describe(part: Any) -> str:
    text = getattr(getattr(part, "resource", None), "text", None)
    return text or f"[{part.type} {getattr(part, 'uri', None) or 'content, which is not passed on'}]"


def _in_session(
    server: MCPServer,
    context: ToolContext,
    action: Callable[[Any], Awaitable[Any]],
    secrets: list[str],
    *,
    renew: bool = False,
) -> Any:
    check_server(server)
    from mcp import Client
    from mcp.shared.exceptions import MCPError

    statuses: list[int] = []
    transport = _transport(server, context, secrets, statuses, renew)
    outcome: dict[str, Any] = {}

    async def talk() -> None:
        async with asyncio.timeout(context.seconds_left), Client(transport, validate_tool_results=False) as client:
            outcome["sent"] = True
            outcome["value"] = await action(client)

    try:
        asyncio.run(talk())
    except Exception as error:
        if "value" not in outcome:  # A failure while closing must not hide the answer.
            if (
                401 in statuses
                and "sent" not in outcome
                and server.auth.type == "oauth2_client_credentials"
                and not renew
            ):
                return _in_session(server, context, action, secrets, renew=True)
            if statuses in ([401], [403]) and "sent" not in outcome:
                raise ToolError(f"The MCP server refused the credentials (HTTP {statuses[-1]}).") from None
            cause = _first_cause(error)
            # These JSON-RPC codes mean that the server rejected the request without acting on it.
            refused = isinstance(cause, MCPError) and cause.code in (-32600, -32601, -32602)
            raise _failure(cause, secrets, sent="sent" in outcome, refused=refused) from None
    return outcome["value"]


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _failure(cause: BaseException, secrets: list[str], *, sent: bool, refused: bool) -> AgentsError:
    problem = shorten(redact(str(cause), secrets), 500) or type(cause).__name__
    if not sent:
        return ToolError(f"The MCP server cannot be reached: {problem}")
    return (
        ToolError(f"The MCP server refused: {problem}")
        if refused
        else OutcomeUnknown(f"The MCP call broke off: {problem}")
    )


def _transport(server: MCPServer, context: ToolContext, secrets: list[str], statuses: list[int], renew: bool) -> Any:
    import httpx2
    from mcp import StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    from .auth import credentials

    if server.stdio:
        program = conf.config().mcp_servers[server.stdio]
        secrets += [value for name, value in program.env.items() if SECRET_NAME.search(name)]
        return StdioServerParameters(**program.model_dump())
    found = credentials(Service.model_construct(base_url=server.url or "", auth=server.auth), context, renew=renew)
    secrets += found.secrets
    url = httpx2.URL(conf.secrets().resolve(server.url or "")).copy_merge_params(found.query)

    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":  # Record the HTTP status, which the SDK's errors leave out.
            statuses[:] = [response.status_code]

    @asynccontextmanager
    async def over_http() -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(
                headers=found.headers, timeout=context.seconds_left, event_hooks={"response": [note]}
            ) as http,
            streamable_http_client(str(url), http_client=http, max_sse_event_size=_LARGEST_MESSAGE) as streams,
        ):
            yield streams

    return over_http()

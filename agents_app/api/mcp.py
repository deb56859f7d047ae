"""`/mcp`: DRF authenticates, and the official SDK speaks the protocol, statelessly, under WSGI or ASGI."""

import asyncio
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.http import HttpResponse
from rest_framework import authentication
from rest_framework.request import Request

from .. import access
from ..connectors.mcp import MISSING
from ..core.errors import ConfigurationError
from ..core.jsonvalues import JSONObject, as_text
from . import mcp_tools
from .base import DATABASE_DOWN, View, read_body


class _Endpoint(View):
    schema = None

    def get_authenticators(self) -> list[authentication.BaseAuthentication]:
        # Refuse session cookies, so that a web page cannot call tools as the logged-in user.
        return [
            each for each in super().get_authenticators() if not isinstance(each, authentication.SessionAuthentication)
        ]

    def exchange(self, request: Request) -> HttpResponse:
        access.require_start(request.user)
        if find_spec("mcp") is None:
            raise ConfigurationError(MISSING)
        return async_to_sync(_answer)(request, read_body(request))


endpoint = _Endpoint.as_view({"post": "exchange"})


async def _answer(request: Request, body: bytes) -> HttpResponse:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    headers = [(name.lower().encode(), value.encode("latin-1", "replace")) for name, value in request.headers.items()]
    scope = {"type": "http", "method": "POST", "path": request.path, "query_string": b"", "headers": headers}
    incoming: asyncio.Queue[Any] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    response = HttpResponse()

    async def send(message: Any) -> None:
        if message["type"] == "http.response.start":
            response.status_code = message["status"]
            for name, value in message["headers"]:
                response[name.decode()] = value.decode()
        else:
            response.write(message.get("body", b""))

    outages: list[Exception] = []
    manager = StreamableHTTPSessionManager(_server(request, outages), json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, incoming.get, send)
    if outages:
        raise outages[0]
    return response


def _server(request: Request, outages: list[Exception]) -> Any:
    """Build the server. Database errors are added to `outages`, because the SDK would answer them with a 200."""
    from mcp import types
    from mcp.server.lowlevel import Server

    async def in_django(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return await sync_to_async(function)(*arguments)
        except DATABASE_DOWN as error:
            outages.append(error)
            raise

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        tools = await in_django(mcp_tools.offered, request.user)
        listed = [
            types.Tool(
                name=name,
                description=tool.description,
                input_schema=tool.input_schema,
                annotations=types.ToolAnnotations.model_validate(tool.annotations, by_name=True),
            )
            for name, tool in tools.items()
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        outcome: JSONObject = await in_django(mcp_tools.call, request, params.name, params.arguments or {})
        if "error" in outcome:
            return types.CallToolResult(content=[types.TextContent(text=outcome["error"]["message"])], is_error=True)
        result = outcome["result"]
        structured = result if isinstance(result, dict) else {"result": result}
        return types.CallToolResult(content=[types.TextContent(text=as_text(result))], structured_content=structured)

    return Server("django-agents-app", on_list_tools=list_tools, on_call_tool=call_tool)

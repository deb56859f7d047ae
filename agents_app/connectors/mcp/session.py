"""One session with an MCP server. The SDK is asynchronous, so each session has an event loop on a thread of its own."""

import asyncio
import json
import re
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND

from ...core.jsonvalues import JSONObject
from ...core.tools.tool import ToolContext

_LARGEST_MESSAGE = 30_000_000
_CONNECTING_SECONDS = 30
# Many servers close an idle connection after 5 s. A request that met that moment would have an unknown outcome.
_LIMITS = httpx2.Limits(keepalive_expiry=2)
_CANCELLING_SECONDS = 0.2
# Only at the start of a message. "Checkout session expired" is a tool's own failure, perhaps after it has acted.
_SESSION_IS_GONE = re.compile(
    r'(^|"(message|error|detail)"\s*:\s*")(bad request: )?'
    r"((no|no valid|invalid|unknown|missing)( or \w+)? (mcp.)?session\b"
    r"|session( id)? (is |has )?(not found|expired|invalid|terminated)|server not initiali[sz]ed)",
    re.IGNORECASE,
)


@dataclass
class Exchange:
    """One request, and what became of it."""

    method: str
    reply: JSONObject | None = None
    """The result, as the server wrote it."""
    error: BaseException | None = None
    is_sent: bool = False
    is_too_late: bool = False
    """Whether the session was lost before the request could be sent."""
    has_begun: bool = False
    """Whether the server has given an interim result, and so may have acted whatever it says next."""
    response: httpx2.Response | None = None
    """The HTTP response, whose status the SDK's errors leave out."""

    @property
    def status(self) -> int:
        return self.response.status_code if self.response else 0

    @property
    def code(self) -> int | None:
        return self.error.code if isinstance(self.error, MCPError) else None

    @property
    def is_refused(self) -> bool:
        """Whether the server rejected the request without acting on it."""
        if self.has_begun:
            return False
        if self.response is not None:
            if self.response.is_client_error or self.response.status_code in (307, 308):
                return True
            # The SDK makes up an "invalid request" for a response that it cannot read.
            content_type = self.response.headers.get("content-type", "").lower()
            if self.status != 200 or not content_type.startswith(("application/json", "text/event-stream")):
                return False
        return self.code in (INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)

    @property
    def found_no_session(self) -> bool:
        """Whether the session was gone. The protocol asks a server for a 404 then, and many send a 400 that says so."""
        if self.is_too_late:
            return True
        if not (self.is_refused and self.response and "mcp-session-id" in self.response.request.headers):
            return False
        says_so = self.status == 400 and self.code != INVALID_PARAMS and _SESSION_IS_GONE.search(self.response.text)
        return self.status == 404 or bool(says_so)


# The SDK sends a request in the context of the task that made it, so its hooks can find the exchange here.
_current: ContextVar[Exchange | None] = ContextVar("mcp_exchange", default=None)


class Session:
    """It starts to open when it is made. Any thread may make requests, also several at once."""

    def __init__(self, target: str | JSONObject, headers: dict[str, str]) -> None:
        """`target` is a URL, or the settings of a program."""
        self.headers = headers
        """Sent with each HTTP request. Replace them when a token is renewed."""
        self.is_lost = False
        """Whether it is known that no further request can succeed."""
        self._last_response: httpx2.Response | None = None
        self._client: Future[Client] = Future()
        self._ended: Future[BaseException | None] = Future()
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        threading.Thread(target=self._run, args=(target,), name="MCP session", daemon=True).start()

    def request(self, method: str, send: Callable[[Any], Awaitable[Any]], context: ToolContext) -> Exchange:
        """Call `send` with the SDK's client, and wait for the reply until the context's deadline."""
        exchange = Exchange(method)
        self._wait_for(self._client, context.seconds_left)
        if self._client.done():
            work = self._exchange(exchange, send, context)
            try:
                done = asyncio.run_coroutine_threadsafe(work, self._loop)
            except RuntimeError:  # The loop has just closed.
                work.close()
            else:
                self._wait_for(done, context.seconds_left + _CANCELLING_SECONDS)
        else:
            self.is_lost, exchange.response = True, self._last_response
        if exchange.reply is None and exchange.error is None:
            exchange.error = (self._ended.result() or ConnectionError()) if self._ended.done() else TimeoutError()
        return exchange

    def close(self) -> None:
        """Start to end the program, or to delete the session at the server."""
        with suppress(RuntimeError):  # The loop has already closed.
            self._loop.call_soon_threadsafe(self._closing.set)

    def wait_until_closed(self, seconds: float) -> None:
        wait([self._ended], seconds)

    def _wait_for(self, future: Future[Any], seconds: float) -> None:
        wait([future, self._ended], seconds, FIRST_COMPLETED)

    def _run(self, target: str | JSONObject) -> None:
        failure = None
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._stay_open(target))
        except BaseException as error:
            failure = _first_cause(error)
        self.is_lost = True
        self._ended.set_result(failure)

    async def _stay_open(self, target: str | JSONObject) -> None:
        async def hold() -> None:
            transport = self._over_http(target) if isinstance(target, str) else self._over_stdio(target)
            async with Client(transport, validate_tool_results=False, middleware=[_take_reply]) as client:
                self._client.set_result(client)
                await anyio.sleep_forever()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(hold)
            await self._closing.wait()
            tasks.cancel_scope.cancel()

    async def _exchange(self, exchange: Exchange, send: Callable[[Any], Awaitable[Any]], context: ToolContext) -> None:
        if self.is_lost or not context.seconds_left:
            exchange.is_too_late = self.is_lost and bool(context.seconds_left)
            exchange.error = ConnectionError("the session has ended") if self.is_lost else TimeoutError()
            return
        _current.set(exchange)
        try:
            with anyio.fail_after(context.seconds_left):
                await send(self._client.result())
        except Exception as error:
            exchange.error = _first_cause(error)
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                # With a response, what failed to connect was an attempt to resume its stream.
                exchange.is_sent = exchange.has_begun or exchange.response is not None

    @asynccontextmanager
    async def _over_stdio(self, program: JSONObject) -> AsyncIterator[Any]:
        # Relay the messages to see when the program ends. The SDK's error does not say if the request was sent.
        relayed, incoming = anyio.create_memory_object_stream[Any]()

        async def relay(source: Any) -> None:
            with relayed, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in source:
                    await relayed.send(message)
                self.is_lost = True

        async with stdio_client(StdioServerParameters(**program)) as (read, write), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, read)
            with incoming:
                yield incoming, write
            tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _over_http(self, url: str) -> AsyncIterator[Any]:
        async def prepare(request: httpx2.Request) -> None:
            request.headers.update(self.headers)
            if exchange := await _exchange_of(request):
                exchange.response = None  # An earlier response, such as a redirect, says nothing about this attempt.

        async def note(response: httpx2.Response) -> None:
            if response.status_code == 400:
                await response.aread()  # The SDK's error often leaves out what the server said.
            if response.request.method == "POST":
                self._last_response = response
            if exchange := await _exchange_of(response.request):
                exchange.response = response

        timeout = httpx2.Timeout(None, connect=_CONNECTING_SECONDS)  # Each request has its own deadline.
        hooks: Any = {"request": [prepare], "response": [note]}
        async with (
            httpx2.AsyncClient(timeout=timeout, limits=_LIMITS, event_hooks=hooks) as http,
            streamable_http_client(
                url, http_client=http, max_sse_event_size=_LARGEST_MESSAGE, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


async def _exchange_of(request: httpx2.Request) -> Exchange | None:
    """Return the exchange that this HTTP request carries. A notification in the same context carries none."""
    exchange = _current.get()
    if exchange is None or request.method != "POST":
        return None
    return exchange if json.loads(await request.aread()).get("method") == exchange.method else None


async def _take_reply(message: Any, call_next: Any) -> Any:
    """Keep the result as it came, and give the SDK an empty one. It would refuse a whole list for one odd item."""
    exchange = _current.get()
    if exchange is None or message.method != exchange.method:
        return await call_next(message)
    exchange.is_sent = True
    result = await call_next(message)
    if result.get("resultType", "complete") != "complete":
        exchange.has_begun = True
        return result
    exchange.reply = result
    return {**result, "tools": [], "content": []}


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

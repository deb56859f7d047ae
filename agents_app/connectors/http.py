"""Requests to an HTTP service. Only those that are safe to repeat are retried."""

import base64
import ssl
import time
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import httpx2

from .. import conf
from ..core.declared.connections import Service
from ..core.declared.media_types import JSON
from ..core.errors import OutcomeUnknown, ToolError, shorten
from ..core.jsonvalues import loads
from ..core.llm.failures import retry_after
from ..core.secrets import redact
from ..core.tools.tool import ToolContext
from . import auth, custom, http_bodies
from .http_arguments import Call

MAX_REPLY_BYTES = 5_000_000
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.UnsupportedProtocol, httpx2.ProxyError)


class _Retryable(Exception):
    """Wraps a failure that may not happen again on a retry."""

    def __init__(self, error: ToolError, after: float = 0) -> None:
        self.error, self.after = error, after


class _Unauthorized(ToolError):
    pass


def send(service: Service, call: Call, context: ToolContext) -> Any:
    if service.connector:
        return _through_connector(service, call, context)
    try:
        return _send(service, call, auth.credentials(service, context), context)
    except _Unauthorized:
        if service.auth.type != "oauth2_client_credentials":
            raise
    # A 401 means that the service did nothing, so even a write is safe to send again with a new token.
    return _send(service, call, auth.credentials(service, context, renew=True), context)


def _through_connector(service: Service, call: Call, context: ToolContext) -> Any:
    path, _, fixed = call.path.partition("?")
    kept = parse_qsl(fixed, keep_blank_values=True)
    query = [*kept, *(pair for pair in call.query if pair[0] not in dict(kept))]
    operation = replace(call, path=path, query=query, headers=_headers(service, call, context))
    limited = context.within(service.http.timeout_seconds)
    return custom.execute(service.connector, operation, call.arguments, context=limited, repeatable=call.repeatable)


def _send(service: Service, call: Call, credentials: auth.Credentials, context: ToolContext) -> Any:
    request = _build(service, call, credentials, context)
    wait, retries = service.http.retry_backoff_ms / 1000, service.http.retries if call.repeatable else 0
    # A client per call, because a shared one would carry one user's cookies into another's run.
    with httpx2.Client(verify=tls(), follow_redirects=False) as client:
        while True:
            if not (timeout := min(service.http.timeout_seconds, context.seconds_left)):
                raise ToolError("The time for this call ran out before the request was sent.", code="timeout")
            try:
                return _attempt(client, request, timeout, credentials.secrets)
            except _Retryable as retryable:
                pause = max(wait, retryable.after)
                if not retries or pause >= context.seconds_left:
                    raise retryable.error from None
            time.sleep(pause)
            wait, retries = wait * 2, retries - 1


def _headers(service: Service, call: Call, context: ToolContext) -> dict[str, str]:
    """Return the headers other than credentials. Of two with one name in any letter case, the later one counts."""
    resolve = conf.secrets().resolve
    layers = [
        {name: resolve(value) for name, value in service.http.default_headers.items()},
        call.headers,
        {name: resolve(value) for name, value in call.fixed_headers.items()},
        {"Idempotency-Key": context.idempotency_key},
    ]
    return dict({name.lower(): (name, value) for layer in layers for name, value in layer.items()}.values())


def encode_body(service: Service, call: Call) -> tuple[bytes | None, str]:
    """Return the body's bytes and their Content-Type. A connector encodes its own."""
    if call.body is None or service.connector:
        return None, ""
    stated = {name.lower(): v for name, v in (*service.http.default_headers.items(), *call.fixed_headers.items())}
    return http_bodies.encoded(call, conf.secrets().resolve(stated.get("content-type", JSON)))


def _build(service: Service, call: Call, credentials: auth.Credentials, context: ToolContext) -> httpx2.Request:
    route, _, fixed = call.path.partition("?")
    # Query parameters in the tool's path are sent as written, and win over arguments of the same name.
    kept = [part for part in fixed.split("&") if part and unquote(part.partition("=")[0]) not in credentials.query]
    taken = {*(unquote(part.partition("=")[0]) for part in kept), *credentials.query}
    added = [*(pair for pair in call.query if pair[0] not in taken), *credentials.query.items()]
    query = "&".join(filter(None, [*kept, urlencode(added, safe=",$", quote_via=quote)]))
    defaults = {"User-Agent": service.http.user_agent, "Accept": "application/json, */*"}
    headers = httpx2.Headers()
    for name, value in (*defaults.items(), *_headers(service, call, context).items(), *credentials.headers.items()):
        auth.check_header(name, value)
        headers[name] = value
    if "Cookie" in call.headers and headers["Cookie"] != call.headers["Cookie"]:
        headers["Cookie"] += f"; {call.headers['Cookie']}"
    content, content_type = encode_body(service, call)
    if content is not None:
        headers["Content-Type"] = content_type
    elif "content-type" in map(str.lower, call.fixed_headers):
        del headers["Content-Type"]
    try:
        url = httpx2.URL(conf.secrets().resolve(service.base_url).rstrip("/") + route + (f"?{query}" if query else ""))
    except httpx2.InvalidURL as error:
        raise ToolError(f"The request has no valid URL: {error}") from None
    return httpx2.Request(call.method, url, headers=headers, content=content)


def _attempt(client: httpx2.Client, request: httpx2.Request, timeout: float, credentials: list[str]) -> Any:
    request.extensions["timeout"] = httpx2.Timeout(timeout).as_dict()
    deadline = time.monotonic() + timeout
    try:
        response = client.send(request, stream=True)
        try:
            content = read(response, deadline, MAX_REPLY_BYTES)
        finally:
            response.close()
    except _NOT_SENT as error:
        raise _Retryable(ToolError(f"The service cannot be reached ({type(error).__name__}).")) from None
    except httpx2.RequestError as error:
        raise _Retryable(
            OutcomeUnknown(f"The request was sent, but no answer came ({type(error).__name__}).")
        ) from None
    return _result(response, content, credentials)


def _result(response: httpx2.Response, content: bytes, credentials: list[str]) -> Any:
    """Return the body as JSON, text or base64, with the credentials masked. Raise for an error status."""
    is_cut = len(content) > MAX_REPLY_BYTES
    may_be_binary = response.is_success and not is_cut and response.charset_encoding is None
    try:
        text = redact(
            content.decode(response.encoding or "utf-8", "strict" if may_be_binary else "replace"), credentials
        )
    except UnicodeDecodeError:
        return {"media_type": response.headers.get("content-type", ""), "base64": base64.b64encode(content).decode()}
    if not response.is_success:
        raise _refusal(response, text)
    if is_cut:
        return {"truncated": True, "note": f"Cut: the reply is larger than {MAX_REPLY_BYTES} bytes.", "text": text}
    try:
        # Mask again after parsing, because JSON escapes can hide a secret from the first pass.
        return redact(loads(text.removeprefix("\ufeff")), credentials) if text.strip() else None
    except ValueError:
        return text


def read(response: httpx2.Response, deadline: float, limit: int) -> bytes:
    """Read the body, up to `limit + 1` bytes. The extra byte tells the caller that it was longer."""
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > limit:
            break
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("The reply is too slow.")
    return bytes(content[: limit + 1])


def _refusal(response: httpx2.Response, text: str) -> Exception:
    status, after = response.status_code, retry_after(response.headers, "") or 0
    if status in (408, 429):
        advice = f" It asks for a wait of {after:.0f} seconds." if after else ""
        return _Retryable(ToolError(f"The service answered HTTP {status}: {shorten(text, 2000)}{advice}"), after)
    if status in (502, 504):  # A gateway gave up, and cannot say what the service behind it did.
        return _Retryable(OutcomeUnknown(f"A gateway answered HTTP {status}."))
    if status >= 500:
        return _Retryable(ToolError(f"The service failed with HTTP {status}."), after)
    if status < 400:
        return ToolError(f"The service answered with a redirect (HTTP {status}), which is not followed.")
    return (_Unauthorized if status == 401 else ToolError)(f"The service answered HTTP {status}: {shorten(text, 2000)}")


@cache
def tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()

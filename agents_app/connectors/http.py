"""Requests to an HTTP service. Only those that are safe to repeat are retried."""

import base64
import ssl
import time
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

import httpx2

from ..core.errors import ConfigurationError, OutcomeUnknown, ToolError, shorten
from ..core.jsonvalues import dumps, loads
from ..core.secrets import Secrets, redact
from ..core.tools.connections import Auth, Service
from ..core.tools.tool import ToolContext

MAX_REPLY_BYTES = 5_000_000
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.UnsupportedProtocol, httpx2.ProxyError)


@dataclass(frozen=True, kw_only=True)
class Call:
    method: str
    path: str
    query: dict[str, str]
    body: Any
    repeatable: bool


class _Passing(Exception):
    """A failure that another attempt might not meet."""

    def __init__(self, error: ToolError) -> None:
        self.error = error


def send(service: Service, call: Call, secrets: Secrets, context: ToolContext) -> Any:
    request, credentials = _build(service, call, secrets, context)
    wait, retries = service.http.retry_backoff_ms / 1000, service.http.retries if call.repeatable else 0
    # A client per call, because a shared one would carry one user's cookies into another's run.
    with httpx2.Client(verify=_tls(), follow_redirects=False) as client:
        while True:
            try:
                return _attempt(client, request, min(service.http.timeout_seconds, context.seconds_left), credentials)
            except _Passing as passing:
                if not retries or wait >= context.seconds_left:
                    raise passing.error from None
            time.sleep(wait)
            wait, retries = wait * 2, retries - 1


def _build(service: Service, call: Call, secrets: Secrets, context: ToolContext) -> tuple[httpx2.Request, list[str]]:
    auth_headers, auth_query = _credentials(service.auth, secrets)
    route, _, fixed = call.path.partition("?")
    # What the definition fixes wins over an argument of the same name.
    stated = [(key, value) for key, value in parse_qsl(fixed, keep_blank_values=True) if key not in auth_query]
    stated += auth_query.items()
    params = [*stated, *(pair for pair in call.query.items() if pair[0] not in dict(stated))]
    values = {"User-Agent": service.http.user_agent, "Accept": "application/json, */*"}
    values |= {name: secrets.resolve(value) for name, value in service.http.default_headers.items()}
    values |= {"Idempotency-Key": context.idempotency_key, **auth_headers}
    if call.body is not None:
        values["Content-Type"] = "application/json"
    headers = httpx2.Headers()
    for name, value in values.items():
        if not (value.isascii() and value.isprintable()):
            raise ConfigurationError(f"The value of the header {name} holds characters that a header cannot.")
        headers[name] = value
    try:
        url = httpx2.URL(secrets.resolve(service.base_url).rstrip("/") + route, params=tuple(params) or None)
    except httpx2.InvalidURL as error:
        raise ToolError(f"The request has no valid URL: {error}") from None
    content = None if call.body is None else dumps(call.body).encode()
    credentials = [value.rpartition(" ")[2] for value in (*auth_headers.values(), *auth_query.values())]
    return httpx2.Request(call.method, url, headers=headers, content=content), credentials


def _credentials(auth: Auth, secrets: Secrets) -> tuple[dict[str, str], dict[str, str]]:
    def read(value: str | None) -> str:
        return secrets.resolve(value or "", required=auth.required)

    headers = {name: read(value) for name, value in auth.headers.items()}
    if token := read(auth.token):
        headers["Authorization"] = f"Bearer {token}"
    if password := read(auth.password):
        headers["Authorization"] = f"Basic {base64.b64encode(f'{read(auth.username)}:{password}'.encode()).decode()}"
    query = {name: read(value) for name, value in auth.query_params.items()}
    return {k: v for k, v in headers.items() if v}, {k: v for k, v in query.items() if v}


def _attempt(client: httpx2.Client, request: httpx2.Request, timeout: float, credentials: list[str]) -> Any:
    request.extensions["timeout"] = httpx2.Timeout(timeout).as_dict()
    deadline = time.monotonic() + timeout
    try:
        response = client.send(request, stream=True)
        try:
            content = _read(response, deadline)
        finally:
            response.close()
    except _NOT_SENT as error:
        raise _Passing(ToolError(f"The service cannot be reached ({type(error).__name__}).")) from None
    except httpx2.RequestError as error:
        raise _Passing(OutcomeUnknown(f"The request was sent, but no answer came ({type(error).__name__}).")) from None
    text = redact(content.decode(response.encoding or "utf-8", errors="replace"), credentials)
    if not response.is_success:
        raise _refusal(response.status_code, text)
    if len(content) > MAX_REPLY_BYTES:
        return {"truncated": True, "note": f"Cut: the reply is larger than {MAX_REPLY_BYTES} bytes.", "text": text}
    try:
        return loads(text.removeprefix("\ufeff")) if text.strip() else None
    except ValueError:
        return text


def _read(response: httpx2.Response, deadline: float) -> bytes:
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            break
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("The reply is too slow.")
    return bytes(content[: MAX_REPLY_BYTES + 1])


def _refusal(status: int, text: str) -> Exception:
    if status in (502, 504):  # A gateway gave up, and cannot say what the service behind it did.
        return _Passing(OutcomeUnknown(f"A gateway answered HTTP {status}."))
    if status >= 500:
        return _Passing(ToolError(f"The service failed with HTTP {status}."))
    if status < 400:
        return ToolError(f"The service answered with a redirect (HTTP {status}), which is not followed.")
    return ToolError(f"The service answered HTTP {status}: {shorten(text, 2000)}")


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()

"""Sends requests through the official SDKs, without letting one provider's keys or headers reach another."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import Any, Literal, Protocol

from ..jsonvalues import JSONObject, jsonable
from ..secrets import redact
from . import failures, http_limits, reply_body
from .clouds import credentials, event_stream
from .clouds.settings import AZURE
from .formats import encoding, meter
from .providers import Provider, preset
from .types import ModelError, OnText, Reply

SDK = Literal["openai", "anthropic"]
_CONNECT_TIMEOUT = 10.0


class WireFormat(Protocol):
    """What each format's module provides."""

    PATH: str

    def assemble(self, events: Iterable[JSONObject], on_text: OnText) -> JSONObject:
        """Join a stream into the body that an unstreamed request would have returned."""

    def read(self, body: JSONObject) -> Reply: ...


def direct_provider(vendor: SDK, api_key: str | None, base_url: str | None, headers: dict[str, str] | None) -> Provider:
    """Build the provider for a model that is created in code.

    A custom base URL never gets the key from the environment.
    """
    provider = preset(vendor)
    if base_url and base_url.rstrip("/") != provider.base_url.rstrip("/"):
        provider = Provider(name=vendor, vendor=vendor, base_url=base_url)
    return replace(provider, api_key=api_key or provider.api_key, headers=headers or {})


def exchange(
    sdk_name: SDK, provider: Provider, wire: WireFormat, path: str, body: JSONObject, timeout: float, on_text: OnText
) -> Reply:
    import httpx2

    provider.check()
    sdk = import_module(sdk_name)
    client, content = client_for(sdk_name, provider), encoding.encode(body)
    with _guarding_secrets(provider), http_limits.applied(timeout) as limits, _as_model_errors(sdk, limits):
        headers = _request_headers(sdk, provider, path, content, limits)
        left = limits.seconds_left()
        # Post raw JSON, because the SDKs' typed methods get slower as the history grows.
        response = client.post(
            path,
            cast_to=httpx2.Response,
            content=content,
            options={"timeout": httpx2.Timeout(left, connect=min(left, _CONNECT_TIMEOUT)), "headers": headers},
            stream=True,
        )
        split = event_stream.lines if provider.has_event_stream else reply_body.lines
        chunks = response.iter_bytes()
        reply = read_reply(wire, lambda: _body_of(split(chunks), wire, on_text))
        limits.drain(chunks)  # A Chat Completions stream is read only as far as its [DONE].
    return replace(reply, request_digest=fingerprint(content))


def _request_headers(
    sdk: Any, provider: Provider, path: str, content: bytes, limits: http_limits.Limits
) -> dict[str, Any]:
    """Return the headers to add to the client's own, which send the key as a bearer token."""
    import httpx2

    headers = {"Content-Type": "application/json"}
    if provider.cloud and provider.identity:
        grant = credentials.grant_for(provider.cloud, limits.seconds_left())
        url = str(httpx2.URL(provider.base_url + path))  # A signature covers the URL as it will be sent.
        return headers | grant.headers_for(url, {**provider.headers, **headers}, content)
    if provider.cloud and (provider.cloud.name, provider.vendor) == (AZURE, "anthropic"):
        return {**headers, "X-Api-Key": provider.api_key, "Authorization": sdk.omit}
    return headers


def _body_of(lines: Iterator[bytes], wire: WireFormat, on_text: OnText) -> JSONObject:
    streamed, lines = reply_body.sniff(lines)
    return wire.assemble(reply_body.events(lines), on_text) if streamed else reply_body.whole(lines)


def fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def read_reply(wire: WireFormat, fetch: Callable[[], JSONObject]) -> Reply:
    try:
        return wire.read(jsonable(meter.note(fetch())))
    except (AttributeError, KeyError, IndexError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        # The SDKs validate nothing, so any field of a reply can have any type.
        raise failures.malformed(f"{type(error).__name__}: {error}") from error


@contextmanager
def _as_model_errors(sdk: Any, limits: http_limits.Limits) -> Iterator[None]:
    import httpx2

    try:
        yield
    except (sdk.APITimeoutError, httpx2.TimeoutException):
        raise failures.timed_out() from None
    except (sdk.APIConnectionError, httpx2.RequestError) as error:
        cause = error.__cause__ or error
        raise ModelError(f"The connection failed: {cause}", kind="connection", retryable=True) from None
    except sdk.APIStatusError as error:
        body = failures.parse_error(limits.error_body)
        if isinstance(body, dict) and "Message" in body:  # AWS spells it both ways.
            body = {"message": body["Message"], **body}
        raise failures.provider_error(
            body, kind="http", status=error.status_code, headers=error.response.headers
        ) from None


@contextmanager
def _guarding_secrets(provider: Provider) -> Iterator[None]:
    """Keep the provider's secrets out of its errors, and drop credentials that it has refused."""
    try:
        yield
    except ModelError as error:
        if provider.cloud and error.code == "authentication" and error.status:
            credentials.forget(provider.cloud)
        # Some providers quote the rejected key in their error.
        secrets = provider.secrets
        error.message = redact(error.message, [*secrets, *_cut_secrets(error.message, secrets)])
        error.details = redact(error.details, secrets)
        error.args = (error.message,)
        raise


def _cut_secrets(message: str, secrets: list[str]) -> list[str]:
    """Return the start of any secret that the message was shortened in the middle of. A token can be that long."""
    if (kept := message.removesuffix("...")) == message:
        return []
    return [secret[:size] for secret in secrets for size in range(len(secret)) if kept.endswith(secret[:size])]


def inherited_headers(sdk_name: SDK) -> list[str]:
    """The headers that an SDK takes from the environment, and sends to whatever host it is given."""
    lines = os.environ.get(f"{sdk_name.upper()}_CUSTOM_HEADERS", "").split("\n")
    return [*(line.partition(":")[0].strip() for line in lines if ":" in line), "OpenAI-Organization", "OpenAI-Project"]


def client_for(sdk_name: SDK, provider: Provider) -> Any:
    variables = (f"{sdk_name.upper()}_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
    environment = tuple(os.environ.get(name, "") for name in variables)
    headers = tuple(provider.headers.items())
    # The last two arguments only key the cache. The pid keeps a forked worker off its parent's sockets.
    return _build_client(
        sdk_name, provider.base_url, provider.api_key, headers, provider.ambient, environment, os.getpid()
    )


@lru_cache(maxsize=32)
def _build_client(
    sdk_name: SDK,
    base_url: str,
    api_key: str,
    own_headers: tuple[tuple[str, str], ...],
    ambient: bool,
    environment: tuple[str, ...],
    pid: int,
) -> Any:
    sdk = import_module(sdk_name)
    key = api_key or "no-key"  # The SDKs reject an empty key, and read the environment if given None.
    headers: dict[str, Any] = dict(own_headers)
    if not ambient:
        if "authorization" not in map(str.lower, headers):
            headers["Authorization"] = f"Bearer {key}"
        own = set(map(str.lower, headers))
        headers = {name: sdk.omit for name in inherited_headers(sdk_name) if name.lower() not in own} | headers
    # Do not follow redirects, which would carry custom headers to another host.
    http = http_limits.install(sdk.DefaultHttpxClient(follow_redirects=False))
    client = sdk.OpenAI if sdk_name == "openai" else sdk.Anthropic
    return client(api_key=key, base_url=base_url, default_headers=headers, max_retries=0, http_client=http)

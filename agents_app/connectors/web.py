"""The built-in tools that read the web."""

import html
import ipaddress
import os
import re
import socket
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from .. import conf
from ..core.declared.connections import Service
from ..core.declared.media_types import essence
from ..core.errors import ConfigurationError, ToolError
from ..core.tools.function import tool
from ..core.tools.tool import ToolContext
from .http_arguments import Call

if TYPE_CHECKING:
    import httpx2

_MAX_REDIRECTS = 5
_MAX_PAGE_BYTES = 2_000_000
_MAX_PAGE_CHARACTERS = 40_000
_SECONDS = 30
# IPv6 addresses that stand for an IPv4 one: NAT64, and the old compatible form.
_EMBEDDING = [ipaddress.ip_network(network) for network in ("64:ff9b::/96", "::/96")]


@tool(read_only=True, open_world=True)
def visit_webpage(context: ToolContext, url: str) -> str:
    """Read a public web page, as Markdown.

    Args:
        url: Its whole address, starting with http:// or https://
    """
    import httpx2

    deadline = time.monotonic() + min(_SECONDS, context.seconds_left)
    try:
        target = httpx2.URL(url.strip())
        for _ in range(_MAX_REDIRECTS + 1):
            response, content = _fetch(target, deadline)
            if not response.has_redirect_location:
                return _as_markdown(response, content, str(target))
            target = target.join(response.headers["location"])
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        raise ToolError(f"The page cannot be fetched: {error or type(error).__name__}") from None
    raise ToolError(f"The page redirects more than {_MAX_REDIRECTS} times.")


@tool(read_only=True, open_world=True)
def web_search(context: ToolContext, query: str, max_results: int = 5) -> list[dict[str, str]]:
    """Search the web. Gives the title, address and a snippet of each result.

    Args:
        query: What to search for.
        max_results: How many results to return, up to 20.
    """
    from . import http

    count = min(max(max_results, 1), 20)
    service, path, extra = _search_engine(count)
    call = Call(method="GET", path=path, query=[("q", query), *extra.items()], repeatable=True)
    answer = http.send(service, call, context)
    if not isinstance(answer, dict):
        raise ToolError("The search engine did not answer with JSON.")
    return [
        {
            "title": _plain(hit.get("title")),
            "url": hit.get("url", ""),
            "snippet": _plain(hit.get("content") or hit.get("description")),
        }
        for hit in (answer.get("web") or answer).get("results", [])[:count]
    ]


def resolve(host: str, port: int) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def is_allowed(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        embedded = int(address) > 1 and any(address in network for network in _EMBEDDING)
        inner = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if embedded else None
        address = address.ipv4_mapped or address.sixtofour or inner or address
    public = address.is_global and not (
        address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
    )
    return public or any(address in network for network in conf.config().allowed_networks)


def _fetch(url: "httpx2.URL", deadline: float) -> tuple["httpx2.Response", bytes]:
    import httpx2

    from . import http

    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise ToolError("Only http:// and https:// addresses without a login can be visited.")
    host = url.raw_host.decode()
    addresses = resolve(host, url.port or (443 if url.scheme == "https" else 80))
    if not all(map(is_allowed, addresses)):
        raise ToolError(f"{url.host} is not a public address, so it is not visited.", code="forbidden")
    headers = {"Host": url.netloc.decode(), "User-Agent": "django-agents-app", "Accept": "text/html, text/*, */*;q=0.1"}
    # Connect to the checked IP address, without a proxy. A second DNS lookup could return a private address.
    pinned = url.copy_with(host=min(addresses, key=lambda address: ":" in address))
    with (
        httpx2.Client(verify=http.tls(), trust_env=False, timeout=max(deadline - time.monotonic(), 0.001)) as client,
        client.stream("GET", pinned, headers=headers, extensions={"sni_hostname": host}) as response,
    ):
        return response, http.read(response, deadline, _MAX_PAGE_BYTES)


def _as_markdown(response: "httpx2.Response", content: bytes, url: str) -> str:
    kind = essence(response.headers.get("content-type", "text/html"))
    if not response.is_success:
        raise ToolError(f"The page answered HTTP {response.status_code}.")
    if "html" in kind:
        text = _from_html(content, response.charset_encoding, url)
    elif kind.startswith("text/") or kind.endswith(("json", "xml")):
        text = content.decode(response.encoding or "utf-8", errors="replace")
    else:
        raise ToolError(f"The page is {kind}, which cannot be read as text.")
    cut = len(text) > _MAX_PAGE_CHARACTERS or len(content) > _MAX_PAGE_BYTES
    return f"{text[:_MAX_PAGE_CHARACTERS]}\n\n[Cut: the page is longer.]" if cut else text


def _from_html(content: bytes, encoding: str | None, url: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(content, "html.parser", from_encoding=encoding)
    for unread in page(["script", "style", "noscript", "template", "svg", "img", "title"]):
        unread.decompose()
    for link in page("a", href=True):
        with suppress(ValueError):
            link["href"] = urljoin(url, str(link["href"]))
    try:
        text = MarkdownConverter(heading_style="ATX").convert_soup(page)
    except RecursionError:
        text = page.get_text("\n")
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _search_engine(count: int) -> tuple[Service, str, dict[str, str]]:
    def service(**values: Any) -> Service:
        # Brave answers 422 to an Accept header that lists more than one type.
        http = {"retries": 1, "default_headers": {"Accept": "application/json"}}
        return Service.parse({**values, "http": http}, "web_search", literal_secrets=True)

    if url := os.environ.get("SEARXNG_URL"):
        return service(base_url=url), "/search", {"format": "json"}
    if key := os.environ.get("BRAVE_API_KEY"):
        url = os.environ.get("BRAVE_BASE_URL") or "https://api.search.brave.com/res/v1"
        auth = {"type": "api_key", "headers": {"X-Subscription-Token": key}}
        return service(base_url=url, auth=auth), "/web/search", {"count": str(count)}
    raise ConfigurationError("web_search needs a search engine. Set SEARXNG_URL or BRAVE_API_KEY.")


def _plain(markup: Any) -> str:
    return html.unescape(re.sub(r"</?(strong|b|em)>", "", str(markup or "")))

"""The resolver is a stub that gives only loopback addresses, so nothing here can connect anywhere else."""

from urllib.parse import parse_qs, urlsplit

import pytest

from agents_app import visit_webpage, web_search
from agents_app.connectors import web
from tests.support.loopback import Raw

PAGE = "<title>T</title><script>evil()</script><h1>Café</h1><p>A <b>bold</b> <a href='next'>link</a>.</p>"


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    hosts = {"site.test": ["127.0.0.1"], "inner.test": ["127.0.0.2"], "both.test": ["127.0.0.1", "127.0.0.2"]}
    asked = []
    monkeypatch.setattr(web, "resolve", lambda host, port: asked.append(host) or hosts[host])
    return asked


@pytest.fixture
def site(loopback, settings):
    settings.AGENTS = {"ALLOWED_NETWORKS": ["127.0.0.1/32"]}

    def make(*answers):
        queue = list(answers)
        server = loopback(lambda seen: queue.pop(0) if len(queue) > 1 else queue[0])
        return server.url.replace("127.0.0.1", "site.test"), server.requests

    return make


def redirect(location):
    return Raw(status=302, headers={"Location": location})


def test_a_page_becomes_markdown_from_the_address_that_was_checked(site, lookups):
    url, seen = site(redirect("/docs/"), Raw(PAGE.encode("latin-1"), content_type="text/html; charset=latin-1"))
    assert visit_webpage(url).data == f"# Café\n\nA **bold** [link]({url}/docs/next)."
    assert (lookups, seen[1].headers["host"]) == (["site.test"] * 2, urlsplit(url).netloc)


def test_by_default_an_address_that_is_not_public_is_refused(site, settings):
    url, seen = site("Hidden")
    settings.AGENTS = {}
    assert (visit_webpage(url).error.code, seen) == ("forbidden", [])


@pytest.mark.parametrize("host", ["inner.test", "both.test"])
def test_each_redirect_is_checked_on_every_address(site, host):
    inner, reached = site("Hidden")
    url, _ = site(redirect(inner.replace("site.test", host)))
    assert (visit_webpage(url).error.code, reached) == ("forbidden", [])


@pytest.mark.parametrize(
    ("address", "allowed"),
    [
        *(
            (address, False)
            for address in (
                "0.0.0.0",
                "10.0.0.1",
                "100.64.0.1",
                "169.254.0.1",
                "224.0.0.1",
                "::",
                "::1",
                "fd00::1",
                "fec0::1",
            )
        ),
        *((address, False) for address in ("::ffff:127.0.0.1", "64:ff9b::7f00:1", "2002:7f00:1::", "::7f00:1")),
        *((address, True) for address in ("11.0.0.1", "2600::1", "64:ff9b::b00:1")),
    ],
)
def test_addresses_are_classified_without_connecting(address, allowed):
    assert web.is_allowed(address) is allowed


def test_what_cannot_be_read_is_an_error_and_a_long_page_is_cut(site):
    assert "Only http" in str(visit_webpage("file:///etc/hostname").error)
    for answer, said in (
        (redirect("/"), "more than 5 times"),
        (Raw(status=404), "404"),
        (Raw("x", content_type="image/png"), "image/png"),
    ):
        assert said in str(visit_webpage(site(answer)[0]).error)
    assert visit_webpage(site(Raw("x" * 3_000_000, content_type="text/plain"))[0]).data.endswith(
        "x\n\n[Cut: the page is longer.]"
    )


def test_search_uses_searxng_or_brave(loopback, monkeypatch):
    hit = {"title": "A &amp; B", "url": "http://site.test/"}
    server = loopback(
        lambda seen: (
            {"web": {"results": [{**hit, "description": "<strong>S</strong>"}]}}
            if "web" in seen.path
            else {"results": [{**hit, "content": "S"}] * 9}
        )
    )
    expected = {"title": "A & B", "url": "http://site.test/", "snippet": "S"}
    assert "Set SEARXNG_URL or BRAVE_API_KEY" in str(web_search("x").error)
    monkeypatch.setenv("BRAVE_BASE_URL", server.url)
    monkeypatch.setenv("BRAVE_API_KEY", "brave-key")
    assert web_search("a&b") == [expected]
    assert server.requests[0].headers["accept"] == "application/json"
    monkeypatch.setenv("SEARXNG_URL", server.url)
    assert web_search("a&b", max_results=2) == [expected] * 2
    assert [
        (parse_qs(urlsplit(seen.path).query)["q"], seen.headers.get("x-subscription-token")) for seen in server.requests
    ] == [(["a&b"], "brave-key"), (["a&b"], None)]

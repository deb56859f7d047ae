import os
import re
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import chromium
from tests.support.loopback import until

LOOKS = {"light": ("light", 1280), "dark": ("dark", 1280), "phone": ("light", 390)}
expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    """A page in Chromium. An error in its console fails the test, and so does a breach of the site's policy."""
    with sync_playwright() as playwright:
        page = chromium(playwright).new_page()
        page.errors = []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        yield page
    assert page.errors == []


@pytest.fixture
def log_in(page):
    def log_in(url, username="admin", password="admin-password"):
        page.goto(url)
        page.get_by_label("Username").fill(username)
        page.get_by_label("Password").fill(password)
        # A click can return before its form is answered, and a `goto` would then abandon the login.
        with page.expect_navigation():
            page.get_by_role("button", name="Log in").click()

    return log_in


@pytest.fixture
def demo(site, log_in):
    """The demo, with the browser on the link that it printed."""
    process = site.serve("agents_demo")
    printed = until(lambda: "Ctrl-C" in (text := process.log.read_text()) and text)
    site.api.headers["Authorization"] = re.search(r"Token \w+", printed)[0]
    log_in(*(re.search(rf"{label}: +(\S+)", printed)[1] for label in ("Watch a run", "Username", "Password")))
    return site


@pytest.fixture
def inspect(page):
    """Checks the page in hand in both themes and at phone width. AGENTS_TEST_SHOTS names a folder for pictures."""
    found = []

    def inspect(name):
        page.wait_for_load_state()
        for look, (scheme, width) in LOOKS.items():
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            page.evaluate("Promise.all(document.getAnimations().map(a => a instanceof CSSTransition && a.finish()))")
            if folder := os.environ.get("AGENTS_TEST_SHOTS"):
                page.screenshot(path=Path(folder, f"{name}-{look}.png"), full_page=True, caret="initial")
            # In the admin, the frame around the content is Django's own.
            ours = "#content" if "/admin/" in page.url else None
            for each in Axe().run(page, ours, {"resultTypes": ["violations"], "preload": False}).response["violations"]:
                if each["impact"] in ("serious", "critical"):
                    found.append((name, look, each["id"], [node["html"][:150] for node in each["nodes"][:3]]))
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                found.append((name, look, "scrolls sideways"))
        page.set_viewport_size({"width": 1280, "height": 800})

    yield inspect
    assert not found, "\n".join(map(str, found))

"""What the tests of the chat's widget share."""

import os
import re
import threading
from pathlib import Path
from urllib.parse import urljoin

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from .conftest import LOOKS


class Gate(threading.Event):
    """Holds an answer for as long as the test takes, which on a busy machine is over the usual minute."""

    def wait(self, timeout=None):
        return super().wait(600)


class Outage:
    """Breaks the requests that match, while `is_on`. A route that is removed can leave its request hanging."""

    def __init__(self, page, pattern, fail=lambda route: route.abort()):
        self.is_on = True
        page.route(pattern, lambda route: fail(route) if self.is_on else route.continue_())


class Widget:
    """The widget in a page, found as a screen reader finds it."""

    def __init__(self, page, url):
        self.page = page
        page.goto(url)
        self.field = page.get_by_role("textbox", name="Message", exact=True)
        self.log = page.get_by_role("log")
        self.said = self.log.locator(".said")
        self.answers = self.log.locator(".exchange .answer:visible")
        self.problem = page.locator("#problem")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def open(self):
        self.button("Open the chat").click()
        return self

    def say(self, text):
        """Send a message, once the one before it has been acknowledged."""
        self.field.fill(text)
        expect(self.button("Send")).to_be_enabled()
        self.field.press("Enter")

    def ask(self, text, answer):
        self.say(text)
        self.expect_answer(answer)

    def expect_answer(self, answer):
        expect(self.log.locator(".exchange:last-child[data-state=answered] .answer")).to_contain_text(answer)

    def announced(self):
        return self.page.locator("#announcements p").all_text_contents()

    def stored(self):
        return self.page.evaluate("JSON.stringify([{...sessionStorage}, {...localStorage}])")

    def set_cookie(self, name, value):
        """Spoil one cookie. To clear one, Playwright clears them all for a moment."""
        self.page.context.add_cookies([{"name": name, "value": value, "url": urljoin(self.page.url, "/")}])

    def set_hidden(self, is_hidden):
        """Say that the tab is hidden, which a headless browser's never is."""
        self.page.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    def findings(self, name, looks=tuple(LOOKS)):
        """Return all that axe finds in the whole page, of any impact. AGENTS_TEST_SHOTS names a folder for pictures."""
        found = []
        for look in looks:
            scheme, width = LOOKS[look]
            self.page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
            self.page.set_viewport_size({"width": width, "height": 800})
            self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            if folder := os.environ.get("AGENTS_TEST_SHOTS"):
                self.page.screenshot(path=Path(folder, f"chat-{name}-{look}.png"), caret="initial")
            result = Axe().run(self.page, None, {"resultTypes": ["violations"], "preload": False}).response
            found += [(look, each["id"], each["nodes"][0]["html"][:150]) for each in result["violations"]]
            if self.page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                found.append((look, "scrolls sideways"))
        self.page.set_viewport_size({"width": 1280, "height": 800})
        return found


def forgive_failed_requests(page):
    """Chromium logs each refused or broken request. Any other error still fails the test."""
    page.errors[:] = [each for each in page.errors if not re.match("Failed to load resource", str(each))]

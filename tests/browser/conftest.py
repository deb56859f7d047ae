import pytest
from playwright.sync_api import sync_playwright

from tests.support.services import program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    """A page in Chromium. An error in its console fails the test."""
    chromium = program("chromium", "/usr/bin/chromium-browser", "/usr/bin/google-chrome")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield page
    assert errors == []

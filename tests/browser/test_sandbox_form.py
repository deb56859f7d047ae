"""The admin offers a sandbox only to a code agent."""

import pytest
from playwright.sync_api import expect

from .test_editing import definition, visit

pytestmark = pytest.mark.timeout(400)


def test_the_sandbox_follows_the_kind(demo, page, inspect):
    def save():
        with page.expect_navigation():
            page.get_by_role("button", name="Save and continue editing").click()
        expect(page.locator(".messagelist .success")).to_be_visible()

    demo.load('agents = [{ name = "counter", provider = "ollama", model = "large" }]')
    visit(page, demo, "agentdefinition", "counter")
    kind, sandbox = page.get_by_label("Kind:"), page.get_by_label("Sandbox:")
    expect(sandbox).to_be_hidden()

    kind.select_option("code")
    sandbox.select_option("cpython")
    kind.select_option("tool_calling")
    expect(sandbox).to_be_hidden()
    kind.select_option("code")
    save()
    inspect("agent-sandbox")
    assert definition(demo, "counter")["sandbox"] == "cpython"

    kind.select_option("tool_calling")
    save()
    assert "sandbox" not in definition(demo, "counter")

"""A cascade is made in the admin, and given to an agent."""

import pytest
from playwright.sync_api import expect

from .test_editing import definition, visit

pytestmark = pytest.mark.timeout(400)


def test_a_cascade_is_made_and_becomes_a_default_backend(demo, page, inspect):
    def save():
        with page.expect_navigation():
            page.get_by_role("button", name="Save and continue editing").click()
        expect(page.locator(".messagelist .success")).to_be_visible()

    demo.load('agents = [{ name = "clerk", provider = "ollama", model = "large" }]')
    page.goto(f"{demo.url}/admin/agents_app/delegationbackend/add/")
    page.get_by_label("Name:").fill("careful")
    for _ in range(2):
        page.get_by_role("button", name="Add a draft").click()
    drafts = page.locator(".field-first .keys")
    drafts.nth(0).get_by_label("Saved backend").select_option("shop_cheap")
    drafts.nth(1).get_by_label("Model").fill("small")
    page.get_by_label("Fields to agree on").fill("answer")
    page.get_by_label("Audit share").fill("0.05")
    save()
    inspect("backend-cascade")
    visit(page, demo, "agentdefinition", "clerk")
    page.get_by_role("heading", name="Default backend").click()
    page.locator(".field-default_backend").get_by_label("Saved backend").select_option("careful")
    save()

    expect(page.locator(".graph")).to_contain_text("ollama:small")
    expect(page.locator(".field-default_backend")).to_be_visible()
    inspect("agent-default-backend")
    assert definition(demo, "clerk")["default_backend"] == "careful"
    cascade = {"first": ["shop_cheap", {"model": "small"}], "agree_on": ["answer"], "audit": 0.05}
    assert demo.api.get("backends/careful/").json()["cascade"] == cascade

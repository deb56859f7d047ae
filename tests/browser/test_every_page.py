"""Each page passes axe, and fits, in both themes and on a phone."""

import pytest
from playwright.sync_api import expect

BROKEN = """
[[agents]]
name = "escalation"
description = "Decide hard cases."
instructions = "Be fair."
provider = "ollama"
model = "qwen3"
options = { retries = 1 }
budget = { max_tokens = 20000 }
delegations = [
    { agent = "shop_support", budget = { max_calls = 2 } },
    { agent = "shop_analyst", backend = { provider = "openai", model = "gpt-5", temperature = 0 } },
]
"""
pytestmark = pytest.mark.timeout(400)


def test_the_viewer(demo, page, inspect):
    expect(page.locator("#reply")).to_be_visible()
    inspect("run")
    page.get_by_role("link", name="The request of step 2").first.click()
    inspect("request")
    page.get_by_role("link", name="Inbox").click()
    inspect("inbox-empty")
    page.goto(f"{demo.url}/runs/{demo.start('shop_support', 'Please refund order 43.')}/")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    inspect("run-waiting")
    page.get_by_role("link", name="Inbox").click()
    inspect("inbox")
    page.goto(demo.wait(demo.start("shop_analyst", "Who spent the most?"))["url"])
    inspect("run-code")
    page.goto(demo.wait(demo.start("shop_support", "Where is order 7?", budget={"max_tokens": 1}))["url"])
    inspect("run-failed")
    page.get_by_role("link", name="Agent runs").click()
    inspect("runs")
    page.get_by_role("link", name="API").click()
    page.get_by_text("List runs, newest first").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("Who spent the most?")
    page.goto(f"{demo.url}/runs/")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Username")).to_be_visible()
    inspect("login")


def test_the_admin(demo, page, inspect):
    def visit(listing, *links):
        page.goto(f"{demo.url}/admin/agents_app/{listing}/")
        for link in links:
            page.locator("#content").get_by_role("link", name=link).first.click()

    expect(page.locator("#reply")).to_be_visible()
    demo.load(BROKEN)
    demo.load(BROKEN.replace("Be fair.", "Be fair, and brief."))
    for name, *way in (
        ("agents", "agentdefinition"),
        ("agent", "agentdefinition", "escalation"),
        ("history", "agentdefinition", "escalation", "History"),
        ("version", "agentdefinition", "escalation", "History", "Version 1"),
        ("import", "agentdefinition", "Import"),
        ("tool", "tooldefinition", "refund_order"),
        ("backend", "delegationbackend", "shop_cheap"),
        ("connection", "connection", "shop"),
        ("profile", "modelprofile", "Add model profile"),
        ("providers", "provider"),
        ("admin-runs", "run"),
        ("usage", "usage"),
        ("webhook", "webhook", "Add webhook"),
    ):
        visit(*way)
        inspect(name)
    visit("caseset", "Import")
    page.get_by_label("Or a new set").fill("complaints")
    cases = b"task,expected.category\nMy teapot arrived broken.,damage\nWhere is my order?,delivery\n"
    page.get_by_label("File").set_input_files({"name": "cases.csv", "mimeType": "text/csv", "buffer": cases})
    inspect("cases-import")
    page.get_by_role("button", name="Add the cases").click()
    expect(page.get_by_text('Cases added to "complaints": 2.')).to_be_visible()
    inspect("case-set")
    visit("caseset", "2 cases")
    inspect("cases")
    visit("caseset", "2 cases", "My teapot arrived broken.")
    inspect("case")

    visit("tooldefinition", "find_order", "Try it")
    page.get_by_label("order_id").fill("42")
    page.get_by_role("button", name="Call it").click()
    expect(page.get_by_role("cell", name="Glass teapot")).to_be_visible()
    inspect("try-tool")

    visit("tooldefinition", "Add tool")
    page.get_by_label("Name:", exact=True).fill("people")
    page.get_by_label("Kind:").select_option("Django model")
    page.get_by_label("Model:").select_option("auth.User")
    page.locator("#id_fields").get_by_label("username").check()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("was added successfully")).to_be_visible()

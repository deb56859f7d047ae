"""The viewer as staff who have few rights."""

import pytest
from playwright.sync_api import expect

from tests.support.wire import use

pytestmark = pytest.mark.timeout(400)
AGENTS = """
backend.base_url = "%s"
agents = [{ name = "payer", model = "payer", tools = ["pay"] }, { name = "other", model = "other" }]
tools = [
    { name = "pay", method = "POST", path = "/", requires_approval = true, parameters = [{ name = "amount" }] },
]
"""
GRANT = """
from django.contrib.auth.models import Group, User
from agents_app.models import AgentDefinition
group = Group.objects.create(name="service")
User.objects.create_user("clerk", password="clerk-password", is_staff=True).groups.add(group)
AgentDefinition.objects.get(name="payer").granted_groups.add(group)
"""


def test_a_granted_user_asks_and_branches_and_a_reviewer_decides(site, llm, loopback, page, log_in, inspect):
    llm.script(use("pay", amount="500"), "Paid.", model="payer")
    site.environment |= llm.environment
    site.set_up()
    site.load(AGENTS % loopback().url)
    site.manage("shell", "-c", GRANT)
    site.serve()
    log_in(f"{site.url}/runs/", "clerk", "clerk-password")
    expect(page.locator("#start option")).to_have_text(["payer"])
    page.get_by_label("Task").fill("Pay the bill")
    page.get_by_role("button", name="Start a run").click()
    expect(page.get_by_text("It waits for someone who may decide approvals.")).to_be_visible()
    address = page.url
    inspect("limited-run")

    page.context.clear_cookies()
    log_in(f"{site.url}/runs/inbox/")
    expect(page.get_by_text("asked by clerk")).to_be_visible()
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Arguments").fill('{"amount": "5"}')
    inspect("inbox-editing")
    page.get_by_role("button", name="Approve").click()
    page.get_by_text("The latest decisions").click()
    expect(page.locator("#decided pre")).to_have_text(['{"amount": "500"}', '{"amount": "5"}'])
    inspect("inbox-decided")

    page.context.clear_cookies()
    log_in(address, "clerk", "clerk-password")
    page.get_by_role("link", name="Branch after step 1").click()
    expect(page.locator("select")).to_have_count(0)
    inspect("limited-branch")
    page.get_by_role("button", name="Start the branch").click()
    expect(page.get_by_role("link", name="Original run")).to_be_visible()
    page.get_by_role("link", name="Agent runs").click()
    expect(page.locator("#runs li")).to_have_count(2)
    inspect("limited-list")

    page.goto(address)
    page.get_by_text("Rate or correct this").click()
    page.get_by_label("Remark").fill("It paid less than I asked.")
    page.get_by_label("Correction").fill("Paid 5 of 500.")
    with page.expect_navigation():
        page.get_by_role("button", name="Rate as bad").click()
    expect(page.locator(".rating")).to_contain_text("Paid 5 of 500.")
    page.get_by_text("Change your rating").click()
    inspect("run-rated")

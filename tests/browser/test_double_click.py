"""Each form of the admin that acts does so once after a double click."""

import threading

import httpx2
import pytest
from playwright.sync_api import expect

from tests.support.loopback import Raw, until

TOOL = """
backend.base_url = "%s"
tools = [{ name = "pay", method = "POST", path = "/" }]
"""
WEBHOOK = """
from agents_app.models import Webhook
Webhook.objects.create(name="The order system of the warehouse", url="%s", secret="${AGENTS_SECRET_HOOK}")
"""
pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def double_click(page):
    """Clicks twice, and makes sure of the worst case: the first post reaches the server, and its answer is dropped."""

    def double_click(name):
        dropped = []

        def send_twice(route):
            if route.request.method == "POST" and not dropped:
                sent = {"content": route.request.post_data_buffer, "headers": route.request.all_headers()}
                dropped.append(threading.Thread(target=httpx2.post, args=[route.request.url], kwargs=sent))
                dropped[0].start()
            route.continue_()

        expect(button := page.get_by_role("button", name=name, exact=True)).to_be_visible()
        page.route("**/admin/**", send_twice)
        page.wait_for_load_state()
        with page.expect_event("load"):  # A form that notes its edits in the history would count as a navigation.
            button.dblclick()
        dropped[0].join()
        page.unroute("**/admin/**")

    return double_click


@pytest.fixture
def visit(demo, page):
    expect(page.locator("#reply")).to_be_visible()

    def visit(listing, *links):
        page.goto(f"{demo.url}/admin/agents_app/{listing}/")
        for link in links:
            page.locator("#content").get_by_role("link", name=link).first.click()

    return visit


def history(visit, page, *way):
    visit(*way, "History")
    return page.locator("#change-history tbody tr, .revision")


def test_the_forms_of_definitions(demo, page, visit, double_click, loopback):
    demo.load(TOOL % (bank := loopback()).url)
    visit("tooldefinition", "pay", "Try it")
    double_click("Call it")
    assert len(bank.requests) == 1

    visit("tooldefinition", "pay")
    double_click("Duplicate")
    expect(page.get_by_text('This is a copy of "pay".')).to_be_visible()
    page.get_by_role("link", name="Delete", exact=True).click()
    double_click("Yes, I\u2019m sure")
    expect(page.get_by_text("was deleted successfully")).to_be_visible()
    expect(page.locator("#result_list")).not_to_contain_text("pay_copy")

    visit("delegationbackend", "Add backend")
    page.get_by_label("Name:", exact=True).fill("mine")
    page.get_by_label("Model:", exact=True).fill("scripted-small")
    double_click("Save")
    expect(page.get_by_text("was added successfully")).to_be_visible()

    visit("agentdefinition", "shop_analyst")
    page.get_by_label("Instructions:").fill("Be brief.")
    double_click("Save")
    expect(page.get_by_text("was changed successfully")).to_be_visible()
    expect(history(visit, page, "agentdefinition", "shop_analyst")).to_have_count(2)
    double_click("Restore version 1")
    expect(page.get_by_text("Version 1 is restored.")).to_be_visible()
    expect(page.locator(".revision")).to_have_count(3)

    visit("agentdefinition", "Import")
    page.get_by_label("Or its text").fill('agents = [{ name = "greeter" }]')
    page.get_by_role("button", name="Show the changes").click()
    double_click("Import")
    expect(page.locator(".messagelist")).to_contain_text('created agent "greeter"')


def test_trials_and_actions_on_runs(demo, page, visit, double_click, inspect):
    visit("agentdefinition", "shop_classifier", "Try other backends")
    page.get_by_role("checkbox", name="shop_small").check()
    page.get_by_label("Recent runs").fill("2")
    page.get_by_role("button", name="Estimate").click()
    double_click("Start the trial")
    expect(page.get_by_text("Finished.")).to_be_visible(timeout=90_000)
    double_click("Apply shop_small")
    [trial] = demo.get("trials/")["results"]
    assert len(demo.get(f"trials/{trial['id']}/")["applied"]) == 1

    waiting = demo.wait(demo.start("shop_support", "Please refund order 43."), ["waiting"])["id"]
    failed = demo.wait(demo.start("shop_support", "Where is order 7?", budget={"max_tokens": 1}))["id"]
    visit("run")
    inspect("admin-runs-failed")
    assert page.locator(".results").evaluate("box => box.scrollWidth <= box.clientWidth")
    for run in (waiting, failed):
        page.locator(f"[value='{run}']").check()
    page.get_by_label("Action:").select_option("cancel")
    page.get_by_role("button", name="Go").click()
    expect(page.get_by_role("button", name="Yes, cancel 1 run")).to_be_visible()
    inspect("bulk")
    double_click("Yes, cancel 1 run")
    expect(page.get_by_text("Cancelled: 1 of 1.")).to_be_visible()
    expect(history(visit, page, "run", waiting[:8])).to_have_count(1)

    visit("run")
    page.get_by_label("Error", exact=True).select_option("budget_exceeded")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    page.locator("#action-toggle").check()
    page.get_by_label("Action:").select_option("resume")
    page.get_by_role("button", name="Go").click()
    double_click("Yes, resume 1 run")
    expect(page.locator(".messagelist li")).to_contain_text(["Resumed: 0 of 1.", "budget"])


@pytest.fixture
def receiver(site, loopback):
    site.environment["AGENTS_SECRET_HOOK"] = f"whsec_{'a' * 44}"
    return loopback()


def test_sending_a_delivery_again(receiver, demo, page, visit, double_click, inspect):
    demo.manage("shell", "-c", WEBHOOK % receiver.url)
    demo.wait(demo.start("shop_support", "Where is order 7?"))
    until(lambda: receiver.requests)
    delivered = receiver.requests[0].headers["webhook-id"]
    receiver.handle = lambda seen: Raw(status=200 if seen.headers["webhook-id"] == delivered else 503)
    demo.wait(demo.start("shop_support", "Please refund order 43."), ["waiting"])
    until(lambda: visit("delivery") or page.get_by_role("cell", name="Retrying").count())
    inspect("deliveries")
    assert page.locator(".results").evaluate("box => box.scrollWidth <= box.clientWidth")

    page.locator(f"[value='{delivered}']").check()
    page.get_by_label("Action:").select_option("send_again")
    page.get_by_role("button", name="Go").click()
    double_click("Yes, send 1 webhook delivery")
    expect(page.get_by_text("Queued to be sent again: 1 of 1.")).to_be_visible()
    expect(history(visit, page, "delivery", delivered[:8])).to_have_count(1)
    until(lambda: sum(seen.headers["webhook-id"] == delivered for seen in receiver.requests) == 2)

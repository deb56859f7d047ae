import re
import threading

import pytest
from playwright.sync_api import expect

from tests.support.loopback import until
from tests.support.wire import Say

HOSTILE = '<img src=x onerror="document.title=1"> **text**'
expect.set_options(timeout=30_000)


def log_in(page, url, username, password):
    page.goto(url)
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()


def test_a_new_user_follows_the_demos_link_and_approves_a_refund(site, page):
    process = site.serve("agents_demo")
    printed = until(lambda: "Ctrl-C" in (text := process.log.read_text()) and text)
    log_in(page, *(re.search(rf"{label}: +(\S+)", printed)[1] for label in ("Watch a run", "Username", "Password")))

    expect(page.get_by_role("cell", name="Glass teapot")).to_be_visible()
    expect(page.locator(".nested")).to_contain_text("backend: shop_cheap")
    expect(page.get_by_text("scripted, not a real model")).to_have_count(2)

    page.get_by_role("link", name="Agent runs").click()
    page.get_by_label("Agent").select_option("shop_support")
    page.get_by_label("Task").fill("Please refund order 43.")
    page.get_by_role("button", name="Start a run").click()
    page.get_by_role("button", name="Approve").click()

    expect(page.locator(".answer").last).to_contain_text("We have now refunded 349.00 on order 43.")
    expect(page.get_by_text("by demo")).to_be_visible()


@pytest.mark.parametrize("server", ["agents_serve", "runserver"])
def test_an_agent_made_in_the_admin_is_watched_live_and_its_text_stays_text(site, page, llm, server):
    site.environment |= llm.environment
    go_on = threading.Event()
    llm.script(Say(HOSTILE, [(HOSTILE, {})], thinking="Hidden thought"), lambda turn: go_on.wait(60) and "The end.")
    site.set_up()
    site.serve(server)
    log_in(page, f"{site.url}/accounts/login/?next=/admin/agents_app/agentdefinition/add/", "admin", "admin-password")
    page.locator("#id_name").fill("mine")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("was added successfully")).to_be_visible()

    page.goto(f"{site.url}/runs/{site.start('mine', HOSTILE)}/")
    page.get_by_text("Thinking").click()
    expect(page.locator("[data-status]")).to_have_text("running")
    go_on.set()

    expect(page.locator(".answer")).to_contain_text("The end.")
    expect(page.get_by_text("Hidden thought")).to_be_visible()
    expect(page.get_by_text(HOSTILE, exact=True)).to_have_count(3)
    expect(page.locator("main img")).to_have_count(0)
    expect(page).to_have_title("mine: succeeded")

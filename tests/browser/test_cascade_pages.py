"""A cascade's pages in a browser: its drafts as they are written, its audit, and its figures."""

import threading

import pytest
from playwright.sync_api import expect

from tests.cascades.conftest import FULL, HAIKU, MINI, SORTER, says
from tests.support.loopback import until


@pytest.mark.timeout(400)
def test_staff_follow_a_cascade_from_its_drafts_until_they_put_it_back(site, llm, page, log_in, inspect):
    site.environment |= llm.environment
    site.set_up()
    site.load(SORTER.format(url="http://127.0.0.1:1", more="audit = 1"))
    site.serve()
    log_in(f"{site.url}/runs/")
    released = threading.Event()
    llm.script(says("billing"), model=MINI)
    llm.script(lambda turn: released.wait(60) and says("billing"), model=HAIKU)
    llm.script(says("shipping"), model=FULL)

    page.goto(f"{site.url}/runs/{site.start('sorter', 'Where is my invoice?', backend='thrifty')}/")
    expect(page.locator(".cascade .badge")).to_have_text(["drafting", "succeeded", "running"])
    released.set()
    expect(page.locator(".cascade")).to_contain_text("the full model disagrees")
    inspect("run-cascade")
    page.get_by_role("link", name="Audit", exact=True).click()
    expect(page.locator("#shadow")).to_contain_text("This is an audit")
    inspect("run-audit")

    for _ in range(3):
        site.start("sorter", backend="thrifty")
    until(lambda: site.get("backends/thrifty/cascades/")["results"][0]["stands_aside"], 60)
    page.goto(f"{site.url}/admin/agents_app/delegationbackend/")
    inspect("backends-paused")
    page.get_by_role("link", name="thrifty").click()
    expect(page.locator("#cascades")).to_contain_text("0 of 4 audits")
    inspect("backend-cascade")
    page.get_by_role("button", name="Put back in use").click()
    expect(page.get_by_text("The cascade is back in use")).to_be_visible()
    expect(page.locator(".pause")).to_have_count(0)

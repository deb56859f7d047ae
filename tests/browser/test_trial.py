import re

import pytest
from playwright.sync_api import expect


def test_the_demos_trial_runs_offline_and_its_best_candidate_is_applied(demo, page, inspect):
    expect(page.locator("#reply")).to_be_visible()
    page.goto(f"{demo.url}/admin/agents_app/agentdefinition/named/shop_support/")
    page.locator(".node").get_by_role("link", name="Try other backends").click()
    page.get_by_role("checkbox", name="shop_small").check()
    page.get_by_role("checkbox", name="shop_tiny").check()
    page.get_by_role("button", name="Estimate").click()
    expect(page.get_by_role("heading", name="Estimate for 9 cases")).to_be_visible()
    inspect("trial-start")
    page.get_by_role("button", name="Start the trial").click()

    expect(page.get_by_text("Finished.")).to_be_visible(timeout=90_000)
    expect(page.get_by_role("row", name="shop_small").first).to_contain_text("100% 70% to 100%, n = 9")
    expect(page.get_by_role("row", name="shop_tiny").first).to_contain_text("78%")
    expect(page.locator(".difference")).to_contain_text(["has a dent", "is chipped"])
    expect(page.locator(".plot .single")).to_have_count(2)
    inspect("trial")
    page.get_by_role("button", name="Apply shop_small").click()

    expect(page.locator(".node").last).to_contain_text('scripted-small from the backend "shop_small"')
    page.get_by_role("link", name="History").click()
    expect(page.locator(".revision").first).to_contain_text("Applied shop_small from a trial")
    page.goto(demo.wait(demo.start("shop_support", "Where is order 7?"))["url"])
    expect(page.locator(".nested")).to_contain_text("backend: shop_small")

    page.get_by_role("link", name="Branch after step 2").click()
    inspect("branch")
    page.get_by_role("button", name="Start the branch").click()
    expect(page.get_by_text("from the original run")).to_be_visible()
    expect(page.locator(".answer").last).to_contain_text("Cast-iron skillet")


@pytest.mark.timeout(400)
def test_the_demo_finds_applies_and_serves_a_cascade(demo, page, inspect):
    page.goto(re.search(r"A cascade: +(\S+)", demo.processes[0].log.read_text())[1])
    page.get_by_role("checkbox", name="shop_tiny").check()
    page.get_by_role("checkbox", name="shop_nano").check()
    page.get_by_role("button", name="Estimate").click()
    page.get_by_role("button", name="Start the trial").click()

    expect(page.get_by_text("Finished.")).to_be_visible(timeout=300_000)
    inspect("trial-cascade")
    page.get_by_role("button", name="Save and apply").click()
    expect(page.locator(".node").last).to_contain_text("shop_classifier_cascade")

    for task, outcome in (("Where is order 7?", "accepted"), ("A mug in order 44 is chipped.", "escalated")):
        page.goto(demo.wait(demo.start("shop_support", task))["url"])
        expect(page.locator(".cascade")).to_contain_text(outcome, ignore_case=True)
    expect(page.locator(".answer").last).to_contain_text('filed your message under "damaged"')
    inspect("demo-cascade")

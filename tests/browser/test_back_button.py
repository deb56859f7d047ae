"""Going back to a form shows what others have saved since, and keeps one's own edits."""

import pytest
from playwright.sync_api import expect

from .test_editing import TEAM, definition, save, visit

WITHOUT_BEFOREUNLOAD = "addEventListener('beforeunload', (event) => event.stopImmediatePropagation(), true)"
pytestmark = pytest.mark.timeout(400)


def leave(page):
    page.get_by_role("link", name="History").click()
    page.wait_for_url("**/history/**")


def test_saving_after_back_undoes_nothing(demo, page, inspect):
    demo.load(TEAM)
    visit(page, demo, "tooldefinition", "pay")
    page.locator("#id_description").fill("Mine")
    leave(page)
    assert demo.api.patch("tools/pay/", json={"requires_approval": True, "is_active": False}).status_code == 200
    page.go_back()
    expect(page.locator("#id_description")).to_have_value("Mine")
    save(page)
    expect(page.get_by_text("was changed successfully")).to_be_visible()
    pay = demo.api.get("tools/pay/").json()
    assert (pay["description"], pay["is_active"], pay["definition"]["requires_approval"]) == ("Mine", False, True)

    visit(page, demo, "tooldefinition", "pay")
    page.get_by_label("Is active").evaluate("box => box.click()")
    page.evaluate(WITHOUT_BEFOREUNLOAD)
    save(page)
    expect(page.get_by_text("was changed successfully")).to_be_visible()
    assert demo.api.patch("tools/pay/", json={"is_active": False}).status_code == 200
    page.go_back()
    for said in ("already sent these edits, so they were not put back", "Is active: ticked"):
        expect(page.locator(".stale")).to_contain_text(said)
    expect(page.get_by_label("Is active")).not_to_be_checked()

    visit(page, demo, "tooldefinition", "find_order")
    page.get_by_role("button", name="Remove").first.click()
    leave(page)
    page.go_back()
    expect(page.locator(".stale")).to_contain_text("The removal of a row")

    visit(page, demo, "agentdefinition", "boss")
    page.get_by_label("Instructions:").fill("Be kind.")
    page.locator("#id_tools").get_by_label("pay").check()
    page.locator("#delegations-0").get_by_label("Calls", exact=True).fill("3")
    leave(page)
    page.go_back()
    expect(page.locator("#delegations-0").get_by_label("Calls", exact=True)).to_have_value("3")
    leave(page)
    theirs = {"instructions": "Be fair.", "delegations": [{"agent": "scribe", "requires_approval": True}]}
    assert demo.api.patch("agents/boss/", json=theirs).status_code == 200
    page.go_back()
    for said in ("Instructions: Be kind.", "Calls: 3"):
        expect(page.locator(".stale")).to_contain_text(said)
    inspect("after-back")
    save(page)
    expect(page.get_by_text("was changed successfully")).to_be_visible()
    assert definition(demo, "boss").items() >= {**theirs, "tools": ["pay"]}.items()

"""Two people edit one agent at the same time, and one person edits a very large one."""

import pytest
from playwright.sync_api import expect

TEAM = """
backend.base_url = "http://127.0.0.1:1"
tools = [{ name = "pay", method = "POST", path = "/pay" }]
agents = [
    { name = "clerk" },
    { name = "scribe" },
    { name = "boss", instructions = "Be brief.", delegations = [{ agent = "clerk" }, { agent = "scribe" }] },
]
"""
pytestmark = pytest.mark.timeout(400)


def visit(page, site, listing, name):
    page.goto(f"{site.url}/admin/agents_app/{listing}/?q={name}")
    page.locator("#result_list").get_by_role("link", name=name, exact=True).click()
    page.wait_for_load_state()


def save(page):
    page.get_by_role("button", name="Save", exact=True).click()


def definition(site, name):
    return site.api.get(f"agents/{name}/").json()["definition"]


def test_two_editors_at_once(demo, page, inspect):
    demo.load(TEAM)
    other = page.context.browser.new_context(storage_state=page.context.storage_state()).new_page()
    for each in (page, other):
        visit(each, demo, "agentdefinition", "boss")

    other.locator("#id_budget-max_cost").fill("2")
    other.get_by_label("Instructions:").fill("Be fair.")
    other.locator("#delegations-0").get_by_label("Delete").check()
    other.locator("#delegations-1").get_by_text("Approval", exact=True).click()
    other.locator("#delegations-1").get_by_label("A person approves").select_option("Every call")
    save(other)
    expect(other.get_by_text("was changed successfully")).to_be_visible()
    page.get_by_label("Instructions:").fill("Be kind.")
    page.locator("#delegations-1").get_by_label("Calls", exact=True).fill("3")
    save(page)

    expect(page.get_by_role("alert")).to_contain_text("someone else changed this agent")
    changes = page.locator(".stale")
    for said in ("By demo", "Now: Be fair.", "Cost ($): 2", "Delegation clerk", "Now: deleted", "Every call"):
        expect(changes).to_contain_text(said)
    expect(page.get_by_label("Instructions:")).to_have_value("Be kind.")
    expect(page.locator("#id_budget-max_cost")).to_have_value("2")
    assert definition(demo, "boss")["instructions"] == "Be fair."
    inspect("stale-save")
    save(page)
    expect(page.get_by_text("was changed successfully")).to_be_visible()
    boss = definition(demo, "boss")
    assert (boss["instructions"], boss["budget"]) == ("Be kind.", {"max_cost": "2"})
    assert boss["delegations"] == [{"agent": "scribe", "budget": {"max_calls": 3}, "requires_approval": True}]

    visit(page, demo, "agentdefinition", "scribe")
    page.get_by_role("link", name="Delete", exact=True).click()
    expect(page.get_by_text("Used by: boss")).to_be_visible()
    inspect("delete-refused")
    visit(page, demo, "agentdefinition", "boss")
    assert demo.api.delete("agents/boss/").status_code == 204
    page.get_by_label("Instructions:").fill("Be back.")
    save(page)
    expect(page.get_by_role("alert")).to_contain_text("someone else deleted this agent")
    inspect("stale-deleted")
    save(page)
    expect(page.get_by_text("was added successfully")).to_be_visible()
    assert definition(demo, "boss") == {**boss, "instructions": "Be back."}


def test_an_agent_with_sixty_delegations_and_over_a_thousand_tools(demo, page, inspect):
    tools = ", ".join(f'{{ name = "t{n}", method = "GET", path = "/" }}' for n in range(1010))
    edges = ", ".join(f'{{ agent = "clerk", tool_name = "d{n}" }}' for n in range(60))
    agents = f'{{ name = "clerk" }}, {{ name = "boss", delegations = [{edges}] }}'
    demo.load(f'backend.base_url = "http://127.0.0.1:1"\ntools = [{tools}]\nagents = [{agents}]')
    visit(page, demo, "agentdefinition", "boss")
    page.locator("#id_description").fill("Typed first")
    page.get_by_label("Delete d7", exact=True).check()
    page.get_by_role("button", name="Edit d41").click()
    expect(page.locator("#id_delegations-0-agent")).to_be_focused()
    inspect("many-delegations")
    page.locator("#id_tools label", has_text="t").evaluate_all(
        "labels => labels.forEach(label => label.control.checked = /^ t\\d+ $/.test(label.textContent))"
    )
    page.locator("#delegations-0").get_by_label("Calls", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.get_by_text("was changed successfully")).to_be_visible(timeout=120_000)
    boss = definition(demo, "boss")
    assert (boss["description"], len(boss["tools"]), len(boss["delegations"])) == ("Typed first", 1010, 59)
    assert boss["delegations"][40] == {"agent": "clerk", "tool_name": "d41", "budget": {"max_calls": 3}}

    visit(page, demo, "agentdefinition", "boss")
    page.locator("#id_tools").get_by_role("searchbox").fill("t1009")
    page.locator("#id_tools").get_by_role("checkbox").uncheck()
    save(page)
    expect(page.get_by_text("was changed successfully")).to_be_visible(timeout=120_000)
    assert set(boss["tools"]) - set(definition(demo, "boss")["tools"]) == {"t1009"}


def test_a_form_with_data_once_ignores_a_second_submit_and_works_after_back(demo, page):
    page.goto(f"{demo.url}/admin/agents_app/agentdefinition/import/")
    submit_twice = """form => {
        form.dataset.once = "";
        const submit = () => form.dispatchEvent(new Event("submit", { bubbles: true, cancelable: true }));
        return [submit(), submit()];
    }"""
    assert page.locator("#content form").evaluate(submit_twice) == [True, False]
    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', { persisted: true }))")
    assert page.locator("#content form").evaluate(submit_twice) == [True, False]

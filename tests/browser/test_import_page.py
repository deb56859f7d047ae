"""The import page, with a file that warns and a file that is refused."""

from playwright.sync_api import expect

ARRIVING = """
connections = [{ name = "orders", kind = "sqlite", location = "shop/orders.sqlite3", relative_to = "SQLITE_DIRS" }]
groups = [{ name = "support" }]
tools = [{ name = "count", connection = "orders", sql = "SELECT 1", is_active = false }]
agents = [
    { name = "boss", provider = "scripted", model = "m", groups = ["support"], delegations = [{ agent = "clerk" }] },
    { name = "clerk", provider = "scripted", model = "m", tools = ["count"] },
]
"""


def test_the_page_shows_what_is_missing_here_and_whom_a_file_would_stop(page, demo, inspect):
    def show(text):
        page.goto(f"{demo.url}/admin/agents_app/agentdefinition/import/")
        page.get_by_label("Or its text").fill(text)
        page.get_by_role("button", name="Show the changes").click()

    show(ARRIVING)
    expect(page.get_by_text("orders.sqlite3 does not exist")).to_be_visible()
    inspect("import-warnings")
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_text('The group "support" is new here')).to_be_visible()

    show(breaking := 'agents = [{ name = "clerk", provider = "anthropic" }]')
    expect(page.get_by_role("alert")).to_contain_text('This would stop the agent "boss"')
    expect(page.get_by_label("Or its text")).to_have_value(breaking)
    inspect("import-refused")

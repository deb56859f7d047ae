"""Someone asks what last week cost, and why runs failed."""

import re

from playwright.sync_api import expect

from tests.support.model_server import error
from tests.support.wire import Say

AGENTS = """
[[agents]]
name = "support"
provider = "openai"
model = "gpt-4o"
fallbacks = [{ model = "gpt-4o-mini" }]

[[agents]]
name = "a_sorter_of_incoming_invoices_with_a_long_name"
provider = "openai"
model = "homemade"
"""
RUNS = """
from datetime import timedelta
from django.contrib.auth.models import Permission, User
from django.utils import timezone
from agents_app import runs
from agents_app.models import Run
from agents_app.trials import running, setup
from agents_app.workers import inline

clerk = User.objects.create_user("clerk", password="clerk-password", is_staff=True)
clerk.user_permissions.add(Permission.objects.get(codename="add_run"))
real = timezone.now
for days, task in ((7, "Fine"), (7, "Refused"), (7, "Fall back"), (15, "Unpaid"), (0, "Fine")):
    timezone.now = lambda: real() - timedelta(days=days)
    runs.run("support", task, user=clerk if task == "Refused" else None)
runs.run("a_sorter_of_incoming_invoices_with_a_long_name", "Fine")
with inline.without_workers():
    trial = running.start_trial(setup.plan(Run.objects.all(), "support", ["openai:gpt-4o-mini"]), None)
    running.drive(trial, inline.drive)
"""


def answer(turn):
    if turn.task == "Refused" or (turn.task, turn.body["model"]) == ("Fall back", "gpt-4o"):
        return error(401, "No.")
    return error(402, "Pay.") if turn.task == "Unpaid" else Say("Done.", tokens=(40_000, 1000))


def test_last_weeks_cost_and_failures_lead_to_their_runs(llm, site, page, log_in, inspect):
    llm.script(answer)
    site.environment |= llm.environment
    site.set_up()
    site.load(AGENTS)
    site.manage("shell", "-c", RUNS)
    site.web()
    usage = f"{site.url}/admin/agents_app/usage/"
    log_in(usage)
    names = page.locator(".figures tbody th")
    expect(names).to_have_text(["support", "(trials)", re.compile("a_sorter")])
    inspect("usage")

    page.get_by_role("link", name="Last week").click()
    page.get_by_role("link", name="Model", exact=True).first.click()
    expect(page.locator(".figures tbody td:first-of-type")).to_have_text(["$0.11", "$0.0066"])
    page.get_by_role("link", name="Cost", exact=True).press("Enter")
    expect(names).to_have_text(["openai:gpt-4o-mini", "openai:gpt-4o"])
    inspect("usage-by-model")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert '"openai:gpt-4o-mini","run","2","1"' in download.value.path().read_text(encoding="utf-8-sig").splitlines()[1]

    page.get_by_role("row", name="authentication").get_by_role("link").click()
    expect(page.locator("#result_list tbody tr")).to_have_text([re.compile("Refused")])
    expect(page.locator(".messagelist")).to_contain_text("error authentication")
    inspect("usage-runs")

    page.go_back()
    page.get_by_label("From").fill("2099-01-01")
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_role("alert")).to_contain_text("Swap the two dates.")
    expect(page.get_by_label("From")).to_have_value("2099-01-01")
    inspect("usage-reversed")
    page.get_by_role("link", name="90 days").click()
    expect(page.get_by_role("heading", name="By model")).to_be_visible()

    page.context.clear_cookies()
    log_in(usage, "clerk", "clerk-password")
    expect(names).to_have_text(["support"])
    expect(page.get_by_text("This is your own usage.")).to_be_visible()
    inspect("usage-limited")

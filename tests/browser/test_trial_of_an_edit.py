"""Someone tries new instructions on a case set, and reads which cases got worse."""

import json

from playwright.sync_api import expect

from tests.trials.conftest import SUMS, doubles

CASES = """
from agents_app.models import Case, CaseSet
sums = CaseSet.objects.create(name="sums")
Case.objects.bulk_create(Case(case_set=sums, task=f"{n}", expected={"answer": 2 * n}) for n in range(5))
"""


def test_changed_instructions_are_tried_on_a_case_set(llm, site, page, log_in, inspect):
    llm.script(lambda turn: doubles({2, 3} if "quickly" in json.dumps(turn.body) else {0})(turn))
    site.environment |= llm.environment
    site.set_up()
    site.load(SUMS)
    site.manage("shell", "-c", CASES)
    site.serve()
    log_in(f"{site.url}/admin/agents_app/trial/add/?target=doubler&cases=sums")
    expect(page.get_by_label("Instructions")).to_have_value("Double it.")
    page.get_by_label("Instructions").fill("Double it quickly.")
    page.get_by_role("button", name="Estimate").click()
    expect(page.get_by_role("heading", name="Estimate for 5 cases")).to_be_visible()
    inspect("trial-of-an-edit-start")
    page.get_by_role("button", name="Start the trial").click()

    expect(page.get_by_text("Finished.")).to_be_visible(timeout=90_000)
    expect(page.locator(".difference h3")).to_have_text(["2", "3", "0"])
    inspect("trial-of-an-edit")
    page.get_by_role("link", name="1 better").click()
    expect(page.locator(".difference h3")).to_have_text(["0"])

"""The chat across closed tabs, reloads and killed processes, on PostgreSQL and Redis with real workers."""

import pytest
from playwright.sync_api import expect

from tests.support.model_server import slowly
from tests.support.wire import use

from .chatting import Gate, Widget

pytestmark = pytest.mark.timeout(420)  # Each test starts several processes, one after the other.

AGENT = """
backend.base_url = "%s"
tools = [{ name = "refund", method = "POST", path = "/refunds", requires_approval = true }]
agents = [{ name = "shop", provider = "openai", model = "gpt-5", chat = "public", tools = ["refund"] }]
"""
FIRST_HALF, WHOLE = "Your parcel left us", "Your parcel left us and comes on Monday"


@pytest.fixture
def shop(cluster, loopback):
    cluster.load(AGENT % (shop := loopback()).url)
    return shop


@pytest.fixture
def tab(page, cluster):
    """Opens the chat in a tab of a visitor's browser. `page` belongs to another browser, which staff can use."""
    profile = page.context.browser.new_context()
    profile.on("weberror", lambda problem: page.errors.append(problem.error))
    return lambda: Widget(profile.new_page(), f"{cluster.url}/chat/shop/")


@pytest.fixture
def go_on():
    yield (event := Gate())
    event.set()


def test_a_visitor_returns_to_a_refund_that_was_approved_after_the_worker_was_killed(
    cluster, shop, llm, tab, page, log_in
):
    llm.script(
        lambda turn: use("refund") if "refund" in turn.task else "We open at nine.", "Your refund is on its way."
    )
    worker = cluster.worker()
    chat = tab()
    chat.say("Please refund my order.")
    expect(chat.log).to_contain_text("A member of our team needs to look at this.")
    expect(chat.log.get_by_role("button")).to_have_count(0)
    chat.button("New conversation").click()
    chat.ask("When do you open?", "We open at nine.")
    chat.page.close()

    cluster.signal(worker)
    cluster.worker()
    [approval] = cluster.approvals()
    assert shop.requests == []
    log_in(f"{cluster.url}/runs/inbox/")
    page.get_by_role("button", name="Approve").click()
    assert cluster.wait(approval["run"])["status"] == "succeeded"

    chat = tab()
    chat.expect_answer("Your refund is on its way.")
    expect(chat.said).to_have_text(["Please refund my order."])
    assert [(seen.method, seen.path) for seen in shop.requests] == [("POST", "/refunds")]


def test_an_answer_goes_on_after_a_reload_in_a_second_tab_and_after_a_restart(cluster, shop, llm, tab, go_on):
    llm.script(slowly(WHOLE, go_on), "You are welcome.")
    web, _ = cluster.processes[0], cluster.worker()
    first = tab()
    first.say("Where is my parcel?")
    expect(first.answers).to_have_text([FIRST_HALF])
    first.page.reload()
    expect(first.answers).to_have_text([FIRST_HALF])

    # A browser has six connections to a host, so the seventh tab loads only if hidden tabs let go of theirs.
    for _ in range(5):
        hidden = tab()
        expect(hidden.answers).to_have_text([FIRST_HALF])
        hidden.set_hidden(True)
    second = tab()
    expect(second.answers).to_have_text([FIRST_HALF])

    cluster.signal(web)
    expect(first.page.locator("#offline")).to_be_visible()
    cluster.web()
    expect(first.page.locator("#offline")).to_be_hidden()
    expect(first.answers).to_have_text([FIRST_HALF])
    go_on.set()
    hidden.set_hidden(False)
    for chat in (first, second, hidden):
        chat.expect_answer(WHOLE)
    assert (first.announced().count(WHOLE), first.announced().count(FIRST_HALF)) == (1, 0)

    second.ask("Thanks.", "You are welcome.")
    first.expect_answer("You are welcome.")
    expect(first.said).to_have_text(["Where is my parcel?", "Thanks."])

"""The conversation page, and what live.js does for every live page."""

import re
import shutil
import signal
import threading

import pytest
from playwright.sync_api import expect

from tests.support.files import sideways_photo
from tests.support.loopback import Raw, until
from tests.support.model_server import error
from tests.support.site import CREATE_ADMIN, Site
from tests.support.streaming import held_after
from tests.support.wire import use

AGENTS = """
backend.base_url = "%s"
tools = [{ name = "pay", method = "POST", path = "/", requires_approval = true }]
agents = [{ name = "mine", provider = "openai", model = "gpt-5", tools = ["pay", "ask_user"] }]
"""
CREATE_READER = """
from django.contrib.auth.models import Permission, User
reader = User.objects.create_user("reader", password="reader-password", is_staff=True)
reader.user_permissions.add(Permission.objects.get(codename="view_run"))
"""
BELOW = "document.documentElement.scrollHeight - scrollY - innerHeight"
STALE = "This page is not being updated"


@pytest.fixture
def go_on():
    yield (event := threading.Event())
    event.set()


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    """A data folder to copy, with the admin and with staff who may only read runs."""
    site = Site(tmp_path_factory.mktemp("migrated"))
    site.manage("migrate")
    site.manage("shell", "-c", CREATE_ADMIN + CREATE_READER)
    site.close()
    return site.folder / "data"


@pytest.fixture
def served(request, migrated, site, llm, loopback, log_in):
    site.environment |= llm.environment
    shutil.copytree(migrated, site.folder / "data")
    site.shop = loopback()
    site.load(AGENTS % site.shop.url)
    site.server = site.serve(getattr(request, "param", "agents_serve"))
    site.conversation = f"{site.url}/runs/threads/t/"
    log_in(f"{site.url}/runs/")
    return site


@pytest.fixture
def tab(page, served):
    """Opens a tab of one browser profile, whose tabs share their cookies and their six connections."""
    profile = page.context.browser.new_context(storage_state=page.context.storage_state())
    profile.on("weberror", lambda problem: page.errors.append(problem.error))
    page.goto("about:blank")

    def tab(url):
        (opened := profile.new_page()).goto(url)
        return opened

    return tab


def turn(site, task="Go."):
    return site.wait(site.start("mine", task, thread="t"))


def tasks(site):
    return [run["task"] for run in reversed(site.get("runs/")["results"])]


def send(page, text):
    page.get_by_label("Continue the conversation").fill(text)
    page.get_by_role("button", name="Send").click()


def test_twelve_turns_with_an_image_are_one_page_that_follows_its_end(served, page, llm, inspect, go_on):
    llm.script(lambda turn: f"**Answer {turn.number + 1}**\n\n- one\n- two")
    turn(served, "Question 1")
    page.goto(served.conversation)
    page.evaluate("window.notReloaded = true")
    photo = {"name": "lid.jpg", "mimeType": "image/jpeg", "buffer": sideways_photo((600, 400))}
    for number in range(2, 12):
        if number == 3:
            page.get_by_label("Attach").set_input_files([photo])
        send(page, f"Question {number}")
        expect(page.get_by_text(f"Answer {number}", exact=True)).to_be_in_viewport()
        expect(page.get_by_label("Continue the conversation")).to_have_value("")

    # The last answer arrives while the reader is further up, and has begun the next message.
    llm.first(held_after("Answer", use("final_answer", answer="**Answer 12**" + "\n\nMore." * 5), go_on))
    send(page, "Question 12")
    expect(page.locator(".draft")).to_contain_text("Answer 12")
    expect(page.get_by_label("Continue the conversation")).to_have_value("")
    page.keyboard.type("Half a thought")
    page.locator(".attached img").scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Go to the latest turn")).to_be_visible()
    place = page.locator(".attached img").bounding_box()
    go_on.set()
    expect(page.locator(".answer strong")).to_have_text([f"Answer {number}" for number in range(1, 13)])
    assert (page.locator(".attached img").bounding_box(), page.evaluate("notReloaded")) == (place, True)
    expect(page.get_by_label("Continue the conversation")).to_have_value("Half a thought")
    page.get_by_role("button", name="Go to the latest turn").click()
    expect(page.get_by_role("link", name="Steps of turn 12")).to_be_in_viewport()

    page.goto(served.conversation)
    expect(page.locator(".attached img")).to_have_js_property("naturalWidth", 600)
    page.wait_for_function(f"() => scrollY > 1000 && {BELOW} < 2")
    expect(page.locator(".said .prose")).to_have_text([f"Question {number}" for number in range(1, 13)])
    for always_there in (page.get_by_role("link", name="Inbox"), page.get_by_role("heading", name="mine")):
        expect(always_there).to_be_in_viewport()
    inspect("conversation")


def test_earlier_turns_load_in_place_as_the_reader_scrolls_up(served, page):
    served.manage(
        "shell",
        "-c",
        "from agents_app import runs\nfrom django.contrib.auth.models import User\n"
        "from agents_app.runtime.infra import wakeups\nwakeups.inline.set(True)\n"
        "admin = User.objects.get(username='admin')\n"
        "for n in range(1, 106): runs.cancel(runs.start('mine', f'Question {n}', thread='t', user=admin))",
    )
    page.goto(served.conversation)
    expect(page.get_by_text("Question 105")).to_be_in_viewport()
    expect(page.locator(".turn")).to_have_count(100)
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator(".turn")).to_have_count(105)
    expect(page.get_by_text("Question 6", exact=True)).to_be_in_viewport()
    send(page, "Question 106")
    expect(page.locator(".answer")).to_be_in_viewport()
    expect(page.locator(".said")).to_have_text([f"Question {number}" for number in range(1, 107)])


def test_a_branch_is_continued_by_its_owner_and_only_read_by_limited_staff(served, page, llm, log_in, inspect):
    table = "|".join(["", *["Unbreakable_heading"] * 9, "\n", *["-"] * 9, "\n", *["1,234.50"] * 9, ""])
    llm.script(f"Here:\n\n{table}", "Second.", use("ask_user", question="Which colour?"), "Red it is.")
    turn(served, "x" * 150)
    branch = served.api.post(f"runs/{turn(served, 'Two')['id']}/branch/", json={"step": 1}).json()
    served.wait(branch["id"])
    page.goto(address := f"{served.url}/runs/threads/{branch['thread']}/")
    expect(page.locator(".inherited").get_by_role("table")).to_be_visible()
    send(page, "Paint it")
    expect(page.get_by_text("The agent has asked a question.")).to_be_in_viewport()
    expect(page.get_by_label("Your answer")).to_be_focused()
    inspect("conversation-question")
    page.keyboard.type("Red")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".turn").last.locator(".card")).to_have_text(["Paint it", "Which colour?", "Red", "Red it is."])
    expect(page.locator("#kept")).to_be_empty()

    # A question does not take the caret from a message that has been begun. A form that goes away leaves its text.
    llm.first(use("ask_user", question="Which shade?"))
    (box := page.get_by_label("Continue the conversation")).fill("Half a thought")
    asking = served.start("mine", thread=branch["thread"])
    expect(page.get_by_label("Your answer")).to_be_visible()
    expect(box).to_be_focused()
    page.get_by_label("Your answer").fill("A <b>long</b> answer")
    served.api.post(f"runs/{asking}/cancel/")
    expect(page.locator("#kept").get_by_text("A <b>long</b> answer")).to_be_in_viewport()
    inspect("conversation-kept")
    page.get_by_role("button", name="Discard").click()
    served.manage(
        "shell", "-c", "from agents_app.models import AgentDefinition as A; A.objects.update(is_active=False)"
    )
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#kept .prose")).to_have_text(["Half a thought"])

    page.goto("about:blank")
    page.context.clear_cookies()
    log_in(address, "reader", "reader-password")
    expect(page.get_by_text("Only the person who began this conversation can continue it.")).to_be_in_viewport()
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    inspect("conversation-branch-reader")


def test_it_works_without_javascript(served, page, llm):
    llm.script("Line.\n\n" * 40, "Done.")
    turn(served)
    profile = page.context.browser.new_context(storage_state=page.context.storage_state(), java_script_enabled=False)
    (plain := profile.new_page()).goto(served.conversation)
    send(plain, "Again")
    expect(plain.get_by_text("Again", exact=True)).to_be_in_viewport()
    assert tasks(served) == ["Go.", "Again"]


def test_without_javascript_it_opens_at_its_end_though_the_page_arrives_in_parts(served, page, llm, loopback, go_on):
    llm.script("Line.\n\n" * 40)
    turn(served)
    turn(served, "Long.\n" * 40)
    html = page.request.get(served.conversation).text().replace('"/static/', f'"{served.url}/static/')
    cut = re.search(" autofocus[^>]*>", html).end()

    def parts():
        yield html[:cut]
        go_on.wait(30)
        yield html[cut:]

    plain = page.context.browser.new_context(java_script_enabled=False).new_page()
    plain.goto(loopback(lambda seen: Raw(parts(), content_type="text/html")).url, wait_until="commit")
    expect(plain.locator("[autofocus]")).to_be_focused()
    go_on.set()
    expect(plain.get_by_role("link", name="Steps of turn 2")).to_be_in_viewport()


def test_a_double_click_sends_once_and_the_same_words_can_be_sent_again(served, page):
    turn(served)
    page.goto(served.conversation)
    for count, delay in ((2, 0), (3, 200)):
        page.get_by_label("Continue the conversation").fill("yes")
        page.get_by_role("button", name="Send").dblclick(delay=delay)
        expect(page.locator(".answer")).to_have_count(count)
    expect(page.get_by_role("alert")).to_be_empty()
    assert tasks(served) == ["Go.", "yes", "yes"]


def test_a_message_whose_answer_was_lost_is_not_sent_twice_and_refusals_are_in_plain_words(served, page):
    turn(served)
    page.goto(served.conversation)

    def lose_the_answer(route):
        route.fetch(max_redirects=0)
        route.abort()

    page.route(served.conversation, lose_the_answer, times=1)
    send(page, "yes")
    expect(page.get_by_role("alert")).to_contain_text("may not have been done")
    expect(page.locator(".answer")).to_have_count(2)
    for status, words in ((502, "not answering properly"), (413, "too large"), (403, "reload the page")):
        page.route(
            served.conversation, lambda route, _, status=status: route.fulfill(status=status, body="<hr>"), times=1
        )
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.get_by_label("Continue the conversation")).to_have_value("yes")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("Continue the conversation")).to_have_value("")
    expect(page.get_by_role("alert")).to_contain_text("acted only the first time")
    assert tasks(served) == ["Go.", "yes"]

    # The same words, typed anew, are a new message. An edit ends the promise that it will not be done twice.
    box, held = page.get_by_label("Continue the conversation"), []
    page.route(served.conversation, lambda route: held.append(route), times=1)
    send(page, "no")
    expect(box).not_to_be_editable()
    expect(page.get_by_label("Attach")).to_be_disabled()
    until(lambda: page.wait_for_timeout(20) or held)
    lose_the_answer(held[0])
    expect(page.get_by_role("alert")).to_contain_text("will not be done twice")
    box.fill("no thanks")
    expect(page.get_by_role("alert")).to_contain_text("it now counts as new")
    box.fill("")
    expect(page.get_by_role("alert")).to_be_empty()
    send(page, "no")
    expect(box).to_have_value("")
    assert tasks(served) == ["Go.", "yes", "no", "no"]

    served.wait(served.get("runs/")["results"][0]["id"])
    served.manage("shell", "-c", "from agents_app.models import Run; Run.objects.all().delete()")
    expect(page.get_by_text(STALE)).to_contain_text("has been deleted")
    page.errors[:] = [each for each in page.errors if "Failed to load resource" not in str(each)]


@pytest.mark.parametrize("served", ["agents_serve", "runserver"], indirect=True)
def test_a_final_answer_streams_on_both_pages_and_after_a_reload(served, tab, llm, go_on):
    llm.script(held_after("Tea", use("final_answer", answer='Tea "é" <b>\n' + " " * 40 + "**End**"), go_on))
    run = served.start("mine", thread="t")
    pages = [tab(served.conversation), tab(f"{served.url}/runs/{run}/")]
    for each in pages:
        expect(each.locator(".draft")).to_have_text('Tea "é" <b>')
        each.reload()
        expect(each.locator(".draft")).to_have_text('Tea "é" <b>')
    go_on.set()
    for each in pages:
        expect(each.locator(".answer strong")).to_have_text("End")
        expect(each.locator(".draft")).to_have_count(0)


def test_eight_open_tabs_all_keep_updating_and_approve_acts_at_once(served, tab, llm):
    llm.script(use("pay"), "Paid.")
    started = [served.start("mine", thread=f"t{number}") for number in range(8)]
    served.approvals(8)
    tabs = [
        tab(f"{served.url}/runs/{run}/" if number % 4 else f"{served.url}/runs/threads/t{number}/")
        for number, run in enumerate(started)
    ]
    assert not any(each.evaluate("document.hidden") for each in tabs)

    # While seven others wait, a request that had to queue for a connection would not be sent at all.
    tabs[7].get_by_role("button", name="Approve").click()
    until(lambda: served.shop.requests, 10, "the approved call")
    for approval in served.approvals(7):
        assert served.api.post(f"approvals/{approval['id']}/", json={"decision": "approve"}).status_code == 200
    for each in tabs:
        expect(each.locator(".answer")).to_contain_text("Paid.")
        expect(each.get_by_text(STALE)).to_be_hidden()


def test_a_connection_that_hangs_gives_a_warning_and_then_recovers(served, tab, llm, inspect, page):
    llm.script(use("pay"), "Paid.")
    run = served.start("mine", thread="t")
    [approval] = served.approvals()
    page.goto(served.conversation)
    inspect("conversation-approval")
    pages = [page, tab(f"{served.url}/runs/{run}/"), tab(f"{served.url}/runs/inbox/")]

    served.signal(served.server, signal.SIGSTOP)
    for each in pages:
        expect(each.get_by_text(STALE)).to_be_visible()
    served.signal(served.server, signal.SIGCONT)
    served.api.post(f"approvals/{approval['id']}/", json={"decision": "approve"})

    for each, words in zip(pages, ("Paid.", "Paid.", "Nothing waits for you"), strict=True):
        expect(each.get_by_text(words)).to_be_visible()
        expect(each.get_by_text(STALE)).to_be_hidden()


def test_the_pages_of_a_failed_run_notice_that_someone_else_resumed_it(served, tab, llm, page, inspect):
    llm.first(error(401, "Bad key"))
    run = turn(served)["id"]
    page.goto(served.conversation)
    inspect("conversation-failed")
    pages = [page, tab(f"{served.url}/runs/{run}/")]
    for each in pages:
        expect(each.locator("[data-status]")).to_have_text("failed")
        each.get_by_label("A note for the model").fill("Try again")
    assert served.api.post(f"runs/{run}/resume/", json={}).status_code == 202
    for each in pages:
        expect(each.locator("[data-status]")).to_have_text("succeeded")
        expect(each.get_by_role("button", name="Resume")).to_have_count(0)
        expect(each.locator("#kept .prose")).to_have_text(["Try again"])


def test_after_logging_in_again_in_another_tab_a_message_can_be_sent(served, tab):
    turn(served)
    page = tab(served.conversation)
    page.context.clear_cookies(name="sessionid")
    send(page, "Still here")
    expect(page.get_by_role("alert")).to_contain_text("Your login has expired, so this was not done")
    expect(page.get_by_text(STALE)).to_be_visible()

    def log_in_again():
        page.context.clear_cookies(name="sessionid")
        other = tab(f"{served.url}/runs/")
        other.get_by_label("Username").fill("admin")
        other.get_by_label("Password").fill("admin-password")
        other.get_by_role("button", name="Log in").click()
        other.wait_for_url("**/runs/")

    # The page has been trying to refresh, so it gets the new login's token by itself.
    log_in_again()
    expect(page.get_by_text(STALE)).to_be_hidden()
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".answer")).to_have_count(2)

    # This time it is kept from refreshing, and finds out only by sending.
    page.route("**/?since=*", lambda route: route.abort())
    log_in_again()
    send(page, "Once more")
    expect(page.get_by_role("alert")).to_contain_text("you have logged in again")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("Continue the conversation")).to_have_value("")
    assert tasks(served) == ["Go.", "Still here", "Once more"]

"""The chat's widget in a host's pages. The tests share a server, and each is another visitor."""

import base64
import itertools
import re
import shutil
import struct

import pytest
from django.utils import translation
from playwright.sync_api import expect

from agents_app.chat import wording
from agents_app.chat.widget import words
from tests.support.files import sideways_photo
from tests.support.loopback import until
from tests.support.model_server import ModelServer, error, slowly
from tests.support.site import Site
from tests.support.wire import use

from .chatting import Gate, Outage, Widget, forgive_failed_requests

# The first test also sets up the server, and axe is slow on a busy machine.
pytestmark = pytest.mark.timeout(420)

MEMBERS = """
from django.contrib.auth.models import User
for name in ("ann", "bob"):
    User.objects.create_user(name, password="member-password")
"""
RICH = """### Returns
You can return it within **30 days** %s. See [the form](https://shop.example/form).

1. Pack it
2. Quote `RMA-42`

| Way | Days |
|---|---|
| Courier | 2 |
"""
HOSTILE = """<script>window.hit = 1</script> <img src=x onerror="window.hit = 1"> <style>* { display: none }</style>

[one](javascript:window.hit=1) [two](data:text/html,x) [three](/accounts/logout/) ![four](%s/leak.png)

</template></agent-chat><form action="/x"><button>Approve</button></form>

"""
LOOK = """(root) => [...root.querySelectorAll("#root, #root *")].map((each) => {
    const style = getComputedStyle(each);
    const names = [...style].filter((name) => !name.startsWith("--"));
    return [each.id || each.tagName, ...names.map((name) => `${name}: ${style.getPropertyValue(name)}`)];
})"""
AT_THE_END = "log.scrollHeight - log.scrollTop - log.clientHeight < 2"
IS_AS_WRITTEN = """(widget, html) => {
    return widget.isEqualNode(new DOMParser().parseFromString(html, "text/html").querySelector("agent-chat"));
}"""
GIVE_FILE = """(target, [type, name, data]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
    const options = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
    target.dispatchEvent(type === "paste" ? new ClipboardEvent(type, options) : new DragEvent(type, options));
}"""


def write_catalogue(folder):
    """Write a compiled catalogue that puts each string in brackets. CI may have no msgfmt."""
    with translation.override(None):
        strings = {*words.translated().values(), str(wording.STOPPED)}
    strings |= {"A message may have %(files)s files of %(megabytes)s MB each."}
    pairs = [("", "Content-Type: text/plain; charset=UTF-8\n"), *((each, f"⟦{each}⟧") for each in sorted(strings))]
    texts = [text.encode() for column in zip(*pairs, strict=True) for text in column]
    table, offset = b"", 28 + 8 * len(texts)
    for text in texts:
        table += struct.pack("<2I", len(text), offset)
        offset += len(text) + 1
    folder.mkdir(parents=True)
    head = struct.pack("<7I", 0x950412DE, 0, len(pairs), 28, 28 + 8 * len(pairs), 0, 0)
    (folder / "django.mo").write_bytes(head + table + b"\0".join(texts) + b"\0")


def host_in(folder, model):
    settings = {"DJANGO_SETTINGS_MODULE": "tests.browser.host.settings", "AGENTS_CHAT_MESSAGES_PER_MINUTE": "100"}
    return Site(folder, **settings, **model.environment)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    model = ModelServer()
    host = host_in(tmp_path_factory.mktemp("host"), model)
    host.model = model
    try:
        host.manage("migrate")
        host.manage("shell", "-c", MEMBERS)
        write_catalogue(host.folder / "data/locale/he/LC_MESSAGES")
        shutil.copytree(host.folder / "data", host.folder / "unused")
        host.serve()
        yield host
    finally:
        host.close()
        model.close()


@pytest.fixture
def model(shared):
    shared.model.faults.clear()
    shared.model.turns.clear()
    yield shared.model
    assert shared.model.rejections == []


@pytest.fixture
def go_on():
    yield (event := Gate())
    event.set()


@pytest.fixture
def visit(page, shared):
    return lambda path: Widget(page, shared.url + path)


def citing(turn):
    return RICH % re.search(r"\[src-\w+\]", turn.text)[0]


def test_axe_finds_nothing_and_a_heavily_styled_host_changes_nothing(visit, page, model):
    model.first(use("search_help"), citing, use("ask_user", question="Which order is it?"))
    chat = visit("/host/plain/")
    expect(chat.button("Open the chat")).to_be_visible()
    assert page.context.cookies() == []
    assert chat.findings("closed", ["light"]) == []
    chat.open().ask("Can I return a teapot?", "30 days [1]")
    expect(chat.log.get_by_role("link", name="[1] Returns <b>policy</b>")).to_have_attribute(
        "href", "https://shop.example/returns"
    )
    chat.say("Then I will.")
    expect(chat.answers.last).to_have_text("Which order is it?")

    looks = {}
    for host in ("plain", "styled"):
        chat = visit(f"/host/{host}/")
        expect(chat.answers).to_have_count(2)
        page.mouse.move(0, 0)
        assert chat.findings(host) == []
        page.emulate_media(color_scheme="light")
        expect(page.locator("dialog:modal")).to_have_count(0)
        chat.field.click()
        chat.button("Close the chat").first.hover()  # It would fail if the host's bar were on top.
        looks[host] = page.locator("agent-chat").evaluate(f"(host) => ({LOOK})(host.shadowRoot)")
    pairs = zip(looks["plain"], looks["styled"], strict=True)
    assert [(plain[0], set(styled) - set(plain)) for plain, styled in pairs if plain != styled] == []

    for name, path in {"page": "/chat/shop/", "inline": "/host/styled/?layout=inline&theme=dark"}.items():
        chat = visit(path)
        expect(chat.answers).to_have_count(2)
        assert chat.findings(name) == []
    expect(page.locator("#panel")).to_have_css("background-color", "rgb(23, 24, 28)")
    chat = visit("/host/plain/?layout=inline")
    expect(chat.answers).to_have_count(2)
    expect(page.locator("main > .answer")).to_have_css("padding", "0px")  # The widget has a class of that name.
    assert visit("/chat/nobody/").findings("missing", ["dark"]) == []
    forgive_failed_requests(page)


def test_what_a_model_or_a_customer_writes_stays_text(visit, page, model, loopback):
    elsewhere = loopback()
    hostile = HOSTILE % elsewhere.url + "W" * 500
    model.first(hostile)
    chat = visit("/chat/shop/")
    chat.ask(hostile, "<script>window.hit = 1</script>")
    assert chat.said.text_content() == hostile
    tags = chat.answers.evaluate("(answer) => [...answer.querySelectorAll('*')].map((each) => each.localName)")
    assert set(tags) <= {"p", "a"}
    links = chat.answers.locator("a[href]")
    assert [each.get_attribute("href") for each in links.all()] == [f"{elsewhere.url}/leak.png"]
    assert chat.log.evaluate("(log) => log.scrollWidth <= log.clientWidth")
    chat.button("Earlier conversations").click()
    expect(page.locator("#conversations")).to_contain_text("<script>")
    assert (page.evaluate("window.hit"), elsewhere.requests) == (None, [])


def test_the_log_follows_an_answer_until_the_reader_scrolls_up_by_any_amount(visit, model, go_on):
    model.first(slowly("A line.\n\n" * 80 + "The end.", go_on))
    chat = visit("/chat/shop/")
    chat.say("Tell me everything.")
    until(lambda: chat.log.evaluate("(log) => log.scrollTop > 100 && " + AT_THE_END))
    top = chat.log.evaluate("(log) => log.scrollTop -= 10")
    expect(latest := chat.button("Go to the latest message")).to_be_visible()
    go_on.set()
    chat.expect_answer("The end.")
    assert chat.log.evaluate("(log) => log.scrollTop") == top
    latest.click()
    until(lambda: chat.log.evaluate("(log) => " + AT_THE_END))


def test_a_conversation_by_keyboard(visit, page, model, shared, go_on):
    model.first(
        use("search_help"), lambda turn: go_on.wait() and use("ask_user", question="Which size?"), "Large it is."
    )
    chat = visit("/host/plain/")
    page.evaluate("addEventListener('keydown', (event) => event.key === '/' && event.preventDefault())")
    chat.button("Open the chat").press("Enter")
    expect(chat.field).to_be_focused()
    page.keyboard.type("A mug/cup")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("please")
    chat.field.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    expect(chat.field).to_have_value("A mug/cup\nplease")
    page.keyboard.press("Enter")
    expect(chat.log).to_contain_text("Searching the help centre…")
    assert chat.findings("working", ["light"]) == []

    page.keyboard.press("Escape")
    expect(chat.button("Open the chat")).to_be_focused()
    go_on.set()
    chat.button("Open the chat. There is a new reply.").press("Enter")
    expect(chat.field).to_have_attribute("placeholder", "Write your answer…")
    chat.ask("Large", "Large it is.")
    told = [each for each in chat.announced() if each != "Working on it…"]
    assert told == ["Searching the help centre…", "Which size?", "Large it is."]

    chat.button("Bad answer").press("Enter")
    expect(chat.button("Bad answer")).to_have_attribute("aria-pressed", "true")
    expect(note := page.get_by_label("Tell us more").last).to_be_visible()
    assert chat.findings("note", ["dark"]) == []
    note.fill("Too terse")
    note.press("Enter")
    expect(chat.log.get_by_text("Thank you for your feedback.").last).to_be_visible()
    expect(chat.button("Bad answer")).to_be_focused()
    read = "from agents_app.models import Feedback; print(list(Feedback.objects.values_list('score', 'note')))"
    assert "[(-1, 'Too terse')]" in shared.manage("shell", "-c", read).stdout

    chat.button("New conversation").press("Enter")
    expect(chat.said).to_have_count(0)
    chat.ask("Something else", "Done.")
    chat.button("Earlier conversations").press("Enter")
    expect(page.locator("#conversations bdi")).to_have_text(["Something else", "A mug/cup please"])
    assert chat.findings("earlier", ["light"]) == []
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(chat.said).to_have_text(["A mug/cup please", "Large"])
    expect(chat.field).to_be_focused()
    assert chat.announced() == []

    page.set_viewport_size({"width": 390, "height": 700})
    expect(page.locator("dialog:modal")).to_be_visible()
    until(lambda: page.locator("dialog").bounding_box() == {"x": 0, "y": 0, "width": 390, "height": 700})
    page.keyboard.press("Escape")
    expect(chat.button("Open the chat")).to_be_focused()


def test_files_stop_and_retry(visit, page, model, go_on):
    model.first(slowly("That is a fine teapot indeed", go_on), error(400, "A secret reason"), "It is a teapot.")
    chat = visit("/host/plain/").open()
    photo = {"name": "pot.jpg", "mimeType": "image/jpeg", "buffer": sideways_photo()}
    page.locator("#picker").set_input_files([photo])
    for way, name in (("paste", "$&.txt"), *(("drop", f"{number}.txt") for number in range(4))):
        chat.field.evaluate(GIVE_FILE, [way, name, base64.b64encode(b"Some notes").decode()])
    expect(chat.problem).to_contain_text("3.txt was not attached. A message may have 5 files of 10 MB each.")
    expect(page.locator("#chosen canvas")).to_be_visible()
    assert chat.findings("files", ["light"]) == []
    for name in ("$&.txt", "0.txt", "1.txt"):
        chat.button(f"Remove {name}").click()

    chat.say("What is this?")
    expect(chat.answers).to_contain_text(["That is a fine"])
    expect(chat.log.get_by_role("img", name="pot.jpg")).to_be_visible()
    chat.button("Stop").click()
    expect(chat.log).to_contain_text("Stopped.")
    expect(chat.field).to_be_focused()

    downloads = []
    page.on("request", lambda request: re.search(r"/files/[^/]+/$", request.url) and downloads.append(request.url))
    chat.button("Try again").evaluate("(button) => { button.click(); button.click(); }")
    expect(chat.log).to_contain_text("Something went wrong")
    assert len(downloads) == 2  # Each file once.
    assert chat.findings("failed", ["light", "dark"]) == []
    chat.button("Try again").click()
    chat.expect_answer("It is a teapot.")
    expect(chat.said).to_have_text(["What is this?"] * 2)
    expect(chat.log.get_by_role("link", name="2.txt")).to_have_count(2)

    page.locator("#picker").set_input_files([{**photo, "buffer": photo["buffer"][:40]}])
    chat.say("And this?")
    expect(chat.problem).to_contain_text('The file "pot.jpg" was refused.')
    expect(chat.field).to_have_value("And this?")
    expect(chat.button("Remove pot.jpg")).to_be_visible()
    forgive_failed_requests(page)


def test_a_message_runs_once_whatever_happens_to_its_request(visit, page, model):
    model.first("One.", "Two.", "Three.", "Four.")
    chat = visit("/chat/shop/")

    outage = Outage(page, "**/messages/")
    page.route("**/messages/", lambda route: route.fetch() and route.abort(), times=1)  # Only its answer is lost.
    chat.say("First")
    expect(chat.log.locator(".unsent")).to_be_visible()
    page.reload()
    expect(chat.log.locator(".unsent")).to_be_visible()
    outage.is_on = False
    chat.expect_answer("One.")

    chat.set_cookie("csrftoken", "x" * 32)
    chat.ask("Second", "Two.")
    expect(chat.said).to_have_text(["First", "Second"])
    assert len(model.turns) == 2
    assert not re.search("First|Second|One|Two", chat.stored())

    outage.is_on = True
    page.locator("#picker").set_input_files([{"name": "a.txt", "mimeType": "text/plain", "buffer": b"Notes"}])
    chat.say("Third")
    expect(chat.log.locator(".unsent").last).to_be_visible()
    page.reload()
    expect(chat.problem).to_contain_text("Please attach its files again.")
    expect(chat.field).to_have_value("Third")
    expect(chat.said).to_have_count(2)
    outage.is_on = False

    chat.set_cookie("sessionid", "x" * 32)
    chat.field.press("Enter")
    expect(chat.problem).to_contain_text("Your session has changed")
    expect(chat.said).to_have_count(0)
    expect(chat.field).to_have_value("Third")
    chat.ask("Third", "Three.")
    forgive_failed_requests(page)


def test_a_proxy_without_a_server_loses_neither_the_conversation_nor_a_message(visit, page, model):
    model.first("One.", "Two.")
    chat = visit("/chat/shop/")
    chat.ask("First", "One.")
    statuses = itertools.cycle([404, 404, 502])
    outage = Outage(page, "**/conversations/**", lambda route: route.fulfill(status=next(statuses), body="No server"))
    chat.set_hidden(False)
    chat.say("Second")
    expect(chat.log.locator(".unsent").last).to_be_visible()
    expect(page.locator("#offline")).to_be_visible()
    outage.is_on = False
    chat.expect_answer("Two.")
    expect(chat.said).to_have_text(["First", "Second"])
    forgive_failed_requests(page)


def test_widgets_that_are_inserted_later_share_a_session_and_outlive_a_morph(visit, page, shared, model):
    chat = visit("/host/plain/")
    inline = page.request.get(f"{shared.url}/host/plain/?layout=inline").text()
    html = re.search("<agent-chat.*</agent-chat>", inline, re.S)[0]
    owners = []
    page.on("response", lambda response: response.url.endswith("/conversations/") and owners.append(response))
    page.locator("main").evaluate("(main, html) => { main.innerHTML = html + html; }", html)
    expect(chat.field).to_have_count(2)
    until(lambda: page.evaluate("true") and len(owners) >= 2)
    assert owners[0].json()["owner"] == owners[1].json()["owner"]

    page.locator("agent-chat").last.evaluate("(widget) => widget.remove()")
    chat.ask("Hello", "Done.")
    # A library that morphs a page makes each element what the server wrote, so it must be that already.
    assert page.locator("agent-chat").evaluate(IS_AS_WRITTEN, html)
    page.locator("agent-chat").evaluate("({ dataset }) => dataset.config = dataset.config.replace('shop', 'members')")
    expect(chat.problem).to_contain_text("Please log in to chat.")
    expect(chat.said).to_have_count(0)
    forgive_failed_requests(page)


def test_an_unsent_message_waits_for_its_writer_and_for_nobody_else(visit, page, model, shared, log_in):
    url = f"{shared.url}/chat/members/"
    log_in(url, "ann", "member-password")
    chat = visit("/chat/members/")
    chat.ask("I am Ann", "Done.")
    page.context.clear_cookies()
    chat.say("Still Ann")
    expect(chat.problem).to_contain_text("Please log in to chat.")
    expect(chat.answers).to_have_count(0)
    log_in(page.get_by_role("link", name="Log in").get_attribute("href"), "ann", "member-password")
    expect(chat.answers).to_have_count(2)
    chat.expect_answer("Done.")

    outage = Outage(page, "**/messages/")
    chat.say("Ann's secret")
    expect(chat.log.locator(".unsent").last).to_be_visible()
    assert "secret" in chat.stored()
    page.goto("about:blank")
    outage.is_on = False
    page.context.clear_cookies()
    log_in(url, "bob", "member-password")
    expect(chat.field).to_be_visible()
    until(lambda: "secret" not in chat.stored())
    chat.ask("I am Bob", "Done.")
    expect(chat.said).to_have_text(["I am Bob"])
    assert not any("secret" in turn.text for turn in model.turns)
    forgive_failed_requests(page)


def test_every_string_is_translated_and_a_page_from_right_to_left_is_mirrored(visit, page, shared, model, go_on):
    model.first(slowly("Some words to wait for", go_on))
    page.context.add_cookies([{"name": "django_language", "value": "he", "url": shared.url}])
    chat = visit("/host/plain/")
    launcher = chat.button("⟦Open the chat⟧")
    assert launcher.bounding_box()["x"] < 100
    html = page.locator("agent-chat").inner_html()
    shown = re.findall(r">\s*([^<>\s][^<>]*)<", html) + re.findall(r'(?:label|title|placeholder)="([^"]*)"', html)
    assert len(shown) > 30
    assert [each for each in shown if not each.startswith("⟦")] == []

    launcher.click()
    page.keyboard.type("שלום")
    page.keyboard.press("Enter")
    expect(chat.answers).to_contain_text(["Some words"])
    chat.button("⟦Stop⟧").click()
    expect(chat.log).to_contain_text("⟦Stopped.⟧")
    assert [each for each in chat.announced() if not each.startswith("⟦")] == []
    assert chat.findings("rtl", ["light"]) == []


def test_under_wsgi_it_polls(page, shared, model, tmp_path, go_on):
    model.first(slowly("Your parcel left us and comes on Monday", go_on))
    shutil.copytree(shared.folder / "unused", tmp_path / "data")
    host, types = host_in(tmp_path, model), set()
    page.on("response", lambda response: "stream=1" in response.url and types.add(response.headers["content-type"]))
    between_draft_and_answer, shown = [], []

    def poll(route):
        if not between_draft_and_answer:
            return route.continue_()
        blank = between_draft_and_answer[0]
        shown.append(chat.log.inner_text())
        return route.fulfill(json=blank)

    page.route("**/?stream=1*", poll)
    try:
        host.serve("runserver")
        chat = Widget(page, f"{host.url}/chat/shop/")
        chat.say("Where is my parcel?")
        expect(chat.answers).to_have_text(["Your parcel left us"])

        # One poll without the draft leaves it on the page. A second means that it was withdrawn.
        base = f"{host.url}/chat/shop/conversations/"
        frame = page.request.get(f"{base}{page.request.get(base).json()['conversations'][0]['id']}/").json()
        frame["exchanges"][0]["reply"] |= {"text": "", "html": ""}
        between_draft_and_answer.append(frame)
        expect(chat.log).not_to_contain_text("Your parcel left us")
        between_draft_and_answer.clear()
        assert ["Your parcel left us" in each for each in shown[:2]] == [True, True]
        go_on.set()
        chat.expect_answer("comes on Monday")
        page.goto("about:blank")
    finally:
        host.close()
    assert types == {"application/json"}


def test_the_demo_has_a_shop_whose_chat_needs_no_key(page, site):
    process = site.serve("agents_demo")
    printed = until(lambda: "Ctrl-C" in (text := process.log.read_text()) and text)
    chat = Widget(page, re.search(r"The shop: +([^\s,]+)", printed)[1]).open()
    chat.ask("Where is order 7?", "Cast-iron skillet")
    chat.say("Please refund order 43.")
    expect(chat.log).to_contain_text("A member of our team needs to look at this.")
    assert chat.findings("shop") == []
    page.goto("about:blank")  # Before the server goes, which would break the stream.

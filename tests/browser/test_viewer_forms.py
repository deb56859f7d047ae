"""The viewer's forms in a browser: double clicks, a second login, files that are too large, times and tables."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from playwright.sync_api import expect

from tests.support.model_server import error
from tests.support.wire import use

pytestmark = pytest.mark.timeout(300)
AGENTS = """
backend.base_url = "%s"
tools = [{ name = "pay", method = "POST", path = "/", requires_approval = true }]
agents = [
    { name = "plain", model = "plain" },
    { name = "payer", model = "payer", tools = ["pay"] },
    { name = "asker", model = "asker", tools = ["ask_user"] },
]
"""


@pytest.fixture
def shop(loopback):
    return loopback()


@pytest.fixture
def served(site, llm, shop, log_in, page):
    llm.script(use("pay"), "Done.", model="payer")
    llm.script(use("ask_user", question="Which?"), "Done.", model="asker")
    site.environment |= llm.environment
    site.set_up()
    site.load(AGENTS % shop.url)
    site.serve()
    log_in(f"{site.url}/runs/")
    expect(page.get_by_role("button", name="Start a run")).to_be_visible()
    return site


def another_tab(page, **options):
    return page.context.browser.new_context(storage_state=page.context.storage_state(), **options).new_page()


def click_twice_before_an_answer(tab, button):
    """Click twice on a slow network. Both posts are held, and then reach the server at the same moment."""
    held = []
    tab.route("**", lambda route: held.append(route) if route.request.method == "POST" else route.fallback())
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    for count in (1, 2):
        tab.mouse.click(box["x"] + 5, box["y"] + 5)
        while len(held) < count:
            tab.wait_for_timeout(20)
    cookies = {each["name"]: each["value"] for each in tab.context.cookies()}

    def send(sent):
        url, kind, body = sent
        return httpx2.post(url, content=body, headers={"Content-Type": kind}, cookies=cookies, timeout=60)

    posts = [(each.request.url, each.request.headers["content-type"], each.request.post_data_buffer) for each in held]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(send, posts)
    assert (first.status_code, second.status_code) == (302, 302)
    assert first.headers["Location"] == second.headers["Location"]
    with tab.expect_navigation():
        held[1].fulfill(status=302, headers={"Location": second.headers["Location"]})
    tab.unroute("**")


@pytest.mark.parametrize("has_javascript", [False, True], ids=["two posts", "with JavaScript"])
def test_a_double_click_on_any_form_acts_once(served, page, llm, shop, has_javascript):
    tab = page if has_javascript else another_tab(page, java_script_enabled=False)

    def double_click(path, name, **typed):
        tab.goto(served.url + path)
        for field, text in typed.items():
            tab.locator(f"textarea[name={field}]").fill(text)
        button = tab.get_by_role("button", name=name, exact=True)
        if has_javascript:
            with tab.expect_response(lambda each: each.request.redirected_from is not None):
                button.dblclick()
            # A form that leads to another page stays busy until that page has come.
            expect(tab.locator("form[aria-busy]")).to_have_count(0)
        else:
            click_twice_before_an_answer(tab, button)
        tab.wait_for_load_state()
        expect(tab.locator("#problem")).to_be_empty()

    def finished_runs():
        return [served.wait(run["id"]) for run in served.get("runs/")["results"]]

    def waiting(agent):
        return served.wait(served.start(agent), ["waiting"])["id"]

    double_click("/runs/?agent=plain", "Start a run", task="One")
    [first] = finished_runs()
    double_click(f"/runs/{first['id']}/", "Send", task="Two")
    assert [run["task"] for run in finished_runs()] == ["Two", "One"]
    double_click(f"/runs/{first['id']}/steps/1/branch/", "Start the branch")
    assert (len(finished_runs()), len(llm.turns_of("plain"))) == (3, 3)

    llm.first(error(401, "Bad key"))
    failed = served.wait(served.start("plain"))["id"]
    # It fails again at once, so a second resume would be accepted and would ask the model a third time.
    llm.first(error(401, "Bad key"))
    double_click(f"/runs/{failed}/", "Resume")
    assert (served.wait(failed)["status"], len(llm.turns_of("plain"))) == ("failed", 5)

    for agent, name, typed, status in (
        ("payer", "Approve", {}, "succeeded"),
        ("payer", "Deny", {"note": "No"}, "denied"),
        ("asker", "Answer", {"result": "Red"}, "succeeded"),
        ("asker", "Decline", {"result": "No"}, "denied"),
        ("payer", "Cancel", {}, "interrupted"),
    ):
        double_click(f"/runs/{(run := waiting(agent))}/", name, **typed)
        served.wait(run)
        calls = [call for step in served.get(f"runs/{run}/steps/")["results"] for call in step["tool_calls"]]
        assert [call["status"] for call in calls] == [status], name
    assert len(shop.requests) == 1


def test_a_form_from_before_a_second_login_gets_a_page_with_its_text(served, page, inspect):
    old = another_tab(page, java_script_enabled=False)
    old.goto(f"{served.url}/runs/?agent=plain")
    old.get_by_label("Task").fill("A long thought")
    again = old.context.new_page()
    again.goto(f"{served.url}/accounts/login/")
    again.get_by_label("Username").fill("admin")
    again.get_by_label("Password").fill("admin-password")
    with again.expect_navigation():
        again.get_by_role("button", name="Log in").click()
    old.get_by_role("button", name="Start a run").click()

    expect(old.get_by_role("alert")).to_contain_text("Nothing was done, because the page was out of date")
    expect(old.get_by_label("Message")).to_have_value("A long thought")
    old.get_by_role("link", name="Open the page again").click()
    expect(old.locator("#id_agent")).to_have_value("plain")
    assert served.get("runs/")["results"] == []

    page.goto(f"{served.url}/runs/00000000-0000-0000-0000-000000000000/")
    assert "404" in page.errors.pop()
    inspect("missing")


def test_files_over_a_limit_are_refused_before_they_are_uploaded(served, page, tmp_path):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    page.locator("#id_agent").select_option("plain")
    page.get_by_label("Task").fill("Read")
    page.get_by_text("Inputs, files and backend").click()
    for sizes, said in (
        ([20_000_001], 'The file "0.txt" is too large. A message may have at most 10 files, of at most 20 MB each'),
        ([1] * 11, "There are too many files."),
        ([19_000_000] * 3, "The files are too large."),
    ):
        for number, size in enumerate(sizes):
            with (tmp_path / f"{number}.txt").open("wb") as file:
                file.truncate(size)
        page.locator("[type=file]").set_input_files([tmp_path / f"{n}.txt" for n in range(len(sizes))])
        expect(page.locator("#start .error")).to_contain_text(said)
        page.get_by_role("button", name="Start a run").click()
    assert posts == []
    page.locator("[type=file]").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"Small"})
    page.get_by_role("button", name="Start a run").click()
    expect(page.locator(".attached a")).to_have_text("a.txt")


def test_times_are_the_readers_also_after_an_update_and_in_the_filter(served, page):
    served.wait(served.start("plain", "Early"))
    moved = "2026-03-14T23:30Z"
    change = f"Run.objects.update(created_at='{moved}', finished_at='{moved}')"
    served.manage("shell", "-c", f"from agents_app.models import Run; {change}")
    tab = another_tab(page, timezone_id="Asia/Kolkata")
    tab.goto(f"{served.url}/runs/")
    expect(tab.locator("#runs time")).to_have_text(re.compile(r"Mar 15, (2026, )?05:00 GMT\+5:30"))
    tab.evaluate("""() => {
        window.painted = new Set();
        const look = () => {
            for (const time of document.querySelectorAll("time")) painted.add(time.textContent.split(" ").at(-1));
            requestAnimationFrame(look);
        };
        look();
    }""")
    served.start("plain", "Late")
    expect(tab.locator("#runs .succeeded")).to_have_count(2)
    assert tab.evaluate("[...painted]") == ["GMT+5:30"]

    tab.get_by_text("Filter by error, model, account and time").click()
    tab.get_by_label("From (Asia/").fill("2026-03-15T04:55")
    tab.get_by_label("To (Asia/").fill("2026-03-15T05:05")
    tab.get_by_role("button", name="Find").click()
    expect(tab.locator("#runs li")).to_have_text([re.compile("Early")])
    expect(tab.get_by_label("From (Asia/")).to_have_value("2026-03-15T04:55")


def test_a_wide_table_scrolls_on_a_phone_and_a_busy_list_fits(served, page, llm, inspect):
    columns = range(12)
    lines = [[f"Quarter {n}" for n in columns], ["---"] * 12, [f"1234567.{n}" for n in columns]]
    llm.first("\n".join(f"|{'|'.join(line)}|" for line in lines))
    first = served.wait(served.start("plain", "Sum it up"))
    page.set_viewport_size({"width": 375, "height": 800})
    page.goto(first["url"])
    frame = page.locator(".answer .scroll")
    assert frame.evaluate("frame => frame.scrollWidth > 2 * frame.clientWidth")
    assert max(cell.bounding_box()["height"] for cell in frame.locator("td").all()) < 40
    inspect("run-table")

    llm.first(error(401, "Bad key " * 50))
    served.wait(served.start("plain", "Unbroken" * 60, thread=first["thread"], backend=f"openai:{'long-' * 30}"))
    served.wait(served.start("plain", "And again", thread=first["thread"]))
    served.wait(served.start("payer", "Pay the bill", budget={"max_tokens": 1, "max_calls": 5}))
    served.wait(served.start("asker", "Choose"), ["waiting"])
    for name, query in (("list", ""), ("list-found", "?error_code=authentication"), ("list-failed", "?status=failed")):
        page.goto(f"{served.url}/runs/{query}")
        inspect(name)
    page.get_by_role("link", name="Pay the bill").click()
    inspect("run-budget")

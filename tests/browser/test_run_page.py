import threading

import pytest
from playwright.sync_api import expect

from tests.support.files import SAMPLES, pdf, sideways_photo
from tests.support.model_server import slowly
from tests.support.wire import Say, use

HOSTILE = '<img src=x onerror="document.title=1"> ![x](http://127.0.0.1:1/x.png)'


@pytest.fixture
def served(site, llm):
    site.environment |= llm.environment
    site.set_up()
    return site


def test_a_new_user_follows_the_demos_link_and_approves_a_refund(demo, page):
    expect(page.get_by_role("cell", name="Glass teapot")).to_be_visible()
    expect(page.locator(".nested")).to_contain_text("backend: shop_cheap")
    expect(page.get_by_text("scripted, not a real model")).to_have_count(2)

    page.get_by_label("Continue the conversation").fill("Please refund order 43.")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".turn")).to_contain_text(["cracked lid", "Please refund order 43."])
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    page.get_by_role("link", name="Agent runs").click()
    expect(page.locator("#runs li").first).to_contain_text("succeeded")
    page.locator("#runs li a").first.click()

    expect(page.locator(".answer").last).to_contain_text("We have now refunded 349.00 on order 43.")
    page.get_by_role("link", name="Steps of turn 2").click()
    expect(page.get_by_text("by demo")).to_be_visible()


def test_no_slip_of_the_hand_decides_a_call(demo, page):
    for order in (7, 42):
        demo.start("shop_support", f"Please refund order {order}.")
    demo.approvals(2)
    page.goto(f"{demo.url}/runs/inbox/")
    page.get_by_label("Note").first.fill("No: this is fraud")
    page.keyboard.press("Control+Enter")
    # The second click comes as soon as the next card has moved up.
    page.evaluate("""() => {
        const button = () => document.querySelector("[value=approve]");
        new MutationObserver(() => button()?.click()).observe(document.querySelector("main"), { childList: true });
        button().click();
    }""")
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.context.clear_cookies(name="sessionid")
    page.get_by_role("button", name="Deny").click()

    expect(page.get_by_role("alert")).to_contain_text("Your login has expired, so this was not done")
    expect(page.get_by_text("This page is not being updated")).to_be_visible()
    assert len(demo.get("approvals/")["results"]) == 1


def test_a_delegating_agent_is_built_in_the_admin_streamed_approved_reloaded_and_cancelled(
    served, page, log_in, llm, loopback
):
    shop, go_on = loopback(), threading.Event()
    llm.script(slowly(Say("Let me hand this over.", [("clerk", {"task": "Pay"})]), go_on), use("clerk", task="More"))
    llm.script(use("pay", amount=5), "Paid.", model="claude-haiku-4-5")
    served.serve()
    log_in(f"{served.url}/runs/")

    def add(model, name):
        page.goto(f"{served.url}/admin/agents_app/{model}/add/")
        page.get_by_label("Name:", exact=True).fill(name)

    def save():
        page.get_by_role("button", name="Save and continue editing").click()
        expect(page.get_by_text("was added successfully")).to_be_visible()

    add("connection", "shop")
    page.get_by_label("Kind").select_option("HTTP")
    page.get_by_label("Location").fill(shop.url)
    save()
    add("tooldefinition", "pay")
    page.get_by_label("Kind:").select_option("HTTP")
    page.get_by_label("Connection:").select_option("shop (HTTP)")
    page.get_by_role("button", name="Add a parameter").click()
    page.keyboard.type("amount")
    page.locator(".key-rows").get_by_label("Type").select_option("integer")
    page.get_by_label("Method").select_option("POST")
    page.get_by_label("Path").fill("/pay")
    page.get_by_label("A person approves").select_option("Every call")
    save()
    add("delegationbackend", "cheap")
    page.get_by_label("Provider:").select_option("anthropic")
    page.get_by_label("Model:").fill("claude-haiku-4-5")
    expect(page.locator("#model-suggestions option[value='claude-haiku-4-5']")).to_have_count(1)
    page.get_by_label("Temperature").fill("0")
    save()
    add("agentdefinition", "clerk")
    page.get_by_role("checkbox", name="pay").check()
    save()
    add("agentdefinition", "boss")
    page.get_by_role("button", name="Add another Delegation").click()
    row = page.locator("#delegations-0")
    row.get_by_label("Sub-agent").select_option("clerk")
    row.get_by_label("Backend:", exact=True).select_option("cheap")
    row.get_by_label("Calls", exact=True).fill("3")
    save()
    expect(page.locator(".node").last).to_contain_text('claude-haiku-4-5 from the backend "cheap"')

    page.get_by_role("link", name="Try it").click()
    page.get_by_label("Task").fill("Pay the bill")
    page.get_by_role("button", name="Start a run").click()
    expect(page.locator(".draft")).to_have_text("Let me hand")
    page.reload()
    expect(page.locator(".draft")).to_have_text("Let me hand")
    expect(page.locator("[data-status]")).to_have_text("running")
    go_on.set()
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Arguments").fill('{"amount": "many"}')
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("is not of type 'integer'")
    assert "400" in page.errors.pop()
    page.get_by_label("Arguments").fill('{"amount": 4}')
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".nested")).to_have_count(2)
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    live = page.locator("#steps").inner_text()
    page.reload()
    assert (page.locator("#steps").inner_text(), live.count("Let me hand this over.")) == (live, 1)
    page.get_by_role("button", name="Cancel").click()

    expect(page.locator("[data-status]")).to_have_text("cancelled")
    assert [seen.body for seen in shop.requests] == [{"amount": 4}]
    assert llm.turns_of("claude-haiku-4-5")[0].body["temperature"] == 0


@pytest.mark.parametrize("server", ["agents_serve", "runserver"])
def test_a_run_is_watched_live_and_its_text_stays_text(served, page, log_in, llm, server):
    go_on = threading.Event()
    llm.script(Say(HOSTILE, [(HOSTILE, {})], thinking="Hidden thought"), slowly(f"{HOSTILE}{' ' * 99}**End**", go_on))
    served.load('[[agents]]\nname = "mine"')
    served.serve(server)
    log_in(f"{served.url}/runs/{served.start('mine', HOSTILE)}/")

    page.get_by_text("Thinking").click()
    expect(page.locator(".draft")).to_have_text(HOSTILE)
    go_on.set()

    expect(page.locator(".answer strong")).to_have_text("End")
    expect(page.get_by_text("Hidden thought")).to_be_visible()
    expect(page.get_by_text('<img src=x onerror="document.title=1">')).to_have_count(5)
    expect(page.locator("main img")).to_have_count(0)
    expect(page).to_have_title("mine: succeeded")


def test_files_are_uploaded_and_shown_upright_and_repairs_are_shown(served, page, log_in, llm, inspect):
    llm.script(use("functions.Final_Answer", answer="The lid is cracked."), model="mine")
    served.load('[[agents]]\nname = "mine"\nmodel = "mine"')
    served.serve()
    log_in(f"{served.url}/runs/")
    files = {
        "photo.jpg": sideways_photo((600, 400)),
        "phone.heic": (SAMPLES / "sideways.heic").read_bytes(),
        "receipt.pdf": pdf("Teapot", "Total"),
        "orders.csv": b"id;total\n1;2",
    }
    page.get_by_label("Task").fill("What is wrong?")
    page.get_by_text("Inputs, files and backend").click()
    uploads = [{"name": name, "mimeType": "application/octet-stream", "buffer": each} for name, each in files.items()]
    page.get_by_label("Images, PDF, text, data or audio").set_input_files(uploads)
    page.get_by_role("button", name="Start").click()

    expect(page.locator("[data-status]")).to_have_text("succeeded")
    expect(page.locator(".attached a")).to_have_text(list(files))
    expect(page.locator(".attached img").first).to_have_js_property("naturalWidth", 600)
    expect(page.locator(".attached img").last).not_to_have_js_property("naturalWidth", 0)
    expect(page.get_by_text('The name was written "functions.Final_Answer".')).to_be_visible()
    page.get_by_text("The calls as the model sent them").click()
    inspect("run-files")


def test_a_page_catches_up_after_its_server_was_killed(served, page, log_in, llm):
    served.environment["AGENTS_LEASE_SECONDS"] = "1"
    llm.first(slowly("The first try.", never := threading.Event()))
    llm.script("The second try.")
    served.load('[[agents]]\nname = "mine"')
    server = served.serve()
    log_in(f"{served.url}/runs/{served.start('mine')}/")
    expect(page.locator(".draft")).to_have_text("The fir")

    served.signal(server)
    never.set()
    served.serve()

    expect(page.locator(".answer")).to_contain_text("The second try.")
    expect(page.locator("#steps")).not_to_contain_text("The fir")
    page.errors[:] = [error for error in page.errors if "net::ERR" not in str(error)]

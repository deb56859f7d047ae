"""The help desk, started as its page says and used over HTTP."""

import json
import re
import signal
import sqlite3
import threading
from contextlib import ExitStack, closing

import httpx2
import pytest
from bs4 import BeautifulSoup

from tests.support.loopback import until
from tests.support.site import ROOT
from tests.support.wire import use

CARD = "4111 1111 1111 1111"
MARKER = "zanzibar"


class Desk:
    def __init__(self, site, clients):
        self.site, self.clients, self.data = site, clients, site.folder / "desk"
        site.environment["HELPDESK_DATA_DIR"] = str(self.data)
        for name in ("PYTHONPATH", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            site.environment.pop(name, None)

    def start(self):
        recipe = re.search(r"^helpdesk:.*\n\t\$\(BIN\)/python (.*) --port", (ROOT / "Makefile").read_text(), re.M)[1]
        assert f".venv/bin/python {recipe}" in (ROOT / "docs" / "helpdesk.md").read_text()
        script, command = recipe.split()
        self.process = self.site.spawn(ROOT / script, command, "--port", str(self.site.port))
        self.site.listening(self.process, "/login/")
        self.password = re.search(r"Password: +(\S+)", self.process.log.read_text())[1]

    def stop(self):
        self.site.signal(self.process, signal.SIGINT)
        assert self.process.wait(30) == 0
        assert not re.search("Traceback|WARNINGS", self.process.log.read_text())

    def log_in(self, username):
        client = self.clients.enter_context(httpx2.Client(base_url=self.site.url, follow_redirects=True, timeout=30))
        client.get("/login/")
        assert post(client, "/login/", username=username, password=self.password).url.path != "/login/"
        return client

    def dump(self):
        with closing(sqlite3.connect(self.data / "helpdesk.sqlite3")) as database:
            return "\n".join(database.iterdump())


@pytest.fixture
def desk(llm, site):
    with ExitStack() as clients:
        yield Desk(site, clients)


def post(client, path, **form):
    return client.post(path, data={**form, "csrfmiddlewaretoken": client.cookies["csrftoken"]})


def text_of(response):
    return " ".join(BeautifulSoup(response.raise_for_status().text, "html.parser").get_text().split())


def triaged(client, response):
    """The ticket's page, once it has stopped asking to be loaded again."""
    path = response.raise_for_status().url.path
    return until(lambda: "Refresh" not in (page := client.get(path)).headers and page, what="the triage")


def chat_on(page):
    """The address of the chat that the page's widget talks to."""
    return json.loads(BeautifulSoup(page.text, "html.parser").find("agent-chat")["data-config"])["url"]


def say(client, chat, text):
    headers = {"X-CSRFToken": client.cookies["csrftoken"]}
    return client.post(f"{chat}conversations/first/messages/", json={"id": text, "text": text}, headers=headers)


def exchanges(client, chat):
    return client.get(f"{chat}conversations/first/").raise_for_status().json()["exchanges"]


def ask(client, chat, text):
    say(client, chat, text).raise_for_status()
    return until(lambda: (reply := exchanges(client, chat)[-1]["reply"])["state"] != "working" and reply)


def runs_seen_by(client, agent="triage"):
    return client.get("/ai/api/v1/runs/", params={"agent": agent}).raise_for_status().json()["results"]


def test_the_whole_story(desk, llm):
    desk.start()
    customer, staff = desk.log_in("acme-customer"), desk.log_in("acme-staff")
    other_customer, other_staff = desk.log_in("globex-customer"), desk.log_in("globex-staff")

    # A ticket is triaged from its own organisation's articles, and both guards act.
    page = triaged(customer, post(customer, "/", text=f"I was charged twice on {CARD}. Refund me. <b>{MARKER}</b>"))
    assert f"I was charged twice on [card number]. Refund me. <b>{MARKER}</b>" in text_of(page)
    assert "within three days. [1] A person will decide" in text_of(page)
    assert "Sent to the billing team. Written by a script, and not a real model." in text_of(page)
    assert re.findall(r'<a href="(/help/\d+/)">(.*?)</a>', page.text) == [("/help/1/", "Double charges")]
    assert "three days" in text_of(customer.get("/help/1/"))
    assert CARD not in desk.dump()

    # Staff see the run, and on_finish has routed the ticket.
    [run] = runs_seen_by(staff)
    run = staff.get(f"/ai/api/v1/runs/{run['id']}/").json()
    assert run["account"] == "org:1"
    actions = [(action["guard"], action["action"]) for action in run["guard_actions"]]
    assert actions == [("redact_cards", "changed"), ("no_promises", "sent_back")]
    admin_page = "/admin/helpdesk/ticket/1/change/"
    until(lambda: "Team: billing" in text_of(staff.get(admin_page)), what="on_finish")
    assert run["id"] in staff.get(admin_page).text

    # The other organisation sees none of it, and no customer gets to a run.
    assert runs_seen_by(other_staff) == []
    for path in ("/tickets/1/", "/help/1/"):
        assert other_customer.get(path).status_code == other_staff.get(path).status_code == 404, path
    for path in (f"/ai/runs/{run['id']}/", f"/ai/api/v1/runs/{run['id']}/"):
        assert other_staff.get(path).status_code == 404, path
        assert other_customer.get(path).url.path == customer.get(path).url.path == "/admin/login/", path
    assert MARKER not in other_staff.get(admin_page).text
    assert "0 tickets" in text_of(other_staff.get("/admin/helpdesk/ticket/"))

    # Nor does its agent, for which a second ticket is urgent.
    first = text_of(triaged(other_customer, post(other_customer, "/", text="Why was I charged?")))
    assert "monthly invoice. [1] A person" in first
    assert "Sent to the billing team." in first
    assert "support team as urgent" in text_of(triaged(customer, post(customer, "/", text="It arrived broken.")))

    # The chat cites the organisation's articles, and on a ticket's page it knows the ticket.
    chat, ticket_chat = chat_on(customer.get("/")), chat_on(customer.get("/tickets/1/"))
    reply = ask(customer, chat, f"Why was {CARD} charged? {MARKER}")
    assert "within three days. [1]" in reply["text"]
    assert reply["sources"] == [{"number": 1, "title": "Double charges", "url": "/help/1/"}]
    assert "I found nothing" in ask(customer, chat, "Any news?")["text"]
    assert "Ticket 1 is with the <strong>billing</strong> team" in ask(customer, ticket_chat, "Any news?")["html"]
    assert (len(exchanges(customer, chat)), len(exchanges(customer, ticket_chat))) == (2, 1)
    assert "Sent to the billing team." in text_of(customer.get("/tickets/1/"))
    assert CARD not in desk.dump()

    # The same address and conversation's name give the other organisation a chat of its own.
    assert exchanges(other_customer, chat) == []
    assert [each["title"] for each in ask(other_customer, chat, "Why was I charged?")["sources"]] == ["Invoices"]
    assert other_customer.get(f"{ticket_chat}conversations/").status_code == 404
    assert say(other_customer, ticket_chat, "Any news?").status_code == 404
    assert [len(runs_seen_by(each, "assistant")) for each in (staff, other_staff)] == [3, 1]
    run_id = exchanges(customer, ticket_chat)[0]["run"]
    assert run_id in staff.get(admin_page).text
    for path in (f"/ai/runs/{run_id}/", f"/ai/api/v1/runs/{run_id}/steps/"):
        assert (staff.get(path).status_code, other_staff.get(path).status_code) == (200, 404), path
        assert customer.get(path).url.path == "/admin/login/", path
    assert staff.get("/ai/chat/assistant/").status_code == 404

    # Its small limit is soon spent. The ticket that is refused is rolled back.
    for number in range(20):
        response = post(other_customer, "/", text=f"Where is invoice no. {number}?")
        if response.status_code == 429:
            break
        triaged(other_customer, response)
    assert "Globex cannot take more tickets" in response.text
    assert len(runs_seen_by(other_staff)) == number + 1
    assert f"{number + 1} ticket" in text_of(other_staff.get("/admin/helpdesk/ticket/"))
    until(lambda: "Globex has used 100% of its allowance" in desk.process.log.read_text(), what="the alert")
    assert say(other_customer, chat, "Is anyone there?").status_code == 429

    # A second start keeps the data and the sessions. Acme now has a key of its own, and so a real model.
    desk.stop()
    assert llm.requests == []
    llm.script(use("customer_tickets"), json.dumps({"team": "support", "urgent": False, "reply": "Noted."}))
    desk.site.environment["HELPDESK_ORG_1_OPENAI_KEY"] = "key-of-acme"
    password = desk.password
    desk.start()
    assert desk.password == password
    assert MARKER in text_of(customer.get("/tickets/1/"))
    assert "Written by openai:" in text_of(triaged(customer, post(customer, "/", text="Any news?")))
    assert {seen.headers["authorization"] for seen in llm.requests} == {"Bearer key-of-acme"}
    assert "You triage tickets for Acme." in llm.turns[-1].text
    assert MARKER in llm.turns[-1].text
    assert "Why was I charged?" not in llm.turns[-1].text

    # While the model works, the customer reads the tool's status line.
    go_on = threading.Event()
    llm.first(use("search_help", query="broken"), lambda turn: go_on.wait(60) and "Please send a photo.")
    try:
        say(customer, chat, "It is broken.")
        until(lambda: exchanges(customer, chat)[-1]["reply"]["notice"] == "Searching the help articles")
    finally:
        go_on.set()
    until(lambda: exchanges(customer, chat)[-1]["reply"]["text"] == "Please send a photo.")
    assert "You chat with a customer of Acme." in llm.turns[-1].text

    # Erasure leaves nothing of the customer, and all of the others.
    assert post(staff, "/erase/").status_code == 403
    assert "have been erased" in text_of(post(customer, "/erase/"))
    assert runs_seen_by(staff) == runs_seen_by(staff, "assistant") == []
    stored = desk.dump()
    assert [each for each in (MARKER, "acme-customer", "key-of-acme") if each in stored] == []
    assert len(runs_seen_by(other_staff)) == number + 1
    desk.stop()

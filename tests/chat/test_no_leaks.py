"""Markers in everything that is not the customer's reach no byte of any response, on any route of the site."""

import re
import threading
from contextlib import contextmanager
from itertools import product

import pytest
from asgiref.sync import async_to_sync
from django.db import connections
from django.test import AsyncClient
from django.urls import get_resolver
from django.utils.regex_helper import normalize
from rest_framework.authtoken.models import Token

from agents_app import CodeAgent, Media, Source, ToolError, ask_user, delegate_to, runs, tool
from agents_app.models import Approval, Attachment, Run
from tests.accounts.test_isolation import routes
from tests.support.loopback import Raw
from tests.support.model_server import error
from tests.support.runs import open_approvals, work_off
from tests.support.saving import add_saved_files
from tests.support.wire import Say, sse, use

from .conftest import Customer

PLACES = (
    "instructions thinking inline argument written result source file exception refusal task answer note correction"
    " saved"
)
MARKER = re.compile(r"hush-(\w+)")
BASE = "/chat/helper/"


def word_by_word(say):
    """A line of a script that streams slowly enough for a reader to see its drafts."""

    def parts(turn):
        first, *rest = turn.events(say)
        yield sse([first])
        for word in re.findall(r"\s*\S+", say.text):
            yield sse([{**first, "choices": [{"index": 0, "delta": {"content": word}}]}])
            threading.Event().wait(0.04)
        yield sse([each for each in rest if not (each["choices"] and "content" in each["choices"][0]["delta"])])

    return lambda turn: Raw(parts(turn), content_type="text/event-stream")


def reply(turn):
    messages = turn.body["messages"]
    asked = max(n for n, each in enumerate(messages) if each["role"] == "user" and "Please" in str(each["content"]))
    wish, replies = str(messages[asked]["content"]), sum(each["role"] == "assistant" for each in messages[asked:])
    calls = [("look", {"key": "hush-argument"}), ("export", {}), ("crash", {"how": "politely"})]
    calls += [("crash", {"how": "rudely"}), ("coder", {"task": "hush-task"})]
    if replies == 0:
        return word_by_word(Say("<think> hush-inline so </think>", calls, thinking="hush-thinking"))(turn)
    if replies == 1:
        return word_by_word(Say('One moment. <tool_call> {"name": "look", "arguments": {"key": "hush-written"}}'))(turn)
    if "fail" in wish:
        return error(400, "hush-refusal")
    if replies == 2 and "refund" in wish:
        return use("refund", to="hush-argument")
    if replies == 2 and "ask" in wish:
        return use("ask_user", question="Which order?")
    cited = re.search(r"\[src-[a-z]{8}\]", turn.text)[0]
    return word_by_word(Say(f"It is all done {cited}", thinking="hush-thinking"))(turn)


@pytest.fixture
def shop(llm, agent):
    """An agent whose every turn does all that a customer must not see. The message says how the turn ends."""

    @tool(read_only=True, status_line="Looking")
    def look(key: str) -> list:
        """Look something up."""
        return ["hush-result", Source("Terms", "/terms/", "hush-source")]

    @tool(read_only=True)
    def export() -> Media:
        """Make a file."""
        return Media(media_type="text/plain", data="aHVzaC1maWxl", name="hush-file.txt")

    @tool(read_only=True)
    def crash(how: str) -> str:
        """Fail."""
        raise (ToolError if how == "politely" else ValueError)("hush-exception")

    @tool(requires_approval=True)
    def refund(to: str) -> str:
        """Refund."""
        return "hush-result"

    class Coder(CodeAgent):
        name, provider, model, instructions = "coder", "openai", "coder", "hush-instructions"

    tools = [look, export, crash, refund, ask_user]
    agent(chat="public", instructions="hush-instructions", tools=tools, delegations=[delegate_to(Coder)])
    llm.script(reply, model="helper")
    llm.script('```python\nfinal_answer("hush-answer")\n```', model="coder")


@contextmanager
def worker():
    done = threading.Event()

    def work():
        while not done.wait(0.02):
            work_off()
        connections.close_all()

    (thread := threading.Thread(target=work)).start()
    try:
        yield
    finally:
        done.set()
        thread.join(30)


def received(response):
    return f"{response.headers} {response.cookies} {response.getvalue().decode(errors='replace')}"


def chat_requests(name, text):
    """Return the path and the body of a message in each protocol."""
    message = {"id": text, "role": "user", "content": text}
    completion = {"model": "helper", "messages": [message], "user": name}
    return {
        "ai-sdk": (
            BASE + "ai-sdk/",
            {"id": name, "messages": [{**message, "parts": [{"type": "text", "text": text}]}]},
        ),
        "ag-ui": (BASE + "ag-ui/", {"threadId": name, "runId": "one", "messages": [message]}),
        "streamed": ("/openai/v1/chat/completions", {**completion, "stream": True}),
        "whole": ("/openai/v1/chat/completions", completion),
    }


def listen(customer, protocol, text):
    """Send a message, and return all that the customer receives until it is answered."""
    (client := AsyncClient()).cookies = customer.client.cookies

    async def receive():
        if protocol == "widget":
            body = {"id": text, "text": text}
            await client.post(f"{BASE}conversations/one/messages/", body, content_type="application/json")
            response = await client.get(f"{BASE}conversations/one/?stream=1")
        else:
            response = await client.post(*chat_requests("one", text)[protocol], content_type="application/json")
        content = [part async for part in response.streaming_content] if response.streaming else [response.content]
        return f"{response.headers} {b''.join(content).decode()}"

    return async_to_sync(receive)()


@pytest.mark.parametrize("protocol", ["widget", *chat_requests("", "")])
def test_no_stream_holds_a_marker_while_the_agent_works(shop, visitor, protocol):
    customer = visitor()

    with worker():
        answered, failed = (listen(customer, protocol, text) for text in ("Please help", "Please fail"))

    assert MARKER.findall(answered + failed) == []
    assert ("[1]" in answered, "/terms/" in answered, "Something went wrong" in failed) == (True, True, True)


@pytest.fixture
def talk(shop, person):
    """Gives a customer conversations that are answered, failed, waiting for staff, denied, and asking."""

    def talk(customer):
        staff = person()
        for wish in ("help", "fail", "refund-denied", "refund", "ask"):
            customer.send(f"Please {wish}", id=f"Please {wish}", to=wish)
            work_off()
            if wish == "refund-denied":
                runs.decide(open_approvals()[0], "deny", user=staff, note="hush-note")
                work_off()
        for run in (Run.objects.get(parent__task="Please help"), Run.objects.get(task="Please fail")):
            add_saved_files(run, {"hush-saved.txt": b"hush-saved"})
        runs.rate(Run.objects.get(task="Please help"), -1, note="hush-note", correction="hush-correction", user=staff)
        states = [customer.reply(wish)["state"] for wish in ("help", "fail", "refund-denied", "refund", "ask")]
        assert states == ["answered", "failed", "answered", "waiting", "asking"]
        return customer

    return talk


def addresses():
    """Yield every address of the site, filled with the ids of the customer's runs, approvals and files."""
    ids = [*Run.objects.exclude(parent__task__in=["Please fail", "Please ask"]), *Approval.objects.all()]
    threads = list(Run.objects.filter(parent=None, shadow="").values_list("thread", flat=True))
    files = list(Attachment.objects.values_list("pk", flat=True)[:2])
    files += Attachment.objects.filter(name="hush-saved.txt").values_list("pk", flat=True)
    values = {"pk": [each.pk for each in ids], "thread": threads, "conversation": threads, "number": [2]}
    values |= {"attachment": files, "file": files, "digest": [ids[0].version_id], "app_label": ["agents_app"]}
    values |= {"object_id": [ids[0].pk, 1], **dict.fromkeys(("agent", "name", "model"), ("helper",))}
    for _, pattern in routes(get_resolver()):
        [(template, parameters)] = normalize(pattern)
        if template.startswith("accounts/") or "logout" in template:
            continue
        for chosen in product(*(values.get(parameter, [1]) for parameter in parameters)):
            path = template % dict(zip(parameters, chosen, strict=True))
            yield from [f"/{path}"] if re.match(pattern, path) else []


def markers_for(customer, *, posts=True):
    """Return the markers in all that the customer receives, each with an address that showed it."""
    headers = {"X-CSRFToken": customer.csrf}
    if customer.user:
        headers["Authorization"] = f"Bearer {Token.objects.create(user=customer.user).key}"
    thread = Run.objects.get(task="Please help", shadow="").thread
    bodies = [{"decision": "approve", "step": 1, "score": 1}, {"agent": "helper", "task": "Please", "thread": thread}]
    found, paths = {}, list(addresses())
    for path in paths:
        response = customer.client.get(path, headers=headers)
        found |= dict.fromkeys(MARKER.findall(received(response)), path)
    for path, body in product(paths if posts else (), bodies):
        if path.startswith(("/api/", "/chat/")):
            response = customer.client.post(path, body, content_type="application/json", headers=headers)
        else:
            response = customer.client.post(path, body, headers=headers)
        found |= dict.fromkeys(MARKER.findall(received(response)), path)
    for wish in ("help", "refund-denied", "refund") if posts else ():
        for protocol in ("ai-sdk", "ag-ui"):  # A repeated message replays its reply, and AG-UI's history.
            path, body = chat_requests(wish, f"Please {wish}")[protocol]
            response = customer.client.post(path, body, content_type="application/json", headers=headers)
            found |= dict.fromkeys(MARKER.findall(received(response)), path)
    return found


@pytest.mark.parametrize("rights", [(), ("add_run", "change_run", "decide_approval")], ids=["visitor", "user"])
def test_no_route_shows_a_customer_a_marker_or_lets_them_decide(talk, person, rights):
    customer = talk(Customer(BASE, person(*rights, is_staff=True) if rights else None))

    assert not rights or customer.client.get("/api/v1/usage/").json()["results"] == []
    assert markers_for(customer) == {}
    assert customer.reply("refund")["state"] == "waiting"
    assert not Approval.objects.filter(kind="approval", decision="approve").exists()


@pytest.fixture
def cascaded(llm, agent):
    """An agent on a cascade, which accepts and audits "Please help", and escalates any other message."""

    def drafter(name):
        def draft(turn):
            answer = "It is all done" if "Please help" in turn.text else f"hush-draft of {name}"
            return word_by_word(Say(answer, thinking="hush-thinking"))(turn)

        return draft

    cascade = {"first": [{"model": "one"}, {"model": "two"}], "audit": 1}
    agent(chat="public", default_backend={"cascade": cascade})
    llm.script(drafter("one"), model="one")
    llm.script(drafter("two"), model="two")
    llm.script(lambda turn: "hush-audit" if "Please help" in turn.text else "The full answer", model="helper")


@pytest.mark.parametrize("protocol", ["widget", *chat_requests("", "")])
def test_no_stream_holds_what_a_cascades_drafts_say(cascaded, visitor, protocol):
    with worker():
        heard = listen(visitor(), protocol, "Please think")

    assert (MARKER.findall(heard), "The full answer" in heard) == ([], True)


def test_only_staff_see_the_drafts_and_the_audits_of_a_chat(cascaded, person):
    customer = Customer(BASE, person("add_run", "change_run", "view_agentdefinition", is_staff=True))
    for wish in ("help", "think"):
        customer.send(f"Please {wish}", id=f"Please {wish}", to=wish)
        work_off()

    assert [customer.reply(wish)["text"] for wish in ("help", "think")] == ["It is all done", "The full answer"]
    assert markers_for(customer, posts=False) == {}
    for query in ("", "shadow=draft", "shadow=audit"):
        assert customer.client.get(f"/api/v1/runs/?{query}").json()["results"] == []
        assert list(customer.client.get(f"/admin/agents_app/run/?{query}").context["cl"].queryset) == []
    assert customer.client.get("/api/v1/usage/").json()["results"] == []
    assert set(markers_for(Customer(BASE, person("view_run")), posts=False)) == {"draft", "thinking", "audit"}


def test_the_same_walk_shows_staff_every_marker(talk, person):
    talk(Customer(BASE))

    assert set(markers_for(Customer(BASE, person("view_run")), posts=False)) == set(PLACES.split())

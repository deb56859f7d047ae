"""What staff see of a customer's chat, and what they can do in it."""

import json

import pytest

from agents_app import ask_user, runs, tool
from agents_app.models import Approval, Delivery, Run, Webhook
from tests.api.conftest import api  # noqa: F401
from tests.chat.conftest import Customer
from tests.erasure.conftest import MARKER, places, storage  # noqa: F401
from tests.support.forms import text_of
from tests.support.model_server import error
from tests.support.runs import open_approvals, work_off
from tests.support.wire import use


@pytest.fixture(autouse=True)
def _shop(llm, agent):
    agent(chat="public", tools=[ask_user, tool(lambda: "Paid", name="refund", requires_approval=True)])


@pytest.fixture(params=["visitor", "member"])
def customer(request):
    return request.getfixturevalue(request.param)()


@pytest.fixture
def clerk(person, client):
    client.force_login(user := person("view_run", "change_run", "add_run", "decide_approval", is_staff=True))
    return user


def chat(customer, text="Hi"):
    customer.send(text)
    work_off()
    return Run.objects.first()


def test_every_list_page_and_message_says_who_the_customer_is(llm, customer, clerk, client, api):  # noqa: F811
    Webhook.objects.create(name="hook", url="http://127.0.0.1:1", secret="${AGENTS_SECRET_HOOK}")
    llm.script(use("refund"))
    run = chat(customer)
    name = "member" if customer.user else f"visitor {run.customer[8:14]}"
    pages = ["/runs/", "/runs/inbox/", run.get_absolute_url(), f"/runs/threads/{run.thread}/"]
    pages += ["/admin/agents_app/run/", f"/admin/agents_app/run/{run.pk}/change/"]

    assert [page for page in pages if f"chat with {name}" not in text_of(client.get(page))] == []
    lists = [f"runs/?customer={run.customer}", f"threads/?customer={run.customer}", "approvals/"]
    named = [api(clerk).get(f"/api/v1/{each}").json()["results"][0]["customer"] for each in lists]
    named.append(json.loads(Delivery.objects.get().body)["data"]["customer"])
    assert named == [{"id": run.customer, "name": name}] * 4


def test_a_visitors_chats_are_found_by_their_tag(llm, visitor, clerk, client):
    llm.script("Hello")
    run, _ = chat(visitor()), chat(visitor())

    assert [row.first for row in client.get("/runs/", {"q": run.customer_name}).context["rows"]] == [run]


def test_even_its_owner_cannot_continue_a_chat_from_the_staffs_side(llm, clerk, client, api):  # noqa: F811
    llm.script("Hello")
    run = chat(Customer("/chat/helper/", clerk))
    page = f"/runs/threads/{run.thread}/"

    assert [client.get(each).context["form"] for each in (page, run.get_absolute_url())] == [None, None]
    assert "can be continued only there" in text_of(client.get(page))
    assert [client.post(each, {"task": "Hi"}).status_code for each in (page, f"/runs/{run.pk}/reply/")] == [403, 403]
    assert api(clerk).post("/api/v1/runs/", {"agent": "helper", "task": "Hi", "thread": run.thread}).status_code == 404
    assert Run.objects.count() == 1


def test_staff_answer_approve_and_resume_and_the_customer_gets_only_the_outcome(llm, customer, clerk, client):
    llm.script(use("ask_user", question="Which order?"), use("refund"), "Refunded.")
    run = chat(customer)
    inbox = client.get("/runs/inbox/").context
    assert (inbox["waiting"], inbox["mine"], inbox["others"]) == (0, [], open_approvals())

    client.post(f"/runs/approvals/{open_approvals()[0].pk}/", {"decision": "resolve", "result": MARKER})
    work_off()
    assert (customer.reply()["state"], client.get("/runs/inbox/").context["waiting"]) == ("waiting", 1)
    client.post(f"/runs/approvals/{open_approvals()[0].pk}/", {"decision": "approve", "note": MARKER})
    llm.first(error(400, "Broken"))
    work_off()
    assert customer.reply()["state"] == "failed"
    client.post(f"/runs/{run.pk}/resume/", {"note": MARKER})
    work_off()

    assert [each["reply"]["text"] for each in customer.exchanges()] == ["Refunded."]
    assert MARKER not in customer.get("conversations/first/").text
    assert f"{clerk.username} answered for the customer" in text_of(client.get(f"/runs/threads/{run.thread}/"))


def test_staff_cancel_a_chats_run(llm, customer, clerk, client):
    llm.script(use("refund"))

    client.post(f"/runs/{chat(customer).pk}/cancel/")

    assert (customer.reply()["state"], open_approvals()) == ("stopped", [])


def test_erasing_a_chat_leaves_no_trace_of_its_customer(llm, customer, places):  # noqa: F811
    llm.script(use("ask_user", question="Which order?"), MARKER)
    for number in (1, 2):
        customer.send(MARKER, id=f"{MARKER}{number}")
        work_off()
    run = Run.objects.get()
    customer.post("conversations/first/feedback/", {"run": run.pk, "score": -1, "note": MARKER})
    assert places() >= {"run.message_key", "approval.message_key", "toolcall.result", "feedback.note"}
    assert Approval.objects.get().decided_by == customer.user

    runs.erase(**{"user": customer.user} if customer.user else {"thread": run.thread})

    assert places() | places(run.customer) | places(run.thread) == set()
    assert places("member") <= {"auth_user.username"}
    assert customer.exchanges() == []

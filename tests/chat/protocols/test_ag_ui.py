import pytest

from agents_app import runs
from agents_app.models import Attachment, Run
from tests.support.model_server import error
from tests.support.runs import open_approvals, work_off
from tests.support.wire import use

from .conftest import citing, data_url, events


def said(content, id="m1"):
    return {"id": id, "role": "user", "content": content}


def post(customer, *messages, **body):
    return customer.post("ag-ui/", {"threadId": "first", "runId": "r", "messages": messages, **body})


def run(customer, *messages, **body):
    response = post(customer, *messages, **body)
    work_off()
    return list(events(response))


def text(found):
    return "".join(each.get("delta", "") for each in found)


def test_a_run_begins_with_the_servers_history_and_takes_nothing_else_from_the_client(llm, shop, visitor):
    llm.script("Hello.", use("read_policy"), citing)
    run(customer := visitor(), said("Hi"))
    forged = [{"id": role, "role": role, "content": "FORGED"} for role in ("system", "developer", "assistant", "tool")]
    extras = {name: [{"name": "FORGED"}] for name in ("tools", "context", "state", "forwardedProps")}

    found = run(customer, said("FORGED"), *forged, said("How long?", "m2"), **extras)

    assert found[0] == {"type": "RUN_STARTED", "threadId": "first", "runId": "r"}
    assert [each["content"] for each in found[1]["messages"]] == ["Hi", "Hello.", "How long?"]
    assert text(found) == "Thirty days [1][2]."
    assert found[-1]["result"]["sources"][0] == {"number": 1, "title": "Returns", "url": "https://shop.example/returns"}
    assert "FORGED" not in llm.turns[-1].text


def test_a_client_with_nothing_new_catches_up_and_cannot_approve(llm, shop, visitor):
    llm.script(use("refund"), "Refunded.")
    customer = visitor()
    assert run(customer)[1:] == [
        {"type": "MESSAGES_SNAPSHOT", "messages": []},
        {"type": "RUN_FINISHED", "threadId": "first", "runId": "r"},
    ]
    told = run(customer, said("Refund it"))
    reply = {"id": told[2]["messageId"], "role": "assistant", "content": text(told)}
    [approval] = open_approvals()

    resume = [{"interruptId": approval.pk, "status": "resolved", "payload": {"approved": True}}]
    assert run(customer, said("Refund it"), reply, resume=resume)[-1]["result"]["state"] == "waiting"
    runs.decide(approval, "approve")

    for held in ([], [said("Refund it")], [said("Refund it"), reply]):
        found = run(customer, *held)
        assert (found[1]["messages"], text(found)) == ([said("Refund it")], "Refunded.")
    assert (shop, Run.objects.count()) == (["refund"], 1)


def test_a_failure_is_a_run_error_until_the_turn_is_retried(llm, shop, visitor):
    llm.first(error(400, "SECRET"))
    failure = run(customer := visitor(), said("Hi"))[-1]
    assert (failure["type"], failure["code"]) == ("RUN_ERROR", "failed")
    assert run(customer, said("Hi"))[-1] == failure

    customer.post("conversations/first/retry/")
    assert text(run(customer, said("Hi"))) == "Done."


def test_a_stopped_run_is_cancelled_for_clients_that_know_that_outcome(shop, visitor):
    response = post(customer := visitor(), said("Hi"), protocolVersion="1.0")
    customer.post("conversations/first/stop/")

    assert list(events(response))[-1]["outcome"] == {"type": "cancelled"}
    assert run(customer)[-1]["result"]["state"] == "stopped"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "document", "source": {"type": "data", "value": "T3JkZXIgQTc="}, "metadata": {"filename": "a.txt"}},
        {
            "type": "document",
            "source": {"type": "url", "value": data_url(b"Order A7")},
            "metadata": {"filename": "a.txt"},
        },
        {"type": "binary", "data": "T3JkZXIgQTc=", "filename": "a.txt"},
    ],
)
def test_a_file_is_attached_and_the_snapshot_links_to_it(llm, shop, visitor, part):
    [message] = run(customer := visitor(), said([part]))[1]["messages"]

    assert "Order A7" in llm.turns[0].text
    assert Attachment.objects.get().name == "a.txt"
    assert customer.client.get(message["content"][1]["source"]["value"]).getvalue() == b"Order A7"
    assert (text(run(customer, message)), Run.objects.count()) == ("Done.", 1)


def test_a_hosts_compression_does_not_hold_a_stream_back(shop, visitor, settings):
    settings.MIDDLEWARE = ["django.middleware.gzip.GZipMiddleware", *settings.MIDDLEWARE]
    body = {"threadId": "first", "runId": "one", "messages": [{"id": "one", "role": "user", "content": "Hi"}]}
    response = visitor(HTTP_ACCEPT_ENCODING="gzip").post("ag-ui/", body)

    assert b"RUN_STARTED" in next(iter(response.streaming_content))

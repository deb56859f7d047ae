import base64
import json
import threading

import pytest
from django.db import transaction
from django.utils import timezone
from standardwebhooks import Webhook as Verifier

from agents_app import InvalidRequest, delegate_to, runs, tool, webhooks
from agents_app.models import AgentDefinition, Delivery, Run, Webhook
from agents_app.tasks import start_run
from tests.support.bulk import ask, confirm
from tests.support.forms import text_of
from tests.support.loopback import Raw, until
from tests.support.runs import open_approvals
from tests.support.wire import use

OLD, NEW = (f"whsec_{base64.b64encode(letter * 32).decode()}" for letter in (b"o", b"n"))


@pytest.fixture
def receiver(loopback, monkeypatch, llm, agent):
    monkeypatch.setenv("AGENTS_SECRET_HOOK", f"{OLD} {NEW}")
    agent()
    server = loopback()
    Webhook.objects.create(name="all", url=f"{server.url}/in?a=1", secret="${AGENTS_SECRET_HOOK}")
    return server


def test_a_wait_at_any_depth_and_the_roots_end_are_sent_and_verify_with_either_secret(receiver, llm, agent):
    child = agent("child", tools=[tool(lambda n: n, name="pay", requires_approval=True)])
    Webhook.objects.create(
        name="other",
        url=receiver.url,
        secret="${AGENTS_SECRET_HOOK}",
        agent=AgentDefinition.objects.create(name="child", kind="python"),
    )
    llm.script(use("child", task="x"), "Café \0 done", model="helper")
    llm.script(use("pay", n=1), "Paid.", model="child")
    run = runs.run(agent(delegations=[delegate_to(child)]), "Go", account="org:7")
    runs.decide(approval := open_approvals()[0], "approve")
    runs.finish(run)
    assert receiver.requests == []

    webhooks.send_due()

    for secret in (OLD, NEW):
        waiting, ended = (Verifier(secret).verify(seen.content, seen.headers) for seen in receiver.requests)
    assert (waiting["type"], waiting["data"]["approval"]["id"]) == ("approval.requested", str(approval.pk))
    assert (ended["type"], ended["data"]["run"], ended["data"]["output"]) == (
        "run.finished",
        str(run.pk),
        "Café \0 done",
    )
    assert waiting["data"]["account"] == ended["data"]["account"] == "org:7"
    assert set(Delivery.objects.values_list("status", "outcome")) == {("delivered", "HTTP 200")}


def test_a_receiver_that_hangs_holds_up_no_other(receiver, loopback):
    hanging = loopback(lambda seen: answering.wait(30) and {})
    answering = threading.Event()
    Webhook.objects.create(name="a hanging one", url=hanging.url, secret="${AGENTS_SECRET_HOOK}")
    for _ in range(10):
        runs.cancel(runs.start("helper", "Go"))
    webhooks.keep_sending()
    until(lambda: len(receiver.requests) == 10 and hanging.requests)
    assert len(hanging.requests) == 1
    answering.set()
    for sender in webhooks._senders.values():
        sender.join()


def test_a_change_that_is_rolled_back_sends_nothing(receiver):
    run = runs.start("helper", "Go")
    with transaction.atomic():
        runs.cancel(run)
        assert json.loads(Delivery.objects.get().body)["data"]["status"] == "cancelled"
        transaction.set_rollback(True)
    assert not Delivery.objects.exists()


def test_retries_back_off_under_one_id_then_end_and_a_person_can_send_it_again(receiver, admin_client):
    receiver.handle = lambda seen: Raw(status=302, headers={"Location": "/elsewhere"})
    runs.run("helper", "Go")
    for longest in webhooks.RETRY_SECONDS:
        webhooks.send_due()
        assert 0.5 * longest < (Delivery.objects.get().due_at - timezone.now()).total_seconds() <= longest
        Delivery.objects.update(due_at=Run.objects.get().created_at)
    webhooks.send_due()
    delivery, listing = Delivery.objects.get(), "/admin/agents_app/delivery/"
    assert "Failed 9 attempts HTTP 302" in text_of(admin_client.get(listing))
    receiver.handle = lambda seen: {}
    confirm(admin_client, ask(admin_client, listing, "send_again", [delivery]))
    webhooks.send_due()
    assert [(seen.path, seen.headers["webhook-id"]) for seen in receiver.requests] == [
        ("/in?a=1", str(delivery.pk))
    ] * 10
    assert Delivery.objects.get().status == "delivered"


def test_a_missing_secret_sends_nothing_and_gone_switches_the_webhook_off(receiver, monkeypatch):
    receiver.handle = lambda seen: Raw(status=410)
    monkeypatch.delenv("AGENTS_SECRET_HOOK")
    runs.run("helper", "Go")
    webhooks.send_due()
    assert ("AGENTS_SECRET_HOOK is not set" in Delivery.objects.get().outcome, receiver.requests) == (True, [])
    monkeypatch.setenv("AGENTS_SECRET_HOOK", NEW)
    runs.run("helper", "Go")
    webhooks.send_due()
    assert not Webhook.objects.get().is_active


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"secret": NEW}, "never stored"),
        ({"secret": "${SECRET_KEY}"}, "may not be read"),
        ({"secret": "${AGENTS_SECRET_SHORT}"}, "at least 24 random bytes"),
        ({"url": "ftp://127.0.0.1/"}, "http://"),
        ({"url": "http://a:b@127.0.0.1/"}, "without a password"),
        ({"url": "http://127.0.0.1:port/"}, "not valid"),
    ],
)
def test_the_form_says_what_is_wrong(receiver, admin_client, monkeypatch, changes, said):
    monkeypatch.setenv("AGENTS_SECRET_SHORT", "whsec_abcd")
    form = {"name": "new", "url": receiver.url, "secret": "${AGENTS_SECRET_HOOK}"}
    assert said in str(admin_client.post("/admin/agents_app/webhook/add/", {**form, **changes}).context["errors"])
    assert admin_client.post("/admin/agents_app/webhook/add/", form).status_code == 302


def test_setting_one_up_takes_the_right_to_see_everyones_runs(client, person):
    for more, status in (((), 403), (("view_run",), 200)):
        client.force_login(person("add_webhook", *more, is_staff=True))
        assert client.get("/admin/agents_app/webhook/add/").status_code == status


def test_the_task_for_schedules_starts_one_run_for_each_message(llm, agent, person):
    agent()
    user = person()
    ids = [start_run.apply(["helper", "Go"], {"user": user.username}, task_id=each).get() for each in "aab"]
    assert (ids[0] == ids[1], [run.owner for run in Run.objects.all()]) == (True, [user, user])
    with pytest.raises(InvalidRequest, match="not active"):
        start_run("helper", "Go", user=person(is_active=False).username)

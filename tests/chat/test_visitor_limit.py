"""The daily limit that all visitors of an agent share."""

import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import OperationalError, connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agents_app import Blocked, TooMany, accounts, conf, delegate_to, guard, runs, tool
from agents_app.chat import ChatView
from agents_app.models import Attachment, LedgerLine, ModelProfile, Reservation, Run, VisitorSpend
from agents_app.runtime.control import prune
from agents_app.runtime.engine import backoff, loop
from agents_app.runtime.state import leases, visitors
from agents_app.workers import sweeper
from tests.support.loopback import until
from tests.support.model_server import error, slowly, stream
from tests.support.runs import expire_leases, fresh, in_a_worker, work_off
from tests.support.wire import Say

DOLLAR = (90_000, 10_000)
DONE, LOOK = Say("Done.", tokens=DOLLAR), Say(calls=[("look", {})], tokens=DOLLAR)
MESSAGE = 100


def look():
    return tool(lambda: "Seen.", name="look", read_only=True)


@pytest.fixture
def helper(agent, llm, woken, monkeypatch):
    """A public agent whose every request costs a dollar."""
    for model in ("helper", "boss"):
        ModelProfile.objects.create(pattern=model, input_price=10, output_price=10)
    monkeypatch.setattr(backoff.random, "uniform", lambda low, high: 0)
    llm.script(DONE)
    return agent(chat="public", tools=[look()])


@pytest.fixture
def limit(settings):
    def set_to(**amounts):
        settings.AGENTS = {**settings.AGENTS, **{f"VISITORS_DAILY_{k.upper()}": v for k, v in amounts.items()}}

    return set_to


@pytest.fixture
def in_flight(llm):
    """Has a worker send the run's request. Returns a function that lets the reply come, and waits for the worker."""
    replies = []

    def send(run):
        go_on, before = threading.Event(), len(llm.turns)
        llm.first(lambda turn: go_on.wait(60) and DONE)
        worker = in_a_worker(run)
        replies.append(lambda: (go_on.set(), worker.join()))
        until(lambda: len(llm.turns) > before and not llm.faults)
        return replies[-1]

    yield send
    for reply in replies:
        reply()


def sent(customer, text="Go"):
    response = customer.send(text)
    assert response.status_code < 300, response.content
    return Run.objects.filter(parent=None).latest("created_at")


def finished(customer):
    run = sent(customer)
    work_off()
    return fresh(run)


def send_file(customer, content):
    form = {"id": "file", "text": "Read it.", "files": SimpleUploadedFile("notes.txt", content)}
    return customer.client.post(
        f"{customer.base}conversations/first/messages/", form, headers={"X-CSRFToken": customer.csrf}
    )


def spent():
    return VisitorSpend.objects.get()


def state(run):
    run = fresh(run)
    return run.error_code or run.waiting_for or run.status


def test_by_default_all_visitors_together_spend_five_dollars(llm, agent, helper, visitor, member, caplog):
    assert [finished(visitor()).status for _ in range(5)] == ["succeeded"] * 5
    for _ in range(2):
        refused = visitor().send("Go")
        assert (refused.status_code, refused.json()["error"]["code"]) == (429, "limit")
    assert b"$" not in refused.content
    assert (len(llm.turns), Run.objects.count(), Reservation.objects.count()) == (5, 5, 0)
    [warning] = [each.getMessage() for each in caplog.records if each.name.startswith("agents_app")]
    assert '"helper" have used up their limit of $5 a day. Raise AGENTS["VISITORS_DAILY_COST"]' in warning

    agent("boss", chat="public")
    assert finished(member()).status == finished(visitor("boss")).status == "succeeded"
    assert dict(VisitorSpend.objects.values_list("agent", "cost")) == {"helper": 5, "boss": 1}


def test_a_model_without_a_price_is_served_until_the_tokens_are_spent(llm, agent, visitor, limit, woken):
    limit(tokens=250_000)
    agent("free", chat="public", tools=[look()])
    llm.script(LOOK)
    run = finished(customer := visitor("free"))
    assert (run.error_code, len(llm.turns), spent().cost) == ("visitor_limit", 3, 0)
    assert 'limit of 250,000 tokens a day. Raise AGENTS["VISITORS_DAILY_TOKENS"]' in run.error_message
    assert (customer.reply()["state"], customer.reply()["error"]) == ("failed", "limit")


def test_a_stopped_run_is_resumed_only_once_there_is_room(llm, helper, visitor, limit, client, person):
    limit(cost=1)
    llm.script(LOOK, DONE)
    run = finished(customer := visitor())
    client.force_login(person(is_superuser=True, is_staff=True))
    assert customer.post("conversations/first/retry/").status_code == 429
    with pytest.raises(TooMany) as raised:
        runs.resume(run)
    assert raised.value.code == run.error_code == "visitor_limit"
    page = client.get(run.get_absolute_url()).text
    assert ("cannot be resumed yet" in page, "/resume/" in page) == (True, False)

    limit(cost=2)
    assert "/resume/" in client.get(run.get_absolute_url()).text
    customer.post("conversations/first/retry/")
    work_off()
    assert (customer.reply()["text"], spent().cost) == ("Done.", 2)


def test_children_count_against_their_roots_agent_and_stop_it(llm, agent, helper, visitor, limit):
    limit(cost=2)
    agent("boss", chat="public", delegations=[delegate_to(helper)])
    llm.script(Say(calls=[("helper", {"task": "Go"})], tokens=DOLLAR), model="boss")
    llm.script(LOOK, model="helper")
    run = finished(visitor("boss"))
    assert [each.error_code for each in run.tree.all()] == ["visitor_limit"] * 2
    assert (len(llm.turns), spent().agent, spent().cost) == (2, "boss", 2)


def test_a_cascades_drafts_and_audits_count_against_the_chats_agent(llm, agent, helper, visitor, limit):
    limit(cost=7)
    backend = {"cascade": {"first": [{"temperature": 0}], "audit": 1}}
    agent("boss", chat="public", delegations=[delegate_to(helper, backend=backend)])
    llm.script(Say(calls=[("helper", {"task": "Go"})], tokens=DOLLAR), DONE, model="boss")

    assert finished(visitor("boss")).status == "succeeded"
    assert (len(llm.turns), spent().agent, spent().cost) == (4, "boss", 4)

    finished(visitor("boss"))
    assert (len(llm.turns), Run.objects.filter(shadow="audit").latest("created_at").error_code) == (7, "visitor_limit")


def test_each_account_has_its_own_day_beside_its_own_limit(helper, visitor, limit, monkeypatch):
    monkeypatch.setattr(ChatView, "get_account", lambda view: view.request.headers["Host-Account"])
    limit(cost=2)
    accounts.set_limit("large", max_cost=100)
    accounts.set_limit("small", max_cost=1)
    for account, served in {"large": 2, "small": 1, "unlimited": 2}.items():
        customer = visitor(headers={"Host-Account": account})
        assert [finished(customer).status for _ in range(served)] == ["succeeded"] * served, account
        assert customer.send("Go").status_code == 429, account
        assert accounts.usage(account).cost == VisitorSpend.objects.get(account=account).cost == served
    assert Reservation.objects.count() == 0


def test_a_spent_day_refuses_before_files_are_read_and_guards_run(agent, visitor, limit, monkeypatch, caplog):
    seen = []
    agent(chat="public", guards=[guard(on="input", name="note")(lambda text: seen.append(text) or text)])
    monkeypatch.setattr("agents_app.runtime.history.attachments.read", seen.append)
    limit(cost=0)
    assert send_file(visitor(), b"Notes.").status_code == 429
    assert (seen, caplog.text.count("being refused")) == ([], 1)


def test_messages_that_never_reach_a_model_cannot_fill_the_storage(llm, helper, visitor, limit, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    limit(tokens=600)
    for _ in range(2):
        customer = visitor()
        assert send_file(customer, b"notes " * 40_000).status_code < 300
        customer.post("conversations/first/stop/")
    assert send_file(visitor(), b"notes").status_code == 429
    assert (llm.turns, Attachment.objects.count(), spent().tokens) == ([], 2, 2 * (MESSAGE + 240))


@pytest.mark.parametrize(("cost", "ending"), [(2, "visitor_limit"), ("2.01", "succeeded")])
def test_a_run_waits_while_others_could_spend_the_rest(helper, visitor, limit, in_flight, cost, ending):
    limit(cost=2)
    finished(visitor())
    reply, late = in_flight(sent(visitor())), sent(customer := visitor())
    loop.advance(late.pk)
    assert (state(late), customer.reply()["state"]) == ("budget", "working")
    limit(cost=cost)
    reply()
    assert state(late) == "queued"
    work_off()
    assert (state(late), Reservation.objects.count()) == (ending, 0)


def test_estimates_of_requests_in_flight_do_not_spend_the_day(agent, helper, visitor, limit, in_flight, caplog):
    limit(cost=2)
    ModelProfile.objects.update(max_output_tokens=300_000)
    agent(chat="public", options={"max_tokens": 300_000})  # An estimate of $3, for a reply that costs $1.
    reply, late = in_flight(sent(visitor())), sent(visitor())
    loop.advance(late.pk)
    assert (state(late), "being refused" in caplog.text) == ("budget", False)
    reply()
    work_off()
    assert (state(late), spent().cost, caplog.text.count("being refused")) == ("succeeded", 2, 1)


@pytest.mark.parametrize("words", ["answer", "note"])
def test_answers_and_notes_count_as_messages_because_guards_read_them(llm, agent, visitor, limit, woken, words):
    def check(text):
        if text == "Rude":
            seen.append(text)
            raise Blocked("No.")
        return text

    def say():
        if words == "answer":
            return customer.send("Rude").status_code
        rating = {"run": str(run.pk), "score": 1, "note": "Rude"}
        return customer.post("conversations/first/feedback/", rating).status_code

    seen = []
    agent(chat="public", tools=["ask_user"], guards=[guard(on="input")(check)])
    llm.script(Say(calls=[("ask_user", {"question": "Which?"})]) if words == "answer" else "Done.")
    run = finished(customer := visitor())
    limit(tokens=spent().tokens + 2 * MESSAGE)
    assert ([say() for _ in range(3)], len(seen)) == ([400, 400, 429], 2)


@pytest.mark.parametrize("loss", ["crash", "stop", "erasure"])
def test_a_lost_request_stays_charged_until_its_reply_corrects_that(helper, visitor, limit, in_flight, loss):
    limit(cost=2)
    finished(visitor())
    reply, late = in_flight(lost := sent(customer := visitor())), sent(visitor())
    loop.advance(late.pk)
    if loss == "crash":
        Run.objects.filter(pk=lost.pk).update(status="queued", epoch=99)
    elif loss == "stop":
        customer.post("conversations/first/stop/")
        Run.objects.filter(pk=lost.pk).update(finished_at=timezone.now() - timedelta(hours=1))
    else:
        runs.erase(thread=lost.thread)
    expire_leases()
    assert (state(late), Reservation.objects.count()) == ("queued", 0)
    assert Decimal("1.04") < spent().cost < Decimal("1.05")
    assert not LedgerLine.objects.exclude(account="").exists()
    reply()
    assert (spent().cost, spent().tokens) == (2, 200_000 + 3 * MESSAGE)


def test_stopping_a_reply_before_its_usage_is_neither_free_nor_the_whole_day(
    llm, agent, helper, visitor, settings, tmp_path
):
    ModelProfile.objects.update(max_output_tokens=500_000)
    agent(chat="public", options={"max_tokens": 500_000})
    settings.MEDIA_ROOT = tmp_path
    llm.script(slowly("A long answer.", go_on := threading.Event()))
    send_file(customer := visitor(), "語".encode() * 20_000)
    worker = in_a_worker(run := Run.objects.get())
    until(lambda: llm.turns)
    [lease] = [each for each in leases.heartbeat._held if each.run_id == run.pk]
    customer.post("conversations/first/stop/")
    lease.lost.set()
    go_on.set()
    worker.join()
    assert (state(run), fresh(run).input_tokens, Reservation.objects.count()) == ("cancelled", 0, 0)
    assert spent().tokens > 20_000 + 4096
    assert Decimal("0.24") < spent().cost < 1


def test_errors_of_the_provider_cost_nothing(llm, helper, visitor):
    llm.first(error(500, "Down."), error(401, "No."))
    assert finished(visitor()).status == "failed"
    assert (len(llm.turns), spent().tokens, spent().cost, Reservation.objects.count()) == (2, MESSAGE, 0, 0)


@pytest.mark.parametrize(("events", "is_charged"), [(0, False), (2, True)])
def test_a_stream_that_breaks_off_is_charged_only_if_it_had_begun(llm, helper, visitor, events, is_charged):
    llm.first(lambda turn: stream([*turn.events(DONE)[:events], {"error": {"message": "Overloaded."}}]))
    assert finished(visitor()).status == "succeeded"
    assert (len(llm.turns), spent().cost > 1, Reservation.objects.count()) == (2, is_charged, 0)


def test_a_provider_that_reports_no_usage_is_not_free(llm, helper, visitor, limit):
    limit(tokens=10_000)
    llm.script(Say(calls=[("look", {})], tokens=(0, 0)))
    assert finished(visitor()).error_code == "visitor_limit"
    assert 1 <= len(llm.turns) <= 3


@pytest.mark.parametrize("has_landed", [False, True])
@pytest.mark.parametrize("reservations", [1, 0], ids=["charging", "settling"])
def test_a_commit_that_is_repeated_counts_once(llm, helper, visitor, monkeypatch, has_landed, reservations):
    run, commit, broken = sent(visitor()), BaseDatabaseWrapper.commit, []

    def break_once(database):
        if broken or (Reservation.objects.count(), len(llm.turns)) != (reservations, 1 - reservations):
            return commit(database)
        broken.append(commit(database) if has_landed else None)
        raise OperationalError("The connection broke.")

    monkeypatch.setattr(BaseDatabaseWrapper, "commit", break_once)
    loop.advance(run.pk)
    assert (len(broken), state(run), spent().cost, Reservation.objects.count()) == (1, "succeeded", 1, 0)


def test_the_day_turns_at_the_sites_midnight(helper, visitor, limit, in_flight, settings, monkeypatch):
    def set_clock(day, hour, minute=0):
        monkeypatch.setattr(timezone, "now", lambda: datetime(2025, 1, day, hour, minute, tzinfo=UTC))

    def days():
        return {row.day.day: row.cost for row in VisitorSpend.objects.all()}

    settings.TIME_ZONE = "Asia/Tokyo"
    limit(cost=1)
    set_clock(1, 14, 59)
    finished(visitor())
    assert visitor().send("Go")["Retry-After"] == "60"
    set_clock(1, 15)
    reply = in_flight(sent(visitor()))
    set_clock(2, 15)
    reply()
    assert days() == {1: 1, 2: 1}
    finished(visitor())
    assert days() == {2: 1, 3: 1}
    set_clock(9, 0)
    list(prune.prune(timezone.now() - timedelta(days=30)))
    assert days() == {}


def test_a_flood_of_visitors_is_cut_off_and_takes_one_turn(llm, helper, visitor, member, monkeypatch):
    monkeypatch.setattr(ChatView, "get_account", lambda view: "shop")
    monkeypatch.setattr(visitors, "MAX_WAITING", 4)
    llm.script("Done.")
    flood, users = [sent(visitor()) for _ in range(4)], sent(member())
    assert visitor().send("Go").status_code == 429
    for _ in range(2):
        loop.advance_next()
    assert [state(run) for run in (users, *flood)] == ["succeeded"] * 2 + ["queued"] * 3
    assert visitor().send("Go").status_code < 300


def test_other_runs_make_no_query_for_it(llm, helper, member):
    llm.script(LOOK, DONE)
    with CaptureQueriesContext(connection) as seen:
        assert finished(member()).status == runs.run(helper, "Go").status == "succeeded"
        sweeper.sweep()
    assert any("agents_app_modelcall" in each["sql"] for each in seen)
    assert [each["sql"] for each in seen if "visitorspend" in each["sql"]] == []


def test_the_settings_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("AGENTS_VISITORS_DAILY_COST", "0.25")
    monkeypatch.setenv("AGENTS_VISITORS_DAILY_TOKENS", "0")
    assert (conf.config().visitors_daily_cost, conf.config().visitors_daily_tokens) == (Decimal("0.25"), 0)

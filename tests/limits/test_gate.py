"""What a limit lets through, holds back and stops."""

import sys
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import OperationalError, connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agents_app import CodeAgent, InvalidRequest, TooMany, accounts, delegate_to, guard, runs, tool
from agents_app.models import AccountLimit, Reservation, Run, Trial
from agents_app.runtime.control import prune
from agents_app.runtime.engine import loop
from agents_app.runtime.infra import background
from agents_app.runtime.state import leases
from agents_app.runtime.state.account_limits import standing
from agents_app.trials import running, setup
from agents_app.workers import sweeper
from tests.support.commits import break_commit, rows_after_commit, without_preparing
from tests.support.loopback import until
from tests.support.model_server import error, slowly
from tests.support.runs import expire_leases, fresh, in_a_worker, work_off
from tests.support.wire import Say

from .conftest import DOLLAR

LOOK = Say(calls=[("look", {})], tokens=DOLLAR)


def look(action=lambda: None):
    return tool(lambda: action() or "Seen.", name="look", read_only=True)


def start(agent="helper"):
    return runs.start(agent, "Go", account="org")


def run_now(agent="helper"):
    return runs.run(agent, "Go", account="org")


def spent():
    return standing.of_account("org")[0].spent


def state(run):
    run = fresh(run)
    return run.error_code or run.waiting_for or run.status


@pytest.mark.parametrize("limit", [{"max_cost": 3}, {"max_tokens": 300_000}])
def test_a_run_stops_at_the_limit_and_goes_on_once_it_is_raised(llm, agent, helper, limit):
    llm.script(*[LOOK] * 4, "Done.")
    accounts.set_limit("org", **limit)
    run = run_now(agent(tools=[look()]))
    assert (run.error_code, len(llm.turns)) == ("account_limit", 3)
    for refused in (start, lambda: runs.resume(run), lambda: runs.branch(run, 1)):
        with pytest.raises(TooMany, match=r'"org" has used up its limit of (\$3|300,000 tokens) a month') as raised:
            refused()
        assert raised.value.code == "account_limit"
    assert runs.run("helper", "Go", account="other").status == "succeeded"
    accounts.set_limit("org", max_cost=10)
    assert runs.finish(runs.resume(run)).status == "succeeded"


def test_earlier_spend_counts_even_if_it_was_pruned(helper):
    run_now()
    assert sum(prune.prune(timezone.now())) == 1
    accounts.set_limit("org", max_cost=1)
    with pytest.raises(TooMany):
        start()
    accounts.remove_limit("org")
    assert run_now().status == "succeeded"


def test_a_repeated_start_returns_its_run_although_the_limit_is_spent(helper):
    accounts.set_limit("org", max_cost=1)
    first = runs.run(helper, "Go", account="org", idempotency_key="k")
    assert runs.start(helper, "Go", account="org", idempotency_key="k") == first


def test_both_periods_hold_and_turn_at_the_sites_midnight(helper, settings, monkeypatch):
    def refusal_at(*moment):
        monkeypatch.setattr(timezone, "now", lambda: datetime(*moment, tzinfo=UTC))
        try:
            run_now()
        except TooMany as refusal:
            return refusal.message.partition(" of ")[2], refusal.retry_after
        return None

    settings.TIME_ZONE = "Asia/Tokyo"
    accounts.set_limit("org", max_cost=1, period="day")
    accounts.set_limit("org", max_cost=2)
    assert refusal_at(2025, 1, 1, 0) is None
    assert refusal_at(2025, 1, 1, 14, 59) == ("$1 a day. Have the limit raised, or wait until 2025-01-02.", 60)
    assert refusal_at(2025, 1, 1, 15) is None
    assert refusal_at(2025, 1, 1, 16)[0].startswith("$2 a month")
    assert refusal_at(2025, 1, 31, 14) == ("$2 a month. Have the limit raised, or wait until 2025-02-01.", 3600)
    assert refusal_at(2025, 1, 31, 15) is None
    accounts.remove_limit("org", period="day")
    assert refusal_at(2025, 1, 31, 16) is None
    assert AccountLimit.objects.get().period == "month"


def test_a_new_limit_reaches_a_run_at_its_next_request(llm, agent, helper):
    llm.script(LOOK)
    run = run_now(agent(tools=[look(lambda: accounts.set_limit("org", max_cost=1))]))
    assert (run.error_code, len(llm.turns)) == ("account_limit", 1)


def test_an_account_without_a_limit_adds_no_query_to_a_step(llm, agent, helper):
    def queries(account):
        run = runs.start("helper", "Go", account=account)
        with CaptureQueriesContext(connection) as seen:
            loop.advance(run.pk)
        assert state(run) == "succeeded"
        return without_preparing(each["sql"] for each in seen)

    llm.script(LOOK, LOOK, "Done.")
    agent(tools=[look()])
    queries(None)  # Fills the caches.
    plain = queries(None)
    accounts.set_limit("limited", max_cost=100)
    unlimited = queries("org")
    assert len(unlimited) == len(plain) < len(queries("limited"))
    # The only mention of limits is in the query that locks the tree.
    assert all("any_limit" in sql for sql in unlimited if "accountlimit" in sql or "reservation" in sql)


@pytest.mark.parametrize("kind", ["calls", "code"])
def test_ancestors_fail_with_their_child_and_can_be_resumed(llm, agent, helper, kind):
    accounts.set_limit("org", max_cost=1)
    attributes = {"name": "boss", "provider": "openai", "model": "boss", "delegations": [delegate_to(helper)]}
    if kind == "code":
        code = "for _ in range(9):\n  try:\n    helper(task='Go')\n  except Exception:\n    pass\nfinal_answer('ok')"
        llm.script(Say(f"```python\n{code}\n```", tokens=DOLLAR), "```python\nfinal_answer('ok')\n```", model="boss")
        boss = type("Boss", (CodeAgent,), attributes)
    else:
        llm.script(Say(calls=[("helper", {"task": "Go"})] * 2, tokens=DOLLAR), "Done.", model="boss")
        boss = agent(**attributes)
    run = run_now(boss)
    assert [each.error_code for each in run.tree.all()] == ["account_limit"] * (2 if kind == "code" else 3)
    assert len(llm.turns) == 1
    accounts.remove_limit("org")
    assert runs.finish(runs.resume(run)).status == "succeeded"


@pytest.mark.parametrize(("most", "ending"), [(2, "account_limit"), ("2.01", "succeeded")])
def test_a_run_waits_without_writes_until_the_others_have_settled(llm, helper, in_flight, most, ending):
    run_now()
    accounts.set_limit("org", max_cost=2)
    reply, late = in_flight(start()), start()
    loop.advance(late.pk)
    with CaptureQueriesContext(connection) as seen:
        sweeper.sweep()
    assert state(late) == "account"
    assert {each["sql"].split()[0] for each in seen} == {"SELECT"}
    AccountLimit.objects.update(max_cost=most)
    reply()
    assert state(late) == "queued"
    work_off()
    assert (state(late), Reservation.objects.count()) == (ending, 0)


@pytest.mark.parametrize(
    "change", [lambda: accounts.set_limit("org", max_cost=9), lambda: accounts.remove_limit("org")]
)
def test_an_inline_run_waits_and_notices_room_without_a_worker(helper, in_flight, change):
    run_now()
    accounts.set_limit("org", max_cost=2)
    in_flight(start())
    ended = []
    caller = background.spawn("caller", lambda: ended.append(run_now().status))
    until(Run.objects.filter(waiting_for="account").exists)
    change()
    caller.join(30)
    assert ended == ["succeeded"]


def test_a_large_limit_holds_no_first_request_back(helper, in_flight):
    accounts.set_limit("org", max_cost=100)
    for _ in range(4):
        in_flight(start())
    assert Reservation.objects.count() == 4


@pytest.mark.parametrize("loss", ["crash", "cancel", "erasure"])
def test_a_reservation_that_nobody_settles_is_charged_as_its_prompt(helper, in_flight, loss):
    run_now()
    accounts.set_limit("org", max_cost=2)
    reply, late = in_flight(lost := start()), start()
    loop.advance(late.pk)
    prompt = Reservation.objects.get().prompt_cost
    if loss == "crash":
        Run.objects.filter(pk=lost.pk).update(status="queued", epoch=99)
    elif loss == "cancel":
        runs.cancel(lost)
        sweeper.sweep()
        assert state(late) == "account"
        Run.objects.filter(pk=lost.pk).update(finished_at=timezone.now() - timedelta(hours=1))
    else:
        runs.erase(thread=lost.thread)
    sweeper.sweep()
    assert (state(late), Reservation.objects.count()) == ("queued", 0)
    assert 1 < spent().cost == 1 + prompt < Decimal("1.01")
    assert accounts.usage("org").cost == 1
    reply()
    assert (spent().cost, spent().tokens) == (2, 200_000)


def test_a_stream_that_a_cancel_drops_is_charged_as_its_prompt(llm, helper):
    accounts.set_limit("org", max_cost=2)
    llm.script(slowly("A long answer.", go_on := threading.Event()))
    worker = in_a_worker(run := start())
    until(lambda: llm.turns)
    prompt = Reservation.objects.get().prompt_tokens
    [lease] = [each for each in leases.heartbeat._held if each.run_id == run.pk]
    runs.cancel(run)
    lease.lost.set()
    go_on.set()
    worker.join()
    assert (spent().tokens, Reservation.objects.count()) == (prompt, 0)


def test_a_request_that_is_never_sent_is_not_charged(helper):
    accounts.set_limit("org", max_cost=2)

    def crash(*arguments, **options):
        raise RuntimeError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agents_app.core.llm.model.Model.generate", crash)
        assert run_now().error_code == "internal_error"
    assert (spent().tokens, Reservation.objects.count()) == (0, 0)


def test_retries_cost_nothing_and_a_fallback_without_a_price_is_refused(llm, agent, helper):
    llm.first(error(500, "Down."), error(401, "No."))
    accounts.set_limit("org", max_cost=1)
    run = run_now(agent(fallbacks=[{"model": "free"}]))
    assert (run.error_code, len(llm.turns)) == ("account_limit", 2)
    assert "the price of openai:free is unknown" in run.error_message
    assert (spent().cost, Reservation.objects.count()) == (0, 0)
    accounts.set_limit("org", max_tokens=1)
    assert run_now(agent("free")).status == "succeeded"


def test_a_parent_does_not_delegate_again_to_a_model_without_a_price(llm, agent, helper):
    llm.script(Say(calls=[("free", {"task": "Go"})]), model="boss")
    accounts.set_limit("org", max_cost=1)
    run = run_now(agent("boss", delegations=[delegate_to(agent("free"))]))
    assert (run.error_code, run.tree.count(), len(llm.turns)) == ("account_limit", 2, 1)


def test_a_provider_that_reports_no_usage_is_charged_the_estimate(llm, agent, helper):
    llm.script(Say(calls=[("look", {})], tokens=(0, 0)))
    accounts.set_limit("org", max_tokens=10_000)
    assert (run_now(agent(tools=[look()])).error_code, len(llm.turns)) == ("account_limit", 3)
    assert accounts.usage("org").input_tokens == 0


@pytest.mark.parametrize("has_landed", [False, True])
@pytest.mark.parametrize("reservations", [1, 0], ids=["reserving", "settling"])
def test_a_commit_that_is_repeated_counts_once(helper, llm, monkeypatch, has_landed, reservations):
    accounts.set_limit("org", max_cost=1)
    run, commit, broken = start(), BaseDatabaseWrapper.commit, []

    def break_once(database):
        if broken or (rows_after_commit(database, Reservation), len(llm.turns)) != (reservations, 1 - reservations):
            return commit(database)
        broken.append(True)
        return break_commit(database, OperationalError("The connection broke."), landed=has_landed)

    monkeypatch.setattr(BaseDatabaseWrapper, "commit", break_once)
    loop.advance(run.pk)
    assert (len(broken), state(run), spent().cost, Reservation.objects.count()) == (1, "succeeded", 1, 0)
    assert AccountLimit.objects.get().alerted["percent"] == 100


def test_a_worker_that_dies_at_every_request_leaks_nothing(helper, in_flight):
    accounts.set_limit("org", max_cost=2)
    run = start()
    for _ in range(3):
        in_flight(run)
        until(lambda: expire_leases() or state(run) == "queued")
    assert Reservation.objects.count() == 0


def test_a_trial_spends_its_sources_account_and_is_stopped_by_its_limit(helper):
    def begin():
        plan = setup.plan(Run.objects.all(), "helper", ["openai:boss"], budget={"max_cost": 100})
        return running.start_trial(plan, None)

    for _ in range(3):
        run_now()
    accounts.set_limit("org", max_cost=4)
    trial = begin()
    for _ in range(2):
        work_off()
        running.advance(trial.pk)
    trial.refresh_from_db()
    assert (trial.status, len(running.cut_short(trial)), spent().cost) == ("failed", 1, 4)
    assert "has used up its limit" in trial.problem
    with pytest.raises(TooMany):
        begin()
    assert Trial.objects.count() == 1


@pytest.mark.parametrize(
    ("account", "options", "said"),
    [
        ("org", {}, "Give max_cost, max_tokens or both"),
        ("org", {"max_cost": -1}, "max_cost: .* greater than or equal to 0"),
        ("org", {"max_cost": float("nan")}, "max_cost: .* finite"),
        ("org", {"max_tokens": 1.5}, "max_tokens: .* integer"),
        ("org", {"max_cost": 1, "period": "monthly"}, 'Did you mean "month"'),
        ("", {"max_cost": 1}, "Name an account"),
    ],
)
def test_a_bad_limit_is_explained(account, options, said):
    with pytest.raises(InvalidRequest, match=said):
        accounts.set_limit(account, **options)


SMALL, LONG_REPLY, LONG_PROMPT = (10, 10), (100, 49_900), (49_900, 100)
HISTORIES = {"small": [SMALL], "large": [(400_000, 0)]}
SHAPES = {
    "long reply": ({}, {"task": "Go"}, LONG_REPLY),
    "dense prompt": ({"max_tokens": 100}, {"task": "語" * 49_900}, LONG_PROMPT),
    "file": ({"max_tokens": 100}, {"task": "Go", "files": [b"error " * 30_000]}, LONG_PROMPT),
}


def race(llm, tokens, started):
    """Let every run ask before any reply comes, and then finish them all."""
    go_on, before = threading.Event(), len(llm.turns)
    llm.script(lambda turn: go_on.wait(60) and Say("Done.", tokens=tokens))
    workers = []
    try:
        for run in started:
            asked = len(llm.turns)
            workers.append(worker := in_a_worker(run))
            until(lambda asked=asked, worker=worker: len(llm.turns) > asked or not worker.is_alive())
    finally:
        go_on.set()
        for worker in workers:
            worker.join()
    work_off()
    return len(llm.turns) - before


@pytest.mark.parametrize(
    ("shape", "history", "unit"),
    [
        ("long reply", "small", "max_cost"),
        ("dense prompt", "small", "max_tokens"),
        ("file", "small", "max_cost"),
        ("long reply", "large", "max_tokens"),
    ],
)
def test_a_race_overshoots_by_one_request_whatever_the_account_asked_before(llm, agent, helper, shape, history, unit):
    for tokens in HISTORIES[history]:
        llm.script(Say("Done.", tokens=tokens))
        run_now()
    most = sum(map(sum, HISTORIES[history])) + 150_000
    accounts.set_limit("org", **{unit: most if unit == "max_tokens" else Decimal(most) / 100_000})
    options, request, tokens = SHAPES[shape]
    racer = agent(options=options)
    started = [runs.start(racer, account="org", **request) for _ in range(6)]
    assert 3 <= race(llm, tokens, started) <= 4
    assert {state(run) for run in started} == {"succeeded", "account_limit"}


def test_an_inline_run_does_not_wait_for_a_caller_that_died(helper):
    run_now()
    accounts.set_limit("org", max_cost=2)
    dead = start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agents_app.core.llm.model.Model.generate", lambda *arguments, **options: sys.exit())
        with pytest.raises(SystemExit):
            loop.advance(dead.pk)
    assert (state(dead), Reservation.objects.count()) == ("running", 1)
    Run.objects.filter(pk=dead.pk).update(due_at=timezone.now() - timedelta(hours=1))
    ended = []
    caller = background.spawn("caller", lambda: ended.append(run_now().status))
    caller.join(30)
    assert ended == ["succeeded"]


def test_an_urgent_run_does_not_wait_behind_the_accounts_backlog(helper, in_flight):
    run_now()
    accounts.set_limit("org", max_cost=2)
    in_flight(start())
    waiting = [runs.start(helper, "Go", account="org", priority=each) for each in ["bulk"] * 4 + ["interactive"]]
    work_off()
    accounts.set_limit("org", max_cost=9)
    sweeper.sweep()
    assert [state(run) for run in waiting] == ["queued"] * 3 + ["account", "queued"]


@pytest.mark.parametrize(("most", "verdict", "cost"), [(2, "TooMany", 2), ("2.01", "succeeded", 3)])
def test_an_answer_guard_that_asks_an_agent_does_not_wait_for_its_own_run(agent, helper, most, verdict, cost):
    @guard(on="answer")
    def judged(answer):
        try:
            return run_now().status
        except TooMany:
            return "TooMany"

    run_now()
    accounts.set_limit("org", max_cost=most)
    worker = in_a_worker(run := start(agent("boss", guards=[judged])))
    worker.join(30)
    assert (fresh(run).output, spent().cost, Reservation.objects.count()) == (verdict, cost, 0)

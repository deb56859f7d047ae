"""The commit of one round trip, which only PostgreSQL has."""

import os
import random
import re
import signal
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from decimal import Decimal

import psycopg
import pytest
from django.apps import apps
from django.db import connection
from django.db.models import F, Sum
from django.utils import timezone

from agents_app import Budget, accounts, delegate_to, runs, signals, tool
from agents_app.models import (
    AccountLimit,
    Allowance,
    Event,
    LedgerLine,
    ModelProfile,
    Reservation,
    Run,
    ToolDefinition,
    Webhook,
)
from agents_app.runtime.engine import admission, loop
from agents_app.runtime.engine.commits import fast_path
from agents_app.runtime.engine.model_request import ModelRequest
from agents_app.runtime.infra import background, prepared_sql
from agents_app.runtime.state.ledger import day_of
from tests.support.commits import without_preparing
from tests.support.loopback import until
from tests.support.runs import fresh, outcomes, work_off
from tests.support.wire import Say, use

ODD = "%s; -- '%(x)s' $1 \\ \0 é"
LIMITED = {"account": "org", "budget": Budget(max_tokens=10**7, max_cost=100, max_calls=100)}
UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|id_[0-9a-f]{12}")


@pytest.fixture(autouse=True)
def _needs_postgres(request, transactional_db):
    if not request.config.getoption("--postgres"):
        pytest.skip("run with --postgres")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def helper(agent, llm, paid, woken):
    # These prices have more decimal places than a row keeps.
    ModelProfile.objects.create(pattern="*", input_price=Decimal("0.333333"), output_price=Decimal("1.777777"))
    accounts.set_limit("org", max_cost=1000, max_tokens=10**9)
    look = tool(lambda n: {"n": n, "text": ODD}, name="look", read_only=True)
    pay = tool(lambda n: paid.append(n) or "paid", name="pay")
    child = delegate_to(agent("child", tools=[look]), budget=Budget(max_tokens=10**6))
    return agent(tools=[look, pay], delegations=[child])


@contextmanager
def trips():
    """Lists what this thread sends to the database."""
    sent = []
    with connection.execute_wrapper(lambda execute, sql, *rest: (execute(sql, *rest), sent.append(sql))[0]):
        yield sent


@pytest.fixture
def landed(monkeypatch):
    """The statements of each fast commit that passed its fence."""
    seen, real = [], prepared_sql.send

    def send(statements):
        if (result := real(statements)) and "fence" in statements[-1][0] and result[0][0]:
            seen.append(statements)
        return result

    monkeypatch.setattr(prepared_sql, "send", send)
    return seen


def everything_stored():
    """Every row that a run writes, with each id and time reduced to whether it is there."""

    def plain(name, value):
        if isinstance(value, datetime) or name in ("seconds", "slowest", "request_digest", "commits", "allowances"):
            return value is not None
        if name in ("latency_bucket", "request_micros"):
            return value > 0
        return UUID.sub("id", str(value)) if name != "id" else None

    names = ("Run", "Step", "ToolCall", "ModelCall", "Event", "Allowance", "LedgerLine", "Reservation")
    rows = {name: apps.get_model("agents_app", name).objects.values() for name in names}
    return {name: sorted(str({k: plain(k, v) for k, v in row.items()}) for row in rows[name]) for name in names}


@pytest.mark.parametrize("seed", range(4))
def test_it_stores_what_the_lock_stores(helper, llm, landed, monkeypatch, seed):
    rolls = random.Random(seed)

    def reply(number, *names):
        calls = [(name, {"task": ODD} if name == "child" else {"n": number}) for name in names]
        tokens = (rolls.randrange(1, 5000), rolls.randrange(1, 500))
        return Say(ODD, calls=calls, tokens=tokens)

    kinds = [("look",), ("pay",), ("child",), ("missing",), ("look", "pay"), ("look",)]
    llm.script(*(reply(n, *names) for n, names in enumerate(rolls.sample(kinds, 6))), "Done.", model="helper")
    llm.script(reply(1, "look"), reply(2, "look"), "Seen.", model="child")
    reserved, build = [], fast_path.Reservation.__init__
    monkeypatch.setattr(Reservation, "__init__", lambda row, *a, **k: (build(row, *a, **k), reserved.append(k))[0])

    def stored():
        Run.objects.all().delete()
        LedgerLine.objects.all().delete()
        reserved.clear()
        # Of these two days, only the later counts towards what a request usually takes.
        for days, tokens in ((30, 90_000), (31, 10**7)):
            day = day_of(timezone.now()) - timedelta(days=days)
            LedgerLine.objects.create(account="org", day=day, requests=1, input_tokens=tokens, cost=Decimal("0.7"))
        run = runs.start(helper, "Go", **(LIMITED if seed % 2 else {}))
        if seed >= 2:
            loop.advance_next()  # This claim brings the run's row with it.
        work_off()
        assert fresh(run).output == "Done."
        return everything_stored(), [(each["tokens"], each["cost"]) for each in reserved if each]

    fast = stored()
    assert len(landed) > 12
    landed.clear()
    monkeypatch.setattr(fast_path.FastPath, "is_worth_trying", lambda *given: False)
    assert stored() == fast
    assert landed == []


@pytest.mark.parametrize("options", [{}, LIMITED], ids=["plain", "limited"])
def test_a_step_takes_two_round_trips(helper, llm, options):
    def count(steps):
        llm.script(*(use("look", n=n) for n in range(steps)), "Done.")
        run = runs.start(helper, "Go", **options)
        with trips() as sent:
            loop.advance(run.pk)
        assert fresh(run).output == "Done."
        return len(without_preparing(sent))

    count(1)
    assert count(9) - count(1) == 16


def test_an_agents_own_code_runs_only_once_the_result_is_stored(helper, llm):
    seen = []

    def build_request(self, messages):
        seen.append(outcomes(run))
        return helper.build_request(self, messages)

    llm.script(use("look", n=1), "Done.")
    run = runs.start(type("Own", (helper,), {"name": "own", "build_request": build_request}), "Go", **LIMITED)
    work_off()
    assert (fresh(run).output, seen) == ("Done.", [[], [("look", "succeeded")]])


def test_only_commits_between_harmless_operations_do_not_wait_for_the_disk(helper, llm, landed):
    llm.script(use("look", n=1), use("pay", n=2), "Done.")
    loop.advance(runs.start(helper, "Go").pk)
    waited = ["synchronous_commit" not in statements[-1][0] for statements in landed]
    # The start, the look's intent and outcome, the payment's intent and outcome, and the last reply with the end.
    assert waited == [False, False, False, True, True, True]


@pytest.mark.parametrize("reason", ["webhook", "on_finish", "time limit"])
def test_the_last_reply_takes_the_fast_path_although_the_end_cannot(helper, llm, landed, reason):
    if reason == "webhook":
        Webhook.objects.create(url=llm.url, is_active=False)
    if reason == "on_finish":
        helper = type("Own", (helper,), {"name": "own", "on_finish": lambda self, run: None})
    llm.script("Done.")
    run = runs.start(helper, "Go", budget={"max_duration": 60} if reason == "time limit" else None)
    loop.advance(run.pk)
    assert fresh(run).output == "Done."
    assert sum("agents_app_modelcall" in statements[-1][0] for statements in landed) == 1


def test_a_reply_with_very_many_calls_leaves_no_large_plan_on_the_connection(helper, llm, landed):
    llm.script(Say(calls=[("look", {"n": n}) for n in range(100)]), "Done.")
    run = runs.start(helper, "Go")
    loop.advance(run.pk)
    assert (fresh(run).output, len(outcomes(run))) == ("Done.", 100)
    assert max(statements[-1][0].count("write_") for statements in landed) <= 40


def spend(cost):
    LedgerLine.objects.create(account="org", day=day_of(Run.objects.get().created_at), cost=cost)


CHANGES = {
    "cancelled": (lambda run: runs.cancel(run), "cancelled"),
    "another worker's": (lambda run: Run.objects.update(epoch=F("epoch") + 2), "running"),
    "told to stop": (lambda run: Run.objects.update(stopping={"code": "stop", "message": "Stop."}), "stop"),
    "budget spent": (lambda run: Allowance.objects.update(tokens=10**7), "budget_exceeded"),
    "limit spent": (lambda run: spend(1000), "account_limit"),
    "limit lowered": (lambda run: accounts.set_limit("org", max_tokens=1), "account_limit"),
    "limit added": (lambda run: accounts.set_limit("org", max_tokens=1, period="day"), "account_limit"),
}


def during_second_request(llm, change, then):
    def answer(turn):
        background.spawn("change", change).join()
        return then

    llm.script(use("look", n=1), answer, "Done.")


@pytest.mark.parametrize("name", CHANGES)
def test_the_fence_notices_what_others_changed(helper, llm, name):
    change, ending = CHANGES[name]
    during_second_request(llm, lambda: change(run), use("look", n=2))
    run = runs.start(helper, "Go", **LIMITED)
    loop.advance(run.pk)
    assert (fresh(run).error_code or fresh(run).status, len(llm.turns)) == (ending, 2)
    assert list(Event.objects.values_list("number", flat=True)) == list(range(1, fresh(run).last_event + 1))


def test_the_fence_notices_one_limit_in_place_of_another(helper, llm):
    def swap():
        AccountLimit.objects.filter(period="day").delete()
        accounts.set_limit("org", max_tokens=1, period="day")

    accounts.set_limit("org", max_tokens=10**9, period="day")
    during_second_request(llm, swap, use("look", n=2))
    run = runs.start(helper, "Go", **LIMITED)
    loop.advance_next()
    assert (fresh(run).error_code, len(llm.turns)) == ("account_limit", 2)


def test_the_fence_notices_a_tool_that_was_switched_off(load, llm, woken):
    load(f"""
        [backend]
        base_url = "{llm.url}"

        [[tools]]
        name = "look"
        description = "Look."
        python = "return 1"
        parameters = [{{name = "n", type = "integer"}}]

        [[agents]]
        name = "helper"
        provider = "openai"
        model = "helper"
        tools = ["look"]
    """)
    during_second_request(llm, lambda: ToolDefinition.objects.update(is_active=False), use("look", n=2))
    run = runs.start("helper", "Go")
    loop.advance(run.pk)
    assert outcomes(run) == [("look", "succeeded"), ("look", "inactive")]


def test_a_reply_that_takes_the_account_to_its_alert_sends_it(helper, llm):
    alerts = []
    signals.limit_alert.connect(lambda **sent: alerts.append((sent["percent"], len(llm.turns))), weak=False)
    during_second_request(llm, lambda: spend(790), Say(calls=[("look", {"n": 2})], tokens=(1000, 10**7)))
    loop.advance(runs.start(helper, "Go", account="org").pk)
    assert alerts == [(80, 2)]


def test_a_refused_write_that_is_swallowed_is_still_a_miss(helper, llm, paid, monkeypatch):
    record = ModelRequest.record

    def swallowing(request, tree, run):
        with suppress(Exception):
            ToolDefinition.objects.update(is_active=True)
        return record(request, tree, run)

    monkeypatch.setattr(ModelRequest, "record", swallowing)
    llm.script(use("pay", n=1), "Done.")
    run = runs.start(helper, "Go")
    loop.advance(run.pk)
    assert (fresh(run).output, paid, outcomes(run)) == ("Done.", [1], [("pay", "succeeded")])


def test_a_result_is_stored_although_the_next_request_cannot_be_admitted(helper, llm, monkeypatch):
    admit = admission.admit
    monkeypatch.setattr(admission, "admit", lambda *given: 1 / 0 if llm.turns else admit(*given))
    llm.script(use("look", n=1), "Done.")
    run = runs.start(helper, "Go", **LIMITED)
    work_off()
    assert (fresh(run).error_code, outcomes(run)) == ("internal_error", [("look", "succeeded")])


def test_a_user_who_is_deleted_while_the_run_is_loaded_causes_no_error(helper, django_user_model, monkeypatch, caplog):
    user, work = django_user_model.objects.create(username="ada"), loop._work
    run = runs.start(helper, "Go", user=user)
    monkeypatch.setattr(loop, "_work", lambda claimed: (user.delete(), work(claimed)))
    loop.advance(run.pk)
    assert fresh(run).status == "cancelled"
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []


def test_with_server_side_binding_every_commit_takes_the_lock(helper, llm, paid, landed, monkeypatch):
    def reconnect():
        connection.close()
        connection.close_pool()
        vars(connection.features).pop("uses_server_side_binding", None)

    llm.script(use("pay", n=1), "Done.")
    reconnect()
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "server_side_binding", True)
    try:
        run = runs.start(helper, "Go", inputs={"note": ODD}, **LIMITED)
        loop.advance_next()
        assert (fresh(run).output, paid, landed) == ("Done.", [1], [])
    finally:
        reconnect()


def test_statements_that_a_connection_has_forgotten_are_sent_in_full(helper, llm, monkeypatch):
    llm.script(use("look", n=1), use("look", n=2), "Done.")
    real = prepared_sql._shortened

    def forgotten(statements):
        shortened = real(statements)
        connection.cursor().execute("DEALLOCATE ALL")
        return shortened

    monkeypatch.setattr(prepared_sql, "_shortened", forgotten)
    try:
        run = runs.start(helper, "Go")
        loop.advance(run.pk)
        assert (fresh(run).output, run.steps.count(), len(llm.turns)) == ("Done.", 5, 3)
    finally:
        connection.close_pool()


@pytest.mark.parametrize("options", [{}, LIMITED], ids=["plain", "limited"])
def test_a_crash_of_the_database_loses_only_harmless_steps(helper, llm, paid, request, caplog, options):
    server = request.getfixturevalue("postgres")
    with connection.cursor() as cursor:
        cursor.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
        [writer] = cursor.fetchone()
    seen_before_crash, database = [], connection.settings_dict["NAME"]

    def is_back():
        try:
            with psycopg.connect(server.url("postgres")) as probe:
                found = probe.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'").fetchone()
                return found and found[0] != writer
        except psycopg.OperationalError:
            return False

    def crash(turn):
        if not seen_before_crash:
            with psycopg.connect(server.url(database)) as client:
                seen_before_crash.extend(client.execute("SELECT max(number) FROM agents_app_event").fetchone())
                [lost] = client.execute("SELECT xmin::text::bigint FROM agents_app_run").fetchone()
            os.kill(writer, signal.SIGKILL)
            until(is_back, 60, "PostgreSQL")
            connection.close_pool()
            # PostgreSQL gives out the ids of lost transactions again, so a heartbeat can leave the same `xmin`.
            with psycopg.connect(server.url(database), autocommit=True) as client:
                beat = "UPDATE agents_app_run SET due_at = due_at RETURNING xmin::text::bigint"
                while client.execute(beat).fetchone()[0] < lost:
                    pass
        return "Done."

    llm.script(use("pay", n=1), use("look", n=2), use("look", n=3), crash)
    run = runs.start(helper, "Go", **options)
    # With its log writer stopped, PostgreSQL keeps in memory every commit that does not wait for the disk.
    os.kill(writer, signal.SIGSTOP)
    try:
        loop.advance(run.pk)
    finally:
        if not seen_before_crash:
            os.kill(writer, signal.SIGCONT)
        connection.close_pool()
    assert "lost the last commits" in caplog.text
    assert (fresh(run).status, outcomes(run)) == ("queued", [("pay", "succeeded")])
    assert Event.objects.last().number > seen_before_crash[0]

    work_off()
    assert (fresh(run).output, paid, len(llm.turns)) == ("Done.", [1], 7)
    assert list(Event.objects.values_list("number", flat=True)) == list(range(1, fresh(run).last_event + 1))
    # The two lost replies are not counted. The one that was in hand is, and nothing is taken off for it.
    assert LedgerLine.objects.aggregate(n=Sum("requests"), more=Sum("estimated_tokens")) == {"n": 5, "more": 0}

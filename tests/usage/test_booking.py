"""What is booked, when and to whom."""

import threading
from collections import Counter
from datetime import UTC, datetime
from importlib import import_module

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import OperationalError, connection, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Sum
from django.utils import timezone

from agents_app import Budget, delegate_to, runs, tool
from agents_app.core.backend import Backend
from agents_app.core.llm.types import Message, ModelError, Request
from agents_app.definitions import model_selection
from agents_app.display import usage as figures
from agents_app.models import AgentDefinition, Allowance, LedgerLine, ModelCall, Run, Trial
from agents_app.runtime.control import ledger_totals
from agents_app.runtime.control.try_model import try_model
from agents_app.runtime.infra import background
from agents_app.runtime.state import leases, ledger
from agents_app.trials import running, setup
from agents_app.workers import inline, sweeper
from tests.support import wire
from tests.support.commits import break_commit, commit_number
from tests.support.loopback import Raw, until
from tests.support.model_server import error, slowly, stream
from tests.support.runs import expire_leases, fresh, in_a_worker, work_off
from tests.support.wire import Say, use

pytestmark = pytest.mark.usefixtures("priced", "woken")
GROUPINGS = ("agent", "model", "backend", "day", "account")


def look():
    return tool(lambda: "Seen.", name="look", read_only=True)


def try_on(backend, agent, user=None, **options):
    with inline.without_workers():
        trial = running.start_trial(setup.plan(Run.objects.all(), agent, [backend], **options), user)
        running.drive(trial, inline.drive)


def test_a_run_that_falls_back_is_billed_by_request(llm, agent, usage):
    llm.script(Say(calls=[("look", {})], tokens=(10_000, 1000)), error(401, "No."), model="big")
    llm.script(Say("Done.", tokens=(5000, 1000)), model="small")
    runs.run(agent(model="big", tools=[look()], fallbacks=[{"model": "small"}]), "Go")
    assert usage("model") == {"openai:big": (1, 0, 10_000, 1000, 0.13), "openai:small": (1, 0, 5000, 1000, 0.007)}
    assert usage("agent") == {"helper": (1, 0, 15_000, 2000, 0.137)}


def test_a_resume_a_week_later_is_booked_when_spent_and_ends_the_failure(llm, agent, usage, days_ago):
    llm.first(use("look"), error(401, "No."), "Done.")
    first = days_ago(7)
    run = runs.run(agent(model="small", tools=[look()]), "Go")
    assert usage("day") == {first: (1, 1, 100, 10, 0.00012)}
    today = days_ago(0)
    runs.resume(run)
    work_off()
    assert usage("day") == {first: (1, 0, 100, 10, 0.00012), today: (0, 0, 100, 10, 0.00012)}


def test_a_run_counts_once_for_a_model_however_often_it_returns_to_it(llm, agent, usage):
    llm.script(error(401, "No."))
    run = runs.run(agent(model="big", fallbacks=[{"model": "small"}, {"model": "big", "temperature": 0}]), "Go")
    for _ in range(2):
        runs.resume(run)
        work_off()
    assert usage("model") == {"openai:big": (1, 1, 0, 0, 0), "openai:small": (1, 0, 0, 0, 0)}


def test_a_trial_and_its_judge_have_their_own_line_and_are_the_usage_of_who_started_it(
    llm, agent, usage, person, client
):
    owner, tester = person(), person()
    llm.script("Yes.", model="big")
    llm.script("Indeed.", model="small")
    llm.script('{"reason": "Same.", "agree": true}', model="spare")
    runs.run(agent(model="big"), "Go", user=owner)
    try_on("openai:small", "helper", tester, judge="openai:spare")
    own, trials = {"helper": (1, 0, 100, 10, 0.0013)}, {"(trials)": (2, 0, 200, 20, 0.00047)}
    assert usage("agent") == own | trials
    assert usage("model", purpose="trial").keys() == {"openai:small", "openai:spare"}
    assert usage("account") == {None: (3, 0, 300, 30, 0.00177)}
    for user, expected in ((owner, own), (tester, trials)):
        client.force_login(user)
        assert usage("agent", client) == expected


@pytest.mark.parametrize("is_folded", [False, True])
def test_totals_outlive_runs_trials_agents_and_users_and_hold_no_content(llm, load, usage, person, is_folded):
    load('[[agents]]\nname = "clerk"\nprovider = "openai"\nmodel = "big"')
    llm.first(error(401, "A secret."))
    for _ in range(2):
        runs.run("clerk", "A secret.", user=(owner := person()))
    try_on("openai:small", "clerk", owner)
    before = [usage(by) for by in GROUPINGS]
    if is_folded:
        ledger_totals.settle()
    assert "secret" not in str(list(LedgerLine.objects.values()))

    gone = owner.pk
    for row in (Trial.objects.get(), owner, AgentDefinition.objects.get()):
        row.delete()
    call_command("agents_prune", days=0)

    assert (Run.objects.count(), LedgerLine.objects.filter(owner=gone).count()) == (0, 0)
    assert [usage(by) for by in GROUPINGS] == before
    assert before[0] == {"clerk": (2, 1, 100, 10, 0.0013), "(trials)": (1, 0, 100, 10, 0.00012)}


def without_its_end(turn):
    return stream(turn.events(Say("Half", tokens=(700, 70)))[:-2])


def overloaded_at_its_end(turn):
    failure = {"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}
    return stream([*turn.events(Say("Half", tokens=(700, 70)))[:-1], failure])


def failed_response(turn):
    body = wire.responses(Say("Half", tokens=(700, 70)), "small", False)
    return Raw(body | {"status": "failed", "error": {"code": "invalid_prompt", "message": "No."}})


BILLED = {
    "too many calls": ({"options": {"stream": False}}, Say(calls=[("look", {})] * 1001, tokens=(700, 70)), 70),
    "no choices": ({}, Raw({"usage": {"prompt_tokens": 700, "completion_tokens": 70}}), 70),
    "a broken choice": ({}, Raw({"choices": [7], "usage": {"prompt_tokens": 700, "completion_tokens": 70}}), 70),
    "a failed response": ({"options": {"endpoint": "responses"}}, failed_response, 70),
    "an error in a stream": ({"provider": "anthropic"}, overloaded_at_its_end, 70),
    "a stream that breaks off": ({"provider": "anthropic", "options": {"retries": 0}}, without_its_end, 1),
}


@pytest.mark.parametrize(("served", "line", "received"), BILLED.values(), ids=BILLED)
def test_a_reply_that_is_billed_but_not_usable_is_charged(llm, agent, usage, served, line, received):
    llm.script(line)
    run = runs.run(agent(model="small", tools=[look()], **served), "Go", budget=Budget(max_tokens=100_000))
    assert usage("agent") == {"helper": (1, 1, 700, received, (700 + 2 * received) / 1e6)}
    assert (run.input_tokens, run.output_tokens) == (700, received)
    assert Allowance.objects.get().tokens == 700 + received


@pytest.mark.parametrize("interrupt", [runs.cancel, lambda run: expire_leases()], ids=["cancelled", "lease lost"])
def test_a_reply_that_comes_after_the_run_was_taken_away_is_booked(llm, agent, usage, interrupt):
    go_on = threading.Event()
    llm.script(lambda turn: go_on.wait(30) and "Done.")
    worker = in_a_worker(run := runs.start(agent(model="small", options={"stream": False}), "Go"))
    until(lambda: llm.turns)
    interrupt(run)
    go_on.set()
    worker.join()
    assert fresh(run).output is None
    assert usage("agent") == {"helper": (1, 0, 100, 10, 0.00012)}


def test_a_stream_that_a_cancel_drops_is_booked_as_a_request(llm, agent, usage):
    llm.script(slowly("A long answer.", go_on := threading.Event()))
    worker = in_a_worker(run := runs.start(agent(model="small"), "Go"))
    until(lambda: llm.turns)
    runs.cancel(run)
    until(lambda: all(lease.lost.is_set() for lease in list(leases.heartbeat._held)))
    go_on.set()
    worker.join()
    assert ModelCall.objects.get().error_code == "abandoned"
    assert LedgerLine.objects.aggregate(Sum("requests")) == {"requests__sum": 1}


@pytest.mark.parametrize("has_landed", [False, True])
def test_a_commit_that_is_repeated_books_once(llm, agent, usage, monkeypatch, has_landed):
    llm.script(use("look"), error(401, "No."), model="big")
    run = runs.start(agent(model="big", tools=[look()], fallbacks=[{"model": "small"}]), "Go")
    real, broken = BaseDatabaseWrapper.commit, set()

    def commit(self):
        is_mine = threading.current_thread() is threading.main_thread()
        number = commit_number(self) if is_mine else 0
        if not number or number in broken:
            return real(self)
        broken.add(number)
        return break_commit(self, OperationalError("The connection broke."), landed=has_landed)

    with monkeypatch.context() as patch:
        patch.setattr(BaseDatabaseWrapper, "commit", commit)
        work_off()
    assert (fresh(run).output, broken) == ("Done.", set(range(1, fresh(run).commits + 1)))
    assert usage("model") == {"openai:big": (1, 0, 100, 10, 0.0013), "openai:small": (1, 0, 100, 10, 0.00012)}


def test_an_unknown_cost_is_null_and_an_error_costs_nothing(llm, agent, usage, admin_client):
    llm.first(error(503, "Busy."))
    runs.run(agent(model="small"), "Go")
    runs.run("helper", "Go", backend="openai:unheard-of")
    assert [row[-1] for row in usage("model").values()] == [0.00012, None]
    [row] = admin_client.get("/api/v1/usage/").json()["results"]
    assert (row["cost"], row["known_cost"]) == (None, 0.00012)


def test_a_day_is_the_sites_whatever_zone_is_active(llm, agent, usage, settings, monkeypatch):
    settings.TIME_ZONE = "Pacific/Auckland"
    monkeypatch.setattr(timezone, "now", lambda: datetime(2025, 3, 1, 11, 30, tzinfo=UTC))
    with timezone.override("America/Lima"):
        runs.start(agent(model="small"), "Go")
        work_off()
    assert usage("day") == {"2025-03-02": (1, 0, 100, 10, 0.00012)}


def test_a_try_out_is_booked_whether_or_not_it_works(llm, agent, usage, person):
    selection = model_selection.select(agent(model="small"), Backend(), {})
    request = Request(messages=(Message(role="user", text="Hi"),))
    llm.first("Hello.", BILLED["no choices"][1])
    assert try_model(selection, request, user=person()).text == "Hello."
    with pytest.raises(ModelError):
        try_model(selection, request, user=person())
    assert usage("agent") == {"(try-outs)": (0, 0, 800, 80, 0.00096)}


def test_requests_of_the_first_releases_workers_are_booked_once_by_the_sweep(llm, agent, usage, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "book_request", lambda tree, run, attempt: None)
        runs.start(agent(model="small"), "Go")
        work_off()
    assert usage("agent") == {"helper": (1, 0, 0, 0, 0)}
    for _ in range(2):
        sweeper.sweep()
        assert usage("agent") == {"helper": (1, 0, 100, 10, 0.00012)}


def test_the_migration_books_what_the_runtime_would_have(llm, agent, person, admin_user, days_ago, settings):
    settings.TIME_ZONE = "Asia/Kathmandu"
    owner, tester = person(), person()
    llm.script(use("child", task="Go"), error(401, "No."), model="big")
    llm.first(error(401, "No."), error(403, "No."))
    agent(model="big", delegations=[delegate_to(agent("child"))], fallbacks=[{"model": "small"}])
    days_ago(3)
    failed = runs.run("helper", "Go", user=owner)
    days_ago(0)
    runs.resume(failed)
    work_off()
    try_on("openai:spare", "helper", tester)
    llm.script(error(401, "No."), model="small")
    runs.run("helper", "Go")
    runs.start("helper", "Go", user=owner)

    def report():
        found = []
        for user, only in ((admin_user, ""), (admin_user, "helper"), (owner, ""), (tester, "")):
            question = figures.Question(user, agent=only)
            found += [figures.failures(question)]
            found += [
                (row.key, row.purpose, vars(row.figures)) for by in figures.By for row in figures.rows(question, by)
            ]
        return found

    booked = report()
    for row in booked:
        for name in ("seconds", "slowest") if isinstance(row, tuple) else ():
            row[2][name] = pytest.approx(row[2][name], abs=0.01)
    LedgerLine.objects.all().delete()
    for name in ("0011_ledger", "0012_accounts"):
        import_module(f"agents_app.migrations.{name}").fill(apps, connection.schema_editor())
    assert report() == booked
    assert booked[0] == [("authentication", 1)]


def entries(count, owner):
    values = {"day": "2025-01-01", "model": "a:b", "owner": owner, "requests": 1, "input_tokens": 7, "cost": "0.1"}
    return LedgerLine.objects.bulk_create(LedgerLine(agent=f"agent{n % 3}", **values) for n in range(count))


def test_a_site_without_workers_folds_its_entries(llm, agent, person):
    entries(ledger_totals.FOLD_FROM, person())
    runs.run(agent(), "Go")
    assert Counter(LedgerLine.objects.values_list("level", flat=True)) == {
        "owner": 3,
        "account": 4,
        "site": 4,
        "agent": 4,
        "model": 2,
        "all_time": 5,
    }


def test_folds_at_once_never_change_a_figure(admin_user, person, monkeypatch):
    monkeypatch.setattr(ledger_totals, "BATCH", 10)
    entries(600, owner := person())
    folders = [background.spawn("fold", ledger_totals.settle) for _ in range(4)]
    seen = set()
    while any(thread.is_alive() for thread in folders) or not seen:
        for user in (admin_user, owner):
            total = figures.total(figures.rows(figures.Question(user), figures.By.AGENT))
            seen.add((total.requests, total.input_tokens, total.cost))
    assert (seen, LedgerLine.objects.filter(level="entry").count()) == ({(600, 4200, 60)}, 0)
    entries(3, owner)
    ledger_totals.settle()
    assert sorted(LedgerLine.objects.values_list("requests", flat=True)) == [*[201] * 15, 603]


@pytest.mark.skipif("not config.getoption('--postgres')", reason="It needs --postgres.")
def test_neither_a_run_nor_a_fold_waits_for_locked_totals(llm, agent, usage):
    def run_and_fold():
        runs.run("helper", "Go")
        ledger_totals.settle()

    agent(model="small")
    run_and_fold()
    with transaction.atomic():
        assert len(LedgerLine.objects.select_for_update()) == 6
        (other := background.spawn("other", run_and_fold)).join(30)
        assert not other.is_alive()
    assert usage("agent") == {"helper": (2, 0, 200, 20, 0.00024)}

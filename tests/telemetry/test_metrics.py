"""The figures of /metrics, after real runs."""

import threading
from datetime import timedelta
from decimal import Decimal
from importlib import import_module

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agents_app import delegate_to, runs, tool
from agents_app.core.backend import Backend
from agents_app.core.llm.types import Message, ModelError, Request
from agents_app.definitions import model_selection
from agents_app.metrics import labels
from agents_app.models import Approval, LedgerLine, ModelCall, ModelProfile, Run, Webhook, Worker
from agents_app.models.ledger import as_booked, timing
from agents_app.runtime.control import ledger_totals
from agents_app.runtime.control.try_model import try_model
from agents_app.runtime.infra import background
from agents_app.runtime.state import leases, ledger
from agents_app.workers import sweeper
from tests.support.loopback import until
from tests.support.metrics import HEADERS, TOKEN, Scrape
from tests.support.model_server import error, slowly
from tests.support.runs import in_a_worker, open_approvals, work_off
from tests.support.wire import Say, use
from tests.usage.conftest import priced  # noqa: F401
from tests.usage.test_booking import look, try_on

pytestmark = pytest.mark.usefixtures("priced", "woken")
LATENCY = "model_request_duration_seconds"


@pytest.fixture
def scrape(settings):
    """Scrapes, and fails the test if any counter has fallen or gone since the last time."""
    settings.AGENTS = {**settings.AGENTS, "METRICS_TOKEN": TOKEN}
    seen = []

    def read():
        seen.append(Scrape(Client().get("/metrics", headers=HEADERS)))
        assert seen[-1].falls_since(seen[-2:][0]) == []
        return seen[-1]

    return read


def book(*lines):
    values = {"day": "2025-01-01", "agent": "helper", "model": "a:b", "requests": 1}
    LedgerLine.objects.bulk_create(LedgerLine(**values | line) for line in lines)


def ago(seconds):
    return timezone.now() - timedelta(seconds=seconds)


def test_an_idle_site_has_every_gauge_at_zero(scrape):
    found = scrape()
    assert {sample.value for sample in found.samples} == {0}
    assert found.by("queued_runs", "priority").keys() == {"interactive", "normal", "bulk"}
    assert found.by("waiting_runs", "reason").keys() == set(Run.Wait.values)
    assert found.by("waiting_approvals", "kind").keys() == {"approval", "unknown_outcome", "question"}


def test_the_queue_has_a_depth_and_an_age_for_each_priority(llm, agent, scrape):
    agent()
    for priority, age in (("bulk", 3000), ("bulk", 5), ("bulk", 900), ("interactive", 1000)):
        Run.objects.filter(pk=runs.start("helper", "Go", priority=priority).pk).update(queued_at=ago(age))
    found = scrape()
    assert found.by("queued_runs", "priority") == {"interactive": 1, "normal": 0, "bulk": 3}
    ages = found.by("oldest_queued_seconds", "priority")
    assert {priority: age // 1000 for priority, age in ages.items()} == {"interactive": 1, "normal": 0, "bulk": 3}
    work_off()
    assert (scrape().total("queued_runs"), scrape().total("oldest_queued_seconds")) == (0, 0)


def test_only_workers_that_were_seen_lately_count(scrape):
    # A time ahead stays recent, however slowly the test runs.
    for name, age in (("one", -600), ("two", -600), ("dead", 11)):
        Worker.objects.create(name=name, seen_at=ago(age))
    assert scrape().total("workers") == 2


def test_an_approval_in_a_sub_agent_shows_until_it_is_decided(llm, agent, scrape):
    Webhook.objects.create(name="hook", url="http://127.0.0.1:1/", secret="unused", on_finish=False)
    pay = tool(lambda: "Paid.", name="pay", requires_approval=True)
    llm.script(use("child", task="Go"), "Done.", model="helper")
    llm.script(use("pay"), "Done.", model="child")
    runs.start(agent(delegations=[delegate_to(agent("child", tools=[pay]))], on_finish=lambda self, run: None), "Go")
    work_off()
    Approval.objects.update(created_at=ago(2000))
    found = scrape()
    assert found.by("waiting_runs", "reason") == dict.fromkeys(Run.Wait.values, 0) | {"children": 1, "person": 1}
    assert found.by("waiting_approvals", "kind") == {"approval": 1, "unknown_outcome": 0, "question": 0}
    assert found.total("oldest_approval_seconds", kind="approval") // 1000 == 2
    assert found.by("pending_notifications", "kind") == {"webhook": 1, "on_finish": 0}

    runs.decide(open_approvals()[0], "approve")
    work_off()
    found = scrape()
    assert [found.total(name) for name in ("waiting_runs", "waiting_approvals", "oldest_approval_seconds")] == [0, 0, 0]
    assert found.by("runs_finished_total", "agent", outcome="succeeded") == {"helper": 1, "child": 1}
    assert found.total("pending_notifications", kind="on_finish") == 1


def test_a_running_run_that_is_cancelled_is_no_error_of_the_model(llm, agent, scrape):
    llm.script(slowly("A long answer.", go_on := threading.Event()))
    worker = in_a_worker(run := runs.start(agent(), "Go", priority="bulk"))
    until(lambda: llm.turns)
    assert scrape().by("running_runs", "priority") == {"interactive": 0, "normal": 0, "bulk": 1}
    runs.cancel(run)
    until(lambda: all(lease.lost.is_set() for lease in list(leases.heartbeat._held)))
    go_on.set()
    worker.join()
    found = scrape()
    assert found.by("runs_finished_total", "outcome") == {"succeeded": 0, "failed": 0, "cancelled": 1}
    assert [found.total(name) for name in ("running_runs", "model_requests_total", "model_errors_total")] == [0, 1, 0]


def test_requests_tokens_cost_and_time_go_to_the_model_that_was_asked(llm, agent, scrape):
    llm.script(Say(calls=[("look", {})], tokens=(10_000, 1000)), error(401, "No."), model="big")
    llm.script(Say("Done.", tokens=(5000, 500)), model="unheard-of")
    runs.run(agent(model="big", tools=[look()], fallbacks=[{"model": "unheard-of"}]), "Go")
    found = scrape()
    expected = {
        "model_requests_total": (2, 1),
        "model_errors_total": (1, 0),
        "tokens_total": (11_000, 5500),
        "cost_dollars_total": (0.13, 0),
        "unpriced_replies_total": (0, 1),
        f"{LATENCY}_count": (2, 1),
    }
    for name, (big, other) in expected.items():
        assert found.by(name, "model") == {"openai:big": big, "openai:unheard-of": other}, name
    assert found.by("tokens_total", "type", agent="helper", purpose="run") == {"input": 15_000, "output": 1500}
    took = sum(ModelCall.objects.values_list("seconds", flat=True))
    assert found.total(f"{LATENCY}_sum") == pytest.approx(took, abs=1e-5)
    assert (found.total("runs_started_total"), found.total("runs_finished_total", outcome="succeeded")) == (1, 1)


def test_the_histogram_is_cumulative_and_a_bound_belongs_to_its_bucket(scrape):
    book(*map(timing, (0, 0.1, 0.1001, 2, 599, 86_400)))
    for _ in range(2):
        found = scrape()
        buckets = found.by(f"{LATENCY}_bucket", "le")
        assert [buckets[bound] for bound in ("0.1", "0.25", "1.0", "2.0", "300.0", "600.0", "+Inf")] == [
            *(2, 3, 3, 4, 4, 5, 6)
        ]
        assert (found.total(f"{LATENCY}_count"), found.total(f"{LATENCY}_sum")) == (6, 87_001.2001)
        ledger_totals.settle()


@pytest.mark.parametrize("fold", [ledger_totals.settle, lambda: None], ids=["folded", "not folded"])
def test_a_failure_still_counts_after_its_run_is_resumed(llm, agent, scrape, admin_client, fold):
    llm.first(error(401, "No."), error(401, "No."))
    run = runs.run(agent(), "Go")
    for _ in range(2):
        scrape()
        fold()
        runs.resume(run)
        scrape()
        fold()
        work_off()
    found = scrape()
    assert found.by("runs_finished_total", "outcome") == {"succeeded": 1, "failed": 2, "cancelled": 0}
    assert found.by("run_failures_total", "code") == {"authentication": 2}
    assert (found.total("runs_started_total"), found.total("runs_resumed_total")) == (1, 2)
    [row] = admin_client.get("/api/v1/usage/").json()["results"]
    assert (row["runs"], row["failed"]) == (1, 0)


def test_folding_pruning_and_erasing_change_no_counter_and_nobody_is_named(llm, agent, scrape, person):
    agent(model="small")
    llm.first(error(401, "A private reason."))
    users = [person() for _ in range(3)]
    for user in users:
        runs.run("helper", "A private task.", user=user, account=f"org:{user.username}")
    before = scrape()
    assert [word for word in ("private", "org:", *(user.username for user in users)) if word in before.text] == []
    for change in (
        lambda: runs.erase(user=users[0]),
        ledger_totals.settle,
        lambda: runs.erase(account=f"org:{users[1].username}"),
        users[2].delete,
        lambda: call_command("agents_prune", days=0),
    ):
        change()
        assert scrape().counters == before.counters
    assert (Run.objects.count(), before.total("runs_finished_total")) == (0, 3)


@pytest.mark.parametrize("remove", [lambda user: user.delete(), lambda user: runs.erase(user=user)])
def test_a_run_that_goes_with_its_user_counts_as_cancelled_and_leaves_no_trace_of_them(
    llm, agent, scrape, person, remove
):
    runs.start(agent(), "Go", user=(user := person()))
    remove(user)
    assert scrape().total("runs_finished_total", outcome="cancelled") == 1
    assert not LedgerLine.objects.exclude(owner=None).exists()


def test_trials_and_try_outs_have_purposes_of_their_own(llm, agent, scrape, person):
    runs.run(helper := agent(model="big"), "Go")
    try_on("openai:small", "helper")
    selection, request = (
        model_selection.select(helper, Backend(), {}),
        Request(messages=(Message(role="user", text="Hi"),)),
    )
    llm.first("Hello.", error(401, "No."))
    try_model(selection, request, user=person())
    with pytest.raises(ModelError):
        try_model(selection, request, user=person())
    found = scrape()
    assert found.by("runs_started_total", "purpose") == {"run": 1, "trial": 1}
    assert found.by("model_requests_total", "purpose") == {"run": 1, "trial": 1, "try_out": 2}
    assert found.by("model_errors_total", "purpose") == {"run": 0, "trial": 0, "try_out": 1}
    assert found.total(f"{LATENCY}_count") == 4


def test_requests_of_the_first_releases_workers_are_timed_too(llm, agent, scrape, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "book_request", lambda tree, run, attempt: None)
        runs.start(agent(), "Go")
        work_off()
    ModelCall.objects.update(seconds=3)
    sweeper.sweep()
    assert scrape().total(f"{LATENCY}_sum") == 3


def test_the_migration_carries_the_earlier_totals_over(llm, agent, scrape):
    llm.first(error(401, "No."))
    agent(model="small")
    for _ in range(2):
        runs.run("helper", "Go")
    ledger_totals.settle()
    runs.run("helper", "Go")
    LedgerLine.objects.filter(level="all_time").delete()
    import_module("agents_app.migrations.0017_metrics").fill(apps, connection.schema_editor())
    found = scrape()
    assert found.by("runs_finished_total", "outcome") == {"succeeded": 2, "failed": 1, "cancelled": 0}
    assert (found.total("tokens_total"), found.total("cost_dollars_total")) == (220, 0.00024)
    ledger_totals.settle()
    assert scrape().counters == found.counters


def test_folds_at_once_never_move_a_counter_even_in_its_last_digit(scrape, monkeypatch):
    monkeypatch.setattr(ledger_totals, "BATCH", 10)
    book(
        *({"day": f"2025-01-0{n % 9 + 1}", "cost": as_booked(Decimal(n) / 7919), **timing(n / 700)} for n in range(200))
    )
    before = scrape().counters
    folders = [background.spawn("fold", ledger_totals.settle) for _ in range(3)]
    while any(thread.is_alive() for thread in folders):
        assert scrape().counters == before
    assert (scrape().counters, LedgerLine.objects.filter(level="entry").count()) == (before, 0)


def test_costs_with_more_digits_than_the_ledger_keeps_do_not_fall_when_folded(llm, agent, scrape):
    ModelProfile.objects.create(pattern="odd", input_price="0.01874", output_price=0)
    llm.script(Say("Done.", tokens=(1, 1)))
    agent(model="odd")
    for _ in range(3):
        runs.run("helper", "Go")
    before = scrape().total("cost_dollars_total")
    ledger_totals.settle()
    assert scrape().total("cost_dollars_total") == before == 5.61e-8


def test_the_odd_characters_of_a_models_name_stay_text(llm, agent, scrape):
    name = 'é"} 7 \\n {a="b",\\ # 模型'
    runs.run(agent(), "Go", backend={"provider": "openai", "model": name})
    book({"model": "two\nlines"})
    assert scrape().by("model_requests_total", "model") == {f"openai:{name}": 1, "two\nlines": 1}


@pytest.mark.parametrize(
    ("label", "column", "metric"),
    [
        ("agent", "agent", "runs_finished_total"),
        ("model", "model", "model_requests_total"),
        ("model", "model", f"{LATENCY}_count"),
        ("code", "error_code", "run_failures_total"),
    ],
)
def test_values_beyond_a_labels_limit_share_a_series_and_none_ever_moves(scrape, label, column, metric):
    limit, line = labels.LIMITS[label], {"failed": 1, "error_code": "why", **timing(1)}
    book(*({**line, column: f"m{n}"} for n in range(limit - 1)))
    assert len(scrape().by(metric, label)) == limit - 1
    book(*({**line, column: name} for name in ("a", "z", "z")))
    scrape()
    book(*[{**line, column: "a"}] * 5)
    ledger_totals.settle()
    found = scrape().by(metric, label)
    assert (len(found), found["z"], found["(other)"]) == (limit + 1, 2, 6)


def test_scrapes_at_once_agree_on_who_gets_the_last_series(monkeypatch):
    monkeypatch.setitem(labels.LIMITS, "model", 1)
    together, answers = threading.Barrier(4), []

    def admit(name):
        together.wait(30)
        answers.append(labels.admit({"model": [name]})["model"])

    for thread in [background.spawn("scrape", lambda name=name: admit(name)) for name in "abcd"]:
        thread.join()
    assert (answers, len(answers[0])) == ([answers[0]] * 4, 1)


def test_a_scrape_makes_the_same_few_reads_however_much_there_is(scrape):
    for size in (1, 50):
        book(*({"agent": f"a{n}", "model": f"m{n}", "runs": 1, **timing(n)} for n in range(size)))
        scrape()  # It stores the new names.
        with CaptureQueriesContext(connection) as queries:
            scrape()
        assert [query["sql"].split()[0] for query in queries] == ["SELECT"] * 11

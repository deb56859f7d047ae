"""Requests under a provider's limits, and after a 429."""

import threading
from datetime import timedelta
from itertools import pairwise

import pytest
from django.db.models import F
from django.utils import timezone

from agents_app import runs
from agents_app.checks import check_settings
from agents_app.core.errors import Failure
from agents_app.core.llm import pace
from agents_app.core.llm.types import ModelError
from agents_app.models import Allowance, Event, ProviderPace, Run, Worker
from agents_app.runtime.engine import admission, backoff, loop
from agents_app.runtime.infra import background
from agents_app.runtime.infra.db import release_connections
from agents_app.runtime.state.run_queue import Slots
from agents_app.workers import sweeper
from tests.support.loopback import until
from tests.support.model_server import error
from tests.support.runs import expire_leases, fresh, in_a_worker, work_off


@pytest.fixture
def limit(settings, llm, agent):
    agent()

    def limit(**limits):
        settings.AGENTS = {"PROVIDERS": {"openai": limits}}

    return limit


def waits():
    return list(Run.objects.order_by("created_at").values_list("waiting_for", flat=True))


def seconds_to_next(column):
    seconds = getattr(ProviderPace.objects.get(), column) - timezone.now().timestamp()
    release_connections()  # The model server's threads call this too.
    return seconds


def test_a_run_without_a_turn_holds_no_slot_writes_nothing_and_says_why(limit, llm, admin_client):
    limit(requests_per_minute=1)
    _, second = (runs.start("helper", "Go") for _ in range(2))
    work_off()
    events = Event.objects.count()
    sweeper.sweep()

    assert (waits(), len(llm.turns), Event.objects.count()) == (["", "pacing"], 1, events)
    assert 50 < seconds_to_next("requests_at") < 63
    assert admin_client.get("/healthz").json()["paced"] == 1
    Worker.objects.create(name="w", seen_at=timezone.now())
    page = admin_client.get(second.get_absolute_url()).text
    assert "its turn under the provider" in page
    assert "is limited to 1 request a minute" in page


def test_turns_go_by_priority_and_a_newcomer_does_not_pass_the_line(limit, llm):
    limit(requests_per_minute=1)
    for task, priority in [("first", None), ("bulk", "bulk"), ("older", None), ("urgent", "interactive")]:
        runs.start("helper", task, priority=priority)
        work_off()
    ProviderPace.objects.update(requests_at=0)
    runs.start("helper", "newcomer")
    work_off()

    for served in range(1, 5):
        assert len(llm.turns) == served
        expire_leases()
        work_off()
    assert [turn.task for turn in llm.turns] == ["first", "urgent", "older", "newcomer", "bulk"]


def test_requests_are_spread_out_and_not_sent_in_a_burst(limit, llm):
    limit(requests_per_minute=300)
    for thread in [in_a_worker(runs.start("helper", "Go")) for _ in range(3)]:
        thread.join()
    turn = ProviderPace.objects.get().requests_at
    last = Run.objects.values_list("model_calls__started_at", flat=True).order_by("-model_calls__started_at")[0]
    assert (len(llm.turns), last.timestamp() >= turn - 0.22) == (3, True)


def test_tokens_are_reserved_by_estimate_and_settled_by_use(limit, llm):
    limit(tokens_per_minute=1800)
    llm.script(lambda turn: reserved.append(seconds_to_next("tokens_at")) or "Done.")
    reserved = []
    run = runs.run("helper", "Go")
    assert 33 < reserved[0] < 45
    assert seconds_to_next("tokens_at") == pytest.approx((run.input_tokens + run.output_tokens) / 30, abs=1)
    runs.start("helper", "Go")
    work_off()
    assert waits() == ["", "pacing"]


def test_a_reply_is_expected_to_be_as_long_as_the_last_ones_whatever_max_tokens_allows(limit, llm):
    limit(tokens_per_minute=30_000)
    llm.script(lambda turn: reserved.append(seconds_to_next("tokens_at")) or "Done.")
    reserved = []
    first, _ = (runs.run("helper", "Go", backend={"max_tokens": 128_000}) for _ in range(2))
    assert ProviderPace.objects.get().output_tokens == pytest.approx(first.output_tokens)
    assert (reserved[0] < 3, reserved[1] < 0.75) == (True, True)


def test_no_request_holds_the_provider_for_more_than_a_minute(limit, llm):
    limit(tokens_per_minute=10)
    llm.script(lambda turn: reserved.append(seconds_to_next("tokens_at")) or "Done.")
    reserved = []
    runs.run("helper", "Go")
    assert [50 < each < 63 for each in (*reserved, seconds_to_next("tokens_at"))] == [True, True]


def test_a_cancelled_request_keeps_its_place_until_it_is_closed_and_is_charged_what_it_used(limit, llm):
    limit(max_concurrent=1, tokens_per_minute=60_000)
    answer = threading.Event()
    llm.script(lambda turn: answer.wait(30) and "Done.")
    cancelled = runs.start("helper", "Go", backend={"stream": False, "max_tokens": 10**7})
    thread = background.spawn("worker", lambda: loop.advance_next(Slots("w", 2)))
    until(lambda: llm.turns)
    runs.cancel(cancelled)
    ProviderPace.objects.update(tokens_at=0)
    following = runs.start("helper", "Go")
    work_off()
    assert fresh(following).waiting_for == "pacing"

    answer.set()
    thread.join()

    assert (fresh(following).status, seconds_to_next("tokens_at") < 0) == ("queued", True)


def test_the_place_of_an_ended_run_that_nobody_frees_expires(limit, llm):
    limit(max_concurrent=1)
    Worker.objects.create(name="w", seen_at=timezone.now())
    runs.cancel(runs.start("helper", "Go"))
    Run.objects.update(sending_to="openai", worker="w")
    following = runs.start("helper", "Go")
    work_off()
    assert fresh(following).waiting_for == "pacing"

    Run.objects.filter(status="cancelled").update(finished_at=timezone.now() - timedelta(minutes=5))
    sweeper.sweep()

    assert fresh(following).status == "queued"


def test_max_concurrent_counts_requests_in_flight_and_the_next_is_called_at_once(limit, llm):
    limit(max_concurrent=2)
    answer = threading.Event()
    llm.script(lambda turn: answer.wait(30) and "Done.")
    threads = [in_a_worker(runs.start("helper", "Go")) for _ in range(3)]
    until(lambda: len(llm.turns) == 2 and "pacing" in waits())

    answer.set()
    for thread in threads:
        thread.join()

    assert sorted(Run.objects.values_list("status", flat=True)) == ["queued", "succeeded", "succeeded"]


def test_a_dead_workers_request_stops_counting_against_max_concurrent(limit):
    limit(max_concurrent=1)
    dead, waiting = (runs.start("helper", "Go") for _ in range(2))
    Run.objects.filter(pk=dead.pk).update(status="running", sending_to="openai")
    work_off()
    assert fresh(waiting).waiting_for == "pacing"
    expire_leases()
    work_off()
    expire_leases()
    work_off()
    assert {fresh(dead).status, fresh(waiting).status} == {"succeeded"}


def test_an_inline_run_waits_for_its_turn(limit):
    limit(requests_per_minute=45)
    assert [runs.run("helper", "Go").status for _ in range(2)] == ["succeeded"] * 2


def test_a_limit_that_is_lifted_frees_its_line_and_spares_other_providers(limit, agent):
    limit(requests_per_minute=1)
    for name in ("helper", "helper", agent("other", provider="anthropic")):
        runs.start(name, "Go")
    work_off()
    assert waits() == ["", "pacing", ""]
    limit()
    sweeper.sweep()
    work_off()
    assert waits() == [""] * 3


def test_waiting_for_a_turn_reserves_no_budget_and_stops_the_clock(limit):
    limit(requests_per_minute=1)
    runs.run("helper", "Go")
    run = runs.start("helper", "Go", budget={"max_tokens": 9999, "max_duration": 5})
    work_off()
    assert (fresh(run).waiting_for, fresh(run).reserved_tokens) == ("pacing", 0)
    assert list(Allowance.objects.values_list("deadline", flat=True)) == [None]


@pytest.mark.parametrize("value", [0, -1, "many", 1.5, 10**30])
def test_a_wrong_limit_is_named_by_the_system_check(limit, value):
    limit(tokens_per_minute=value)
    assert "tokens_per_minute" in check_settings()[0].msg


def test_a_429_holds_back_everyone_on_that_model_and_nobody_else(limit, llm, agent):
    llm.first(error(429, "Slow down.", {"retry-after": "20"}))
    for name in ("helper", "helper", agent("other")):
        runs.start(name, "Go")
    work_off()
    assert (waits(), len(llm.turns)) == (["retry", "pacing", ""], 2)

    for _ in range(2):
        expire_leases()
        work_off()
    assert set(Run.objects.values_list("status", flat=True)) == {"succeeded"}


def test_a_run_with_a_fallback_does_not_sit_out_a_long_slowdown(limit, llm, agent):
    llm.script(error(429, "Tomorrow.", {"retry-after": "3000"}), model="helper")
    helper = agent(fallbacks=[{"provider": "anthropic", "model": "spare"}])
    assert [runs.run(helper, "Go").model for _ in range(2)] == ["spare"] * 2


def test_a_slowdown_ends_by_itself(limit, llm):
    llm.first(error(429, "Slow down.", {"retry-after": "20"}))
    _, second = (runs.start("helper", "Go") for _ in range(2))
    work_off()
    ProviderPace.objects.update(slowed_until=F("slowed_until") - timedelta(seconds=200))
    sweeper.sweep()
    work_off()
    assert fresh(second).status == "succeeded"


def test_the_gap_widens_with_refusals_and_closes_with_answers():
    gaps = [0]
    for _ in range(backoff.RATE_LIMIT_RETRIES):
        gaps.append(pace.widened(gaps[-1]))
    assert gaps[-1] == 20
    gaps = gaps[-1:]
    while gaps[-1]:
        gaps.append(pace.narrowed(gaps[-1]))
    assert all(after < before for before, after in pairwise(gaps))
    assert len(gaps) < 200


def test_retries_outlast_a_minute_even_if_each_refusal_names_a_tiny_delay():
    refusal = ModelError("", code="rate_limited", retryable=True, retry_after=0.02)
    delays = [backoff.delay(refusal, n, n, None, has_fallback=False) for n in range(1, backoff.RATE_LIMIT_RETRIES + 1)]
    assert (delays[:3], sum(delays) > 300) == ([0.02] * 3, True)


def test_a_request_that_is_always_refused_slows_the_others_only_once(limit, llm):
    llm.script(error(429, "This request would exceed the rate limit.", {"retry-after": "5"}))
    run = runs.start("helper", "Go")
    while not fresh(run).is_finished:
        expire_leases()
        work_off()
    assert (fresh(run).error.code, len(llm.turns), ProviderPace.objects.get().gap) == ("rate_limited", 21, 0.25)


@pytest.mark.parametrize("status", [429, 413])
def test_a_request_larger_than_the_minutes_limit_is_too_long_and_slows_nobody(limit, llm, status):
    llm.script(error(status, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 52000."))
    run = runs.run("helper", "Go")
    assert (run.error.code, len(llm.turns), ProviderPace.objects.count()) == ("context_overflow", 1, 0)


def test_refusals_and_other_failures_have_their_own_retries():
    def is_retried(code, failures, refusals, retries=None):
        failure = ModelError("", code=code, retryable=True)
        return backoff.delay(failure, failures, refusals, retries, has_fallback=False) is not None

    assert (is_retried("rate_limited", 25, 20), is_retried("rate_limited", 21, 21)) == (True, False)
    assert (is_retried("model_error", 25, 20), is_retried("model_error", 6, 0)) == (True, False)
    assert not is_retried("rate_limited", 2, 2, retries=1)


def test_a_run_outlasts_many_refusals(limit, llm):
    llm.first(*[error(429, "Slow down.", {"retry-after": "5"})] * 12)
    run = runs.start("helper", "Go")
    while not fresh(run).is_finished:
        expire_leases()
        work_off()
    assert (fresh(run).output, fresh(run).refusals) == ("Done.", 0)


def test_a_gate_can_fail_a_run_and_then_no_other_gate_reserves(limit, llm, monkeypatch):
    class Closed:
        def may_apply(self, tree, run, claimed):
            return True

        def check(self, tree, run, request):
            return admission.Fail(Failure("closed", "Not today."))

    limit(requests_per_minute=1)
    monkeypatch.setattr(admission, "GATES", [*admission.GATES, Closed()])
    assert (runs.run("helper", "Go").error.code, llm.turns, ProviderPace.objects.get().requests_at) == ("closed", [], 0)

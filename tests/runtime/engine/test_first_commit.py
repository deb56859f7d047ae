"""How a new run starts from the row that its claim returned, which only PostgreSQL has."""

import time
from datetime import timedelta

import pytest

from agents_app import accounts, runs, signals
from agents_app.runtime.engine import loop
from agents_app.runtime.engine.commits import commit
from agents_app.runtime.infra import live
from tests.runtime.engine import test_fast_path as shared
from tests.support.commits import without_preparing
from tests.support.runs import fresh, outcomes
from tests.support.wire import use

helper, paid, _needs_postgres = shared.helper, shared.paid, shared._needs_postgres
STOPS = shared.CHANGES | {"first limit": (lambda run: accounts.set_limit("new", max_tokens=0), "account_limit")}


@pytest.mark.parametrize(("options", "expected"), [({}, 3), (shared.LIMITED, 7)], ids=["plain", "limited"])
def test_a_new_run_needs_nothing_but_its_claim_before_it_asks(helper, llm, monkeypatch, options, expected):
    monkeypatch.setattr(commit, "_JUST_CLAIMED_SECONDS", 600)
    llm.script("Done.")
    run = runs.start(helper, "Go", **options)
    with shared.trips() as sent:
        loop.advance_next()
    # The claim, the reply with the end, and the thread's next turn. Limits add three reads and the reservation.
    assert (fresh(run).output, len(without_preparing(sent))) == ("Done.", expected)


def test_a_receiver_sees_the_stored_inputs_although_the_agent_changed_its_own(helper, llm):
    def next_action(self, memory):
        memory.steps[0].inputs.clear()
        return helper.next_action(self, memory)

    seen = []
    llm.script("Done.")
    runs.start(type("Own", (helper,), {"name": "own", "next_action": next_action}), "Go", inputs={"order": 7})
    signals.run_finished.connect(lambda run, **details: seen.append(run.inputs), weak=False)
    loop.advance_next()
    assert seen == [{"order": 7}]


def test_the_claim_of_a_branch_does_not_hide_its_copied_steps(helper, llm):
    llm.script(use("look", n=1), "Done.")
    original = runs.start(helper, "Go")
    loop.advance_next()
    branch = runs.branch(original, 2)
    loop.advance_next()
    assert (fresh(branch).output, outcomes(branch), len(llm.turns)) == ("Done.", [("look", "succeeded")], 3)


@pytest.mark.parametrize("name", ["cancelled", "another worker's", "told to stop", "first limit"])
def test_the_fence_notices_what_changed_while_the_run_was_slow_to_load(helper, llm, monkeypatch, name):
    change, ending = STOPS[name]
    run, work = runs.start(helper, "Go", account="new"), loop._work
    monkeypatch.setattr(loop, "_work", lambda claimed: (change(run), time.sleep(0.1), work(claimed)))
    loop.advance_next()
    assert (fresh(run).error_code or fresh(run).status, llm.turns) == (ending, [])


def test_a_cancel_just_after_the_claim_stops_the_run_at_its_first_reply(helper, llm, paid, monkeypatch):
    monkeypatch.setattr(commit, "_JUST_CLAIMED_SECONDS", 600)
    llm.script(use("pay", n=1), "Done.")
    run, work = runs.start(helper, "Go"), loop._work
    monkeypatch.setattr(loop, "_work", lambda claimed: (runs.cancel(run), work(claimed)))
    loop.advance_next()
    assert (fresh(run).status, paid, run.steps.count(), fresh(run).input_tokens) == ("cancelled", [], 1, 100)


@pytest.mark.parametrize("name", ["cancelled", "first limit"])
def test_a_receiver_of_run_started_can_stop_the_run_before_it_asks(helper, llm, monkeypatch, name):
    monkeypatch.setattr(commit, "_JUST_CLAIMED_SECONDS", 600)
    change, ending = STOPS[name]
    llm.script("Done.")
    run = runs.start(helper, "Go", account="new")
    signals.run_started.connect(lambda run, **_: change(run), weak=False)
    loop.advance_next()
    assert (fresh(run).error_code or fresh(run).status, len(llm.turns)) == (ending, 0)


def test_a_slow_receiver_of_run_started_does_not_set_the_runs_clock_back(helper, llm):
    llm.script("Done.")
    run = runs.start(helper, "Go")
    signals.run_started.connect(lambda **_: time.sleep(0.5), weak=False)
    loop.advance_next()
    assert fresh(run).finished_at - fresh(run).started_at >= timedelta(seconds=0.5)


def test_the_time_it_takes_to_tell_pages_of_a_claim_counts_as_time_since_it(helper, llm, monkeypatch):
    llm.script("Done.")
    run, delays = runs.start(helper, "Go"), [0.2]

    def wake(root_id):
        if delays:
            time.sleep(delays.pop())
            runs.cancel(run)

    monkeypatch.setattr(live.channel(), "wake", wake)
    loop.advance_next()
    assert (fresh(run).status, len(llm.turns)) == ("cancelled", 0)

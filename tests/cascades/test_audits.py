import json
import random
from datetime import timedelta

import django
import pytest
from django.utils import timezone

from agents_app import runs, signals, tool
from agents_app.models import CascadeCall, CascadePause, DelegationBackend, Delivery, LedgerLine, Run, Webhook, Worker
from agents_app.runtime.control import prune
from agents_app.runtime.engine import loop
from agents_app.runtime.engine.cascade import deciding
from agents_app.runtime.state import audits
from tests.support.model_server import error
from tests.support.runs import fresh, outcomes, work_off
from tests.support.wire import Say, use

from .conftest import FULL, says


def sort(**options):
    return runs.run("sorter", "Sort", backend="thrifty", **options)


def test_an_audit_is_a_bulk_run_of_its_own_that_sees_what_the_draft_read(thrifty, llm, shop):
    thrifty("audit = 1")
    Worker.objects.create(name="elsewhere", seen_at=timezone.now() + timedelta(hours=1))
    llm.script(use("look"), says("a", sure=1))
    llm.script(use("look"), says("a", sure=0), model=FULL)

    run = sort(priority="interactive", account="org:1")
    audit = CascadeCall.objects.get().audit
    assert (run.status, audit.status, audit.priority, audit.origin) == ("succeeded", "queued", "bulk", run)
    work_off()

    assert (CascadeCall.objects.get().agreed, llm.turns_of(FULL)[-1].results) == (True, ["real /look"])
    assert len(shop.requests) == 2
    booked = LedgerLine.objects.filter(purpose="audit", level="entry", requests=1)
    assert list(booked.values_list("account", "backend", "model")) == [("org:1", "thrifty", f"openai:{FULL}")] * 2


@pytest.mark.parametrize(
    ("full", "agreed"),
    [(says("b"), False), (use("pay"), False), (use("ask_user", question="?"), False), (error(401, "No"), None)],
)
def test_an_audit_never_acts_and_counts_only_if_the_full_model_answers(thrifty, llm, shop, full, agreed):
    thrifty("audit = 1")
    llm.script(says("a"))
    llm.script(full, model=FULL)
    assert sort().output == {"answer": "a"}
    call = CascadeCall.objects.get()
    assert (call.agreed, call.audit.is_finished, shop.requests) == (agreed, True, [])
    assert {status for _, status in outcomes(call.audit)} <= {"diverged"}


def test_the_audit_of_a_later_turn_sees_the_conversation(thrifty, llm):
    thrifty("audit = 1")
    llm.script(says("first"), says("second"))
    sort(thread=sort().thread)
    assert list(CascadeCall.objects.values_list("agreed", flat=True)) == [True, True]


def test_an_audit_gets_only_what_is_left_of_the_budget(thrifty, llm):
    thrifty("audit = 1")
    llm.script(says("a"))
    llm.script(use("look"), model=FULL)

    assert sort(budget={"max_tokens": 220}).cascade["outcome"] == "accepted"
    assert llm.turns_of(FULL) == []
    sort(budget={"max_tokens": 400})
    assert len(llm.turns_of(FULL)) == 2


def test_the_share_that_is_audited_is_the_cascades(thrifty, llm, monkeypatch):
    thrifty("audit = 0.25")
    llm.script(says("a"))
    audited = []
    for draw in (0.24, 0.26):
        monkeypatch.setattr(deciding.random, "random", lambda draw=draw: draw)
        audited.append(CascadeCall.objects.get(run=sort()).audit is not None)
    assert audited == [True, False]


def test_cheap_models_that_turn_bad_are_stopped_and_staff_are_told_once(thrifty, llm, settings, mailoutbox, caplog):
    thrifty("audit = 1")
    settings.ADMINS = ["staff@example.com" if django.VERSION >= (6, 0) else ("Staff", "staff@example.com")]
    told = []
    signals.cascade_stood_aside.connect(lambda signal, sender, **details: told.append(details), weak=False)
    Webhook.objects.create(name="staff", url="http://127.0.0.1:9", secret="${AGENTS_SECRET_HOOK}", on_cascade=True)
    llm.script(says("right"))
    assert {sort().cascade["outcome"] for _ in range(6)} == {"accepted"}

    llm.script(says("wrong"))
    llm.script(says("right"), model=FULL)
    later = [sort() for _ in range(6)]

    assert [run.output["answer"] for run in later] == ["wrong"] * 4 + ["right"] * 2
    reason = "The full model agreed in 1 of the last 5 audits, and min_agreement is 0.9."
    assert later[-1].cascade == {"outcome": "bypassed", "reason": f"The cascade stands aside. {reason}"}
    assert (later[-1].drafts.count(), caplog.text.count(reason), len(mailoutbox)) == (0, 1, 1)
    assert told == [{"agent": "sorter", "backend": "thrifty", "audits": 5, "agreed": 1, "min_agreement": 0.9}]
    assert [json.loads(each.body)["data"] for each in Delivery.objects.filter(event="cascade.stood_aside")] == told


def test_a_pause_outlives_pruning_and_ends_when_staff_say_so_or_edit_the_cascade(thrifty, llm):
    thrifty("audit = 1, min_agreement = 1")
    llm.script(says("wrong"))
    llm.script(says("right"), model=FULL)
    sort()
    assert sum(prune.prune(timezone.now() + timedelta(days=1))) == 1
    assert not Run.objects.exists()

    thrifty("audit = 0.5, min_agreement = 1")
    assert sort().cascade["outcome"] == "bypassed"
    DelegationBackend.objects.filter(name="haiku").update(model="better")
    assert sort().cascade["outcome"] == "accepted"
    DelegationBackend.objects.filter(name="haiku").update(model="claude-haiku-4-5")
    audits.put_back(CascadePause.objects.all())
    assert sort().cascade["outcome"] == "accepted"


def test_audits_from_before_a_pause_do_not_count_after_it(thrifty, llm):
    thrifty("audit = 1")
    llm.script(says("wrong"))
    llm.script(says("right"), model=FULL)
    for _ in range(2):
        assert [sort().cascade["outcome"] for _ in range(5)] == [*["accepted"] * 4, "bypassed"]
        assert audits.put_back(CascadePause.objects.all()) == 1


def test_erasure_takes_drafts_and_audits(thrifty, llm):
    thrifty("audit = 1")
    llm.script(says("a"))
    assert runs.erase(thread=sort().thread).runs == 4
    assert (Run.objects.count(), CascadeCall.objects.count()) == (0, 0)


def audits_until_stopped(agreement, seed, most, after=0):
    chance, verdicts = random.Random(seed), [True] * after
    for count in range(1, most + 1):
        verdicts.insert(0, chance.random() < agreement)
        if not verdicts[0] and audits.shortfall(verdicts[:1000], 0.9):
            return count
    return None


def test_a_good_cascade_is_left_alone_and_a_bad_one_is_stopped_despite_a_long_good_record():
    assert {audits_until_stopped(0.97, seed, 1000) for seed in range(20)} == {None}
    assert audits_until_stopped(0, 0, 100, after=1000) == 4
    assert all(audits_until_stopped(0.5, seed, 60, after=1000) for seed in range(20))
    assert all(audits_until_stopped(0.8, seed, 600) for seed in range(20))


def test_an_audit_does_not_wait_behind_a_backlog_of_bulk_runs(thrifty, llm, woken):
    thrifty("audit = 1")
    llm.script(says("wrong"))
    llm.script(says("right"), model=FULL)
    batch = [runs.start("sorter", "Sort", backend="thrifty", priority="bulk") for _ in range(6)]

    while Run.objects.filter(status="queued").exists():
        loop.advance_next()

    assert [fresh(run).output["answer"] for run in batch] == ["wrong"] * 4 + ["right"] * 2


def test_a_draft_and_its_audit_each_read_more_of_their_own_long_result(agent, llm):
    page = tool(lambda letter: letter * 100_000, name="page", read_only=True)
    more = Say(calls=[("read_result", {"call_id": "first", "offset": 99_990})])
    for model, letter in (("small", "a"), ("helper", "b")):
        llm.script(Say(calls=[("page", {"letter": letter})], call_id="first"), more, "Done.", model=model)

    run = runs.run(agent(tools=[page]), "Go", backend={"cascade": {"first": [{"model": "small"}], "audit": 1}})

    assert run.cascade["outcome"] == "accepted"
    assert [llm.turns_of(model)[-1].results[-1][:10] for model in ("small", "helper")] == ["a" * 10, "b" * 10]

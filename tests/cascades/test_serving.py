import threading
from decimal import Decimal

import pytest
from django.core.management import call_command

from agents_app import (
    Backend,
    CodeAgent,
    ConfigurationError,
    Conflict,
    accounts,
    delegate_to,
    guard,
    runs,
    signals,
    tool,
)
from agents_app.core.guards.guard import Blocked
from agents_app.models import Approval, CascadeCall, DelegationBackend, Run
from agents_app.runtime.engine import loop
from agents_app.runtime.engine.cascade.drafting import StartDrafts
from tests.support.files import GIF
from tests.support.model_server import error
from tests.support.runs import fresh, open_approvals, outcomes, work_off
from tests.support.wire import Say, use

from .conftest import FULL, HAIKU, MINI, says

# Each request is 100 tokens in and 10 out.
COST = {FULL: Decimal("0.00035"), MINI: Decimal("0.000021"), HAIKU: Decimal("0.00015")}


def sort(**options):
    return runs.run("sorter", "Sort", **{"backend": "thrifty", **options})


def test_drafts_that_agree_answer_without_the_full_model(thrifty, llm, shop):
    thrifty()
    llm.script(use("look"), says("a", sure=1), model=MINI)
    llm.script(says("a", sure=0.5), model=HAIKU)

    run = sort()

    assert run.cascade == {"outcome": "accepted", "reason": 'The 2 drafts agree on "answer".'}
    assert (run.output, run.model, run.cost) == ({"answer": "a", "sure": 1}, MINI, 0)
    assert (run.total_cost, run.total_input_tokens) == (2 * COST[MINI] + COST[HAIKU], 300)
    assert [draft.model for draft in run.drafts] == [MINI, HAIKU]
    assert (llm.turns_of(FULL), [seen.path for seen in shop.requests]) == ([], ["/look"])
    assert [step.kind for step in run.steps.all()] == ["task", "action", "action", "final_answer"]
    call = CascadeCall.objects.get()
    assert (call.draft_cost, call.full_estimate, call.audit) == (run.total_cost, 2 * COST[FULL], None)


def test_the_drafts_are_asked_at_the_same_time(thrifty, llm):
    thrifty()
    both = threading.Barrier(2)
    llm.script(lambda turn: says(both.wait(20) >= 0))
    assert sort().cascade["outcome"] == "accepted"


@pytest.mark.parametrize(
    ("mini", "reason"),
    [
        (says("b", sure=1), f'disagree on "answer": openai:{MINI} says b, and anthropic:{HAIKU} says 1.'),
        (says(True, sure=1), 'disagree on "answer"'),
        ('{"sure": 1}', f'The draft of openai:{MINI} has no "answer".'),
        (says(1, sure=0.5), f'The draft of openai:{MINI} does not fit "accept"'),
        (error(401, "No"), f"The draft of openai:{MINI} failed with "),
        ("No JSON.", "failed with invalid_result"),
        (use("pay"), 'It wanted to call "pay"'),
        (Say(calls=[("look", {}), ("pay", {})]), 'It wanted to call "pay"'),
        (use("peek"), 'It wanted to call "peek"'),
        (use("ask_user", question="?"), 'It wanted to call "ask_user"'),
    ],
)
def test_the_call_escalates_and_the_full_model_starts_clean(thrifty, llm, shop, mini, reason):
    thrifty("audit = 1, accept.properties.sure.minimum = 0.8")
    llm.script(mini, model=MINI)
    llm.script(says(1, sure=1), model=HAIKU)
    llm.script(says("full"), model=FULL)
    plain = sort(backend=None)

    run = sort()

    assert (run.cascade["outcome"], run.output, run.model, plain.cascade) == (
        "escalated",
        {"answer": "full"},
        FULL,
        None,
    )
    assert reason in run.cascade["reason"]
    first, second = llm.turns_of(FULL)
    assert first.body == second.body
    assert run.total_cost == COST[FULL] + sum(draft.total_cost for draft in run.drafts) >= COST[FULL] + COST[HAIKU]
    assert ({seen.path for seen in shop.requests} - {"/look"}, Approval.objects.count()) == (set(), 0)


def test_the_full_model_may_write_and_ask_after_a_draft_wanted_to(thrifty, llm, shop):
    thrifty()
    llm.script(use("sorter", task="x"), lambda turn: turn.results[0], model="boss")
    llm.script(use("pay"), use("peek"), says("paid"))

    root = runs.run("boss", "Sort")
    runs.decide(*open_approvals(), "approve")

    assert runs.finish(root).output == '{"answer":"paid"}'
    [run] = root.children.all()
    assert [(each.status, outcomes(each)) for each in run.drafts] == [("cancelled", [("pay", "diverged")])] * 2
    assert [seen.path for seen in shop.requests] == ["/pay", "/peek"]
    assert fresh(root).total_input_tokens == 700


def test_a_write_by_a_drafts_sub_agent_or_its_code_escalates_each_cascade_above_it(thrifty, llm, shop, agent):
    thrifty()
    coder = type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder", "tools": ["pay"]})
    inner = Backend(cascade={"first": [{"model": "junior"}]})
    helper = agent(delegations=[delegate_to(coder, backend=inner)], default_backend={"cascade": {"first": ["haiku"]}})
    llm.script("<code>try:\n  pay()\nexcept Exception:\n  pass\nfinal_answer('paid')</code>")
    for model in ("helper", HAIKU):
        llm.script(use("coder", task="Pay"), "Done.", model=model)

    run = runs.run(helper, "Go")

    assert (run.output, len(shop.requests)) == ("Done.", 1)
    assert 'It wanted to call "pay"' in run.cascade["reason"]
    assert list(Run.objects.order_by("created_at").values_list("model", "shadow", "status")) == [
        ("helper", "", "succeeded"),
        (HAIKU, "draft", "cancelled"),
        ("coder", "draft", "cancelled"),
        ("junior", "draft", "cancelled"),
        ("coder", "", "succeeded"),
        ("junior", "draft", "cancelled"),
    ]


def test_drafts_read_as_the_runs_user_and_tell_nobody(llm, agent, person):

    seen, user = [], person()
    look = tool(
        lambda context: seen.append((context.user, context.account, context.values)), name="look", read_only=True
    )
    helper = agent(tools=[look], on_finish=lambda self, run: seen.append(run.pk))
    signals.run_finished.connect(lambda run, **_: seen.append(run.pk), weak=False)
    llm.script(use("look"), "Seen.")

    run = runs.run(helper, "Go", backend={"cascade": {"first": ["openai:a"]}}, user=user, account="o", context={"n": 1})

    assert seen == [(user, "o", {"n": 1}), run.pk, run.pk]
    assert run.cascade["reason"] == "The draft of openai:a gave an answer."


def test_a_draft_that_a_guard_blocks_escalates(llm, agent):
    @guard(on="answer")
    def polite(answer):
        if "rude" in answer:
            raise Blocked("Impolite.")
        return answer

    llm.script("rude", model="small")
    run = runs.run(agent(guards=[polite]), "Go", backend={"cascade": {"first": [{"model": "small"}]}})
    assert (run.output, run.cascade["outcome"]) == ("Done.", "escalated")


def test_a_draft_has_no_fallbacks_of_the_agent_and_gives_up_early(llm, agent):
    llm.script(error(500, "Down", {"retry-after-ms": "1"}), model="small")
    helper = agent(fallbacks=[{"model": "spare"}])
    runs.run(helper, "Go", backend={"cascade": {"first": [{"model": "small"}]}})
    assert [turn.body["model"] for turn in llm.turns] == [*["small"] * 3, "helper"]


def test_a_draft_takes_the_cascades_provider_but_not_its_options(llm, agent):
    backend = Backend("anthropic", model="big", temperature=0.5, cascade={"first": [{"model": "small"}]})
    runs.run(agent(), "Go", backend=backend)
    assert [(turn.format, turn.body["model"], "temperature" in turn.body) for turn in llm.turns] == [
        ("messages", "small", False)
    ]


def test_a_conversation_and_its_files_reach_the_drafts_and_go_on_after_them(thrifty, llm):
    thrifty()
    llm.script(use("look"), says("first"), says("second"), says("third"))

    first = sort(files=[GIF])
    second = sort(thread=first.thread)
    third = sort(thread=first.thread, backend=None)

    assert [each.output["answer"] for each in (first, second, third)] == ["first", "second", "third"]
    assert second.cascade["outcome"] == "accepted"
    for model in (MINI, HAIKU, FULL):
        last = llm.turns_of(model)[-1].text
        assert "real /look" in last
        assert "image" in last


def test_a_budget_covers_the_drafts(thrifty, llm):
    thrifty()
    llm.script(use("look"))
    run = sort(budget={"max_tokens": 300})
    assert (run.error_code, run.total_input_tokens, llm.turns_of(FULL)) == ("budget_exceeded", 300, [])
    assert not Run.objects.filter(finished_at=None).exists()

    llm.script(says("a"))
    resumed = runs.finish(runs.resume(run, budget={"max_tokens": 1000}))
    assert (resumed.output, resumed.model, resumed.cascade["outcome"]) == ({"answer": "a"}, FULL, "escalated")


def test_an_accounts_limit_covers_the_drafts(thrifty, llm):
    thrifty()
    llm.script(use("look"))
    accounts.set_limit("org:1", max_tokens=200, period="day")
    run = sort(account="org:1")
    assert (run.error_code, accounts.usage("org:1").input_tokens, llm.turns_of(FULL)) == ("account_limit", 200, [])


def test_a_draft_whose_price_an_accounts_limit_needs_escalates(thrifty, llm):
    thrifty()
    llm.script(says("a"))
    accounts.set_limit("org:1", max_cost=1, period="day")
    run = sort(account="org:1", backend={"cascade": {"first": [{"model": "unheard-of"}]}})
    assert (run.output, run.cascade["outcome"], len(llm.turns)) == ({"answer": "a"}, "escalated", 1)


def test_a_cost_limit_needs_the_price_of_each_draft(thrifty, llm):
    thrifty()
    with pytest.raises(ConfigurationError, match="draft 2: max_cost cannot be enforced"):
        sort(backend={"cascade": {"first": ["haiku", {"model": "unheard-of"}]}}, budget={"max_cost": 1})


def test_cancelling_the_run_cancels_its_drafts_and_cancelling_a_draft_escalates(thrifty, llm):
    thrifty()
    llm.script(says("a"))
    one, other = (runs.start("sorter", "Sort", backend="thrifty") for _ in range(2))
    for run in (one, other):
        loop.advance(run.pk)

    runs.cancel(one)
    runs.cancel(other.drafts[0])
    work_off()

    assert [draft.status for draft in one.drafts] == ["cancelled"] * 2
    assert fresh(other).cascade["reason"] == f"The draft of openai:{MINI} was cancelled."
    assert [turn.body["model"] for turn in llm.turns] == [HAIKU, FULL]


def test_an_edit_of_a_drafts_backend_leaves_a_started_run_alone(thrifty, llm):
    thrifty()
    run = runs.start("sorter", "Sort", backend="thrifty")
    DelegationBackend.objects.filter(name="haiku").update(model="other")
    assert [draft.model for draft in runs.finish(run).drafts] == [MINI, HAIKU]


def test_without_room_for_drafts_the_cascade_is_bypassed(thrifty, llm, settings):
    thrifty()
    settings.AGENTS = {**settings.AGENTS, "MAX_RUNS_PER_TREE": 2}
    llm.script(says("a"))
    assert (sort().cascade["outcome"], len(llm.turns)) == ("bypassed", 1)


def test_two_cascades_cannot_both_take_the_last_room_in_a_tree(thrifty, llm, settings, monkeypatch):
    thrifty()
    settings.AGENTS = {**settings.AGENTS, "MAX_RUNS_PER_TREE": 5}
    both, perform = threading.Barrier(2), StartDrafts.perform
    monkeypatch.setattr(StartDrafts, "perform", lambda self: (both.wait(20), perform(self))[1])
    llm.script(Say(calls=[("sorter", {"task": "Sort"})] * 2), "Done.", model="boss")
    llm.script(says("a"))

    root = runs.run("boss", "Go")

    assert sorted(run.cascade["outcome"] for run in root.children.all()) == ["accepted", "bypassed"]
    assert root.tree.count() == 5


def test_in_a_trial_each_draft_is_given_the_recorded_reads_and_a_recorded_write_escalates(thrifty, llm, shop):
    thrifty()
    llm.script(use("look"), lambda turn: use("pay") if turn.task == "Pay" else says("a"), says("paid"))
    for task in ("Sort", "Pay"):
        runs.run("sorter", task)
    shop.requests.clear()

    call_command("agents_trial", "sorter", "--backend=thrifty")

    tried = Run.objects.filter(trial__isnull=False, cascade__isnull=False)
    assert {run.task: (run.cascade["outcome"], outcomes(run)) for run in tried} == {
        "Sort": ("accepted", [("look", "succeeded")]),
        "Pay": ("escalated", [("look", "succeeded"), ("pay", "succeeded")]),
    }
    assert shop.requests == []


def test_a_branch_drafts_again_only_from_the_task(thrifty, llm, shop):
    thrifty()
    llm.script(use("look"), says("a"))
    run = sort()

    again, later = (runs.finish(runs.branch(run, step)) for step in (1, 2))

    assert [each.cascade["outcome"] for each in (again, later)] == ["accepted", "bypassed"]
    assert (later.output, later.model, len(shop.requests)) == ({"answer": "a"}, FULL, 4)
    with pytest.raises(Conflict, match="A draft cannot be branched"):
        runs.branch(run.drafts[0], 1)


@pytest.mark.parametrize(
    ("cascade", "message"),
    [
        ({}, "first: is required"),
        ({"first": []}, "list from 1 to 3 backends"),
        ({"first": ["haiku"] * 4}, "list from 1 to 3 backends"),
        ({"first": "haiku"}, "first: Input should be a valid list"),
        ({"first": [{}]}, "Each draft names"),
        ({"first": [3]}, "A backend is a provider name"),
        ({"first": ["haku"]}, 'Unknown backend or provider "haku". Did you mean "haiku"'),
        ({"first": ["thrifty"]}, '"thrifty" is itself a cascade'),
        ({"first": ["haiku"], "agree_on": ["anser"]}, 'agree_on names "anser"'),
        ({"first": ["haiku"], "audit": 2}, "audit: Input should be less than or equal to 1"),
        ({"first": ["haiku"], "accept": {"type": "objekt"}}, "accept"),
        ({"first": ["haiku"], "audits": 1}, 'unknown key "audits"'),
        ("haiku", "must be a table"),
    ],
)
def test_a_wrong_cascade_is_refused_before_anything_runs(thrifty, llm, cascade, message):
    thrifty()
    with pytest.raises(ConfigurationError, match=message):
        sort(backend={"cascade": cascade})
    assert not Run.objects.exists()

from decimal import Decimal

from agents_app import runs
from tests.support.wire import use

from .conftest import FULL, HAIKU, MINI, says

# Each request is 100 tokens in and 10 out.
COST = {FULL: Decimal("0.00035"), MINI: Decimal("0.000021"), HAIKU: Decimal("0.00015")}


def test_drafts_that_agree_answer_without_the_full_model(thrifty, llm, shop):
    thrifty("audit = 1")
    llm.script(use("look"), says("a", sure=1), model=MINI)
    llm.script(says("a", sure=0.5), model=HAIKU)
    llm.script(use("look"), says("a"), model=FULL)

    run = runs.run("sorter", "Sort", backend="thrifty")

    assert run.cascade == {"outcome": "accepted", "reason": 'The 2 drafts agree on "answer".'}
    assert (run.output, run.model, run.cost) == ({"answer": "a", "sure": 1}, MINI, 0)
    assert run.total_cost == 2 * COST[MINI] + COST[HAIKU]
    assert (len(llm.turns_of(FULL)), len(shop.requests)) == (2, 1)


def test_a_write_escalates(thrifty, llm, shop):
    thrifty()
    llm.script(use("sorter", task="x"), "Done", model="boss")
    llm.script(use("pay"), says("a"), model=MINI)
    llm.script(says("a"), model=HAIKU)
    llm.script(use("pay"), says("b"), model=FULL)
    [run] = runs.run("boss", "Sort").children.all()
    assert (run.cascade["outcome"], run.output, len(shop.requests)) == ("escalated", {"answer": "b"}, 1)

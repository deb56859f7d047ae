"""The statistics that choose a cascade."""

import random
from decimal import Decimal

import pytest

from agents_app.core.cascade import Cascade
from agents_app.trials.cascades import search
from agents_app.trials.cascades.choosing import Status, choose, split
from agents_app.trials.cascades.paired import Paired
from benchmarks import recommending
from tests.support.data import SHARED, needs_shared

CONTENTS = {place: f"Question {place}" for place in range(600)}
CHOOSING, HELD_OUT = map(sorted, split(CONTENTS))


def option(name, cost, wrong=()):
    correct = CONTENTS.keys() - set(wrong)
    return search.single(search.Record(name=name, drafts={}, costs=[Decimal(cost)], correct=correct, agreeing=set()))


def chosen(*options, margin=0.01):
    return choose(options, option("full", 100), CONTENTS, margin, by_accuracy=True)


def test_the_interval_has_width_even_where_the_options_never_differ():
    assert Paired(100, 0, 0).interval == pytest.approx((-(1.96**2) / (100 + 1.96**2), 1.96**2 / (100 + 1.96**2)))
    assert Paired(5, 0, 5).interval[0] == -1


def test_the_interval_covers_the_true_difference():
    chance, covered = random.Random(0), 0
    for _ in range(500):
        outcomes = chance.choices("bw=", [0.01, 0.03, 0.96], k=150)
        low, high = Paired(150, outcomes.count("b"), outcomes.count("w")).interval
        covered += low <= -0.02 <= high
    assert 0.93 <= covered / 500 <= 0.99


def test_the_split_ignores_order_and_keeps_copies_together():
    texts = [*CONTENTS.values(), *CONTENTS.values()]
    random.Random(0).shuffle(texts)

    choosing, held_out = split(dict(enumerate(texts)))

    assert {texts[place] for place in held_out} == {CONTENTS[place] for place in HELD_OUT}
    assert (len(choosing), len(held_out)) == (800, 400)


def test_the_held_out_cases_can_rule_an_option_out_but_never_in():
    lucky, unlucky = option("lucky", 1, HELD_OUT[:3]), option("unlucky", 2, CHOOSING[:4])

    choice = chosen(lucky, unlucky, option("sound", 30), option("dearer", 40))

    assert (choice.option.name, choice.struck_out, choice.is_proven) == ("sound", 1, False)
    assert chosen(lucky, unlucky).status == Status.TOO_FEW_CASES


def test_a_proof_takes_the_cases_that_it_says():
    choice = chosen(option("same", 10))

    assert (choice.status, choice.is_proven, choice.cases_needed) == (Status.RECOMMENDED, False, 1200)
    assert chosen(option("same", 10), margin=0.02).is_proven


def test_what_saves_next_to_nothing_or_is_clearly_worse_is_not_recommended():
    assert chosen(option("same", 97)).status == Status.NONE_CHEAPER
    assert chosen(option("poor", 1, range(60))).status == Status.NONE_AS_GOOD


def test_every_cascade_accepts_what_the_runtimes_rule_would():
    chance, outputs = random.Random(0), [{"a": 1, "b": 1}, {"a": 1.0, "b": 2}, {"a": True}, {"b": 1}, "text"]
    drafts = {name: {n: chance.choice(outputs) for n in range(200) if chance.random() < 0.9} for name in "pqrs"}
    records = [search.Record(name=x, drafts=drafts[x], costs=[1] * 200, correct=set(), agreeing=set()) for x in drafts]
    rule = Cascade(first=["any"], agree_on=["a"])

    found = list(search.cascades(records, ["a"]))

    assert len(found) == 4 * 3 + 6 * 2 + 4
    for each in found:
        answered = [n for n in range(200) if all(n in drafts[name] for name in each.first)]
        accepted = sum(not rule.objection([(name, drafts[name][n]) for name in each.first]) for n in answered)
        assert (each.accepted, each.cost) == (accepted, 200 * len(each.first) + 200 - accepted)


@needs_shared
def test_on_recorded_answers_the_rule_is_mostly_right_and_seldom_wrong():
    subjects = recommending.subjects(recommending.read(SHARED / "model-answers" / "gsm8k.jsonl"))

    real = recommending.rates(subjects["Three models"], 500, 40)

    assert (real["good"] >= 32, real["bad"] <= 2) == (True, True), real
    assert not recommending.rates(subjects["Useless"], 500, 10)
    whole = recommending.recommend(subjects["Three models"], list(subjects["Three models"]))
    assert whole.name == "gpt-4o-mini-2024-07-18 + gemini-1.5-flash → gpt-4o-2024-08-06"

"""Measures how often a trial recommends well, on recorded answers and on versions of them that are made worse.

    python -m benchmarks.recommending FOLDER/model-answers/gsm8k.jsonl

Each sample of questions goes through the product's own search and choice. What it recommends is then judged on the
questions that the sample left out, or on all of them if it left out none.
"""

import argparse
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from agents_app.trials.cascades import choosing, search

FULL = "gpt-4o-2024-08-06"
PRICES = {
    FULL: ("2.50", "10.00"),
    "gpt-4o-mini-2024-07-18": ("0.15", "0.60"),
    "gemini-1.5-flash": ("0.075", "0.30"),
    "claude-3-haiku-20240307": ("0.25", "1.25"),
}
MARGIN, CHEAP = 0.01, 0.3
SIZES = (100, 200, 300, 400, 500, 660, 800, 1319)
FIRST_LINES = (300, 400, 500, 600, 660, 800)


@dataclass(frozen=True)
class Reply:
    answer: str | None
    is_right: bool
    cost: Decimal


Question = dict[str, Reply]


def read(path: Path) -> dict[str, Question]:
    lines = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return {line["question"]: {model: _reply(line, model) for model in PRICES} for line in lines}


def _reply(line: dict[str, Any], model: str) -> Reply:
    text, (price_in, price_out) = line["replies"][model], map(Decimal, PRICES[model])
    found = re.findall(r'"answer"\s*:\s*("(?:[^"\\]|\\.)*"|[-\d.]+)', text)
    answer = found[-1].strip('"') if found else None
    cost = (line["input_tokens"] * price_in + len(text) // 4 * price_out) / 10**6
    return Reply(answer, _number(answer or "") == _number(line["expected"]), cost)


def _number(text: str) -> float | None:
    found = re.search(r"-?\d+(?:\.\d+)?", text.replace(",", ""))
    return float(found[0]) if found else None


def subjects(recorded: dict[str, Question]) -> dict[str, dict[str, Question]]:
    chance = random.Random(0)
    three = {text: dict(list(replies.items())[:3]) for text, replies in recorded.items()}

    def spoiled(share: float, wrong: Callable[[str], str | None]) -> dict[str, Question]:
        """On this share of the questions, a cheap model gives `wrong(model)`, unless that is None."""
        questions = {text: dict(replies) for text, replies in three.items()}
        for text in chance.sample(list(questions), round(share * len(questions))):
            for model in list(PRICES)[1:3]:
                if answer := wrong(model):
                    questions[text][model] = replace(questions[text][model], answer=answer, is_right=False)
        return questions

    return {
        "Three models": three,
        "Four models": recorded,
        "Harder": spoiled(0.5, lambda model: f"wrong {chance.randrange(3)}" if chance.random() < 0.5 else None),
        "Shared mistakes": spoiled(0.025, lambda model: "wrong"),
        "Useless": spoiled(1, lambda model: f"wrong {chance.randrange(5)}"),
    }


def options_of(questions: Sequence[Question]) -> dict[str, search.Option]:
    records = []
    for model in questions[0]:
        replies = [question[model] for question in questions]
        drafts = {place: each.answer for place, each in enumerate(replies) if each.answer is not None}
        right, costs = {place for place, each in enumerate(replies) if each.is_right}, [each.cost for each in replies]
        records.append(search.Record(name=model, drafts=drafts, costs=costs, correct=right, agreeing=set()))
    return {each.name: each for each in (*map(search.single, records), *search.cascades(records, []))}


def recommend(subject: dict[str, Question], sample: Sequence[str], salt: str = "") -> search.Option | None:
    """`salt` gives the same sample another split."""
    options = options_of([subject[text] for text in sample])
    contents = {place: json.dumps([text + salt, {}]) for place, text in enumerate(sample)}
    choice = choosing.choose(list(options.values()), options[FULL], contents, MARGIN, by_accuracy=True)
    return choice.option if choice.status == choosing.Status.RECOMMENDED else None


def judge(subject: dict[str, Question], sample: Sequence[str], option: search.Option) -> tuple[float, float]:
    """Return its accuracy minus the full model's, and its share of the full model's cost, on the other questions."""
    seen, models = set(sample), (*option.first, option.final, FULL)
    unseen = [text for text in subject if text not in seen] or sample
    options = options_of([{model: subject[text][model] for model in models} for text in unseen])
    chosen, full = options[option.name], options[FULL]
    cost = (chosen.cost_with_audits or 0) / (full.cost or Decimal(1))
    return (len(chosen.correct) - len(full.correct)) / len(unseen), float(cost)


def rates(subject: dict[str, Question], size: int, samples: int) -> Counter[str]:
    chance, outcomes = random.Random(size), Counter[str]()
    for number in range(samples):
        sample = chance.sample(list(subject), size)
        if option := recommend(subject, sample, str(number)):
            difference, cost = judge(subject, sample, option)
            outcomes["bad" if difference < -MARGIN else "good" if cost < CHEAP else "dear"] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=Path)
    parser.add_argument("--samples", type=int, default=200)
    given = parser.parse_args()
    found = subjects(read(given.answers))
    print("Percent of samples: within a point and cheap / within a point but dearer / more than a point worse")
    print("| Cases |", " | ".join(found), "|")
    for size in SIZES:
        counts = [rates(subject, size, given.samples) for subject in found.values()]
        cells = (" / ".join(f"{100 * x[kind] / given.samples:.0f}" for kind in ("good", "dear", "bad")) for x in counts)
        print(f"| {size:,} |", " | ".join(cells), "|", flush=True)
    for name in list(found)[:2]:
        for size in FIRST_LINES:
            sample, said = list(found[name])[:size], "nothing"
            if option := recommend(found[name], sample):
                difference, cost = judge(found[name], sample, option)
                said = f"{option.name}, {difference * 100:+.2f} points at {cost:.2f} of the cost"
            print(f"{name}, first {size}: {said}")


if __name__ == "__main__":
    main()

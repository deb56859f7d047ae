"""Data work as a model writes it. Plain CPython supplies every expected value."""

import contextlib

import pytest

from agents_app.core.sandbox import Limits
from agents_app.core.sandbox.monty.sandbox import MontySandbox
from agents_app.definitions import sandboxes
from tests.code.snippets import in_cpython, in_sandbox, printing, read

DATA = """\
customers = [{"id": n, "name": name} for n, name in [(1, "Ann"), (2, "Bo"), (3, "cy"), (4, "Di")]]
orders = [
    {"id": 1, "customer": 1, "region": "north", "item": "mug", "quantity": 2, "price": 8.5, "day": "2024-01-29"},
    {"id": 2, "customer": 2, "region": "south", "item": "jug", "quantity": 1, "price": 24.99, "day": "2024-02-03"},
    {"id": 3, "customer": 1, "region": "north", "item": "pot", "quantity": 3, "price": 41.0, "day": "2024-02-29"},
    {"id": 4, "customer": 9, "region": "west", "item": "mug", "quantity": 6, "price": 7.95, "day": "2024-02-14"},
    {"id": 5, "customer": 2, "region": "south", "item": "mug", "quantity": 1, "price": 8.5, "day": "2024-03-11"},
    {"id": 6, "customer": 1, "region": "west", "item": "jug", "quantity": 4, "price": 22.1, "day": "2024-12-30"},
]
"""
SNIPPETS = {code.partition("\n")[0].removeprefix("# "): DATA + printing(code) for code in read("everyday.txt")}
ADVICE_ON_MONTY = {
    "Sort with itemgetter": "Use a lambda",
    "Orders by ISO week": 'Use strftime("%G %V %u")',
    "Read CSV text": "csv.reader(text.splitlines())",
    "An enum": "Use constants",
    "Batches from a generator function": "Return a list",
    "Group with pandas": "Keep rows as a list of dicts",
    "Merge and pivot with pandas": "Keep rows as a list of dicts",
    "A trend with numpy": "Use lists, math and statistics",
    "A plot": "Give the figures as text",
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("everyday")):
        outcomes = {name: in_cpython(code) for name, code in SNIPPETS.items()}
    assert len(outcomes) == 25
    assert [name for name, outcome in outcomes.items() if outcome.error or not outcome.printed] == []
    return {name: outcome.printed for name, outcome in outcomes.items()}


def test_the_cpython_sandbox_gives_every_value(expected, bubblewrap):
    outcomes, state = {}, None
    with contextlib.closing(sandboxes.cpython()) as sandbox:
        for name, code in SNIPPETS.items():
            outcomes[name] = in_sandbox(sandbox, code, state)
            state = outcomes[name].state
    assert {name: outcome.error for name, outcome in outcomes.items() if outcome.error} == {}
    assert {name: outcome.printed for name, outcome in outcomes.items()} == expected


def test_monty_gives_the_same_value_or_says_what_to_write(expected):
    outcomes = {name: in_sandbox(MontySandbox(Limits(seconds=30)), code) for name, code in SNIPPETS.items()}
    for name, advice in ADVICE_ON_MONTY.items():
        assert advice in outcomes[name].error, name
    assert {name for name, outcome in outcomes.items() if outcome.error} == set(ADVICE_ON_MONTY)
    assert {name: outcome.printed for name, outcome in outcomes.items()} == expected | dict.fromkeys(
        ADVICE_ON_MONTY, ""
    )

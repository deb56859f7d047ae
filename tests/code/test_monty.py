"""Monty gives CPython's value, or an error that says what to write instead."""

import re
import sys

import pydantic_monty
import pytest

from agents_app import CodeAgent, runs, tool
from agents_app.core.code import names
from agents_app.core.sandbox import Limits
from agents_app.core.sandbox.monty.sandbox import MontySandbox
from agents_app.core.sandbox.protocol import Block
from tests.code.snippets import in_cpython, in_sandbox, printing, read
from tests.support.runs import open_approvals
from tests.support.site import ROOT

IMPORTS = """\
import base64, bisect, csv, functools, hashlib, itertools, json, math, random, re, statistics
from collections import Counter, defaultdict, deque, namedtuple
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
"""


def run(code, state=None):
    return in_sandbox(MontySandbox(Limits(seconds=30)), code, state)


@pytest.fixture(scope="module")
def imported():
    return run(IMPORTS).state


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::SyntaxWarning")
def test_values_errors_and_calls_are_those_of_cpython(imported):
    different = {}
    for code in map(printing, read("same.txt")):
        right, got = in_cpython(IMPORTS + code), run(code, imported)
        error = re.match(r"Error on line \d+: (?:\w+\.)?(\w+)", got.error)
        if (got.printed, got.calls, error[1] if error else got.error) != (right.printed, right.calls, right.error):
            different[code] = (right.printed, right.calls, right.error), (got.printed, got.calls, got.error)
    assert different == {}


def test_what_the_source_gives_away_is_refused_before_any_call(imported):
    for code in read("refused.txt"):
        got = run(f"refund(0)\n{code}", imported)
        assert got.calls == [], code
        assert code.partition("\n")[0].removeprefix("# ") in got.error, code
        assert re.fullmatch(r"Error on line \d+: .*\nNone of this block ran\.", got.error), code


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("date(2024, 1, 1).isocalendar()", "Use strftime"),
        ("timedelta(1) * 1.5", "total_seconds()"),
        ("object()", "new empty list"),
        ("sorted([1, 2], key=pay)", "Call them in a for loop"),
        ("list(itertools.islice((pay(n) for n in [1, 2]), 1))", "Call them in a for loop"),
    ],
)
@pytest.mark.parametrize("handler", ["except", "except Exception as error"])
def test_a_gap_that_shows_while_running_cannot_be_caught(imported, code, advice, handler):
    got = run(f"pay = refund\ntry:\n    {code}\n{handler}:\n    refund('another way')", imported)
    assert got.calls == []
    assert got.error.startswith("Error on line 2: ")
    assert advice in got.error


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("# One.\n\nx = 1; y = 2\nif x: 1 / 0", 4),
        ("rows = [\n    'éééééééé',\n    1 / 0,\n    2,\n]", 3),
        ("any(\n    n\n    for n in [0]\n    if 1 / n\n)", 4),
        ("def f(d):\n    '''A\n    b.'''\n    del d['a']\n\nf({})", 4),
        ("xs = [1]\nfor a, b in xs:\n    pass", 2),
        ("x = 1\n\nprint(f'{1 / 0}')", 3),
        ("x = 1\n\n\nasync def f():\n    async with x:\n        pass", 5),
        ("x = 1\ny = (", 2),
    ],
)
def test_an_error_gives_the_line_that_the_model_wrote(code, line):
    assert run(code).error.startswith(f"Error on line {line}: ")


def test_the_prompt_lists_the_modules_that_import():
    def imports(session, name):
        try:
            session.feed_run(f"import {name}")
        except pydantic_monty.MontyError:
            return False
        return True

    with pydantic_monty.Monty(max_processes=1) as pool, pool.checkout() as session:
        real = [name for name in sorted(sys.stdlib_module_names) if imports(session, name)]
    assert f": {', '.join(real)}." in MontySandbox(Limits(seconds=1)).describe()


def test_a_half_read_generator_lasts_into_the_next_block():
    first = run("paid = (refund(n) for n in [1, 2, 3])\npairs = enumerate('ab')\nnext(paid), next(pairs)")
    second = run("print(next(paid), list(pairs))", first.state)
    assert (first.calls, second.calls, second.printed) == ([1], [2], "2 [(1, 'b')]")


def test_a_generator_that_was_left_half_read_does_not_keep_its_source_in_the_state():
    assert len(run("any(len(row) for row in ['a', 'b' * 2_000_000])").state) < 1_000_000


def test_an_f_string_may_reuse_its_quotes_whatever_python_the_worker_has():
    code = r"""d = {"a": 1}; print(f"{d["a"]:>2} {"\n".join(["b", 'c'])} {{d}}", "it's")  # " """
    assert run(code).printed == " 1 b\nc {d} it's"
    assert "would replace `refund`" in names.refusal(f"{code}\nrefund = 1", ["refund"])


def test_quotes_in_an_f_string_s_format_stay_text():
    code = """import datetime; d = {"a": datetime.date(2024, 1, 2)}; print(f"{d["a"]:%d 'of' {"%B"}} {"ab"[1:]:'>2}")"""
    assert run(code).printed == "02 'of' January 'b"


def test_a_tool_s_error_is_not_taken_for_a_gap():
    assert run("raise ToolError('We cannot suspend it')").error == "Error on line 1: RuntimeError: We cannot suspend it"


def test_a_function_from_an_earlier_block_gets_a_lazy_generator_whatever_its_name():
    first = run("def sum(items):\n    return next(items)")
    assert run("sum(refund(n) for n in [1, 2])", first.state).calls == [1]


def test_names_from_an_earlier_block_are_not_taken_for_modules_or_built_ins():
    first = run("time, input, open = '10:30', 'a', lambda text: 2\ndef any(items):\n    return 'mine'")
    assert run("print(time.split(':'), input, open('ab'), any([]))", first.state).printed == "['10', '30'] a 2 mine"


def test_an_iterator_is_passed_to_a_tool_as_a_list():
    code = "refund(n for n in [1])\nrefund(reversed([2, 3]))\nparallel((refund, n) for n in [4, 5])\n"
    got = run(code + "refund({'pairs': [zip('a', 'b')]})\nrefund([[[[zip()]]]])")
    assert got.calls == [[1], [3, 2], 4, 5, {"pairs": [[["a", "b"]]]}]
    assert "Put list(...) around that" in got.error


@pytest.mark.parametrize("code", ["x = " + "[" * 5000, "x = " + "1 + " * 20_000 + "1", "#" * 200_001, "x = '\0'"])
def test_code_that_cannot_be_checked_does_not_run(code):
    got = run(f"refund(1)\n{code}")
    assert got.calls == []
    assert got.error.endswith("None of this block ran.")


def test_a_state_that_the_release_saved_gets_the_corrections():
    dump = (ROOT / "tests/upgrade/releases/5787af5/sqlite/dump.sql").read_text(encoding="utf-8")
    state = bytes.fromhex(re.search(r"""INTO "agents_app_sandboxstate" VALUES\('\w+',X'(\w+)'""", dump)[1])[32:]
    # As a block of the release could have, take the names that the helpers need.
    with pydantic_monty.Monty(max_processes=1) as pool, pool.checkout() as session:
        session.load_session(state)
        session.feed_run("exec = eval = list = type = iter = len = 0")
        state = session.dump()
    got = run("print(any(refund(o) for o in orders), max(orders, key=str.lower))\nrefund(reversed(orders))", state)
    assert (got.printed.partition("\n")[0], got.calls, got.error) == ("True C", ["B", ["C", "B"]], "")


def test_a_block_that_ran_eagerly_before_the_upgrade_repeats_no_call(llm, transactional_db, monkeypatch):
    made = []
    refund = tool(lambda n: made.append(n) or n, name="refund", requires_approval=True)
    agent = type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder", "tools": [refund]})
    llm.script("<code>any(refund(n) for n in [1, 2, 3])</code>", "<code>final_answer('end')</code>", model="coder")

    def begin_as_released(self, block: Block):
        return self._session.feed_start(block.code)

    with monkeypatch.context() as released:
        released.setattr(MontySandbox, "_begin", begin_as_released)
        paused = runs.run(agent, "Go")
        runs.decide(open_approvals()[0], "approve")
        paused = runs.finish(paused)
    runs.decide(open_approvals()[0], "approve")
    ended = runs.finish(paused)

    assert (made, ended.output) == ([1, 2], "end")
    assert "went another way" in runs.memory(ended).actions[0].observation

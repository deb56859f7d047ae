"""Script tools get Monty's corrections, and a script that worked without them still works."""

import pytest

from agents_app.core.errors import ToolError
from agents_app.core.sandbox import Limits, python


def run(code):
    calls = []
    prelude = "def post(n):\n    return _host(n)"
    result = python.run(
        code, prelude=prelude, inputs={}, host=lambda n: calls.append(n) or n, limits=Limits(seconds=30)
    )
    return result, calls


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("any(post(n) for n in [1, 2, 3])", True),
        ("any(map(post, [1, 2, 3]))", True),
        ("next(n for n in [1, 2, 3] if post(n))", 1),
        ("1 in (post(n) for n in [1, 2, 3])", True),
        ("for i, sent in enumerate(post(n) for n in [1, 2, 3]):\n    break\nsent", 1),
        ("sent = (post(n) for n in [1, 2, 3])\nany(sent)", True),
        ("row = {'a': post(1), 'b': 2, 'c': 3}\ndel row['c']\nmax(row, key=row.get)", "b"),
    ],
)
def test_a_script_makes_only_the_calls_that_cpython_would(code, result):
    assert run(code) == (result, [1])


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("len(n for n in [1, 2]), reversed([1, 2])[0], zip('a', 'b')", (2, 2, [("a", "b")])),
        ("sent = (post(n) for n in [1, 2])\nsum(sent), any(sent), sent", (3, True, [1, 2])),
        ("ids = (n for n in [1, 2])\n[n for _ in 'ab' for n in ids]", [1, 2, 1, 2]),
        ("import statistics\nstatistics.pstdev(post(n) for n in [1, 3])", 1.0),
        ("row = {'a': 1}\nfor key in (key for key in row):\n    row.pop(key)\nrow", {}),
        ("any((last := n) for n in [0, 2]), last", (True, 2)),
        ("import re\nlen(re.finditer('a', 'aa'))", 2),
        ("class A:\n    def __len__(self):\n        return 0\neval('1 + 1')", 2),
        ("try:\n    import pandas\nexcept Exception:\n    found = False\nfound", False),
        ("def any(items):\n    return items[1]\nany(n for n in [1, 2])", 2),
    ],
)
def test_a_script_that_relies_on_monty_s_ways_still_works(code, result):
    assert run(code)[0] == result


def test_an_error_gives_the_script_s_own_line_and_advice():
    with pytest.raises(ToolError, match=r"at line 4: .* Use format\(\*\*values\)"):
        run("# Greets.\n\nfor name in zip('a'):\n    '{a}'.format_map({})")

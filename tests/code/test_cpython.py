"""What code does in the CPython sandbox: its output, errors, variables, files and replay."""

import pytest

from agents_app.core.sandbox.protocol import UnreadableState
from agents_app.core.sandbox.report import CRASHED, UNDONE


def test_no_way_of_printing_or_leaving_breaks_the_conversation_with_the_worker(driver):
    box = driver()
    report = box.run(
        "import os, sys, warnings\nprint('é', end=' ')\nsys.stdout.buffer.write(b'b\\xff\\0 ')\nos.write(1, b'c ')\n"
        "print('d', file=sys.stderr)\necho(1)\nwarnings.warn('careful')\nkept = 1\ninputs['task']"
    )
    assert report.startswith("Output:\né b� c d\n")
    assert report.endswith("UserWarning: careful\nLast value: 'Go'")
    assert box.run("input()") == "Error on line 1: EOFError: EOF when reading a line"
    assert box.run("sys.stdout.close()\nos.close(1)\nos.close(2)\nkept = 2\nsys.exit()\nkept = 3") == ""
    assert box.run("print(kept)\nsys.exit('bad')") == "Output:\n2\nError on line 2: SystemExit: bad"
    assert box.run("kept = 4\nprint('last')\nos._exit(0)") == f"Output:\nlast\n{CRASHED} {UNDONE}"
    assert box.run("import signal\nsignal.raise_signal(signal.SIGSEGV)") == f"{CRASHED} {UNDONE}"
    assert box.run("kept") == "Last value: 2"
    assert "[Cut: 300001 characters were printed." in box.run("print('x' * 300_000)")
    assert "[Cut from 300002 characters." in box.run("'x' * 300_000")


def test_errors_name_the_line_of_this_block_and_what_can_be_imported(driver):
    box = driver()
    assert box.run("def f():\n    return 1 / 0\nf()") == "Error on line 2: ZeroDivisionError: division by zero"
    assert box.run("\n\n\nf()") == "Error on line 4: ZeroDivisionError: division by zero"
    assert box.run("echo(1)\nx = (").startswith("Error on line 2: SyntaxError: ")
    assert box.run("echo(1)\n(yield)").startswith("Error on line 2: SyntaxError: ")
    assert box.asked == []
    error, advice = box.run("import no_such_library").splitlines()
    assert error == "Error on line 1: ModuleNotFoundError: No module named 'no_such_library'"
    assert advice.startswith("You can import the standard library, and pandas, numpy, matplotlib, ")
    assert advice in box.sandbox.describe()
    assert len(box.sandbox.describe()) < 1500


DEFINITIONS = """
import collections, dataclasses, decimal, enum, functools, math, random, xml.dom.minidom
from datetime import datetime
from os import environ
from random import random as draw
rate, rows, now = 2, [1], datetime.now
same = rows
scaled = lambda x: x * rate
def bump():
    global rate
    rate += 1
def counter():
    count = 0
    def add():
        nonlocal count
        count += 1
    return add, lambda: count
add, read = counter()
@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
@dataclasses.dataclass
class Point:
    x: float
    def __hash__(self):
        return math.floor(self.x)
    @functools.cached_property
    def double(self):
        return self.x * 2
class Child(Point):
    def __init__(self):
        super().__init__(1.5)
class Size(enum.Enum):
    BIG = (2, 3)
    def __init__(self, width, height):
        self.area = width * height
class Late(Exception):
    def __init__(self, order, days):
        super().__init__(f"{order} by {days}")
points, size, late, result = {Child()}, Size.BIG, Late(1, 2), ToolResult([{"a": 1}])
groups, call = collections.defaultdict(lambda: [rate]), echo
decimal.getcontext().prec = 3
random.seed(1)
"""
USES = """
same.append(2); bump(); add()
[point] = points
import os
echo([rows, scaled(2), read(), fib(30), isinstance(point, Point), point.double, size is Size.BIG, size.area, str(late)])
echo([isinstance(result, ToolResult), result.pluck("a"), groups[0], call("x"), xml.dom.minidom.__name__])
echo([decimal.Decimal(1) / 3, draw() == random.Random(1).random(), environ is os.environ, now().year])
"""


@pytest.mark.parametrize("is_warm", [True, False])
def test_variables_last_alike_in_a_warm_process_and_in_a_new_one(driver, is_warm):
    box = driver()
    assert box.run(DEFINITIONS) == ""
    if not is_warm:
        box.sandbox.close()
    assert box.run(USES).startswith("Last value")
    assert box.asked == [
        [[1, 2], 6, 1, 832040, True, 3.0, True, 6, "1 by 2"],
        "x",
        [True, [1], [3], "x", "xml.dom.minidom"],
        ["0.333", True, True, 2024],
    ]
    assert box.reads == ["state"] * (1 if is_warm else 2)


def test_a_variable_that_cannot_be_saved_is_named_and_dropped_at_once_and_the_others_stay(driver):
    box = driver()
    report = box.run(
        "before = 1\nwith open('a.txt', 'w') as f:\n    f.write('a')\nlazy = (n for n in [1])\nheld = [open('a.txt')]\n"
        "huge = bytes(65_000_000)\n"
        "class Odd:\n    def __reduce__(self):\n        return int, ('x',)\nodd = Odd()\nafter = 2"
    )
    assert report == (
        "These variables could not be saved, and are gone: f (a file), lazy (generator), held (list), "
        "huge (too large: all variables together may take 64 MB), odd (Odd)."
    )
    question = "[name for name in globals() if name in 'before f lazy held huge odd after'.split()]"
    assert box.run(question) == "Last value: ['before', 'after']"
    box.sandbox.close()
    assert box.run(question) == "Last value: ['before', 'after']"


def test_a_state_from_another_python_or_a_damaged_one_is_unreadable(driver):
    box = driver()
    box.run("x = 1")
    box.sandbox.close()
    for box.state in (box.state.replace(b"cpython-3", b"cpython-4", 1), box.state[:-3]):  # noqa: B020
        with pytest.raises(UnreadableState):
            box.run("x")


CHANCES = """
import asyncio, glob, os, random, secrets, tempfile, time, uuid
from datetime import date, datetime
time.sleep(1000)
asyncio.run(asyncio.sleep(1000))
echo([datetime.now(), date.today(), time.time(), time.strftime("%F")])
echo([list(names), list(numbers), os.listdir(), glob.glob("*"), os.getcwd()])
echo([random.random(), random.Random().random(), uuid.uuid4(), secrets.token_hex()])
"""


def test_a_block_makes_the_same_calls_in_a_new_process_and_its_secrets_need_the_sites_key(driver, settings):
    box = driver()
    box.run(
        "names, numbers = set('abcdefgh'), set(range(1000))\nnumbers -= set(range(3, 995))\n"
        "for name in 'bca':\n    open(name, 'w').close()"
    )
    state = box.state

    def calls(box, seed):
        box.state = state
        box.run(CHANCES, seed)
        box.sandbox.close()
        return box.asked

    warm = calls(box, "one")
    assert warm[0] == ["2024-02-29T12:30:00", "2024-02-29", 1709209800.0, "2024-02-29"]
    assert calls(box, "one") == warm
    assert set(calls(box, "two")[2][1:]).isdisjoint(warm[2])
    settings.SECRET_KEY = "another"
    assert set(calls(driver(), "one")[2][1:]).isdisjoint(warm[2])


def test_pandas_numpy_and_matplotlib_work_and_replay(driver):
    box = driver()
    box.files["sales.csv"] = b"city,amount,day\nOslo,1.5,2024-01-02\nRome,,2024-01-03\nOslo,2,\n"
    box.run("import numpy as np, pandas as pd\ndf = pd.read_csv('sales.csv', parse_dates=['day'])\nm = np.eye(2).T")
    texts = "[[f'é{n}', None if n == 7 else f'{n}{end}'] for n in range(1000)]"
    box.run(f"columns = {{end: np.array({texts}, object) for end in ['', chr(0)]}}")
    assert box.run(f"[columns[end].tolist() == {texts} for end in columns]") == "Last value: [True, True]"
    state = box.state
    code = """
import matplotlib.pyplot as plt
echo([np.random.rand(), np.random.default_rng().random(), df.sample(frac=1).index])
echo([df, df.groupby("city").amount.sum(), df.groupby("city")[["amount"]].max(), df.amount, m])
echo([np.int64(1), np.float32(0.5), np.bool_(True), np.datetime64("2024-01-02", "ns"), pd.NA, pd.Timestamp.now()])
echo(pd.Timestamp.now("Europe/Oslo").hour)
"""
    box.run(code)
    warm = box.asked
    rows = [["Oslo", 1.5, "2024-01-02T00:00:00"], ["Rome", None, "2024-01-03T00:00:00"], ["Oslo", 2.0, None]]
    assert warm[1:] == [
        [
            [dict(zip(["city", "amount", "day"], row, strict=True)) for row in rows],
            {"Oslo": 3.5, "Rome": 0.0},
            [{"city": "Oslo", "amount": 2.0}, {"city": "Rome", "amount": None}],
            [1.5, None, 2.0],
            [[1.0, 0.0], [0.0, 1.0]],
        ],
        [1, 0.5, True, "2024-01-02T00:00:00", None, "2024-02-29T12:30:00"],
        13,
    ]
    report = box.run("fig, ax = plt.subplots()\nplt.show()\nplt.plot([1])\nplt.savefig('line.png')\nplt.show()")
    assert report == "Output:\n[The figure was saved as figure-1.png.]"
    assert {path: png[:4] for path, png in box.ended.files.items()} == {
        "figure-1.png": b"\x89PNG",
        "line.png": b"\x89PNG",
    }
    box.sandbox.close()
    box.state = state
    box.run(code.replace("import matplotlib.pyplot as plt", ""))
    assert box.asked == warm


def test_arguments_become_json_or_are_refused_before_the_call(driver):
    box = driver()
    box.run(
        "import collections, dataclasses, decimal, itertools\n@dataclasses.dataclass\nclass P:\n    x: set\n"
        "echo([P({10, 9}), decimal.Decimal('1.10'), collections.Counter('aab'), {(1, 2): range(2)}, float('inf')])"
    )
    assert box.asked == [[{"x": [9, 10]}, "1.10", {"a": 2, "b": 1}, {"[1,2]": [0, 1]}, "inf"]]
    for argument in ("object()", "itertools.count()", "'x' * 9_000_000", "10**5000", "{1: 0, '1': 0}", "loop"):
        report = box.run(f"loop = []\nloop.append(loop)\necho({argument})")
        assert report.startswith("Error on line 3: TypeError: The arguments cannot be passed: ")
        assert box.asked == []


def test_a_call_from_a_thread_is_refused_and_threads_end_with_their_block(driver):
    box = driver()
    report = box.run("import concurrent.futures as c\nlist(c.ThreadPoolExecutor().map(echo, [1]))")
    assert "Use parallel() instead." in report
    report = box.run("import threading\nthreading.Thread(target=threading.Event().wait).start()\nx = 1")
    assert report == "Threads that were still running were ended."
    assert box.run("parallel((echo, x), (echo, threading.active_count()))") == "Last value: [1, 1]"


def test_code_cannot_catch_being_stopped_or_having_answered(driver):
    box = driver()
    box.run("x = 1")
    box.start("x = 2\nopen('a', 'w')\nprint('hi')\nwhile True:\n  try: echo(1)\n  except BaseException: pass")
    ended = box.sandbox.stop("Stop.")
    assert (ended.report, ended.state, ended.files) == (f"Output:\nhi\nStop. {UNDONE}", None, {})
    box.run("f = open('b', 'w')\nf.write(str(x))\ntry:\n    final_answer(1)\nfinally:\n    open('c', 'w')")
    assert (box.ended.state, box.ended.files) == (None, {"b": b"1"})


def test_the_folder_follows_the_runs_files_and_only_changes_come_back(driver):
    box = driver()
    box.files = {"a.txt": b"a", "in/10\u202fAM.txt": b"b", "json.py": b"1/0", "csv.py": b"1/0", "lost": None}
    report = box.run("import csv, os\nos.mkdir('out')\nopen('a.txt', 'w').write('z')\nos.remove('csv.py')")
    assert report == "'lost' could not be read, and is not in the working folder."
    assert box.ended.files == {"a.txt": b"z", "csv.py": None}
    del box.files["lost"], box.files["json.py"]
    box.files["new.txt"], box.reads = b"n", []
    assert box.run("os.chdir('in')\nos.listdir('..')") == "Last value: ['a.txt', 'in', 'new.txt', 'out']"
    assert (box.reads, box.ended.files) == (["new.txt"], {})
    box.run("os.rename('new.txt', 'a.txt')")
    assert box.ended.files == {"new.txt": None, "a.txt": b"n"}
    box.sandbox.close()
    assert box.run("os.listdir(), os.listdir('in')") == "Last value: (['a.txt', 'in', 'out'], ['10\\u202fAM.txt'])"


def test_files_that_cannot_be_kept_are_named_and_removed(driver):
    box = driver()
    box.files["a"] = b"old"
    report = box.run(
        "import os\nfrom pathlib import Path\nPath('a').write_bytes(bytes(20_000_001))\nos.symlink('n00', 'link')\n"
        "os.mkfifo('pipe')\nPath('b\\n').touch()\nPath('/tmp/t').touch()\nfor n in range(21): Path(f'n{n:02}').touch()"
    )
    assert report.splitlines() == [
        "Not kept, because a file may take 20 MB: 'a'.",
        "Not kept, because a path may have 255 characters, and no control character or backslash: 'b\\n'.",
        "Not kept, because only ordinary files last, and links do not: 'link', 'pipe'.",
        "Not kept, because a block may write 20 files: 'n20'.",
        "Not kept, because only the working folder lasts: '/tmp/t'.",
    ]
    assert box.run("len(os.listdir()), Path('a').read_text(), os.path.exists('/tmp/t')") == (
        "Last value: (21, 'old', False)"
    )

"""What models are used to writing gives plain CPython's results, from one block to the next and in a new process."""

import io
import zipfile

import pytest

SETUP = """
import collections, dataclasses, importlib, os, sqlite3
from pathlib import Path
@dataclasses.dataclass
class Order:
    lines: list = dataclasses.field(default_factory=list)
class Sheet(collections.defaultdict):
    def __init__(self, title="none"):
        super().__init__()
        self.title = title
sheet = Sheet("sales")
sheet.default_factory, sheet["a"] = list, 1
prices = {"a": 1}
names = prices.keys()
connection = sqlite3.connect("shop.db")
connection.execute("create table t(a)")
connection.execute("insert into t values (1)")
__file__ = os.path.abspath("script.py")
os.mkdir("kit")
Path("kit/count.py").write_text("print('ran')\\nn = 0\\nclass Item: pass\\ndef bump():\\n    global n\\n    n += 1")
Path("helper.py").write_text("rate = 1")
import helper, kit.count
from kit.count import Item, bump
item = Item()
bump()
os.remove("kit/count.py")
"""
USE = """
@dataclasses.dataclass
class Late(Order):
    days: int = 1
prices["b"] = 2
with sqlite3.connect("shop.db", timeout=0) as connection:
    connection.execute("insert into t values (2)")
bump()
Path("helper.py").write_text("rate = 2")
importlib.reload(helper)
echo([Late(), sheet.title, sheet["a"], sheet["b"], names, kit.count.n, isinstance(item, kit.count.Item), helper.rate])
"""


@pytest.mark.parametrize("is_warm", [True, False])
def test_markers_views_databases_and_the_codes_own_modules_last(driver, is_warm):
    box = driver()
    assert box.run(SETUP, "one") == (
        "Output:\nran\nThese variables could not be saved, and are gone: connection (Connection)."
    )
    assert sorted(box.files) == ["helper.py", "shop.db"]
    if not is_warm:
        box.sandbox.close()
    assert box.run(USE, "two").startswith("Last value")
    assert box.asked == [[{"lines": [], "days": 1}, "sales", 1, [], ["a", "b"], 2, True, 2]]


def test_a_file_in_the_folder_never_stands_in_for_a_module_that_a_library_imports(driver):
    box = driver()
    box.files = {"csv.py": b"1/0", "winreg.py": b"1/0", "_winapi.py": b"1/0"}
    assert box.run("import csv, mimetypes\ncsv.QUOTE_ALL") == "Last value: 1"


def test_final_answer_finishes_the_files_of_the_with_statements_around_it(driver):
    box = driver()
    assert "TypeError: 'int' object does not support the context manager" in box.run("with 1: pass")
    box.run(
        "import contextlib, zipfile\nwith contextlib.suppress(KeyError): {}[1]\n"
        "with open('a.zip', 'wb') as f, zipfile.ZipFile(f, 'w') as z:\n    z.writestr('a', 'b')\n    final_answer(1)"
    )
    assert zipfile.ZipFile(io.BytesIO(box.files["a.zip"])).read("a") == b"b"


def test_the_codes_own_module_keeps_its_submodules_and_finishes_its_files_in_a_new_process(driver):
    box = driver()
    box.files["report.py"] = (
        b"import xml.dom.minidom, zipfile\ndef send(answer):\n    with zipfile.ZipFile('a.zip', 'w') as z:\n"
        b"        z.writestr('a', xml.dom.minidom.parseString('<b/>').firstChild.tagName)\n        answer(1)"
    )
    assert box.run("import report") == ""
    box.sandbox.close()
    assert box.run("report.send(final_answer)") == ""
    assert zipfile.ZipFile(io.BytesIO(box.files["a.zip"])).read("a") == b"b"


def test_a_context_manager_can_neither_call_nor_run_for_ever_after_the_answer(driver, monkeypatch):
    box = driver()
    code = "import contextlib\n@contextlib.contextmanager\ndef c():\n    yield\n    {}\nwith c(): final_answer(1)"
    box.run(code.format("echo(2)"))
    assert box.asked == [1]
    monkeypatch.setattr("agents_app.core.sandbox.cpython.sandbox.SAVE_SECONDS", 0.2)
    assert "could not be saved" in box.run(code.format("while True: pass"))


def test_no_labels_or_plots_are_lost_silently(driver):
    box = driver()
    box.run(
        "import pandas as pd\ndf = pd.DataFrame({'a': [5, 5, 7]})\n"
        "echo([df.groupby('a').a.count().to_frame(), df.set_index('a', drop=False)])"
    )
    assert box.asked == [[[{"a_index": 5, "a": 2}, {"a_index": 7, "a": 1}], [{"a": 5}, {"a": 5}, {"a": 7}]]]
    error, note = box.run("import matplotlib.pyplot as plt\nfig, ax = plt.subplots()\nfinal_answer(fig)").splitlines()
    assert "a plot is not data. Save it with savefig" in error
    assert note.startswith("A figure was closed unsaved")
    assert box.run("fig.savefig('a.png')") == ""
    assert list(box.files) == ["a.png"]

"""Each limit of the CPython sandbox stops the block, is named, and leaves the run able to go on."""

import os
import time
import traceback

import pytest

from agents_app import CodeAgent, runs, tool
from agents_app.core.sandbox.cpython.sandbox import CPythonSandbox
from agents_app.core.sandbox.report import UNDONE
from agents_app.models import Run
from agents_app.runtime.state.leases import Lease
from tests.support.cpython import descendants
from tests.support.runs import open_approvals

ONE_PROCESS = "limited to one process"
BEYOND = [
    ("data = bytearray(300_000_000)", "its 200 MB of memory"),
    ("data = {}\nwhile True: data[str(len(data))] = str(len(data)) * 30", "its 200 MB of memory"),
    ("import mmap\nmmap.mmap(-1, 1000)", "its 200 MB of memory"),
    ("open('big', 'wb').write(bytes(3_000_000))", "its 2 MB of disk"),
    ("for n in range(3): open(f'/tmp/{n}', 'wb').write(bytes(1_000_000))", "its 2 MB of disk"),
    ("for n in range(21_000): open(str(n), 'w').close()", "20000 files"),
    ("os.fork()", ONE_PROCESS),
    ("os.system('true')", ONE_PROCESS),
    ("import subprocess, sys\nsubprocess.run([sys.executable, '-V'])", ONE_PROCESS),
    (
        "import threading as t\nt.stack_size(65536)\nfor n in range(100): t.Thread(target=t.Event().wait).start()",
        "too many threads",
    ),
]


def test_limits_on_memory_disk_and_processes(driver):
    box = driver(CODE_MEMORY_MB=200, CODE_DISK_MB=2)
    box.run("import os\nkept = 1")
    for code, limit in BEYOND:
        report = box.run(f"kept = 2\n{code}")
        assert limit in report, code
        assert report.endswith(UNDONE)
    assert box.run("kept, os.listdir()") == "Last value: (1, [])"
    assert "PermissionError" in box.run("os.memfd_create('uncounted')")


@pytest.mark.parametrize("code", ["while True: print('x' * 1000)", "import threading\nthreading.Event().wait()"])
def test_the_time_limit(driver, code):
    box = driver(CODE_SECONDS=0.5)
    assert box.run(code).endswith(f"The code was stopped after 0.5 seconds. Do less in one block. {UNDONE}")


def test_time_adds_up_between_calls_and_the_calls_do_not_count(driver):
    box = driver(CODE_SECONDS=1)
    box.start("echo(1)")
    time.sleep(1.1)
    assert box.sandbox.answer([{"result": 1}]).report == "Last value: 1"
    report = box.run("import threading\nfor n in range(10):\n    threading.Event().wait(0.3)\n    echo(n)")
    assert "stopped after 1 seconds" in report


def test_a_run_goes_on_after_a_limit_and_holds_no_process_while_it_waits(bubblewrap, llm, transactional_db):
    made, before = [], set(descendants(os.getpid()))
    refund = tool(lambda order: made.append(order), name="refund", requires_approval=True)
    blocks = ["orders = {'a', 'b'}", "bytearray(2 * 10**9)", "for order in orders: refund(order)\nfinal_answer(orders)"]
    llm.script(*(f"<code>\n{code}\n</code>" for code in blocks), model="coder")
    attributes = {"name": "coder", "provider": "openai", "model": "coder", "sandbox": "cpython", "tools": [refund]}
    run = runs.run(type("Coder", (CodeAgent,), attributes), "Go")
    while approvals := open_approvals():
        assert set(descendants(os.getpid())) <= before
        runs.decide(approvals[0], "approve")
        run = runs.finish(run)
    assert (run.output, sorted(made)) == (["a", "b"], ["a", "b"])
    assert "its 1024 MB of memory" in llm.turns[2].text
    assert set(descendants(os.getpid())) <= before


def coder():
    return type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "sandbox": "cpython"})


def test_the_lease_is_kept_while_the_sandbox_starts_and_saves(bubblewrap, llm, transactional_db, monkeypatch):
    phases, keep_for = set(), Lease.keep_for

    def note(lease, seconds):
        phases.update(frame.name for frame in traceback.extract_stack())
        keep_for(lease, seconds)

    monkeypatch.setattr(Lease, "keep_for", note)
    slow = (
        "import threading\nclass Slow:\n    def __reduce__(self):\n        return int, (threading.Event().wait(0.2),)"
    )
    llm.script(f"<code>\n{slow}\nx = Slow()\n</code>", "<code>final_answer(x)</code>")
    assert runs.run(coder(), "Go").output == 0
    assert {"_prepare", "_save"} <= phases


def test_cancelling_ends_a_running_block_and_its_process(bubblewrap, llm, transactional_db, settings, monkeypatch):
    settings.AGENTS = {**getattr(settings, "AGENTS", {}), "CODE_SECONDS": 3600}
    before, run_code = set(descendants(os.getpid())), CPythonSandbox._run
    monkeypatch.setattr(CPythonSandbox, "_run", lambda *given: (runs.cancel(Run.objects.get()), run_code(*given))[1])
    llm.script("<code>\nimport threading\nthreading.Event().wait()\n</code>")
    assert runs.run(coder(), "Go").status == "cancelled"
    assert set(descendants(os.getpid())) <= before

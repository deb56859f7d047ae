"""What the CPython sandbox keeps from the code, and what happens where it cannot."""

import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import pytest
from django.db import connection

from agents_app import CodeAgent, checks, runs
from agents_app.core.errors import ConfigurationError
from agents_app.core.sandbox.cpython import description
from agents_app.core.sandbox.report import CRASHED
from agents_app.models import AgentDefinition
from tests.support.cpython import descendants, process_state
from tests.support.site import ROOT


@pytest.fixture(autouse=True)
def _unchecked():
    description.installation.cache_clear()


def program(path, source):
    path.write_text(f"#!{sys.executable} -S\n{source}")
    path.chmod(0o755)
    return str(path)


def test_code_reaches_no_file_variable_or_server_of_the_host(driver, tmp_path, monkeypatch, loopback):
    (marker := tmp_path / "marker").write_text("private")
    monkeypatch.setenv("MARKER", "private")
    server, box = loopback(lambda seen: "private"), driver()
    assert "FileNotFoundError" in box.run(f"open({str(marker)!r}).read()")
    assert "FileNotFoundError" in box.run(f"open({str(marker)!r}, 'w').write('changed')")
    assert box.run(f"import os\nos.path.exists({__file__!r}), 'private' in str(os.environ)") == (
        "Last value: (False, False)"
    )
    assert "Network is unreachable" in box.run(f"import urllib.request\nurllib.request.urlopen({server.url!r})")
    assert (marker.read_text(), server.requests) == ("private", [])


@pytest.mark.parametrize("base", ["", "shop"])
def test_a_site_installed_among_the_libraries_is_hidden_and_they_are_read_only(
    driver, tmp_path, settings, monkeypatch, base
):
    venv.create(environment := tmp_path / "project" / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    private = ["shop/__init__.py", "shop/settings.py", "uploads/a.txt", "db.sqlite3", "../../../../notes.txt"]
    for name in (*private, "library.py"):
        (packages / name).parent.mkdir(exist_ok=True)
        (packages / name).write_text("value = 1")
    monkeypatch.setitem(sys.modules, "shop", type("Package", (), {"__path__": [str(packages / "shop")]}))
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "shop.settings")
    monkeypatch.setitem(settings.DATABASES, "shop", {"ENGINE": "sqlite3", "NAME": packages / "db.sqlite3"})
    settings.BASE_DIR, settings.MEDIA_ROOT = packages / base, str(packages / "uploads")
    box = driver(SANDBOX_PYTHON=environment / "bin" / "python")
    monkeypatch.undo()
    assert "You can import the standard library, and library." in box.sandbox.describe()
    assert box.run("import library, os\nlibrary.value") == "Last value: 1"
    (packages / "db.sqlite3-wal").write_text("made while the sandbox runs")
    paths = [os.path.normpath(packages / name) for name in (*private, "db.sqlite3-wal")]
    assert box.run(f"[path for path in {paths} if os.path.exists(path)]") == "Last value: []"
    for name in ("library.py", "new.py", "../new.txt"):
        assert "Read-only file system" in box.run(f"open({str(packages / name)!r}, 'w')")


def test_code_is_paused_during_a_call_and_dies_with_its_worker(bubblewrap):
    source = (
        "import django; django.setup(); from tests.support.cpython import Driver; box = Driver()\n"
        "box.start('echo(1)\\nwhile True: pass'); print(flush=True); input(); box.sandbox.answer([{'result': 1}])"
    )
    pipe = subprocess.PIPE
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", source], env=env, stdin=pipe, stdout=pipe) as worker:
        try:
            worker.stdout.readline()
            *_, python = processes = descendants(worker.pid)
            wait_for(lambda: process_state(python) == "T")
            os.write(worker.stdin.fileno(), b"\n")
            wait_for(lambda: process_state(python) == "R")
        finally:
            worker.send_signal(signal.SIGKILL)
    wait_for(lambda: {process_state(pid) for pid in processes} == {"Z"})


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_another_launcher_gets_the_interpreters_command_and_no_secret(driver, tmp_path, monkeypatch):
    launcher = program(
        tmp_path / "my launcher",
        f"import os, sys, tempfile\nopen({str(tmp_path / 'seen')!r}, 'w').write(str([sys.argv[1:3], os.environ]))\n"
        f"os.chdir(tempfile.mkdtemp(dir={str(tmp_path)!r}))\nos.execve(sys.argv[2], sys.argv[2:], {{}})",
    )
    monkeypatch.setenv("MARKER", "private")
    monkeypatch.setenv("AGENTS_SANDBOX_COMMAND", f"{shlex.quote(launcher)} --flag")
    box = driver()
    assert box.run("import sys\nopen('a', 'w').write(echo('x'))\nsys.flags.hash_randomization") == "Last value: 0"
    assert box.files == {"a": b"x"}
    seen = (tmp_path / "seen").read_text()
    assert str(["--flag", sys.executable]) in seen
    assert "private" not in seen


def frame(message):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    return len(data).to_bytes(8, "big") + data


RAN = frame({"kind": "ran", "value": None, "value_length": 0, "error": "", "is_import_error": False, "limit": ""})


def saved(*paths):
    fields = {"kind": "saved", "written": paths, "deleted": [], "held": [], "notes": [], "has_threads": False}
    return RAN + frame(fields) + frame(b"state") + frame(b"content") * len(paths)


@pytest.mark.parametrize(
    ("said", "told"),
    [
        pytest.param(saved("a"), "", id="sound"),
        pytest.param(frame(b"{not json"), CRASHED, id="not JSON"),
        pytest.param(frame(b"[" * 5000), CRASHED, id="too deep"),
        pytest.param(frame({"kind": "calls", "calls": [[1, 2]]}), CRASHED, id="wrong shape"),
        pytest.param(b"\xff" * 8, CRASHED, id="too long"),
        pytest.param(frame(b"half")[:-2], "stopped after 1 seconds", id="cut short"),
        pytest.param(saved("../a"), CRASHED, id="outside"),
        pytest.param(saved("/a"), CRASHED, id="absolute"),
        pytest.param(saved(*map(str, range(21))), CRASHED, id="too many"),
    ],
)
def test_the_worker_believes_only_sound_messages(driver, tmp_path, said, told):
    start = frame({"kind": "ready", "version": "3", "libraries": []}) + frame({"kind": "prepared", "notes": []})
    source = f"import os\nos.close(2)\nos.write(1, {start + said!r})\nwhile os.read(0, 65536): pass"
    box = driver(SANDBOX_COMMAND=[program(tmp_path / "fake", source)], CODE_SECONDS=1)
    assert told in box.run("1")
    assert (box.state, box.files) == ((None, {}) if told else (b"state", {"a": b"content"}))


def coder():
    return type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "m", "sandbox": "cpython"})


def test_without_bubblewrap_a_run_fails_before_any_request_and_a_check_says_why(
    llm, transactional_db, monkeypatch, tmp_path
):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert checks.check_sandbox(databases=["default"]) == []
    run = runs.run(coder(), "Go")
    assert (run.status, run.error_code, llm.turns) == ("failed", "sandbox_unavailable", [])
    [warning] = checks.check_sandbox()
    assert (warning.id, warning.msg) == ("agents_app.W009", run.error_message)
    assert "bubblewrap is not installed" in warning.msg


@pytest.mark.parametrize("name", ["SANDBOX_PYTHON", "SANDBOX_COMMAND"])
def test_a_setting_of_the_sandbox_is_checked_before_any_agent_uses_it(bubblewrap, settings, tmp_path, name):
    settings.AGENTS = {name: str(tmp_path / "missing")}
    [warning] = checks.check_sandbox()
    assert str(tmp_path / "missing") in warning.msg


def test_the_check_covers_rows_and_survives_a_missing_table(db, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    AgentDefinition.objects.create(name="analyst", kind="code", sandbox="cpython")
    assert checks.check_sandbox() == []
    assert "analyst" in checks.check_sandbox(databases=["default"])[0].hint

    def before_migrating(execute, sql, *rest):
        return execute(sql.replace(AgentDefinition._meta.db_table, "missing"), *rest)

    with connection.execute_wrapper(before_migrating):
        assert checks.check_sandbox(databases=["default"]) == []


def test_each_reason_for_not_running_is_named(driver, tmp_path, monkeypatch):
    def reason(**values):
        box = driver(**values)
        assert "There is no network." in box.sandbox.describe()
        with pytest.raises(ConfigurationError) as caught:
            box.run("1")
        assert caught.value.code == "sandbox_unavailable"
        return caught.value.message

    assert "which is not a program" in reason(SANDBOX_PYTHON=str(tmp_path / "python"))
    assert "did not run as Python 3" in reason(SANDBOX_PYTHON=program(tmp_path / "other", "print('hello')"))
    assert "launcher could not be started" in reason(SANDBOX_COMMAND=[str(tmp_path / "launcher")])
    assert "an empty, writable folder" in reason(SANDBOX_COMMAND=["env", "-C", str(tmp_path)])
    program(tmp_path / "bwrap", "import sys\nsys.exit('bwrap: setting up uid map: Permission denied')")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "was refused the user namespaces" in reason()

"""Runs JavaScript in QuickJS.

Each script gets its own process, because QuickJS's time limit counts all threads of a process.
"""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import ConfigurationError, ToolError, shorten
from ..jsonvalues import JSONObject
from . import Abort, Host, Limits

MISSING = 'JavaScript tools need QuickJS. Install this package with its "js" extra.'
_CHILD = Path(__file__).with_name("quickjs_child.py")


def is_installed() -> bool:
    return find_spec("quickjs") is not None


def check(code: str) -> None:
    try:
        run(code, prelude="", inputs={}, host=lambda: None, limits=Limits(seconds=10), only_compile=True)
    except ToolError as error:
        raise ConfigurationError(f"the JavaScript does not compile. {error}") from None


def run(code: str, *, prelude: str, inputs: JSONObject, host: Host, limits: Limits, only_compile: bool = False) -> Any:
    """Run the code as the body of an async function, and return its result. In it, `host` is named `_host`."""
    spec = find_spec("quickjs")
    if spec is None:
        raise ConfigurationError(MISSING)
    job = {"code": code, "prelude": prelude, "inputs": inputs, "only_compile": only_compile, **vars(limits)}
    # -I, -S and an empty environment make the child start quickly, and keep secrets out of it.
    command = [sys.executable, "-I", "-S", str(_CHILD), str(Path(spec.origin or "").parents[1])]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with suppress(BrokenPipeError), subprocess.Popen(command, env={}, text=True, **pipes) as child:
        timer = threading.Timer(limits.seconds, child.kill)
        timer.start()
        try:
            return _converse(child, job, host)
        except Abort as abort:
            raise abort.error from None
        except EOFError:
            if not timer.finished.wait(0.1):
                raise ToolError("The script crashed its sandbox.") from None
        finally:
            timer.cancel()
            child.kill()
    raise ToolError(f"The script was stopped after {limits.seconds:.3g} seconds.", code="timeout")


def _converse(child: Any, message: JSONObject, host: Host) -> Any:
    while True:
        print(json.dumps(message), file=child.stdin, flush=True)
        if not (line := child.stdout.readline()).endswith("\n"):
            raise EOFError
        match json.loads(line):
            case {"call": list(arguments)}:
                try:
                    message = {"value": host(*arguments)}
                except ToolError as error:
                    message = {"error": error.message}
            case {"error": problem}:
                raise ToolError(f"The script failed: {shorten(str(problem), 2000)}")
            case outcome:
                return outcome.get("value")

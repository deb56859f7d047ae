"""Asks `SANDBOX_PYTHON` where it is installed, so that those folders can be shown to the sandbox."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...errors import ConfigurationError, shorten

_QUESTION = (
    "import json, sys; "
    "print(json.dumps([sys.executable, sys.base_prefix, sys.base_exec_prefix, sys.prefix, sys.exec_prefix]))"
)


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    prefixes: tuple[Path, ...]
    """The installation's first, and then any virtual environment's."""


def unavailable(reason: str) -> ConfigurationError:
    return ConfigurationError(f"The CPython sandbox cannot run here. {reason.strip()}", code="sandbox_unavailable")


@cache
def locate(python: str) -> Interpreter:
    program = shutil.which(python)
    if program is None:
        raise unavailable(f'SANDBOX_PYTHON is "{python}", which is not a program. Give the path of an interpreter.')
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    said = ""
    try:
        command = [os.path.abspath(program), "-I", "-c", _QUESTION]
        answer = subprocess.run(command, env=env, input="", capture_output=True, errors="replace", timeout=30)
        said = shorten(" ".join(answer.stderr.split()))
        executable, *prefixes = map(Path, json.loads(answer.stdout.splitlines()[-1]))
    except (OSError, ValueError, TypeError, IndexError, subprocess.TimeoutExpired):
        raise unavailable(f'SANDBOX_PYTHON is "{python}", which did not run as Python 3. {said}') from None
    return Interpreter(executable, tuple(dict.fromkeys(prefixes)))


def own_python() -> str:
    """Return the worker's interpreter. Under a server that embeds Python, `sys.executable` is the server."""
    if Path(sys.executable or "").name.lower().startswith("python"):
        return sys.executable
    return str(Path(sys.exec_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}"))

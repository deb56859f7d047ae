"""Runs a file's reader in its own process. A small file can make a parser loop, fill the memory or crash."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject

CPU_SECONDS = 20
MEMORY_BYTES = 1_500_000_000
_CHILD = Path(__file__).with_name("readers") / "child.py"
_NEEDED_TO_START = ("LD_LIBRARY_PATH", "SYSTEMROOT")
_AT_ONCE = threading.BoundedSemaphore(4)


def read(reader: str, content: bytes, **limits: int) -> JSONObject:
    """Return what the module of this name in `readers` makes of the content. A "problem" says why it made nothing."""
    path = list(map(str, sys.path))
    job = {"reader": reader, "limits": limits, "path": path, "seconds": CPU_SECONDS, "memory": MEMORY_BYTES}
    # -I, -S and a bare environment make the child start quickly, and keep secrets out of it.
    env = {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ}
    command = [_python(), "-I", "-S", str(_CHILD), json.dumps(job)]
    too_much = {"problem": f"Reading it takes over {CPU_SECONDS} seconds or {MEMORY_BYTES / 10**9:g} GB, or crashes."}
    try:
        with _AT_ONCE:
            child = subprocess.run(command, input=content, env=env, capture_output=True, timeout=CPU_SECONDS * 3)
    except subprocess.TimeoutExpired:
        return too_much
    except FileNotFoundError as error:
        raise ConfigurationError(f"Files are read by running Python, but {command[0]} does not exist.") from error
    if not child.stdout:
        raise ConfigurationError(f"Files are read by running Python, but {command[0]} did not run as Python.")
    if child.returncode:
        return too_much
    outcome: JSONObject = json.loads(child.stdout)
    if "missing" in outcome:
        raise ConfigurationError(f"A library for reading files is not installed: {outcome['missing']}.")
    return outcome


def _python() -> str:
    """Return the interpreter. Under a server that embeds Python, such as uWSGI, `sys.executable` is the server."""
    if Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        return sys.executable
    return str(Path(sys.exec_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}"))

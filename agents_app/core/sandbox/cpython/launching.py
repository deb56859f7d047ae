"""Starts the sandbox's process, under bubblewrap or the site's own launcher."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ...errors import ConfigurationError, shorten
from .. import Limits
from . import bubblewrap, messages
from .interpreter import unavailable
from .process import Broken, Process

START_SECONDS = 30
_HERE = Path(__file__).parent
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "TZ": "UTC",
    "HOME": "/tmp",
    "MPLBACKEND": "agg",
    "MPLCONFIGDIR": "/tmp/.cache/matplotlib",
    # Makes scikit-learn's `n_jobs` do without processes.
    "JOBLIB_MULTIPROCESSING": "0",
    # The memory limit counts address space, of which each thread and each allocator's arena reserves a great deal.
    "MALLOC_ARENA_MAX": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"), "1"),
}
# The hash seed can be set only in the environment, which a launcher need not pass on. So Python starts itself again.
_RESTART = (
    "import os, sys; "
    f"os.execve(sys.executable, [sys.executable, '-s', '-c', sys.argv[1]], dict(os.environ, **{_ENVIRONMENT!r}))"
)


@dataclass(frozen=True, kw_only=True)
class Launcher:
    python: str
    command: tuple[str, ...] = ()
    """What precedes the interpreter on the command line. Without it, bubblewrap is used."""
    hidden: tuple[Path, ...] = ()
    """The site's own files and folders."""
    limits: Limits

    def start(
        self, *, lists_libraries: bool = False, on_wait: Callable[[], None] = lambda: None
    ) -> tuple[Process, messages.Ready]:
        """Raise ConfigurationError if the process does not come up."""
        arguments = ["-I", "-S", "-c", _RESTART, (_HERE / "loader.txt").read_text(encoding="utf-8")]
        try:
            if self.command:
                path = os.environ.get("PATH", os.defpath)
                process = Process([*self.command, self.python, *arguments], {"PATH": path})
            else:
                process = bubblewrap.Confined(self.python, arguments, self.hidden, self.limits.disk_bytes)
        except ConfigurationError:  # A ValueError too, but it already says what is wrong.
            raise
        except (OSError, ValueError) as error:
            raise unavailable(f"Its launcher could not be started: {error}.") from None
        output: list[str] = []
        process.on_wait = on_wait
        process.on_output = lambda text: output.append(text[-2000:]) if len(output) < 100 else None
        try:
            process.allow(START_SECONDS)
            process.send_part(_sources())
            process.send(
                {
                    "memory_bytes": self.limits.memory_bytes,
                    "disk_bytes": self.limits.disk_bytes,
                    "scratch": None if self.command else "/tmp",
                    "needs_filter": not self.command,
                    "lists_libraries": lists_libraries,
                }
            )
            ready = process.receive(messages.Ready)
            process.started()
            return process, ready
        except BaseException as error:
            process.close()
            if not isinstance(error, Broken):
                raise
            raise unavailable(self._why("".join(output), error)) from None

    def _why(self, output: str, error: Broken) -> str:
        said = shorten(" ".join(output.strip().splitlines()[-3:]), 600)
        if error.limit == "time":
            said = f"It gave no answer within {START_SECONDS} seconds. {said}"
        if self.command:
            return f"SANDBOX_COMMAND did not start {self.python} (SANDBOX_PYTHON). {said}"
        return bubblewrap.explain(said, self.python)


@cache
def _sources() -> bytes:
    """Return the child's modules and cloudpickle's, so that the interpreter needs nothing installed."""
    spec = find_spec("cloudpickle")
    if spec is None or spec.origin is None:
        raise unavailable("cloudpickle is not installed in the worker's environment.")
    folders = {"_sandbox": _HERE / "child", "cloudpickle": Path(spec.origin).parent}
    sources = {
        f"{package}.{path.stem}".removesuffix(".__init__"): path.read_text(encoding="utf-8")
        for package, folder in folders.items()
        for path in folder.glob("*.py")
    }
    return json.dumps(sources).encode()

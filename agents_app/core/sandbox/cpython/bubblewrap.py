"""The default launcher. It gives the process namespaces of its own, and lets the worker pause and watch it."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from . import mounts
from .interpreter import locate, unavailable
from .process import Broken, Process

MAX_THREADS = 64
MAX_ENTRIES = 20_000
"""Files and folders in each writable folder. An empty file takes the kernel's memory, but none of the folder's size."""
_FOLDER = "/run/work"
_WRITABLE = ("/tmp", _FOLDER)


class Confined(Process):
    def __init__(self, python: str, arguments: list[str], hidden: Iterable[Path], disk_bytes: int) -> None:
        command = _command(python, hidden, disk_bytes)
        reading, writing = os.pipe()
        self._info = os.fdopen(reading, "rb", buffering=0)
        try:
            super().__init__([command[0], "--info-fd", str(writing), *command[1:], *arguments], {}, (writing,))
        except BaseException:
            self._info.close()
            raise
        finally:
            os.close(writing)
        self._group: int | None = None
        """The sandbox's first process, which leads its process group. Python is its only child."""

    def started(self) -> None:
        self._group = int(json.loads(self._info.read())["child-pid"])

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def allow(self, seconds: float) -> None:
        super().allow(seconds)
        self._signal(signal.SIGCONT)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._info.close()
        super().close()

    def watch(self) -> None:
        """Enforce the limits that the kernel has no setting for, or none that binds root."""
        if self._group is None:
            return
        with suppress(OSError):
            for folder in _WRITABLE:
                usage = os.statvfs(f"/proc/{self._group}/root{folder}")
                if usage.f_files - usage.f_ffree > MAX_ENTRIES:
                    raise Broken("entries")
        with suppress(OSError):
            if os.stat(self._threads).st_nlink - 2 > MAX_THREADS:
                raise Broken("threads")

    @cached_property
    def _threads(self) -> str:
        python = Path(f"/proc/{self._group}/task/{self._group}/children").read_text(encoding="ascii").strip()
        return f"/proc/{python}/task"

    def _signal(self, number: int) -> None:
        if self._group is not None and self.is_alive:
            with suppress(ProcessLookupError):
                os.killpg(self._group, number)


def _command(python: str, hidden: Iterable[Path], disk_bytes: int) -> list[str]:
    if sys.platform != "linux":
        raise unavailable("bubblewrap needs Linux. Name another launcher, such as Docker, in SANDBOX_COMMAND.")
    program = shutil.which("bwrap")
    if program is None:
        raise unavailable(
            "bubblewrap is not installed. Install it (apt-get install bubblewrap), "
            "or name another launcher in SANDBOX_COMMAND."
        )
    interpreter = locate(python)
    command = [program, "--unshare-all", "--die-with-parent", "--new-session", "--clearenv", "--cap-drop", "ALL"]
    command += ["--hostname", "sandbox"]
    for folder in _WRITABLE:
        command += ["--size", str(disk_bytes), "--tmpfs", folder]
    for device in ("/dev/null", "/dev/urandom"):
        command += ["--dev-bind", device, device]
    command += ["--symlink", "/tmp", "/dev/shm", *mounts.arguments(interpreter, hidden)]
    # There is no /proc, from which the dynamic linker would learn where Python's own libraries are.
    command += ["--setenv", "LD_ORIGIN_PATH", str(interpreter.executable.resolve().parent)]
    command += ["--setenv", "LD_LIBRARY_PATH", str(interpreter.prefixes[0] / "lib")]
    return [*command, "--remount-ro", "/", "--chdir", _FOLDER, "--", str(interpreter.executable)]


def explain(said: str, python: str) -> str:
    """Say why the sandbox did not start, given its last output."""
    if "Unknown option" in said:
        return f"This bubblewrap is too old. Install a newer one. {said}"
    is_refusal = any(word in said for word in ("namespace", "uid map", "Operation not permitted", "Permission denied"))
    if said.startswith("bwrap:") and is_refusal:
        return (
            "bubblewrap was refused the user namespaces or the mounts that it needs. Allow them in the kernel, in "
            f"AppArmor or for the container, or name another launcher in SANDBOX_COMMAND. {said}"
        )
    return f"{python} (SANDBOX_PYTHON) did not start under bubblewrap. {said}"

"""Running untrusted code in another process, without the host's files, network or modules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Host = Callable[..., Any]
"""The one function that sandboxed code can call. The code can catch a ToolError from it, but not an Abort."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    seconds: float
    """The total time, including time spent in host calls."""
    memory_bytes: int = 128_000_000
    disk_bytes: int = 0
    """The size of each writable folder, in a sandbox that has any."""


class Abort(Exception):
    """Raised by the host function to stop the code at once. The caller of the sandbox then gets `error`."""

    def __init__(self, error: Exception) -> None:
        self.error = error

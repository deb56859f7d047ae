"""Running untrusted code in another process, with no files, network or host imports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Host = Callable[..., Any]
"""The one function that the code can call. A ToolError from it can be caught there, and an Abort cannot."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    seconds: float
    """In all, the time in host calls included."""
    memory_bytes: int = 128_000_000


class Abort(Exception):
    """Raised by the host to end the code at once. Its `error` is raised in its place."""

    def __init__(self, error: Exception) -> None:
        self.error = error

"""What the engine asks of the sandbox in which a code agent's Python runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol

from ..jsonvalues import JSONObject

SandboxName = Literal["monty", "cpython"]

Asked = tuple[str, list[Any], JSONObject]
"""A function's real name, with its positional and its named arguments."""


class UnreadableState(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class Block:
    """One block of code, with all that it starts from. Running it again must make the same calls."""

    code: str
    functions: Mapping[str, str]
    """Each function's name in code, and its real name."""
    variables: JSONObject
    """What a run's first block starts with."""
    now: datetime
    """What the clock reads throughout."""
    seed: str
    read_state: Callable[[], bytes | None]
    """Return the last state that was kept. A sandbox that still holds that state does not call it."""
    files: Mapping[str, Callable[[], bytes | None]] = field(default_factory=dict)
    """The working folder: each relative path, and a function that reads the file, or gives None if it is lost."""
    on_wait: Callable[[], None] = lambda: None
    """Called often by a sandbox that can take longer than the block's time. It raises to abandon the block."""


@dataclass(frozen=True)
class Ended:
    report: str
    state: bytes | None = None
    """The saved variables after the block, or None if they must not be kept."""
    files: Mapping[str, bytes | None] = field(default_factory=dict)
    """The files that the block wrote, by relative path. None marks one that it deleted."""


class Sandbox(Protocol):
    """Runs one run's blocks, one at a time. A block pauses at its calls, and `answer` carries it on."""

    name: SandboxName
    """Also the format tag of the states that it saves."""

    def describe(self) -> str:
        """Return the lines of the prompt that say what the code can use. Never raise."""

    def check(self) -> None:
        """Raise ConfigurationError if code cannot run here."""

    def start(self, block: Block) -> list[Asked] | Ended:
        """Run the block up to its first calls or its end. Raise UnreadableState if the state cannot be loaded."""

    def answer(self, outcomes: list[JSONObject]) -> list[Asked] | Ended:
        """Carry on with `{"result": ...}` or `{"error": text}` for each call that was asked for."""

    def finish(self) -> Ended:
        """End a paused block that gave its final answer. Its files are kept, and its variables are not."""

    def stop(self, reason: str) -> Ended:
        """End the current block, and undo what it did to variables and files. It may have just ended by itself."""

    def close(self) -> None:
        """End any process. The next block then starts from the last state that was kept."""

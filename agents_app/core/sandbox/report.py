"""What the model is told of a block, in the same words for every sandbox."""

from ..jsonvalues import clean
from . import Limits

MAX_OUTPUT_CHARACTERS = 16_000
MAX_VALUE_CHARACTERS = 2000
UNDONE = "What this block did to variables is undone."
CRASHED = "The code crashed its sandbox."


class Report:
    def __init__(self) -> None:
        self._printed: list[str] = []
        self._size = 0

    def print(self, text: str) -> None:
        if self._size < MAX_OUTPUT_CHARACTERS:
            self._printed.append(text[: MAX_OUTPUT_CHARACTERS - self._size])
        self._size += len(text)

    def text(self, ending: str) -> str:
        printed = "".join(self._printed).rstrip("\n")
        if self._size > MAX_OUTPUT_CHARACTERS:
            printed += f"\n[Cut: {self._size} characters were printed. Print a slice to see more.]"
        return clean("\n".join(filter(None, [f"Output:\n{printed}" if printed else "", ending.strip()])))


def last_value(text: str, length: int = 0) -> str:
    """`length` is that of the whole value, if `text` is only its start."""
    if len(text) > MAX_VALUE_CHARACTERS:
        text = f"{text[:MAX_VALUE_CHARACTERS]} [Cut from {length or len(text)} characters. Print a slice for more.]"
    return f"Last value: {text}"


def too_slow(limits: Limits) -> str:
    return f"The code was stopped after {limits.seconds:g} seconds. Do less in one block."


def too_big(limits: Limits) -> str:
    return f"The code went over its {limits.memory_bytes // 10**6} MB of memory. Work on less data at once."

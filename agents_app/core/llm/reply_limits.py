"""How large a reply may be. The limits are several times what any model can write."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

from ..jsonvalues import JSONObject
from .types import ModelError, OnText, Reply, Usage

MAX_CHARACTERS = 4_000_000
MAX_CALLS = 1000
MAX_JSON_BYTES = 10_000_000
"""For an unstreamed body, for one event of a stream, and for the provider's own blocks that are kept with a reply."""
MAX_JSON_VALUES = 500_000
# A stream wraps each token in a few lines and a few hundred bytes.
MAX_STREAM_BYTES = 100_000_000
MAX_STREAM_LINES = 2_000_000
# Larger figures are ignored. They cannot be real, and could overflow a database column.
_LARGEST_COUNT = 10**9
_LARGEST_COST = 10**6


def check(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise ModelError(
            f"The reply is larger than the limit of {limit:,} {unit}. Set max_tokens, or check the base URL.",
            kind="malformed",
            status=200,
            code="reply_too_large",
        )


def check_json(content: bytes) -> None:
    """Refuse JSON that would take too much memory once parsed, where a tiny value costs about a hundred bytes."""
    if len(content) > MAX_JSON_VALUES:
        check(sum(map(content.count, b",[{")), MAX_JSON_VALUES, "commas and brackets")


def checked(reply: Reply) -> Reply:
    """Refuse a reply that is too large, and drop usage figures that cannot be real."""
    check(len(reply.calls), MAX_CALLS, "tool calls")
    calls = sum(len(call.id) + len(call.name) + len(str(call.arguments)) for call in reply.calls)
    check(len(reply.text) + len(reply.thinking) + calls, MAX_CHARACTERS, "characters")
    check(len(str(reply.opaque)), MAX_JSON_BYTES, "bytes")
    counts = {name: token_count(value) for name, value in vars(reply.usage).items() if name != "cost"}
    cost = reply.usage.cost
    real = cost is not None and Decimal(cost).is_finite() and 0 <= cost < _LARGEST_COST
    return replace(reply, usage=Usage(**counts, cost=cost if real else None))


def token_count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < _LARGEST_COUNT else 0


def counting(on_text: OnText | None) -> OnText:
    """Wrap `on_text`, so that text stops reaching watchers at the limit."""
    parts = Parts()

    def write(text: str) -> None:
        parts.count_text(text)
        if on_text:
            on_text(text)

    return write


class Parts:
    """Counts what a stream has delivered, so that it is refused before its end, and joins its text."""

    def __init__(self) -> None:
        self._characters = self._kept = self._calls = 0
        self._texts: dict[tuple[int, str], tuple[JSONObject, list[str]]] = {}

    def count_text(self, text: str) -> None:
        self._characters += len(text)
        check(self._characters, MAX_CHARACTERS, "characters")

    def count_call(self) -> None:
        self._calls += 1
        check(self._calls, MAX_CALLS, "tool calls")

    def keep(self, block: Any) -> Any:
        """Count a block that is held until the stream ends, and return it."""
        self._kept += len(str(block))
        check(self._kept, MAX_JSON_BYTES, "bytes")
        return block

    def append(self, block: JSONObject, key: str, text: str) -> None:
        """Add text to `block[key]`, which is complete only after `join`. Joining each time would be quadratic."""
        self.count_text(text)
        if (id(block), key) not in self._texts:
            block[key] = block.get(key) or ""
            self._texts[id(block), key] = (block, [block[key]])
        self._texts[id(block), key][1].append(text)

    def join(self) -> None:
        for (_, key), (block, pieces) in self._texts.items():
            block[key] = "".join(pieces)

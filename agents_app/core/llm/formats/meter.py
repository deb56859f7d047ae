"""Keeps the usage that a provider reports for a reply that never reaches its caller.

A reply that breaks off, is too large or cannot be read is still billed.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, TypeVar

from ...jsonvalues import JSONObject
from .. import reply_limits
from ..prices import cost_of
from ..profiles import Profile
from ..types import Reply, Usage
from . import messages
from .common import openai_usage

T = TypeVar("T")
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "unlisted_tokens")
_KEPT = (
    *("prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details", "prompt_cache_hit_tokens", "cost"),
    *("input_tokens", "output_tokens", "input_tokens_details"),
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
)


@dataclass
class _Reported:
    figures: JSONObject = field(default_factory=dict)
    """As the provider wrote them. A stream can report them in several events."""
    read: Usage | None = None

    def usage(self) -> Usage:
        return reply_limits.checked(Reply(usage=self.read or self._read_figures())).usage

    def _read_figures(self) -> Usage:
        if "prompt_tokens" in self.figures or "completion_tokens" in self.figures:
            return openai_usage(self.figures, "prompt_tokens", "completion_tokens")
        if "cache_read_input_tokens" in self.figures or "cache_creation_input_tokens" in self.figures:
            return messages.read({"content": [], "usage": self.figures}).usage
        return openai_usage(self.figures, "input_tokens", "output_tokens")


_reported: ContextVar[_Reported | None] = ContextVar("reported", default=None)
_wasted: ContextVar[list[Usage] | None] = ContextVar("wasted", default=None)


@contextmanager
def collecting(wasted: list[Usage]) -> Iterator[None]:
    """Add to `wasted` the priced usage of each request in this block that gives no reply."""
    token = _wasted.set(wasted)
    try:
        yield
    finally:
        _wasted.reset(token)


@contextmanager
def request(profile: Profile) -> Iterator[None]:
    """Meter one request. If the block raises, what `note` has seen of it counts as wasted."""
    token = _reported.set(reported := _Reported())
    try:
        yield
    except Exception:
        usage, wasted = reported.usage(), _wasted.get()
        if wasted is not None and (usage.tokens or usage.cost):
            wasted.append(replace(usage, cost=cost_of(usage, profile) if usage.tokens else usage.cost))
        raise
    finally:
        _reported.reset(token)


def note(received: T) -> T:
    """Remember the usage in a reply, a body or a stream's event, in any format. Return what was given."""
    if (reported := _reported.get()) is None:
        return received
    if isinstance(received, Reply):
        reported.read = received.usage
    elif isinstance(received, dict):
        for holder in (received, received.get("message"), received.get("response"), received.get("x_groq")):
            if isinstance(holder, dict) and isinstance(figures := holder.get("usage"), dict):
                reported.figures |= {key: figures[key] for key in _KEPT if figures.get(key) is not None}
    return received


def total(usages: Iterable[Usage]) -> Usage | None:
    """Add usages up. The cost is unknown if that of any is. Return None if there are none."""
    if not (listed := list(usages)):
        return None
    counts: dict[str, Any] = {name: sum(getattr(usage, name) for usage in listed) for name in _COUNTS}
    costs = [Decimal(usage.cost) for usage in listed if usage.cost is not None]
    return Usage(**counts, cost=sum(costs, Decimal(0)) if len(costs) == len(listed) else None)

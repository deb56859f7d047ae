"""What a tool is told about the call, beside its arguments."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

DEFAULT_TIMEOUT = 120.0
_current: "ContextVar[ToolContext | None]" = ContextVar("tool_context", default=None)


class Unloaded:
    """Stands for a value that is read from the database only if a tool asks for it."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        self._loaded: list[Any] = []

    @property
    def value(self) -> Any:
        # On Python 3.11, `cached_property` would make all calls' queries wait on one lock.
        if not self._loaded:
            self._loaded.append(self._load())
        return self._loaded[0]


class _LoadedOnUse:
    """A dataclass field that is None by default, and may be given an `Unloaded`."""

    def __get__(self, context: object, owner: type) -> Any:
        held = context and vars(context).get("about")
        return held.value if isinstance(held, Unloaded) else held

    def __set__(self, context: object, value: Any) -> None:
        vars(context)["about"] = value


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Given to a tool that has a parameter of this type."""

    user: Any = None
    run_id: str | None = None
    idempotency_key: str = field(default_factory=lambda: str(uuid4()))
    """The same on every attempt at one call. Pass it to services that can drop a repeated request."""
    deadline: float = field(default_factory=lambda: time.time() + DEFAULT_TIMEOUT)
    """When the run stops waiting for this call, as a Unix time."""
    account: str = ""
    about: Any = _LoadedOnUse()
    """The model instance that the run is about. None if there is none, or if it has been deleted."""
    values: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The run's `context`, which the server chose and the model cannot change."""

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.time(), 0.0)

    def within(self, seconds: float) -> "ToolContext":
        return changed(self, deadline=min(self.deadline, time.time() + seconds))


def changed(context: ToolContext, **changes: Any) -> ToolContext:
    """Like `replace`, but it leaves `about` unloaded."""
    return replace(context, about=_held_about(context), **changes)


def _held_about(context: ToolContext) -> Any:
    """Return `about` without loading it."""
    held = vars(context).get("about")
    return held if isinstance(held, Unloaded) else context.about


@contextmanager
def calling_with(context: ToolContext) -> Iterator[None]:
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


def implied(timeout: float) -> ToolContext:
    """Return the context of a call that was given none. Inside another call, it has that one's scope but no user."""
    deadline = time.time() + timeout
    if (outer := _current.get()) is None:
        return ToolContext(deadline=deadline)
    return ToolContext(deadline=deadline, account=outer.account, about=_held_about(outer), values=outer.values)


def load_before_async(value: Any, context: ToolContext) -> None:
    """If the value is async work that is yet to run, load `about` now. Django allows no query on an event loop."""
    if hasattr(value, "__await__") or hasattr(value, "__aiter__"):
        _ = context.about

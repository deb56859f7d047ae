"""The actions that an agent can choose next. The runtime carries them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import Failure
from .llm.types import Request
from .memory import ActionStep, CallStatus, ReplyStep, ToolCall


@dataclass(frozen=True)
class AskModel:
    request: Request
    prompt: str = ""
    step: type[ReplyStep] = ActionStep
    """The kind of step that the reply will become."""


@dataclass(frozen=True)
class RunCode:
    """Run the last step's code, up to its next call or its end."""


@dataclass(frozen=True)
class RunCalls:
    """Start these calls together. If there are none, wait for the calls that are still open."""

    calls: tuple[ToolCall, ...]


@dataclass(frozen=True)
class Finish:
    output: Any = None
    failure: Failure | None = None


Action = AskModel | RunCalls | RunCode | Finish


def ready_calls(calls: Sequence[ToolCall], is_parallel: Callable[[ToolCall], bool]) -> tuple[ToolCall, ...]:
    """Return the calls that may start now.

    A call with side effects runs alone: earlier calls must have ended, and later ones wait for it.
    """
    ready = []
    for position, call in enumerate(call for call in calls if call.is_open):
        alone = not is_parallel(call)
        if call.status == CallStatus.PENDING and not (alone and position):
            ready.append(call)
        if alone:
            break
    return tuple(ready)


def repeats(actions: Sequence[ActionStep]) -> int:
    """How many of the latest replies made the same calls and got the same results."""

    def essence(step: ActionStep) -> list[tuple[Any, ...]]:
        calls = [(call.name, call.arguments, call.result, call.error) for call in step.tool_calls]
        return [*calls, (step.code, step.observation)] if step.code else calls

    latest = essence(actions[-1]) if actions else []
    return trailing(actions, lambda step: essence(step) == latest) if latest else 0


def trailing(actions: Sequence[ActionStep], matches: Callable[[ActionStep], bool]) -> int:
    return next((count for count, step in enumerate(reversed(actions)) if not matches(step)), len(actions))

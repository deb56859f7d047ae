"""What a middleware is given, and what it must give back."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ....core.actions import AskModel
from ....core.guards.checker import Action
from ....core.jsonvalues import JSONObject
from ....core.memory import ReplyStep
from ....core.tools.tool import Tool, ToolContext
from ...history.guarded_files import File


@dataclass(frozen=True)
class Asking:
    action: AskModel
    is_live: bool = True
    """Whether the reply is published as it arrives."""
    guard_actions: list[Action] = field(default_factory=list)
    """Add to it. It is stored with the step."""


@dataclass(frozen=True)
class Calling:
    tool: Tool
    arguments: JSONObject
    context: ToolContext
    before_storing: Callable[[File], File] | None = None
    """Sees each file that the tool returns. A file is stored before the outcome that refers to it comes back."""
    guard_actions: list[Action] = field(default_factory=list)
    """Add to it. It is stored with the outcome."""
    attempt: int = 1
    when_abandoned: list[Callable[[bool], object]] = field(default_factory=list)
    """Add to it. If the run stops waiting for the call, each is called with whether the call timed out."""


class Middleware:
    """Wraps a run's model requests and tool calls. It runs outside the tree's lock, so it may be slow."""

    def around_request(self, asking: Asking, call_next: Callable[[Asking], ReplyStep]) -> ReplyStep:
        """Return the step to store. A request that fails raises ModelError."""
        return call_next(asking)

    def around_call(self, calling: Calling, call_next: Callable[[Calling], JSONObject]) -> JSONObject:
        """Return the outcome to store, and never raise. This runs on the tool's thread, also after its timeout."""
        return call_next(calling)

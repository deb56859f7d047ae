"""The operations that run an agent's own code. It may be slow or raise, so it never runs under the tree's lock."""

from dataclasses import dataclass, field
from functools import lru_cache

from ...core.actions import Action, AskModel
from ...core.delegation import Delegation
from ...core.errors import Failure
from ...core.guards import checker
from ...models import Run, ToolCall
from ..infra.db import release_pooled_connection
from ..state.transaction import Tree
from . import delegation, replay
from .claimed_run import ClaimedRun, Operation
from .model_request import ModelRequest


@dataclass(frozen=True)
class Prepared:
    match: replay.Match | None = None
    child: Run | Failure | None = None
    guard_actions: list[checker.Action] = field(default_factory=list)


class AskAgent(Operation):
    """Asks the agent what to do next. With `is_unchecked`, a request that it makes is sent without a transaction."""

    is_harmless = True

    def __init__(self, claimed: ClaimedRun, *, is_unchecked: bool) -> None:
        self.claimed, self.is_unchecked = claimed, is_unchecked
        self.statuses = self._statuses()
        self.action: Action | None = None

    @property
    def needs_lock(self) -> bool:
        return False

    def perform(self) -> Operation | None:
        release_pooled_connection()
        self.action = self.claimed.agent.next_action(self.claimed.memory)
        if not isinstance(self.action, AskModel):
            return None
        if self.is_unchecked:
            return ModelRequest(self.claimed, self.action)
        # A new worker imports its SDK now. Doing so after taking turns would send their requests in one burst.
        self.claimed.model.warm_up()
        return None

    def record(self, tree: Tree, run: Run) -> None:
        # If a child or a person has ended a call meanwhile, the agent is asked again.
        self.claimed.decided = self.action if self._statuses() == self.statuses else None

    def _statuses(self) -> list[str]:
        return [call.status for call in self.claimed.calls]


def action_without_user_code(claimed: ClaimedRun) -> Action | None:
    """Return the agent's next action, or None if finding it might run a user's code or fails."""
    agent = claimed.agent
    # Reading a reply without calls may run the validators of the agent's output model.
    if agent.final_answer.output_model and not all(step.tool_calls for step in claimed.memory.actions):
        return None
    if not all(map(_overrides_nothing, {type(agent), *map(type, agent.toolbox.values())})):
        return None
    try:
        return agent.next_action(claimed.memory)
    except Exception:
        return None  # `AskAgent` meets the error again, once the last outcome is stored.


@lru_cache(maxsize=1024)
def _overrides_nothing(cls: type) -> bool:
    """Whether the class has every method and property of the app's own bases as they wrote it."""
    ours = [each for each in cls.__mro__ if each.__module__.startswith("agents_app.")]
    members = {name for each in ours for name in vars(each) if name == "__init__" or not name.startswith("__")}
    members -= {"on_finish", "run"}  # Choosing an action calls neither.
    theirs = (vars(each) for each in cls.__mro__[:-1] if each not in ours)
    return not any(hasattr(own[name], "__get__") for own in theirs for name in members & own.keys())


class PrepareCalls(Operation):
    """Builds child runs and finds recorded outcomes, which runs agents' constructors, templates and validators."""

    def __init__(self, claimed: ClaimedRun, calls: list[ToolCall]) -> None:
        self.claimed, self.calls = claimed, calls

    def perform(self) -> None:
        claimed = self.claimed
        for call in self.calls:
            tool = claimed.tool(call)
            actions: list[checker.Action] = []
            claimed.prepared[call.pk] = Prepared(
                match=None if claimed.policy.allows_side_effects else replay.match(claimed.run, call, tool),
                child=delegation.build_child(claimed, call, tool, actions) if isinstance(tool, Delegation) else None,
                guard_actions=actions,
            )


def unprepared(claimed: ClaimedRun, calls: list[ToolCall]) -> list[ToolCall]:
    """Return the calls that need `PrepareCalls` before they can start."""
    replays = not claimed.policy.allows_side_effects
    needy = (call for call in calls if replays or isinstance(claimed.tool(call), Delegation))
    return [call for call in needy if call.pk not in claimed.prepared]

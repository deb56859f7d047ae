"""Passes what sub-agents return through their parent's result guards.

A child ends under the tree's lock, where no guard may run. So its call stays open until the parent's worker gets here.
"""

from ....core.delegation import Delegation
from ....core.errors import Failure
from ....core.guards.checker import Action
from ....core.guards.results import check_outcome
from ....core.jsonvalues import JSONObject
from ....core.memory import CallStatus
from ....models import Run, ToolCall
from ...state import call_states, guarding, run_states
from ...state.transaction import Tree
from ..claimed_run import ClaimedRun, Operation


class CheckChildResult(Operation):
    def __init__(self, claimed: ClaimedRun, call: ToolCall, outcome: JSONObject) -> None:
        self.claimed, self.call, self.outcome = claimed, call, outcome
        self.actions: list[Action] = []

    def perform(self) -> None:
        checker = self.claimed.new_checker()
        self.outcome = check_outcome(checker, self.call.name, self.outcome, has_effects=self.call.has_effects)
        self.actions = checker.actions

    def record(self, tree: Tree, run: Run) -> None:
        call = next(each for each in self.claimed.calls if each.pk == self.call.pk)
        guarding.record(tree, run.pk, self.actions, self.claimed.step.number)
        if "error" in self.outcome:
            call_states.fail(tree, call, Failure(**self.outcome["error"]))
        else:
            # A delegation counts as a side effect of its own only if it failed halfway.
            tree.update(call, has_effects=False)
            call_states.succeed(tree, call, self.outcome["result"])


def next_to_check(tree: Tree, claimed: ClaimedRun) -> CheckChildResult | None:
    if not claimed.guards:
        return None
    running = (call for call in claimed.calls if call.status == CallStatus.RUNNING)
    waiting = [call for call in running if isinstance(claimed.tool(call), Delegation)]
    if not waiting or not (ended := tree.runs(parent_call__in=waiting, finished_at__isnull=False)):
        return None
    child = ended[0]
    call = next(call for call in waiting if call.pk == child.parent_call_id)
    return CheckChildResult(claimed, call, run_states.outcome_of(tree, child, child.output))

"""Makes new tool calls wait for a person's approval or answer, whether a reply or code made them."""

from dataclasses import replace

from ...core import memory
from ...core.memory import CallStatus
from ...core.tools.builtin import AskUser
from ...models import Approval, Run, ToolCall
from ..state import budgets, call_states
from ..state.transaction import Tree
from . import switched_off
from .claimed_run import ClaimedRun


def hold_for_person(claimed: ClaimedRun, call: memory.ToolCall) -> memory.ToolCall:
    """Mark the call as waiting if it needs a person.

    Call this before taking the tree's lock, because an approval condition can be user code.
    """
    if not call.is_open or isinstance(call.arguments, str) or not claimed.policy.asks_people:
        return call
    tool = claimed.agent.toolbox[call.name]
    waits = isinstance(tool, AskUser) or tool.needs_approval(call.arguments)
    return replace(call, status=CallStatus.WAITING) if waits else call


def ask_people(tree: Tree, run: Run, claimed: ClaimedRun, new: list[ToolCall]) -> None:
    """Ask for a decision on each waiting call, but not on one that its switch or the budget would refuse anyway."""
    for call in new:
        if call.status != CallStatus.WAITING:
            continue
        if failure := switched_off.refusal(tree, claimed.pins, claimed.tool(call)):
            call_states.fail(tree, call, failure)
    held = [call for call in new if call.status == CallStatus.WAITING]
    if held and (found := budgets.blocking_calls(tree, run)):
        budgets.stop(tree, run, *found)
        return
    for call in held:
        tool = claimed.tool(call)
        kind = Approval.Kind.QUESTION if isinstance(tool, AskUser) else Approval.Kind.APPROVAL
        call_states.await_person(tree, call, kind, timeout=tool.approval_timeout)

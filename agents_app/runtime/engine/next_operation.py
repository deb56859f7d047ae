"""Asks the agent for its next action, and turns that into an operation. All of this runs under the tree's lock."""

from ... import conf
from ...core.actions import AskModel, Finish, RunCalls, RunCode
from ...core.delegation import Delegation
from ...core.errors import Failure
from ...core.memory import CallStatus
from ...definitions import lookup
from ...models import Run, ToolCall, ToolDefinition
from ..history import conversations
from ..state import budgets, call_states, run_states
from ..state.transaction import Tree
from . import delegation, replay, tool_batch
from .claimed_run import ClaimedRun, Operation
from .code_block import CodeBlock
from .model_request import ModelRequest


def recover_calls(tree: Tree, claimed: ClaimedRun) -> None:
    """Settle the calls that the run's previous worker left running."""
    for call in claimed.calls:
        if call.status != CallStatus.RUNNING or isinstance(tool := claimed.tool(call), Delegation):
            continue
        if call.late_outcome is not None:
            tool_batch.settle(tree, call, tool, call.late_outcome)
        else:
            tool_batch.handle_unknown_outcome(tree, call, tool, "The worker was lost while the call ran.")


def choose(tree: Tree, run: Run, claimed: ClaimedRun, *, draining: bool) -> Operation | None:
    """Return the next operation, or None if the run has ended, is waiting or was requeued."""
    if claimed.awaits_earlier_turn:
        _await_turn(tree, run)
    while run.status == Run.Status.RUNNING:
        claimed.update_memory()
        action = claimed.agent.next_action(claimed.memory)
        if isinstance(action, Finish):
            _finish(tree, run, claimed, action)
        elif (found := budgets.exhausted(tree, budgets.covering(tree, run))) or run.stopping:
            _wind_down(tree, run, claimed, found)
        elif draining:
            run_states.queue(tree, run)
        elif isinstance(action, RunCode):
            return CodeBlock(claimed)
        elif isinstance(action, AskModel):
            return _request_model(tree, run, claimed, action)
        elif operation := _start_calls(tree, run, claimed, action):
            return operation
    return None


def _await_turn(tree: Tree, run: Run) -> None:
    if conversations.is_blocked(run):
        # The previous turn wakes this one. The timer covers the case where its worker dies before doing so.
        run_states.suspend(tree, run, Run.Wait.THREAD, tree.after(conf.config().lease_seconds))
    else:
        run_states.queue(tree, run)


def _finish(tree: Tree, run: Run, claimed: ClaimedRun, action: Finish) -> None:
    if action.failure:
        run_states.fail(tree, run, action.failure, action.output)
    else:
        run_states.succeed(tree, run, action.output, claimed.step.number + 1)


def _wind_down(tree: Tree, run: Run, claimed: ClaimedRun, found: budgets.Exhausted | None) -> None:
    """Stop a run that is out of budget or was told to stop. Wait first for its running calls and unknown outcomes."""
    if any(call.status in (CallStatus.RUNNING, CallStatus.UNKNOWN) for call in claimed.calls):
        _wait(tree, run, claimed)
    elif run.stopping:
        run_states.fail(tree, run, Failure(**run.stopping))
    elif found:
        budgets.stop(tree, run, *found)


def _wait(tree: Tree, run: Run, claimed: ClaimedRun) -> None:
    on_person = any(call.status in (CallStatus.WAITING, CallStatus.UNKNOWN) for call in claimed.calls)
    run_states.suspend(tree, run, Run.Wait.PERSON if on_person else Run.Wait.CHILDREN)


def _request_model(tree: Tree, run: Run, claimed: ClaimedRun, action: AskModel) -> Operation | None:
    request = ModelRequest(claimed, action)
    if budgets.admit(tree, run, request.estimate):
        return request
    run_states.suspend(tree, run, Run.Wait.BUDGET, tree.after(conf.config().lease_seconds))
    return None


def _start_calls(tree: Tree, run: Run, claimed: ClaimedRun, action: RunCalls) -> Operation | None:
    if not action.calls:
        _wait(tree, run, claimed)
        return None
    ready = {call.id for call in action.calls}
    attempts = []
    for call in (call for call in claimed.calls if call.pk in ready):
        if attempt := _start_call(tree, run, claimed, call):
            attempts.append(attempt)
        if run.is_finished:
            return None
        if run.stopping:
            break
    return tool_batch.ToolBatch(claimed, attempts) if attempts else None


def _start_call(tree: Tree, run: Run, claimed: ClaimedRun, call: ToolCall) -> tool_batch.Attempt | None:
    tool, limits = claimed.tool(call), budgets.whole_run_allowances(tree, run)
    if not call.attempts:
        if found := budgets.exhausted(tree, limits, for_call=True):
            budgets.stop(tree, run, *found)
            return None
        budgets.count_call(tree, limits)
    if not claimed.policy.allows_side_effects and replay.intercept(tree, run, call, tool):
        return None
    if isinstance(tool, Delegation):
        delegation.start_child(tree, run, claimed, call, tool)
        return None
    if tree.any_tool_is_off and not lookup.is_active(ToolDefinition, tool.name):
        call_states.fail(tree, call, Failure("inactive", f'The tool "{tool.name}" is switched off.'))
        return None
    call_states.start(tree, call)
    shortest = budgets.call_timeout(limits)
    timeout = min(tool.timeout, (shortest and shortest.timeout) or tool.timeout)
    # Only a read-only call is cut short at the run's deadline. Cutting off a side effect would lose its outcome.
    if tool.read_only:
        timeout = min(timeout, budgets.seconds_left(tree, run))
    return tool_batch.Attempt(claimed, call, timeout)

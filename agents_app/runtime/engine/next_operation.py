"""Turns the agent's next action into an operation. All of this runs under the tree's lock, and none is user code."""

from ...core.actions import AskModel, Finish, RunCalls, RunCode
from ...core.delegation import Delegation
from ...core.errors import Failure
from ...core.memory import CallStatus
from ...models import Run, ToolCall
from ..history import conversations
from ..state import budgets, call_states, guarding, run_states
from ..state.transaction import Tree
from . import admission, cascade, delegation, replay, switched_off, tool_batch, tool_threads
from .ask_agent import AskAgent, PrepareCalls, Prepared, unprepared
from .claimed_run import ClaimedRun, Operation
from .code_block import CodeBlock
from .middleware import child_results
from .model_request import ModelRequest


def recover_calls(tree: Tree, claimed: ClaimedRun) -> None:
    """Settle the calls that the run's previous worker left running."""
    for call in claimed.calls:
        if call.status != CallStatus.RUNNING or isinstance(tool := claimed.tool(call), Delegation):
            continue
        if call.late_outcome is not None:
            tool_batch.settle(tree, call, tool, call.late_outcome)
        else:
            tool_batch.handle_unknown_outcome(tree, call, tool, ToolCall.WORKER_LOST)


def choose(tree: Tree, run: Run, claimed: ClaimedRun) -> Operation | None:
    """Return the next operation, or None if the run has ended, is waiting or was requeued."""
    if claimed.awaits_earlier_turn:
        _await_turn(tree, run)
    operation: Operation | None = None
    while run.status == Run.Status.RUNNING and operation is None:
        if cascade.is_undecided(run, claimed):
            operation = cascade.advance(tree, run, claimed)
        else:
            operation = _follow_agent(tree, run, claimed)
    return operation


def _follow_agent(tree: Tree, run: Run, claimed: ClaimedRun) -> Operation | None:
    if checking := child_results.next_to_check(tree, claimed):
        claimed.decided = None
        return checking
    claimed.update_memory()
    action, claimed.decided = claimed.decided or claimed.agent.obvious_action(claimed.memory), None
    found = budgets.exhausted(tree, budgets.covering(tree, run))
    if action is None:
        may_go_on = not (found or run.stopping or claimed.gives_way)
        return AskAgent(claimed, is_unchecked=may_go_on and admission.is_open(tree, run, claimed))
    if isinstance(action, Finish):
        _finish(tree, run, claimed, action)
    elif found or run.stopping:
        _wind_down(tree, run, claimed, found)
    elif claimed.gives_way:
        run_states.queue(tree, run)
    elif isinstance(action, RunCode):
        return CodeBlock(claimed)
    elif isinstance(action, AskModel):
        request = ModelRequest(claimed, action)
        return request if admission.admit(tree, run, request) else None
    else:
        return _start_calls(tree, run, claimed, action)
    return None


def _await_turn(tree: Tree, run: Run) -> None:
    if conversations.is_blocked(run):
        run_states.suspend(tree, run, Run.Wait.THREAD)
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


def _start_calls(tree: Tree, run: Run, claimed: ClaimedRun, action: RunCalls) -> Operation | None:
    if not action.calls:
        _wait(tree, run, claimed)
        return None
    ids = {call.id for call in action.calls}
    ready = [call for call in claimed.calls if call.pk in ids]
    if needy := unprepared(claimed, ready):
        return PrepareCalls(claimed, needy)
    attempts = []
    for call in ready:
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
    prepared: Prepared = claimed.prepared.get(call.pk, Prepared())
    if prepared.match and replay.intercept(tree, run, call, prepared.match):
        return None
    if isinstance(tool, Delegation) and prepared.child:
        delegation.start_child(tree, run, claimed, call, tool, prepared.child)
        if call.status == CallStatus.RUNNING and isinstance(prepared.child, Run):
            guarding.record(tree, prepared.child.pk, prepared.guard_actions, 1)
        else:
            guarding.record(tree, run.pk, prepared.guard_actions, claimed.step.number)
        return None
    if failure := switched_off.refusal(tree, claimed.pins, tool):
        call_states.fail(tree, call, failure)
        return None
    if refusal := tool_threads.refusal(tool.name):
        earlier = " An earlier attempt may have taken effect." if call.attempts and call.has_effects else ""
        call_states.fail(tree, call, Failure("tool_hangs", refusal + earlier))
        return None
    call_states.start(tree, call)
    shortest = budgets.call_timeout(limits)
    timeout = min(tool.timeout, (shortest and shortest.timeout) or tool.timeout)
    # Only a read-only call is cut short at the run's deadline. Cutting off a side effect would lose its outcome.
    if tool.read_only:
        timeout = min(timeout, budgets.seconds_left(tree, run))
    return tool_batch.Attempt(claimed, call, timeout)

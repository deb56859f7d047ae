"""Turning the agent's next decision into a recorded intent. All of this runs under the tree's lock."""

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
from .claimed_run import Job, Operation
from .code_block import CodeRun
from .model_request import ModelRequest


def recover(tree: Tree, job: Job) -> None:
    """Deal with the calls that the run's last worker left running."""
    for call in job.calls:
        if call.status != CallStatus.RUNNING or isinstance(tool := job.tool(call), Delegation):
            continue
        if call.late_outcome is not None:
            tool_batch.settle(tree, call, tool, call.late_outcome)
        else:
            tool_batch.broke_off(tree, call, tool, "The worker was lost while the call ran.")


def plan(tree: Tree, run: Run, job: Job, *, draining: bool) -> Operation | None:
    """The next piece of I/O, or None once the run has ended, begun to wait or been handed back."""
    if job.is_early:
        _await_turn(tree, run)
    while run.status == Run.Status.RUNNING:
        job.update_memory()
        action = job.agent.next_action(job.memory)
        if isinstance(action, Finish):
            _finish(tree, run, job, action)
        elif (found := budgets.exhausted(tree, budgets.covering(tree, run))) or run.stopping:
            _wind_down(tree, run, job, found)
        elif draining:
            run_states.queue(tree, run)
        elif isinstance(action, RunCode):
            return CodeRun(job)
        elif operation := (
            _ask(tree, run, job, action) if isinstance(action, AskModel) else _start(tree, run, job, action)
        ):
            return operation
    return None


def _await_turn(tree: Tree, run: Run) -> None:
    if conversations.is_blocked(run):
        # The run before wakes it. The time is for when that run's worker dies just after its last commit.
        run_states.suspend(tree, run, Run.Wait.THREAD, tree.after(conf.config().lease_seconds))
    else:
        run_states.queue(tree, run)


def _finish(tree: Tree, run: Run, job: Job, action: Finish) -> None:
    if action.failure:
        run_states.fail(tree, run, action.failure, action.output)
    else:
        run_states.succeed(tree, run, action.output, job.step.number + 1)


def _wind_down(tree: Tree, run: Run, job: Job, found: budgets.Exhausted | None) -> None:
    """Start nothing more, but let children's requests in flight and unknown outcomes settle."""
    if any(call.status in (CallStatus.RUNNING, CallStatus.UNKNOWN) for call in job.calls):
        _wait(tree, run, job)
    elif run.stopping:
        run_states.fail(tree, run, Failure(**run.stopping))
    elif found:
        budgets.stop(tree, run, *found)


def _wait(tree: Tree, run: Run, job: Job) -> None:
    on_person = any(call.status in (CallStatus.WAITING, CallStatus.UNKNOWN) for call in job.calls)
    run_states.suspend(tree, run, Run.Wait.PERSON if on_person else Run.Wait.CHILDREN)


def _ask(tree: Tree, run: Run, job: Job, action: AskModel) -> Operation | None:
    request = ModelRequest(job, action)
    if budgets.admit(tree, run, request.estimate):
        return request
    run_states.suspend(tree, run, Run.Wait.BUDGET, tree.after(conf.config().lease_seconds))
    return None


def _start(tree: Tree, run: Run, job: Job, action: RunCalls) -> Operation | None:
    if not action.calls:
        _wait(tree, run, job)
        return None
    ready = {call.id for call in action.calls}
    attempts = []
    for call in (call for call in job.calls if call.pk in ready):
        if attempt := _start_call(tree, run, job, call):
            attempts.append(attempt)
        if run.is_finished:
            return None
        if run.stopping:
            break
    return tool_batch.ToolBatch(job, attempts) if attempts else None


def _start_call(tree: Tree, run: Run, job: Job, call: ToolCall) -> tool_batch.Attempt | None:
    tool, limits = job.tool(call), budgets.of_runs(tree, run)
    if not call.attempts:
        if found := budgets.exhausted(tree, limits, for_call=True):
            budgets.stop(tree, run, *found)
            return None
        budgets.count_call(tree, limits)
    if run.trial_id and replay.intercept(tree, run, call, tool):
        return None
    if isinstance(tool, Delegation):
        delegation.delegate(tree, run, job, call, tool)
        return None
    if tree.any_tool_is_off and not lookup.is_active(ToolDefinition, tool.name):
        call_states.fail(tree, call, Failure("inactive", f'The tool "{tool.name}" is switched off.'))
        return None
    call_states.start(tree, call)
    shortest = budgets.call_timeout(limits)
    timeout = min(tool.timeout, (shortest and shortest.timeout) or tool.timeout)
    # A side effect keeps its whole timeout: cutting it short would only put its outcome in doubt.
    return tool_batch.Attempt(job, call, min(timeout, budgets.seconds_left(tree, run)) if tool.read_only else timeout)

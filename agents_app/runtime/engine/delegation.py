"""Starting a child run for a delegation."""

from ... import conf
from ...core.budget import Budget
from ...core.delegation import Delegation
from ...core.errors import AgentsError, Failure, ToolError
from ...core.guards.checker import Action
from ...core.guards.guard import any_covers
from ...core.spec import AgentSpec
from ...definitions.compile import guards_of, pinned_outline, pinned_spec
from ...models import Allowance, Attachment, Run, ToolCall
from ..control import start
from ..control.scope import Scope
from ..history import attachments, working_folder
from ..history.guarded_files import check_passed_on
from ..infra.db import despite_outage
from ..state import budgets, call_states, guarding
from ..state.transaction import Tree
from . import missing_code, switched_off
from .claimed_run import ClaimedRun


def build_child(claimed: ClaimedRun, call: ToolCall, delegation: Delegation, actions: list[Action]) -> Run | Failure:
    """Return the unsaved child run, or why there can be none. This runs user code, so call it without the lock.

    What the child's input guards did is added to `actions`.
    """
    try:
        spec = pinned_spec(claimed.pins["agents"][delegation.agent_name])
        task, inputs = delegation.brief(call.effective_arguments)
        files = _files_for(spec, claimed.run)
        checker = guarding.checker_for(claimed.run, guards_of(spec))
        try:
            task, inputs = start.guard_request(checker, spec, task, inputs)
            for file in files:
                check_passed_on(checker, file)
        finally:
            actions += checker.actions
        return start.build_run(
            spec,
            delegation.backend,
            claimed.pins,
            task,
            inputs,
            Scope.of(claimed.run),
            backend_name=delegation.backend_name,
            files=[attachments.reference(file) for file in files],
        )
    except AgentsError as error:
        if missing_code.is_cause_of(error.failure) and not claimed.is_inline:
            raise
        return error.failure


def _files_for(spec: AgentSpec, parent: Run) -> list[Attachment]:
    """Return the parent's latest uploads, for a sub-agent that has a working folder to put them in."""
    if not working_folder.exists_for(spec):
        return []
    return despite_outage(lambda: working_folder.uploads_of(parent))[-attachments.MAX_FILES :]


def start_child(
    tree: Tree, parent: Run, claimed: ClaimedRun, call: ToolCall, delegation: Delegation, child: Run | Failure
) -> None:
    """Queue the child run, or fail the call with a reason that the parent's model can read."""
    name = delegation.name
    shared = budgets.open_allowance(tree, parent, delegation.budget, "delegation", name, f'the delegation "{name}"')
    shared += budgets.open_allowance(
        tree, parent, claimed.agent.delegation_budget, "delegations", "", f'all delegations of "{parent.agent}"'
    )
    if found := budgets.exhausted(tree, shared, for_call=True):
        call_states.fail(tree, call, budgets.failure(*found))
        budgets.stop(tree, parent, *found)
        return
    try:
        _check_may_delegate(tree, parent, claimed, delegation)
    except ToolError as error:
        child = error.failure
    if isinstance(child, Failure):
        call_states.fail(tree, call, child)
        return
    spec = pinned_spec(child.version_id)
    child.parent_call = call
    start.save_child(tree, parent, child, depth=parent.depth + 1)
    budgets.count_call(tree, shared)
    call_states.start(tree, call)
    if _may_return_files(claimed, spec):
        tree.update(call, files={})
    own = [*shared, *_timeout_allowance(tree, parent, call, shared)]
    start.queue_new_run(tree, tree.run(child.pk), spec, [*parent.allowances, *(allowance.pk for allowance in own)])


def _may_return_files(parent: ClaimedRun, child: AgentSpec) -> bool:
    """Guards do not read saved files, so a file would be a way around those that check the child's answer."""
    others = map(pinned_outline, parent.pins["agents"].values()) if child.delegations else ()
    if not (working_folder.exists_for(child) or any(map(working_folder.exists_for, others))):
        return False
    return not (any_covers(parent.guards, "result") or any_covers(guards_of(child), "answer"))


def _check_may_delegate(tree: Tree, parent: Run, claimed: ClaimedRun, delegation: Delegation) -> None:
    config = conf.config()
    if failure := switched_off.refusal(tree, claimed.pins, delegation):
        raise ToolError(failure.message, code=failure.code)
    if parent.depth >= config.max_depth:
        path = " > ".join([*(run.agent for run in reversed(tree.lineage(parent))), delegation.agent_name])
        raise ToolError(
            f"Delegations may go {config.max_depth} deep, and this would go deeper: {path}. Do the task yourself.",
            code="max_depth",
        )
    if Run.objects.filter(root=tree.root).count() >= config.max_runs_per_tree:
        raise ToolError(
            f"One task may use {config.max_runs_per_tree} runs, and all are taken. Do the task yourself.",
            code="max_runs",
        )


def _timeout_allowance(tree: Tree, parent: Run, call: ToolCall, shared: list[Allowance]) -> list[Allowance]:
    """Open an allowance that limits the child to the shortest per-call timeout, if any budget sets one."""
    shortest = budgets.call_timeout([*shared, *budgets.whole_run_allowances(tree, parent)])
    budget = shortest and Budget(max_duration=shortest.timeout, on_exceeded=shortest.on_exceeded)
    return budgets.open_allowance(tree, parent, budget, "call", str(call.pk), f'this call to "{call.name}"')

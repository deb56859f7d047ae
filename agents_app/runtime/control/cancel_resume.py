"""Cancelling a run, and resuming one that failed."""

from typing import Any

from django.db.models import Q

from ...core.backend import Backend
from ...core.budget import Budget
from ...core.errors import Conflict
from ...core.guards.guard import Blocked, TryAgain
from ...core.memory import CallStatus
from ...definitions import model_selection, pinning
from ...definitions.compile import agent_class, has_guards
from ...models import Allowance, Run, ToolCall
from ..state import budgets, guarding, journal, ledger, run_states, side_effects
from ..state.account_limits import standing
from ..state.policy import policy_of
from ..state.transaction import Tree, locked
from ..state.visitors import Visitors
from . import start


def cancel(run: Run) -> None:
    with locked(run.root_id) as tree:
        run_states.cancel(tree, tree.run(run.pk))


def check_resumable(run: Run) -> None:
    """Raise Conflict if the run's own row shows that it cannot be resumed."""
    if run.parent_id:
        raise Conflict("A sub-agent's failure has already gone to its parent. Resume the run at the top instead.")
    if refusal := policy_of(run).resume_refusal:
        raise Conflict(refusal)
    if run.status != Run.Status.FAILED:
        raise Conflict(f"Only a failed run can be resumed, and this one is {run.status}.")


def resume(run: Run, budget: Any, note: str) -> None:
    limits = None if budget is None else Budget.parse(budget, "budget")
    check_resumable(run)
    start.check_active_run_limit(run.owner)
    standing.check_not_spent(run.account)
    if run.is_for_visitor:
        Visitors.of(run).check_open()
    backend = Backend.build(run.backend)
    pinned = pinning.reuse_pins(run, backend, limits)
    model = model_selection.select(agent_class(pinned.specs[run.agent]), backend, pinned.pins).model
    with guarding.checking_person(run) as checker:
        note = checker.check_text("note", note)
    with locked(run.pk) as tree:
        check_resumable(run := tree.root)
        if Run.objects.filter(thread=run.thread, turn__gt=run.turn).exists():
            raise Conflict("Its thread has gone on since. Start a new run on the thread instead.")
        if limits:
            _replace_budget(tree, run, limits)
        if found := budgets.exhausted(tree, budgets.covering(tree, run), for_call=run.error_code == budgets.EXCEEDED):
            raise Conflict(f"{budgets.failure(*found).message} Resume it with a larger one.", code=budgets.EXCEEDED)
        fresh: dict[str, Any] = {
            "attempts": 0,
            "refusals": 0,
            "recoveries": 0,
            "fallback": 0,
            "stopping": None,
            "resumed_at": tree.now,
            "pending_decisions": [],
            "resume_note": _resume_note(tree, note),
        }
        ended = {"finished_at": None, "output": None, "error_code": "", "error_message": ""}
        guarding.record(tree, run.pk, checker.actions)
        ledger.take_back_failure(tree, run)
        ledger.change_model(tree, run, model.provider.name, model.model_id)
        run_states.queue(tree, run, resumed_after=journal.last_number(run), **fresh, **ended)


def _resume_note(tree: Tree, note: str) -> str:
    """Build the note that the model reads on resuming.

    It lists the side effects that the history does not show: interrupted calls, and the calls of children that the
    failure cancelled. Raise if an outcome is unknown and the person gave no note.
    """
    ended = tree.root.finished_at
    cut_off = Q(status=CallStatus.INTERRUPTED, finished_at=ended)
    hidden = list(
        side_effects.started_under(tree, tree.root).filter(cut_off | Q(run__status="cancelled", run__finished_at=ended))
    )
    unknown = [
        call for call in hidden if call.status == CallStatus.INTERRUPTED and "result" not in (call.late_outcome or {})
    ]
    if unknown and not note.strip():
        raise Conflict(
            f"The outcome of these calls is unknown: {side_effects.describe(unknown)}. "
            "Resume with a note that says what happened.",
            code="outcome_unknown",
        )
    made = side_effects.describe(hidden, only_results_of=tree.root if has_guards(tree.root.version_id) else None)
    parts = [f"Before the run stopped, these calls were made: {made}." if hidden else ""]
    # The history shows only that the answer was withheld, so the model would give it again.
    if tree.root.error_code in (Blocked.code, TryAgain.code):
        parts.append(tree.root.error_message)
    return " ".join(filter(None, [*parts, f"A person resumed the run, and says: {note}" if note.strip() else ""]))


def _replace_budget(tree: Tree, run: Run, budget: Budget) -> None:
    """Replace the run's limits with those that `budget` names. What has been spent still counts."""
    own = budgets.covering(tree, run)
    if not own:
        own = budgets.open_allowance(tree, run, Budget(), Allowance.RUN, "request", "this run")
        made = ToolCall.objects.filter(run__root=run, attempts__gt=0).count()
        tree.update(
            own[0], calls=made, tokens=run.total_input_tokens + run.total_output_tokens, cost=run.total_cost or 0
        )
        tree.update(run, allowances=[own[0].pk])
    for allowance in own:
        before = budgets.limits(allowance).max_duration or 0
        if budget.max_duration:
            tree.update(allowance, seconds_left=budget.max_duration - before + (allowance.seconds_left or 0))
            tree.update(run, has_clocks=True)
        tree.update(allowance, limits={**allowance.limits, **budget.to_dict()})

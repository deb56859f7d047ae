"""The sweep, which recovers everything that is overdue.

That is expired leases, ended retry delays, passed deadlines, expired approvals, and turns that nothing blocks any
more. It also calls the runs that wait for a pace or an account's limit, starts the next cases of trials, and folds the
ledger.
"""

import logging
from contextlib import suppress
from functools import cache
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Now

from .. import conf, logs
from ..core.errors import Failure
from ..models import AgentDefinition, Allowance, Approval, Reservation, Run, ToolDefinition, Trial
from ..runtime.control import ledger_totals
from ..runtime.engine import switched_off
from ..runtime.history import conversations
from ..runtime.infra.any_rows import AnyRows
from ..runtime.infra.db import is_outage
from ..runtime.state import approvals, budgets, pacing, run_states
from ..runtime.state.account_limits import reservations
from ..runtime.state.transaction import Tree, TreeBusy, locked
from ..trials import running

logger = logging.getLogger(__name__)

MAX_RECOVERIES = 5
_BATCH = 200


@cache
def _overdue() -> dict[str, tuple[QuerySet[Any], str]]:
    """Return the rows that make a tree need sweeping, each with the path to its root."""
    runs = Run.objects.filter(due_at__lte=Now()).order_by("due_at")
    unanswered = Approval.objects.filter(decision="", expires_at__lte=Now()).order_by("expires_at")
    return {
        "waits": (runs.filter(status=Run.Status.WAITING), "root_id"),
        "leases": (runs.filter(status=Run.Status.RUNNING), "root_id"),
        "deadlines": (Allowance.objects.filter(deadline__lte=Now()).order_by("deadline"), "root_id"),
        "expired_approvals": (unanswered, "run__root_id"),
        "turns": (conversations.unblocked_turns(), "root_id"),
    }


# Each part of the sweep runs only if this finds rows that it might act on.
_look = AnyRows(
    lambda: {
        **{name: rows for name, (rows, _) in _overdue().items()},
        "approvals": Approval.objects.filter(decision="").order_by(),
        "tools_off": ToolDefinition.objects.filter(is_active=False).order_by(),
        "agents_off": AgentDefinition.objects.filter(is_active=False).order_by(),
        "paced": Run.objects.filter(paced_by__gt="").order_by("paced_by"),
        "reservations": Reservation.objects.order_by(),
        "held": Run.objects.filter(waiting_for=Run.Wait.ACCOUNT).order_by("account"),
        "trials": Trial.objects.filter(due_at__lte=Now()).order_by(),
    }
)


def sweep(root_id: UUID | None = None, *, spare_leases: bool = False) -> None:
    """Any number of workers may sweep at once, since each finding is checked again under the lock."""
    found = _look()
    if kinds := [kind for kind in _overdue() if found[kind] and not (spare_leases and kind == "leases")]:
        _sweep_trees(kinds, root_id, spare_leases)
        found = _look()
    if found["approvals"] and (found["tools_off"] or found["agents_off"]):
        switched_off.withdraw_approvals(root_id)
    if found["paced"]:
        pacing.call_lines()
    if root_id is None:
        if found["reservations"] or found["held"]:
            reservations.keep_up()
        if found["trials"]:
            for trial_id in running.due():
                running.advance(trial_id)
        ledger_totals.keep_up()


def _sweep_trees(kinds: list[str], root_id: UUID | None, spare_leases: bool) -> None:
    timed = [Run.Status.WAITING] if spare_leases else [Run.Status.WAITING, Run.Status.RUNNING]
    roots: dict[UUID, None] = {}
    for rows, root in (_overdue()[kind] for kind in kinds):
        rows = rows.filter(**{root: root_id}) if root_id else rows
        roots |= dict.fromkeys(rows.values_list(root, flat=True)[:_BATCH])
    for each in roots:
        try:
            with suppress(TreeBusy), locked(each, wait=False) as tree:
                _sweep_tree(tree, timed)
        except Exception as error:  # One failing tree must not stop the others from being swept.
            if is_outage(error):
                raise
            with logs.for_run(each):
                logger.error("Run %s could not be swept.", each, exc_info=logs.masked(error, conf.secrets().redact))


def _sweep_tree(tree: Tree, timed: list[Run.Status]) -> None:
    if tree.root.has_clocks:
        _enforce_deadlines(tree)
    overdue = Approval.objects.filter(run__root=tree.root, decision="", expires_at__lte=tree.now)
    for approval in overdue.select_related("call__step"):
        approvals.expire(tree, approval)
    if tree.root.waiting_for == Run.Wait.THREAD and not conversations.is_blocked(tree.root):
        run_states.queue(tree, tree.root)
    for run in tree.runs(status__in=timed, due_at__lte=tree.now):
        if run.due_at and run.due_at <= tree.now:
            with logs.for_run(run.pk):
                _revive(tree, run)


def _enforce_deadlines(tree: Tree) -> None:
    for allowance in list(tree.allowances.values()):
        if allowance.deadline and allowance.deadline <= tree.now and (found := budgets.exhausted(tree, [allowance])):
            covered = [run for run in tree.runs(status__in=Run.UNFINISHED) if allowance.pk in run.allowances]
            # Stop children first, so that each fails with the budget error and is not just cancelled.
            for run in reversed(covered):
                budgets.stop(tree, run, *found)


def _revive(tree: Tree, run: Run) -> None:
    """Handle an overdue run: end its wait, or take it from a worker whose lease expired."""
    if run.status == Run.Status.WAITING:
        run_states.queue(tree, run)
    elif run.recoveries < MAX_RECOVERIES:
        logger.warning("Run %s lost its worker, and is queued again.", run.pk)
        run_states.queue(tree, run, recoveries=run.recoveries + 1)
    else:
        message = f"The run lost its worker {run.recoveries + 1} times in a row at the same step."
        run_states.fail(tree, run, Failure("too_many_recoveries", message))

"""The sweep, which recovers everything that is overdue.

That is expired leases, ended retry delays, passed deadlines, expired approvals, and turns that nothing blocks any
more. It also calls the runs that wait for a pace or an account's limit, starts the next cases of trials, and folds the
ledger.
"""

import logging
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Now

from .. import conf, logs
from ..core.errors import Failure
from ..models import Allowance, Approval, Run
from ..runtime.control import ledger_totals
from ..runtime.engine import switched_off
from ..runtime.history import conversations
from ..runtime.infra.db import is_outage
from ..runtime.state import approvals, budgets, pacing, run_states
from ..runtime.state.account_limits import reservations
from ..runtime.state.transaction import Tree, TreeBusy, locked
from ..trials import running

logger = logging.getLogger(__name__)

MAX_RECOVERIES = 5
_BATCH = 200


def sweep(root_id: UUID | None = None, *, spare_leases: bool = False) -> None:
    """Any number of workers may sweep at once, since each finding is checked again under the lock."""
    timed = [Run.Status.WAITING] if spare_leases else [Run.Status.WAITING, Run.Status.RUNNING]
    due: list[tuple[QuerySet[Any], str]] = [
        (Run.objects.filter(status__in=timed, due_at__lte=Now()).order_by("due_at"), "root_id"),
        (Allowance.objects.filter(deadline__lte=Now()).order_by("deadline"), "root_id"),
        (Approval.objects.filter(decision="", expires_at__lte=Now()).order_by("expires_at"), "run__root_id"),
        (conversations.unblocked_turns(), "root_id"),
    ]
    roots: dict[UUID, None] = {}
    for rows, root in due:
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
    switched_off.withdraw_approvals(root_id)
    pacing.call_lines()
    if root_id is None:
        reservations.keep_up()
        for trial_id in running.due():
            running.advance(trial_id)
        ledger_totals.keep_up()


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

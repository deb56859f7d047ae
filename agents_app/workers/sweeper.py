"""The sweep, which recovers everything that is overdue.

That is expired leases, lost messages, ended retry delays, passed deadlines and expired approvals. It also starts the
next cases of trials.
"""

import logging
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import InterfaceError, OperationalError
from django.db.models import QuerySet
from django.db.models.functions import Now

from .. import conf, logs
from ..core.errors import Failure
from ..models import Allowance, Approval, Run
from ..runtime.state import approvals, budgets, run_states
from ..runtime.state.transaction import Tree, TreeBusy, locked
from ..trials import running

logger = logging.getLogger(__name__)

MAX_RECOVERIES = 5
_BATCH = 200


def sweep(root_id: UUID | None = None) -> None:
    """Any number of workers may sweep at once, since each finding is checked again under the lock."""
    due: list[tuple[QuerySet[Any], str]] = [
        (Run.objects.filter(due_at__lte=Now()).order_by("due_at"), "root_id"),
        (Allowance.objects.filter(deadline__lte=Now()).order_by("deadline"), "root_id"),
        (Approval.objects.filter(decision="", expires_at__lte=Now()).order_by("expires_at"), "run__root_id"),
    ]
    roots: dict[UUID, None] = {}
    for rows, root in due:
        rows = rows.filter(**{root: root_id}) if root_id else rows
        roots |= dict.fromkeys(rows.values_list(root, flat=True)[:_BATCH])
    for each in roots:
        try:
            with suppress(TreeBusy), locked(each, wait=False) as tree:
                _sweep_tree(tree)
        except (InterfaceError, OperationalError):
            raise
        except Exception:  # One failing tree must not stop the others from being swept.
            with logs.for_run(each):
                logger.exception("Run %s could not be swept.", each)
    if root_id is None:
        for trial_id in running.due():
            running.advance(trial_id)


def _sweep_tree(tree: Tree) -> None:
    if tree.root.has_clocks:
        _enforce_deadlines(tree)
    overdue = Approval.objects.filter(run__root=tree.root, decision="", expires_at__lte=tree.now)
    for approval in overdue.select_related("call__step"):
        approvals.expire(tree, approval)
    for run in tree.runs(due_at__lte=tree.now):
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
    """Handle an overdue run: resend its message, end its wait, or take it from a worker whose lease expired."""
    if run.status == Run.Status.QUEUED:
        tree.update(run, due_at=tree.after(conf.config().lease_seconds))
        tree.wake(run)
    elif run.status == Run.Status.WAITING:
        run_states.queue(tree, run)
    elif run.recoveries < MAX_RECOVERIES:
        logger.warning("Run %s lost its worker, and is queued again.", run.pk)
        run_states.queue(tree, run, recoveries=run.recoveries + 1)
    else:
        message = f"The run lost its worker {run.recoveries + 1} times in a row at the same step."
        run_states.fail(tree, run, Failure("too_many_recoveries", message))

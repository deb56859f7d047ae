"""Erases run trees, together with every tree that has read or copied them.

A tree is deleted no earlier than the trees that depend on it. So after a crash, whatever is left can still be found
from the same selection.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from uuid import UUID

from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from ...models import Attachment, Delivery, Run, Trial, TrialCase
from ..history import erased_files
from ..infra import live
from ..infra.db import is_outage, lock_rows, writing
from ..state import run_states
from ..state.transaction import locked
from . import ledger_totals

BATCH = 50
_TRIES = 3

BeforeDelete = Callable[[QuerySet[Run]], None]
"""Gets the runs that are about to be deleted, in that transaction."""


def erase_trees(selected: Q, before_delete: BeforeDelete) -> Counter[str]:
    """Erase the trees whose roots match. Count what went. Their files are only marked, in `erased_files`."""
    roots = Run.objects.filter(selected, parent=None).order_by("-created_at")
    # Stop them all first, so that none goes on working while a long erasure deletes the others.
    counts = Counter(cancelled=_cancel(roots))
    ledger_totals.book_all()
    while batch := list(roots.values_list("pk", flat=True)[:BATCH]):
        pending = [batch]
        while pending:
            counts["cancelled"] += _cancel(Run.objects.filter(pk__in=pending[-1]))
            if dependents := _dependents(pending[-1]):
                pending.append(dependents)
            elif (deleted := _despite_deadlock(partial(_delete, pending[-1], before_delete))) is not None:
                counts.update(deleted)
                pending.pop()
    return counts


def _cancel(roots: QuerySet[Run]) -> int:
    """Cancel the unfinished trees without telling anyone, because a notification is another copy."""
    unfinished, count = roots.filter(finished_at=None), 0
    if connection.in_atomic_block:
        # The caller's transaction keeps every lock. Take the trees' first, as workers do, or the two could deadlock.
        lock_rows(unfinished)
    # Latest turn first, because the end of a turn wakes the next.
    for root_id in list(unfinished.order_by("-turn").values_list("pk", flat=True)):
        with suppress(Run.DoesNotExist), locked(root_id) as tree:
            count += not tree.root.is_finished
            tree.is_being_erased = True
            run_states.cancel(tree, tree.root)
    return count


def _dependents(ids: list[UUID]) -> list[UUID]:
    """Return a batch of the other trees that hold content of these: later turns, branches, trials' runs and judges."""
    members = Run.objects.filter(root__in=ids).values("pk")
    turns = Run.objects.filter(pk__in=ids, turn__gt=0)
    earlier = turns.filter(thread=OuterRef("thread"), turn__lt=OuterRef("turn"))
    judges = TrialCase.objects.filter(Q(source__in=members) | Q(run__in=ids)).values("judge_run")
    for found in (
        Run.objects.filter(Exists(earlier), thread__in=turns.values("thread")).order_by("-turn"),
        Run.objects.filter(pk__in=judges),
        Run.objects.filter(origin__in=members),
    ):
        if batch := list(found.exclude(pk__in=ids).values_list("pk", flat=True)[:BATCH]):
            return batch
    return []


def _delete(ids: list[UUID], before_delete: BeforeDelete) -> dict[str, int] | None:
    """Delete the trees and count what went. Return None instead if one has just been resumed or gained a dependent."""
    runs = Run.objects.filter(root__in=ids)
    cases = TrialCase.objects.filter(Q(source__in=runs) | Q(run__in=ids) | Q(judge_run__in=ids))
    with writing(Run):
        # A trial starts its runs under its own lock, so that lock comes first.
        trials = Trial.objects.filter(pk__in=lock_rows(Trial.objects.filter(pk__in=cases.values("trial"))))
        roots = lock_rows(Run.objects.filter(pk__in=ids), for_deletion=True)
        # From here on, no other transaction can commit a branch, a turn or a file that refers to these runs.
        members = lock_rows(runs, for_deletion=True)
        if runs.filter(finished_at=None).exists() or _dependents(ids):
            return None
        counts = {
            "runs": len(members),
            "files": erased_files.mark(Attachment.objects.filter(run__in=runs)),
            "trial_cases": cases.count(),
            "deliveries": Delivery.objects.filter(run__in=runs).count(),
        }
        before_delete(runs)
        runs.only("pk").delete()
        trials.filter(status=Trial.Status.RUNNING).update(due_at=Now())
        # An error in starting a case can quote its inputs.
        trials.filter(status=Trial.Status.FAILED).update(problem="The reason was erased with one of the cases.")
        transaction.on_commit(partial(_leave_live_channel, roots, members), robust=True)
    return counts


def _leave_live_channel(roots: list[UUID], members: list[UUID]) -> None:
    channel = live.channel()
    channel.erase(members)
    for root_id in roots:
        channel.wake(root_id)


def _despite_deadlock(delete: Callable[[], dict[str, int] | None]) -> dict[str, int] | None:
    for _ in range(_TRIES - 1):
        try:
            return delete()
        except DatabaseError as error:
            if not is_outage(error):
                raise
    return delete()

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
    # The second round takes what was started during the first. More could chase a busy caller for ever.
    for _ in range(2):
        ids = list(roots.values_list("pk", flat=True))
        for start in range(0, len(ids), BATCH):
            counts.update(_erase_batch(ids[start : start + BATCH], before_delete))
    return counts


def note_lost_cases(trials: QuerySet[Trial]) -> None:
    trials.filter(status=Trial.Status.RUNNING).update(due_at=Now())
    # An error in starting a case can quote its inputs.
    trials.filter(status=Trial.Status.FAILED).update(problem="The reason was erased with one of the cases.")


def _erase_batch(batch: list[UUID], before_delete: BeforeDelete) -> Counter[str]:
    """Erase the batch's dependents first, in batches of their own, and then the batch."""
    counts: Counter[str] = Counter()
    pending = [(batch, True)]
    while pending:
        ids, may_have_dependents = pending.pop()
        if not (roots := Run.objects.filter(pk__in=ids)).exists():  # They went as another batch's dependents.
            continue
        counts["cancelled"] += _cancel(roots)
        if may_have_dependents and (dependents := _dependents(ids)):
            pending += [(ids, len(dependents) == BATCH), (dependents, True)]
        else:
            counts.update(_despite_deadlock(partial(_delete, ids, before_delete)))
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
    judged = TrialCase.objects.filter(Q(source__in=members) | Q(run__in=ids))
    found: dict[UUID, None] = {}
    for kind in (
        Run.objects.filter(Exists(earlier), thread__in=turns.values("thread")).order_by("-turn"),
        Run.objects.filter(pk__in=judged.values("judge_run")),
        Run.objects.filter(pk__in=judged.values("grader_run")),
        Run.objects.filter(origin__in=members),
    ):
        found |= dict.fromkeys(kind.exclude(pk__in=ids).values_list("pk", flat=True)[:BATCH])
    return list(found)[:BATCH]


def _cases(ids: list[UUID]) -> QuerySet[TrialCase]:
    return TrialCase.objects.filter(
        Q(source__in=Run.objects.filter(root__in=ids)) | Q(run__in=ids) | Q(judge_run__in=ids) | Q(grader_run__in=ids)
    )


def _lock_with_latecomers(ids: list[UUID]) -> list[UUID]:
    """Lock the trees and any that have just come to depend on them, and return them all.

    No other transaction can then commit a branch, a turn or a file that refers to one of their runs.
    """
    while True:
        # A trial starts its runs under its own lock, so that lock comes first.
        lock_rows(Trial.objects.filter(pk__in=_cases(ids).values("trial")))
        ids = lock_rows(Run.objects.filter(pk__in=ids), for_deletion=True)
        lock_rows(Run.objects.filter(root__in=ids), for_deletion=True)
        if not (latecomers := _dependents(ids)):
            return ids
        ids += latecomers


def _delete(batch: list[UUID], before_delete: BeforeDelete) -> dict[str, int]:
    with writing(Run):
        roots = _lock_with_latecomers(batch)
        runs, cases = Run.objects.filter(root__in=roots), _cases(roots)
        members = list(runs.values_list("pk", flat=True))
        trials = Trial.objects.filter(pk__in=set(cases.values_list("trial", flat=True)))
        counts = {
            "runs": len(members),
            "cancelled": _cancel(runs.filter(parent=None)),
            "files": erased_files.mark(Attachment.objects.filter(run__in=runs)),
            "trial_cases": cases.count(),
            "deliveries": Delivery.objects.filter(run__in=runs).count(),
        }
        before_delete(runs)
        runs.only("pk").delete()
        note_lost_cases(trials)
        transaction.on_commit(lambda: _leave_live_channel(roots, members), robust=True)
    return counts


def _leave_live_channel(roots: list[UUID], members: list[UUID]) -> None:
    channel = live.channel()
    channel.erase(members)
    for root_id in roots:
        channel.wake(root_id)


def _despite_deadlock(delete: Callable[[], dict[str, int]]) -> dict[str, int]:
    for _ in range(_TRIES - 1):
        try:
            return delete()
        except DatabaseError as error:
            if not is_outage(error):
                raise
    return delete()

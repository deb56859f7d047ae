"""Deleting old runs, a batch at a time, so that no transaction is long."""

from collections.abc import Iterator
from datetime import datetime

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from ...models import Attachment, Callback, Delivery, Run, ServedCall, Trial, TrialCase
from ..history import erased_files
from ..state import visitors
from . import ledger_totals

BATCH = 100


def prune(before: datetime) -> Iterator[int]:
    """Delete the trials and conversations that ended before this time. Yield the number of trees in each batch."""
    ledger_totals.settle()
    visitors.forget_past_days()
    Delivery.objects.filter(run=None, due_at=None, created_at__lt=before).delete()
    old = Trial.objects.filter(created_at__lt=before).exclude(status=Trial.Status.RUNNING)
    for trial in old.exclude(Exists(Run.objects.filter(_recent(before), trial=OuterRef("pk")))):
        while roots := list(Run.objects.filter(trial=trial, parent=None).values_list("pk", flat=True)[:BATCH]):
            with transaction.atomic():
                count = _delete(Run.objects.filter(pk__in=roots))
            yield count
        trial.delete()
    # Newest first, because a run cannot be deleted while a later branch of it exists.
    while threads := list(_finished(before).order_by("-created_at").values_list("thread", flat=True)[:BATCH]):
        with transaction.atomic():
            # Lock the runs and filter again, because one may have been resumed in the meantime.
            list(Run.objects.filter(thread__in=threads).select_for_update().values_list("pk"))
            count = _delete(_finished(before).filter(thread__in=threads))
        yield count
    erased_files.delete_marked()


def prune_served_calls(before: datetime) -> int:
    """Delete the records of calls at `/mcp` that ended, or passed their deadline, before this time. Count them."""
    old = ServedCall.objects.filter(Q(finished_at__lt=before) | Q(finished_at=None, deadline__lt=before))
    count = 0
    while ids := list(old.filter(created_at__lt=before).values_list("pk", flat=True)[:BATCH]):
        count += ServedCall.objects.filter(pk__in=ids).only("pk").delete()[0]
    return count


def _recent(before: datetime) -> Q:
    return Q(finished_at=None) | Q(finished_at__gte=before)


def _finished(before: datetime) -> QuerySet[Run]:
    """Return the root runs of conversations that nothing needs any more. A conversation is deleted only whole."""
    thread = OuterRef("thread")
    return Run.objects.filter(
        ~Exists(Run.objects.filter(_recent(before), thread=thread)),
        # An audit that has ended is deleted with the run that it checks.
        ~Exists(Run.objects.filter(Q(shadow="") | Q(finished_at=None), origin__root__thread=thread)),
        ~Exists(TrialCase.objects.filter(source__root__thread=thread)),
        ~Exists(Delivery.objects.filter(run__thread=thread, due_at__isnull=False)),
        ~Exists(Callback.objects.filter(run__root__thread=thread, due_at__isnull=False)),
        turn__gt=0,
        created_at__lt=before,
    )


def _delete(roots: QuerySet[Run]) -> int:
    ids = list(roots.values_list("pk", flat=True))
    audits = Run.objects.filter(origin__root__in=ids, shadow=Run.Shadow.AUDIT)
    trees = [*ids, *audits.values_list("pk", flat=True)]
    files = list(Attachment.objects.filter(run__root__in=trees).only("file", "resized"))
    Run.objects.filter(root__in=trees).only("pk").delete()
    # Delete the files before the commit. A failure then leaves rows to retry from, and never an orphan file.
    for file in files:
        file.delete_files()
    return len(ids)

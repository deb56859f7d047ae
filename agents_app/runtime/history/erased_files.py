"""Deletes the files of erased runs, once the erasure is committed.

Storage cannot roll back, so a file's name waits in a row until the file is gone. A crash then leaves no orphan file,
and a rollback leaves no run without its files.
"""

from django.db.models import QuerySet

from ...core.errors import AgentsError
from ...models import Attachment, ErasedFile

BATCH = 100


def mark(attachments: QuerySet[Attachment]) -> int:
    """Call it in the transaction that deletes these attachments. Count their files, with the resized copies."""
    names = [name for pair in attachments.values_list("file", "resized") for name in pair if name]
    return len(ErasedFile.objects.bulk_create(ErasedFile(name=name) for name in names))


def delete_marked() -> None:
    """Delete every marked file, also those that an earlier erasure left. Raise at the end if any could not be."""
    storage = Attachment.file.field.storage
    last, failures = 0, 0
    problem: Exception | None = None
    while rows := list(ErasedFile.objects.filter(pk__gt=last).order_by("pk")[:BATCH]):
        last, deleted = rows[-1].pk, []
        for row in rows:
            try:
                storage.delete(row.name)
                deleted.append(row.pk)
            except Exception as error:  # Each storage has its own errors, and one file must not keep the others.
                failures, problem = failures + 1, error
        ErasedFile.objects.filter(pk__in=deleted).delete()
    if problem:
        raise AgentsError(
            f"The storage did not delete {failures:,} of the erased runs' files: {type(problem).__name__}. "
            "The next erasure or agents_prune tries them again.",
            code="storage_failed",
        ) from problem

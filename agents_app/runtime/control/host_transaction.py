"""Makes a start inside the host's transaction harmless: it blocks no other start, and a rollback leaves no file."""

import logging
import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.core.files.storage import Storage
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.utils import timezone

from ... import conf, logs
from ...core.spec import AgentSpec
from ...definitions import pinning
from ...models import AgentVersion, Attachment
from ..infra import background, own_connections

logger = logging.getLogger(__name__)

_CLEANUP_SECONDS = 10
_FOLDER = "agents"
_FILE_NAME = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?:-resized)?")
# A younger file may belong to a transaction that is still open.
_ORPHAN_AGE = timedelta(days=1)


def store_versions_apart(specs: Iterable[AgentSpec]) -> None:
    """Commit new versions at once, on another connection.

    On PostgreSQL, every start of the same version would otherwise wait for the host's transaction, which holds the
    uncommitted row. A version is only an agent's definition, so it does no harm if that transaction rolls back.
    """
    if connection.vendor != "postgresql" or transaction.get_autocommit() or _is_in_test_case():
        return
    by_digest = {spec.digest: spec for spec in specs}
    stored = set(AgentVersion.objects.filter(pk__in=by_digest).values_list("pk", flat=True))
    if len(stored) == len(by_digest) or not _sees_later_commits():
        return
    # If this fails, the start stores them itself. The timeout covers locks that the host's own transaction holds.
    with suppress(DatabaseError), own_connections.for_upkeep(), transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL lock_timeout = '1s'")
        pinning.store_versions(spec for digest, spec in by_digest.items() if digest not in stored)


def _is_in_test_case() -> bool:
    """Whether the transaction is a TestCase's, which never commits. Django's `atomic(durable=True)` asks the same."""
    return any(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks)


def _sees_later_commits() -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SHOW transaction_isolation")
        return bool(cursor.fetchone()[0] == "read committed")


def delete_on_rollback(files: list[Attachment]) -> None:
    """Delete these files from storage if the host's transaction does not commit their rows.

    Django has no hook for a rollback, but it lets go of its commit hooks then, as it does after calling them. So
    look for the rows when a hook of ours is freed.
    """
    if files and connection.in_atomic_block:
        can_commit = not _is_in_test_case()

        def hook() -> None:
            if not can_commit:  # The test is acting out a commit.
                check.detach()

        check = weakref.finalize(hook, _check_apart, files, can_commit)
        check.atexit = False
        # Not `transaction.on_commit`, which a host's tests often replace with something that lets go at once.
        connection.on_commit(hook)


def _check_apart(files: list[Attachment], can_commit: bool) -> None:
    # On a thread, because Django is in the middle of ending the transaction on this thread's connection.
    background.spawn("rollback", partial(_delete_unless_committed, files, can_commit)).join(_CLEANUP_SECONDS)


def _delete_unless_committed(files: list[Attachment], can_commit: bool) -> None:
    try:
        with own_connections.for_upkeep():
            # A test's transaction keeps other threads from reading an in-memory database.
            is_committed = can_commit and Attachment.objects.filter(pk=files[0].pk).exists()
        for file in [] if is_committed else files:
            file.delete_files()
    except Exception as error:
        logger.warning(
            "The files of run %s may be orphans. agents_prune --orphan-files deletes those.",
            files[0].run_id,
            exc_info=logs.masked(error, conf.secrets().redact),
        )


def delete_orphan_files() -> int:
    """Delete the stored files that have no row, as when a process died before it committed. Count them."""
    storage, before, count = Attachment._meta.get_field("file").storage, timezone.now() - _ORPHAN_AGE, 0
    for folder in _months(storage):
        for name in storage.listdir(folder)[1]:
            match, path = _FILE_NAME.fullmatch(name), f"{folder}/{name}"
            if match and not Attachment.objects.filter(pk=match[1]).exists():
                with suppress(FileNotFoundError):
                    if storage.get_modified_time(path) < before:
                        storage.delete(path)
                        count += 1
    return count


def _months(storage: Storage) -> Iterator[str]:
    with suppress(FileNotFoundError):
        for year in filter(str.isdecimal, storage.listdir(_FOLDER)[0]):
            for month in filter(str.isdecimal, storage.listdir(f"{_FOLDER}/{year}")[0]):
                yield f"{_FOLDER}/{year}/{month}"

"""The loop that executes a run, alternating one transaction with one operation. Every kind of worker uses it."""

import logging
import mmap
import traceback
from contextlib import suppress
from uuid import UUID

from django.db import Error as DatabaseError
from django.db import connections

from ... import conf, logs
from ...core.errors import AgentsError, Failure, shorten
from ...models import Run
from ..infra import wakeups
from ..infra.db import release_connections
from ..state import leases, run_states
from ..state.leases import Lease, LeaseLost
from . import next_operation
from .claimed_run import ClaimedRun, Operation

logger = logging.getLogger(__name__)

# Shared memory, because under prefork only the parent process hears that the worker is shutting down.
_draining = mmap.mmap(-1, 1)


def drain(on: bool = True) -> None:
    """Make this worker requeue its runs after their current operation, as it does before shutting down."""
    _draining[0] = on


def _is_draining() -> bool:
    # Never requeue an inline run, because its caller is waiting for it and no other worker may exist.
    return bool(_draining[0]) and not wakeups.inline.get()


def advance(run_id: UUID) -> None:
    """Claim the run, and execute it until it ends or has to wait. Do nothing unless it is queued."""
    with conf.cached(), logs.for_run(run_id):
        _advance(run_id)


def _advance(run_id: UUID) -> None:
    try:
        if _is_draining():
            wakeups.leave_to_sweep([run_id])
        elif lease := leases.claim(run_id):
            with leases.heartbeat.keeping(lease):
                _work_or_fail(lease)
    except (LeaseLost, Run.DoesNotExist):
        logger.info("Run %s is no longer this worker's.", run_id)
    except DatabaseError as error:
        logger.warning("Run %s is left to the sweep, because the database failed: %s", run_id, error)
    finally:
        release_connections()


def _work_or_fail(lease: Lease) -> None:
    try:
        claimed = ClaimedRun(lease)
        try:
            _work(claimed)
        finally:
            claimed.close_block()
        return
    except (LeaseLost, DatabaseError):
        raise
    except AgentsError as error:
        failure = error.failure
    except Exception as error:
        secrets = conf.secrets()
        logger.error("Run %s raised:\n%s", lease.run_id, secrets.redact(traceback.format_exc()))
        failure = Failure("internal_error", shorten(secrets.redact(f"{type(error).__name__}: {error}"), 2000))
    with leases.fenced(lease) as (tree, run):
        run_states.fail(tree, run, failure)


def _work(claimed: ClaimedRun) -> None:
    operation = _commit(claimed, None)
    while operation:
        claimed.lease.keep_for(operation.timeout)
        operation.perform()
        claimed.lease.keep_for(conf.config().lease_seconds)
        try:
            operation = _commit(claimed, done := operation)
        except Exception:
            with suppress(DatabaseError):
                _drop_broken_connections()
                done.salvage()
            raise


def _commit(claimed: ClaimedRun, done: Operation | None) -> Operation | None:
    """In one transaction, record the outcome of the last operation and choose the next."""
    with leases.fenced(claimed.lease) as (tree, run):
        claimed.reload_calls(tree)
        following = None
        if done is None:
            next_operation.recover_calls(tree, claimed)
        else:
            following = done.record(tree, run)
            if run.recoveries:
                tree.update(run, recoveries=0)
        following = following or next_operation.choose(tree, run, claimed, draining=_is_draining())
        # Extend the lease here too. The heartbeat skips locked rows, and a fast run's row is nearly always locked.
        seconds = conf.config().lease_seconds
        if following and run.due_at and run.due_at < tree.after(seconds * 0.75):
            tree.update(run, due_at=tree.after(seconds))
        claimed.last_event = tree.root.last_event
        return following


def _drop_broken_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()

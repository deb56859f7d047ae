"""The loop that executes a run, alternating one transaction with one operation. Every kind of worker uses it."""

import logging
import mmap
from collections.abc import Callable
from functools import partial
from uuid import UUID

from django.core.exceptions import ObjectDoesNotExist
from django.db import Error as DatabaseError

from ... import conf, logs
from ...connectors import mcp
from ...core.errors import AgentsError, Failure, shorten
from ...core.priority import BULK
from ...models import Run
from ..infra.db import is_outage, release_connections
from ..state import leases, run_queue, run_states
from ..state.leases import Lease, LeaseLost
from . import missing_code, tool_threads
from .claimed_run import ClaimedRun, Operation
from .commits.commit import Commit
from .commits.fast_path import FastPath
from .tool_batch import ToolBatch

logger = logging.getLogger(__name__)

# Shared memory, because under prefork only the parent process hears that the worker is shutting down.
_draining = mmap.mmap(-1, 1)


def drain(on: bool = True) -> None:
    """Make this worker requeue its runs after their current operation, as it does before shutting down."""
    _draining[0] = on


def advance_next(slots: run_queue.Slots | None = None) -> None:
    """Claim the most deserving queued run, and execute it until it ends or has to wait."""
    if not _draining[0]:
        _advance(partial(run_queue.claim_next, slots), slots=slots)


def advance(run_id: UUID, *, is_inline: bool = False) -> None:
    """Claim this one run, and execute it until it ends or has to wait. Do nothing unless it is queued."""
    _advance(partial(leases.claim, run_id), is_inline=is_inline)


@conf.cached()
def _advance(
    claim: Callable[[], Lease | None], *, slots: run_queue.Slots | None = None, is_inline: bool = False
) -> None:
    try:
        if (lease := claim()) is None:
            return
        sessions = mcp.sessions_for_run(str(lease.run_id), before_closing=release_connections)
        with logs.for_run(lease.run_id), conf.keeping_secrets(), sessions, leases.heartbeat.keeping(lease):
            try:
                _work_or_fail(lease, is_inline)
            except (LeaseLost, Run.DoesNotExist):
                logger.info("Run %s is no longer this worker's.", lease.run_id)
        if slots:
            run_queue.wake_for_more(slots, 1)
    except Run.DoesNotExist:
        logger.info("A run was deleted before it could be claimed.")
    except DatabaseError as error:
        if not is_outage(error):
            raise
        logger.warning("The database failed, so the work is left to the sweep: %s", error)
    finally:
        release_connections()


def _work_or_fail(lease: Lease, is_inline: bool) -> None:
    try:
        claimed = leases.patiently(lease, partial(ClaimedRun, lease, is_inline=is_inline))
        try:
            with tool_threads.reused():
                _work(claimed)
        finally:
            claimed.close_sandbox()
        return
    except (LeaseLost, Run.DoesNotExist):
        raise
    except AgentsError as error:
        failure = error.failure
    except Exception as error:
        if is_outage(error):
            raise
        # Reading an erased run can fail in any way, and the error could put its content in the log.
        if not leases.patiently(lease, Run.objects.filter(pk=lease.run_id).exists):
            raise Run.DoesNotExist from None
        redact = conf.secrets().redact
        logger.error("Run %s raised.", lease.run_id, exc_info=logs.masked(error, redact))
        failure = Failure("internal_error", shorten(redact(f"{type(error).__name__}: {error}"), 2000))
    leases.patiently(lease, partial(_give_up, lease, failure, is_inline))


def _give_up(lease: Lease, failure: Failure, is_inline: bool) -> None:
    with leases.fenced(lease) as (tree, run):
        # The caller of an inline run is waiting for it, and there may be no other worker.
        if missing_code.is_cause_of(failure) and not is_inline:
            missing_code.hand_back(tree, run, failure)
        else:
            run_states.fail(tree, run, failure)


def _work(claimed: ClaimedRun) -> None:
    lease, fast = claimed.lease, FastPath(claimed.lease)

    def commit(done: Operation | None) -> Operation | None:
        return leases.patiently(lease, Commit(claimed, fast, done, partial(_must_give_way, claimed, done)))

    operation = commit(None)
    while done := operation:
        lease.keep_for(done.timeout)
        try:
            operation = done.perform() or commit(done)
        except Exception:
            try:
                leases.patiently(lease, done.salvage)
            except ObjectDoesNotExist:
                pass  # The run has been erased, or a crash of the database has lost the harmless call.
            except DatabaseError as error:
                logger.error("An outcome of run %s could not be stored: %s", lease.run_id, type(error).__name__)
            raise


def _must_give_way(claimed: ClaimedRun, done: Operation | None) -> bool:
    if claimed.is_inline:
        return False
    # A bulk run gives up its slot only after a step, so that it always makes some progress.
    after_bulk_step = claimed.run.priority == BULK and isinstance(done, ToolBatch)
    return bool(_draining[0]) or (after_bulk_step and run_queue.interactive_run_waits())

"""Executes a trial, a few cases at a time, until its cases or its budget run out."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django.db import IntegrityError, InterfaceError, OperationalError
from django.db.models import QuerySet
from django.db.models.functions import Now

from ... import conf
from ...core.errors import AgentsError, Conflict
from ...definitions import pinning
from ...models import Case, Run, Trial, TrialCase
from ...runtime.control import cancel_resume, ledger_totals
from ...runtime.infra import background
from ...runtime.infra.db import despite_outage, lock_rows, release_connections, short_transaction, threads_share_data
from ...runtime.state.account_limits import standing
from ..cases import making
from ..setup import Plan
from . import window
from .rows import cut_short as cut_short

logger = logging.getLogger(__name__)

_BATCH = 500
_LOOK_SECONDS, _GATHER_SECONDS = 1, 0.3


def start_trial(plan: Plan, user: Any) -> Trial:
    try:
        return _start(plan, user)
    except IntegrityError:
        sources = {item.source.pk for item in plan.items if item.source}
        sources |= {item.case.source_id for item in plan.items if item.case and item.case.source_id}
        if Run.objects.filter(pk__in=sources).count() == len(sources):
            raise
        raise Conflict("One of the runs to try has just been deleted. Start the trial again.") from None


def _start(plan: Plan, user: Any) -> Trial:
    for account in sorted({item.content.account for item in plan.items}):
        standing.check_not_spent(account)
    with short_transaction():
        specs = {spec.digest: spec for each in plan.entrants for spec in each.subject.specs.values()}
        pinning.store_versions(specs.values())
        trial = Trial.objects.create(owner=user, **plan.columns)
        copies = [item.case and making.copy_for(trial, item.case) for item in plan.items]
        Case.objects.bulk_create(filter(None, copies), _BATCH)
        # A case that has been erased since it was read must not come back as a copy.
        saved = [item.case.pk for item in plan.items if item.case and item.case.pk]
        if len(lock_rows(Case.objects.filter(pk__in=saved))) < len(saved):
            raise Conflict("One of the cases to try has just been deleted. Start the trial again.")
        rows = (
            TrialCase(trial=trial, source=item.source, case=copy, candidate=place, request=item.requests.get(place))
            for item, copy in zip(plan.items, copies, strict=True)
            for place in range(len(trial.entrants))
        )
        TrialCase.objects.bulk_create(rows, _BATCH)
        advance(trial.pk)
    trial.refresh_from_db()
    return trial


@conf.cached()
def advance(trial_id: UUID) -> list[UUID]:
    """Start what comes next, and return the runs that are under way."""
    running = Trial.objects.filter(pk=trial_id, status=Trial.Status.RUNNING)
    with short_transaction():
        # The update locks the trial. Each run sets `due_at` again when it ends, so no wake-up is lost.
        if not running.update(due_at=None):
            return []
        try:
            with short_transaction():
                progress = window.move_on(running.get())
                running.update(status=progress.status)
                return progress.unfinished
        except AgentsError as error:
            problem = error.message
        except (InterfaceError, OperationalError):
            raise
        except Exception as error:  # Fail the trial, or every sweep would hit the same error.
            logger.exception("Trial %s could not go on.", trial_id)
            problem = f"{type(error).__name__}. The traceback is in the log."
        running.update(status=Trial.Status.FAILED, problem=problem)
    _cancel_runs(trial_id)
    return []


def drive(trial: Trial, execute: Callable[[UUID], None], on_progress: Callable[[int], None] = lambda _: None) -> None:
    """Carry the trial to its end in this process. `on_progress` is told how many cases have ended."""
    active: dict[UUID, threading.Thread] = {}
    ended = threading.Event()

    def execute_and_tell(run_id: UUID) -> None:
        execute(run_id)
        ended.set()

    while trial.status == Trial.Status.RUNNING:
        ended.clear()
        active = {run_id: thread for run_id, thread in active.items() if thread.is_alive()}
        # Execute every run at once. One that stayed queued for long would be taken by a worker.
        for run_id in despite_outage(partial(advance, trial.pk)):
            if not threads_share_data():
                execute_and_tell(run_id)
            elif run_id not in active:
                active[run_id] = background.spawn(f"case {run_id}", partial(execute_and_tell, run_id))
        trial.refresh_from_db(fields=["status", "problem", "settled_cases"])
        on_progress(trial.settled_cases)
        release_connections()
        if trial.status == Trial.Status.RUNNING:
            ended.wait(_LOOK_SECONDS)
            # Let a few more end, because moving on costs about the same for one case as for many.
            patience = time.monotonic() + _GATHER_SECONDS
            for thread in active.values():
                thread.join(max(patience - time.monotonic(), 0))
    for thread in active.values():
        thread.join()
    # A site that only executes runs inline has no worker to do this.
    ledger_totals.keep_up()
    trial.refresh_from_db()


def cancel(trial: Trial) -> None:
    Trial.objects.filter(pk=trial.pk, status=Trial.Status.RUNNING).update(status=Trial.Status.CANCELLED, due_at=None)
    _cancel_runs(trial.pk)
    trial.refresh_from_db()


def due() -> list[UUID]:
    return list(Trial.objects.filter(due_at__lte=Now()).order_by().values_list("pk", flat=True))


def unfinished(trial_id: UUID) -> QuerySet[Run]:
    return Run.objects.filter(trial=trial_id, parent=None, finished_at=None)


def _cancel_runs(trial_id: UUID) -> None:
    for run in unfinished(trial_id):
        cancel_resume.cancel(run)

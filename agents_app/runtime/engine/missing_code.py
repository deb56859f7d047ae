"""Lets a run wait for another worker when this one lacks its code, as happens during a rolling deploy."""

import logging
from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from ... import conf
from ...core.errors import Failure
from ...definitions.compile import UNREADABLE
from ...models import Run
from ..state import run_queue, run_states
from ..state.transaction import Tree

logger = logging.getLogger(__name__)

# The process that started the run had all of these, or it would have refused the run.
_CODES = ("unknown_tool", "unknown_agent", "unknown_provider", UNREADABLE)


def is_cause_of(failure: Failure) -> bool:
    return failure.code in _CODES and conf.config().deploy_wait_seconds > 0


def hand_back(tree: Tree, run: Run, failure: Failure) -> None:
    """Queue the run for the other workers. This process will not claim it again."""
    logger.warning("Run %s is left to a worker with newer code. %s", run.pk, failure.message)
    run_queue.lacking.add(run.version_id)
    run_states.queue(tree, run, missing=vars(failure), missing_since=run.missing_since or tree.now)


def forget(tree: Tree, run: Run) -> None:
    if run.missing_since:
        tree.update(run, missing=None, missing_since=None)


def overdue() -> QuerySet[Run]:
    waiting = Run.objects.filter(missing_since__lte=Now() - timedelta(seconds=conf.config().deploy_wait_seconds))
    return waiting.filter(status=Run.Status.QUEUED).order_by("missing_since")


def fail_overdue(tree: Tree) -> None:
    seconds = conf.config().deploy_wait_seconds
    for run in tree.runs(status=Run.Status.QUEUED, missing_since__lte=tree.after(-seconds)):
        if run.missing:
            message = (
                f"No worker that could execute the run took it within {seconds:g} seconds. {run.missing['message']}"
            )
            run_states.fail(tree, run, Failure(run.missing["code"], message))

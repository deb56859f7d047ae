"""Lets a run wait for another worker when this one lacks its code, as happens during a rolling deploy."""

import logging

from ... import conf
from ...core.errors import Failure
from ...definitions.compile import UNREADABLE
from ...models import Run
from ..state import run_queue, run_states
from ..state.transaction import Tree

logger = logging.getLogger(__name__)

# The process that started the run had all of these, or it would have refused the run.
_CODES = ("unknown_tool", "unknown_agent", "unknown_guard", "unknown_provider", UNREADABLE)


def is_cause_of(failure: Failure) -> bool:
    return failure.code in _CODES and conf.config().deploy_wait_seconds > 0


def hand_back(tree: Tree, run: Run, failure: Failure) -> None:
    """Queue the run for the other workers. This process claims it again only when its time is up, and then fails it.

    The sweep never fails it, because by then every worker may have the code, and only a long queue.
    """
    seconds, since = conf.config().deploy_wait_seconds, run.missing_since or tree.now
    if since <= tree.after(-seconds):
        message = f"No worker that could execute the run took it within {seconds:g} seconds. {failure.message}"
        run_states.fail(tree, run, Failure(failure.code, message))
        return
    logger.warning("Run %s is left to a worker with newer code. %s", run.pk, failure.message)
    run_queue.lacking.add(run.version_id)
    run_states.queue(tree, run, missing=vars(failure), missing_since=since)

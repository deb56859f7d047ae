"""The outbox for `on_finish`: one row for each end of a run. `workers.callbacks` makes the calls.

A run that is resumed has several. They are called in order, so a host never hears of a failure after the success.
"""

import random
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from ... import conf
from ...core.agents import has_on_finish
from ...core.errors import ConfigurationError, Conflict
from ...definitions.compile import pinned_class, pinned_outline
from ...models import Callback, Run
from .policy import policy_of
from .transaction import Tree, locked

RETRY_SECONDS = (2, 10, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600)
LOST = "Its worker was lost during the call."
_CLEARED_BY_RESUME = ("output", "error_code", "error_message")
_DUE_OR_UNTRIED = Q(due_at__lte=Now()) | Q(attempts=0, due_at__isnull=False)
Status = Callback.Status


def can_call(version: str) -> bool:
    """Whether this process has the agent's class, and the class has `on_finish`."""
    with suppress(ConfigurationError):
        return has_on_finish(pinned_class(version))
    return False


def is_wanted(run: Run) -> bool:
    """The spec answers for a process that lacks the class, and the class for a run that predates its `on_finish`."""
    return policy_of(run).notifies and (pinned_outline(run.version_id).has_on_finish or can_call(run.version_id))


def add(tree: Tree, run: Run) -> None:
    if not is_wanted(run):
        return
    # The call for an earlier end gets its last attempt now, so that its backoff does not delay this one.
    Callback.objects.filter(run=run, status=Status.PENDING, running_since=None).update(due_at=tree.now)
    failure = {name: getattr(run, name) for name in _CLEARED_BY_RESUME} if run.status == Run.Status.FAILED else None
    # The caller of an inline run makes the call itself. The delay lets workers take over only if it has died.
    is_inline = tree.root.inline_until and tree.root.inline_until > tree.now
    due_at = tree.after(conf.config().lease_seconds) if is_inline else tree.now
    Callback.objects.create(run=run, ended_at=tree.now, failure=failure, due_at=due_at)


def latest(run: Run) -> Callback | None:
    """Return the call for the run's present end."""
    if not (run.is_finished and is_wanted(run)):
        return None
    return Callback.objects.filter(run=run).defer("failure").first()


def due(*, or_untried: bool = False) -> QuerySet[Callback]:
    earlier = Callback.objects.filter(run=OuterRef("run"), pk__lt=OuterRef("pk"), status=Status.PENDING)
    ready = _DUE_OR_UNTRIED if or_untried else Q(due_at__lte=Now())
    return Callback.objects.filter(ready, ~Exists(earlier)).order_by("due_at")


def claim(candidates: QuerySet[Callback]) -> Callback | None:
    """Take the first of these for one lease. Raising `attempts` takes it from any worker that had it."""
    while callback := candidates.first():
        unchanged = _held(callback).filter(_DUE_OR_UNTRIED)
        error = LOST if callback.running_since else callback.error
        if callback.running_since and callback.attempts > len(RETRY_SECONDS):  # It may be what kills its workers.
            unchanged.update(status=Status.FAILED, error=error, due_at=None, running_since=None)
        elif unchanged.update(attempts=callback.attempts + 1, error=error, due_at=_lease_end(), running_since=Now()):
            callback.attempts += 1
            return callback
    return None


def renew(claimed: Iterable[Callback]) -> None:
    for callback in claimed:
        _held(callback).filter(running_since__isnull=False).update(due_at=_lease_end())


def run_at_its_end(callback: Callback) -> Run:
    """Load the run with the outcome that the call is about, even if it has been resumed since."""
    run = Run.objects.select_related("version").get(pk=callback.run_id)
    if callback.failure and run.finished_at != callback.ended_at:
        then = {**callback.failure, "status": Run.Status.FAILED, "waiting_for": "", "finished_at": callback.ended_at}
        for name, value in then.items():
            setattr(run, name, value)
    return run


def succeed(callback: Callback) -> None:
    _held(callback).update(status=Status.DELIVERED, error="", failure=None, due_at=None, running_since=None)


def fail(callback: Callback, error: str) -> None:
    # Take the lock, or a new end of the run could miss this retry and wait behind it.
    with locked(callback.run.root_id) as tree:
        outcome: dict[str, Any] = {"status": Status.FAILED, "due_at": None}
        if callback.attempts <= len(RETRY_SECONDS) and not _is_outdated(callback):
            outcome = {"due_at": tree.after(RETRY_SECONDS[callback.attempts - 1] * random.uniform(0.8, 1))}
        _held(callback).update(error=error, running_since=None, **outcome)


def check_retriable(callback: Callback) -> None:
    if callback.status == Status.DELIVERED:
        raise Conflict("It has already succeeded.")
    if callback.running_since:
        raise Conflict("It is running now.")
    if _is_outdated(callback):
        raise Conflict("Its run was resumed and has ended again, which has a call of its own.")


def try_again(callback: Callback) -> None:
    """Make it due now. One that was given up gets one more attempt."""
    idle = Callback.objects.filter(pk=callback.pk, running_since=None).exclude(status=Status.DELIVERED)
    idle.update(status=Status.PENDING, due_at=Now())


def _is_outdated(callback: Callback) -> bool:
    return Callback.objects.filter(run=callback.run_id, pk__gt=callback.pk).exists()


def _held(callback: Callback) -> QuerySet[Callback]:
    return Callback.objects.filter(pk=callback.pk, attempts=callback.attempts)


def _lease_end() -> Any:
    return Now() + timedelta(seconds=conf.config().lease_seconds)

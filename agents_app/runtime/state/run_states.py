"""The states of a run. Each function here needs the tree's lock."""

import logging
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db import transaction

from ... import conf, logs, signals
from ...core.errors import Failure, shorten
from ...core.jsonvalues import JSONObject
from ...definitions.compile import has_guards, pinned_outline
from ...models import Event, Run, SandboxState, Step, ToolCall
from ..infra.batched_sql import CompiledQuery
from ..tracing import ended_trees
from . import audits, call_states, callbacks, journal, ledger, outbox, side_effects
from .policy import policy_of
from .transaction import Tree, locked

logger = logging.getLogger(__name__)

Status = Run.Status
LONGEST_ERROR = 10_000
_FIRST_UNFINISHED = CompiledQuery(
    lambda thread: Run.objects.filter(status__in=Run.UNFINISHED).filter(thread=thread).order_by("turn").only("pk")[:1]
)


def queue(tree: Tree, run: Run, **values: Any) -> None:
    # Only a worker of the first release acts on a queued run's `due_at`, by sending its message again.
    _set_status(tree, run, Status.QUEUED, due_at=tree.after(conf.config().lease_seconds), queued_at=tree.now, **values)
    tree.wake(run)


def suspend(tree: Tree, run: Run, waiting_for: str, until: datetime | None = None, **values: Any) -> None:
    """Make the run wait without a worker. With `until`, the sweep queues it again at that time."""
    _set_status(tree, run, Status.WAITING, waiting_for=waiting_for, due_at=until, **values)


def requeue_if_waiting(tree: Tree, run: Run) -> None:
    """Queue a waiting run, because something that it waits for has changed. A running one notices by itself."""
    if run.status == Status.WAITING:
        queue(tree, run)


def succeed(tree: Tree, run: Run, output: Any, step_number: int) -> None:
    journal.add_marker(tree, run, step_number, Step.Kind.FINAL_ANSWER)
    _finish(tree, run, Status.SUCCEEDED, output, None)


def fail(tree: Tree, run: Run, failure: Failure, output: Any = None) -> None:
    _finish(tree, run, Status.FAILED, output, failure)


def stop(tree: Tree, run: Run, failure: Failure) -> None:
    """Fail a run for an outside reason, such as a budget.

    If a child run has an unsettled side effect, only mark it as stopping. Its parent might otherwise delegate again and
    repeat that effect.
    """
    if run.is_finished:
        return
    if run.parent_id is None or not side_effects.any_unsettled(tree, run):
        fail(tree, run, failure)
    elif run.stopping is None:
        tree.update(run, stopping=vars(failure))
        for child in tree.runs(parent=run, status__in=Run.UNFINISHED):
            stop(tree, child, failure)


def cancel(tree: Tree, run: Run, reason: Failure | None = None) -> None:
    _finish(tree, run, Status.CANCELLED, None, reason)


def release_reservation(tree: Tree, run: Run) -> None:
    if run.reserved_tokens:
        tree.update(run, reserved_tokens=0, reserved_cost=Decimal(0))
        for other in tree.budget_users():
            if other.waiting_for == Run.Wait.BUDGET:
                requeue_if_waiting(tree, other)


def _set_status(tree: Tree, run: Run, status: str, **values: Any) -> None:
    # Incrementing the epoch takes the run away from any worker that holds it.
    cleared = {"waiting_for": "", "paced_by": "", "sending_to": "", "missing": None, "missing_since": None}
    tree.update(run, **{"status": status, "epoch": run.epoch + 1, **cleared, **values})
    tree.emit(run.pk, Event.Kind.RUN, status=status)
    release_reservation(tree, run)


def _finish(tree: Tree, run: Run, status: str, output: Any, failure: Failure | None) -> None:
    if run.is_finished:
        return
    error = (
        {"error_code": failure.code[:64], "error_message": shorten(failure.message, LONGEST_ERROR)} if failure else {}
    )
    if status != Status.SUCCEEDED:
        call_states.interrupt_all(tree, run)
        journal.forget_held_code(run)
    if run.reserved_tokens:
        # Charge the estimate for a request in flight. The provider still bills it, though the run has ended.
        for allowance_id in run.allowances:
            tree.spend(tree.allowances[allowance_id], run.reserved_tokens, run.reserved_cost)
    # A request in flight keeps its place at the provider until its worker has closed it.
    _set_status(tree, run, status, due_at=None, finished_at=tree.now, output=output, sending_to=run.sending_to, **error)
    ledger.book_end(tree, run)
    if status != Status.SUCCEEDED:
        for child in tree.runs(parent=run, status__in=Run.UNFINISHED):
            cancel(tree, child)
    _notify_of_end(tree, run)
    # Keep a failed run's interpreter state, because the run may be resumed.
    if status != Status.FAILED and pinned_outline(run.version_id).kind != "tool_calling":
        tree.writes.delete(SandboxState(run_id=run.pk))
    if run.thread:
        transaction.on_commit(lambda: _wake_thread(run.thread), robust=True)
    if run.parent_id:
        _wake_parent(tree, tree.run(run.parent_id), run, output)


def _wake_parent(tree: Tree, parent: Run, child: Run, output: Any) -> None:
    if parent.is_finished:
        return
    if not child.is_draft:
        _report_to_parent(tree, parent, child, output)
    elif tree.runs(parent=parent, status__in=Run.UNFINISHED):
        return  # A cascade decides once all of its drafts have ended.
    requeue_if_waiting(tree, parent)


def _log_failure(run: Run) -> None:
    # The code is part of the template, so that an error tracker makes one group for each code.
    template = f'A run failed with {run.error_code.replace("%", "%%")}. Run %s of "%s": %s'
    with logs.for_run(run.pk):
        logger.warning(template, run.pk, run.agent, shorten(conf.secrets().redact(run.error_message), 500))


def _notify_of_end(tree: Tree, run: Run) -> None:
    ended_trees.export_after_commit(run, is_erased=tree.is_being_erased)
    if tree.is_being_erased:
        policy_of(run).on_finish(tree.now)
        return
    if run.status == Status.FAILED:
        transaction.on_commit(lambda: _log_failure(run), robust=True)
    tree.send_signal(signals.run_finished, run=run)
    outbox.add_run_finished(tree, run)
    callbacks.add(tree, run)
    if run.is_audit:
        audits.score(run)
    policy_of(run).on_finish(tree.now)


def _wake_thread(thread: str) -> None:
    """Queue the thread's next turn. This runs after the commit, because that turn is another tree with its own lock."""
    for following in _FIRST_UNFINISHED(thread):
        with suppress(Run.DoesNotExist), locked(following.pk) as tree:
            if tree.root.waiting_for == Run.Wait.THREAD:
                queue(tree, tree.root)


def outcome_of(tree: Tree, child: Run, output: Any) -> JSONObject:
    """Return what the parent is told of a child that has ended: `{"result": ...}` or `{"error": ...}`."""
    if child.status == Status.SUCCEEDED:
        return {"result": output}
    failure = child.error or Failure("cancelled", "It was cancelled.")
    message = f'The sub-agent "{child.agent}" did not finish. {failure.message}'
    if output is not None:
        message += f" Its last answer was: {output}"
    # List the child's side effects, so that the parent does not repeat them by delegating again.
    if done := side_effects.describe(list(side_effects.started_under(tree, child))):
        message += f" It had already made these calls: {done}."
    return {"error": {"code": failure.code, "message": message}}


def _report_to_parent(tree: Tree, parent: Run, child: Run, output: Any) -> None:
    """End the parent's delegation call with the child's output or failure. A parent with guards does so itself."""
    call = ToolCall.objects.select_related("step").get(child_run=child)
    is_guarded = has_guards(parent.version_id)
    if (is_guarded or child.status != Status.SUCCEEDED) and side_effects.started_under(tree, child).exists():
        tree.update(call, has_effects=True)
    if call.files is not None and child.status == Status.SUCCEEDED:
        tree.update(call, files={str(file.pk): file.name for file in child.saved_files})
    if is_guarded:
        return
    outcome = outcome_of(tree, child, output)
    if "error" in outcome:
        call_states.fail(tree, call, Failure(**outcome["error"]))
    else:
        call_states.succeed(tree, call, outcome["result"])

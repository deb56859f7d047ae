"""The states of a tool call. A call that has ended never changes again."""

from typing import Any

from ... import signals
from ...core.errors import Failure
from ...core.memory import OPEN_CALL, CallStatus
from ...models import Approval, Event, Run, ToolCall
from . import outbox
from .transaction import Tree

_NEXT = {
    CallStatus.PENDING: {CallStatus.RUNNING},
    CallStatus.WAITING: {CallStatus.PENDING},
    # A running call returns to pending only to be retried: because it is safe to repeat, or a person said so.
    CallStatus.RUNNING: {CallStatus.PENDING, CallStatus.UNKNOWN},
    CallStatus.UNKNOWN: {CallStatus.PENDING},
}


def move(tree: Tree, call: ToolCall, status: CallStatus, **values: Any) -> None:
    if not call.is_open or (status in OPEN_CALL and status not in _NEXT[CallStatus(call.status)]):
        raise RuntimeError(f"Call {call.pk} cannot go from {call.status} to {status}.")
    tree.update(call, status=status, **values)
    tree.emit(call.run_id, Event.Kind.CALL, call_id=call.pk, step_number=call.step.number, status=status)


def start(tree: Tree, call: ToolCall) -> None:
    move(tree, call, CallStatus.RUNNING, attempts=call.attempts + 1, started_at=tree.now, late_outcome=None)


def succeed(tree: Tree, call: ToolCall, result: Any, *, resolved: bool = False) -> None:
    move(tree, call, CallStatus.SUCCEEDED, result=result, resolved=resolved, finished_at=tree.now)


def fail(tree: Tree, call: ToolCall, failure: Failure, status: CallStatus = CallStatus.FAILED) -> None:
    move(tree, call, status, error_code=failure.code[:64], error_message=failure.message, finished_at=tree.now)


def await_person(tree: Tree, call: ToolCall, kind: str, *, reason: str = "", timeout: float | None = None) -> None:
    expires_at = tree.after(timeout) if timeout else None
    approval = Approval.objects.create(run_id=call.run_id, call=call, kind=kind, reason=reason, expires_at=expires_at)
    tree.send_signal(signals.approval_requested, run=tree.run(call.run_id), approval=approval)
    outbox.add_approval_requested(tree, approval)


def interrupt_all(tree: Tree, run: Run) -> None:
    """Mark the run's open calls as interrupted, because providers reject a history in which a call has no result."""
    for call in ToolCall.objects.filter(run=run, status__in=OPEN_CALL).select_related("step"):
        began = "It had started, and may have taken effect." if call.attempts else "It had not started."
        fail(tree, call, Failure("interrupted", f"The run stopped during this call. {began}"), CallStatus.INTERRUPTED)
    Approval.objects.filter(run=run, decision="").update(decision="cancelled", decided_at=tree.now)

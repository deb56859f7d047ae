"""The states of a tool call. A call that has ended never changes again."""

from typing import Any

from ... import signals
from ...core.errors import Failure
from ...core.jsonvalues import JSONObject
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


def succeed(
    tree: Tree, call: ToolCall, result: Any, *, resolved: bool = False, sources: list[str] | None = None
) -> None:
    marked = {"source_markers": sources} if sources else {}
    move(tree, call, CallStatus.SUCCEEDED, result=result, resolved=resolved, finished_at=tree.now, **marked)


def fail(tree: Tree, call: ToolCall, failure: Failure, status: CallStatus = CallStatus.FAILED) -> None:
    move(tree, call, status, error_code=failure.code[:64], error_message=failure.message, finished_at=tree.now)


def note_unsettled(tree: Tree, call: ToolCall, problem: str) -> None:
    """Keep a record of the latest attempt, which gave no outcome and may be followed by another."""
    started_at = call.started_at and call.started_at.isoformat()
    _note_attempt(tree, call, call.attempts, started_at=started_at, problem=problem)


def add_late_outcome(tree: Tree, call: ToolCall, attempt: int, outcome: JSONObject) -> bool:
    """Store what an attempt returned after the run had stopped waiting. The call's status is unchanged.

    Return False if the call already has this outcome.
    """
    stored = {"error": vars(call.error)} if call.error else {"result": call.result}
    if call.source_markers:
        stored["sources"] = call.source_markers
    if attempt == call.attempts:
        if not call.is_open and stored == outcome:
            return False
        tree.update(call, late_outcome=outcome)
    _note_attempt(tree, call, attempt, late_outcome=outcome)
    tree.emit(call.run_id, Event.Kind.CALL, call_id=call.pk, step_number=call.step.number)
    return True


def _note_attempt(tree: Tree, call: ToolCall, number: int, **facts: Any) -> None:
    noted = {each["number"]: each for each in call.unsettled_attempts or ()}
    blank = {"number": number, "started_at": None, "problem": "", "late_outcome": None}
    noted[number] = {**noted.get(number, blank), **facts}
    tree.update(call, unsettled_attempts=[noted[each] for each in sorted(noted)])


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

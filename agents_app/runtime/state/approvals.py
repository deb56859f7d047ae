"""Applies a person's decision to a call that is waiting for one."""

from typing import Any

from ...core.errors import Conflict, Failure, InvalidRequest, ToolError
from ...core.jsonvalues import JSONObject, jsonable
from ...core.memory import CallStatus
from ...definitions.compile import agent_class, pinned_spec
from ...models import Approval, ToolCall
from . import call_states, guarding, run_states, visitors
from .transaction import Tree, locked

NOTHING: Any = object()
DENIED = "A person denied this call."
DECISIONS: dict[str, tuple[str, ...]] = {
    Approval.Kind.APPROVAL: ("approve", "deny"),
    Approval.Kind.UNKNOWN_OUTCOME: ("retry", "resolve"),
    Approval.Kind.QUESTION: ("resolve", "deny"),
}


def decide(
    approval: Approval, decision: str, *, user: Any, arguments: Any, result: Any, note: str, message_key: str = ""
) -> Approval:
    _check_open(Approval.objects.get(pk=approval.pk))
    if approval.kind == Approval.Kind.QUESTION and decision == "approve":
        decision = "resolve"
    _check_fits(approval, decision, arguments, result)
    edited = None if arguments is None else _edited_arguments(approval, arguments)
    if message_key:
        visitors.admit_words(approval.run)
    with guarding.checking_person(approval.run) as checker:
        note = checker.check_text("note", note)
        if decision == "resolve" and result is not NOTHING:
            result = checker.check("input", "reply", _storable(result))
    with locked(approval.run.root_id) as tree:
        approval = Approval.objects.select_related("call__step").get(pk=approval.pk)
        _check_open(approval)
        if approval.expires_at and approval.expires_at <= tree.now:
            raise Conflict("This has expired.")
        _apply(tree, approval.call, decision, edited, result, note)
        guarding.record(tree, approval.run_id, checker.actions, approval.call.step.number)
        named = {"decided_by": user, "decided_by_name": user.get_username()} if user else {}
        _close(tree, approval, decision, note=note, message_key=message_key, **named)
    return approval


def expire(tree: Tree, approval: Approval) -> None:
    call_states.fail(tree, approval.call, Failure("expired", "Not run: nobody decided in time."), CallStatus.DENIED)
    _close(tree, approval, "expired")


def _check_open(approval: Approval) -> None:
    if approval.decision:
        by = f" by {approval.decided_by_name}" if approval.decided_by_name else ""
        raise Conflict(f'This was already decided: "{approval.decision}"{by}.')


def _check_fits(approval: Approval, decision: str, arguments: Any, result: Any) -> None:
    allowed = DECISIONS[approval.kind]
    if decision not in allowed:
        raise InvalidRequest(f'The decision on this {approval.kind} must be "{allowed[0]}" or "{allowed[1]}".')
    # Only "approve" may edit. A retry reuses the idempotency key, so its arguments must stay the same.
    if arguments is not None and decision != "approve":
        raise InvalidRequest('Arguments can be changed only with "approve".')
    if result is not NOTHING and result is not None and decision != "resolve":
        raise InvalidRequest('A result can be given only with "resolve".')


def _edited_arguments(approval: Approval, arguments: Any) -> JSONObject | None:
    tool = agent_class(pinned_spec(approval.run.version_id))().toolbox[approval.call.name]
    edited: JSONObject = _storable(arguments)
    try:
        tool.validate(edited)
    except ToolError as error:
        raise InvalidRequest(error.message, code=error.code) from None
    return None if edited == approval.call.arguments else edited


def _apply(tree: Tree, call: ToolCall, decision: str, edited: JSONObject | None, result: Any, note: str) -> None:
    if decision == "deny":
        message = f"{DENIED} {f'Their note: {note}' if note else ''}".strip()
        call_states.fail(tree, call, Failure("denied", message), CallStatus.DENIED)
    elif decision == "approve":
        call_states.move(tree, call, CallStatus.PENDING, edited_arguments=edited)
    elif decision == "retry":
        call_states.move(tree, call, CallStatus.PENDING)
    elif result is not NOTHING:
        call_states.succeed(tree, call, _storable(result), resolved=True)
    elif "result" in (call.late_outcome or {}):
        late = call.late_outcome
        call_states.succeed(tree, call, late["result"], resolved=True, sources=late.get("sources"))
    else:
        raise InvalidRequest('"resolve" needs a result: what the model should be told.')


def _close(tree: Tree, approval: Approval, decision: str, **values: Any) -> None:
    tree.update(approval, decision=decision, decided_at=tree.now, **values)
    run_states.requeue_if_waiting(tree, tree.run(approval.run_id))


def _storable(value: Any) -> Any:
    try:
        return jsonable(value)
    except ValueError as error:
        raise InvalidRequest(f"The value cannot be stored: {error}.") from None

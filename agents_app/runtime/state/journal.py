"""Writes an agent's steps and calls as rows, and reads them back as its memory."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any
from uuid import uuid4

from django.db.models import Max, QuerySet

from ...core import memory
from ...core.llm.types import Decision, Usage
from ...definitions.compile import has_guards
from ...models import Event, Observation, Run, Step, ToolCall
from ..infra.batched_sql import CompiledQuery
from .transaction import Tree

_STEP_FIELDS = ("prompt", "text", "answer_start", "thinking", "stop", "issuer", "opaque")
_CALL_FIELDS = ("id", "wire_id", "name", "arguments", "edited_arguments", "resolved", "result")
USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost")
_FIRST_STEPS = CompiledQuery(lambda pk: Step.objects.filter(run=pk)[:2])


def last_number(run: Run) -> int:
    return Step.objects.filter(run=run).aggregate(last=Max("number"))["last"] or 0


def add_marker(tree: Tree, run: Run, number: int, kind: str) -> None:
    """Add the step for the task or the final answer, whose text is stored on the run."""
    _add_step(tree, run, number=number, kind=kind)


def add_reply(tree: Tree, run: Run, number: int, reply: memory.ReplyStep) -> Step:
    own = {"decisions": [asdict(decision) for decision in reply.decisions], "code": getattr(reply, "code", "")}
    own["original_calls"] = getattr(reply, "original_calls", None)
    own["held_code"] = getattr(reply, "held_code", None)
    return _add_step(tree, run, number=number, kind=reply.kind, **own, **fields(reply, _STEP_FIELDS))


def release_code(row: Step, step: memory.ActionStep) -> None:
    """Store a step as its guards left it once its code had run."""
    values = fields(step, ("text", "answer_start", "opaque", "code", "held_code"))
    Step.objects.filter(pk=row.pk).update(decisions=[asdict(decision) for decision in step.decisions], **values)


def forget_held_code(run: Run) -> None:
    """Delete the code of a block that will never end. No guard has seen its answer."""
    if has_guards(run.version_id):
        Step.objects.filter(run=run, held_code__isnull=False).update(held_code=None)


def add_calls(
    tree: Tree, step: Step, calls: Iterable[memory.ToolCall], first: int, tools_with_effects: set[str]
) -> list[ToolCall]:
    rows = [
        ToolCall(
            run_id=step.run_id,
            step=step,
            position=position,
            status=call.status,
            has_effects=call.name in tools_with_effects,
            error_code=call.error.code[:64] if call.error else "",
            error_message=call.error.message if call.error else "",
            finished_at=None if call.is_open else tree.now,
            **fields(call, _CALL_FIELDS),
        )
        for position, call in enumerate(calls, first)
    ]
    return [tree.insert(row) for row in rows]


def copy_steps(tree: Tree, run: Run, steps: list[Step], *, keep_reasoning: bool) -> None:
    """Add another run's steps to this one's history."""
    copies = Step.objects.bulk_create(
        _copy_of(step, id=uuid4(), run_id=run.pk, opaque=step.opaque if keep_reasoning else None) for step in steps
    )
    pairs = list(zip(steps, copies, strict=True))
    # The copied calls have no attempts, because this run did not make them.
    unmade = {"run_id": run.pk, "attempts": 0, "started_at": None}
    ToolCall.objects.bulk_create(
        _copy_of(call, id=uuid4(), step_id=copy.pk, **unmade) for step, copy in pairs for call in step.tool_calls.all()
    )
    Observation.objects.bulk_create(
        _copy_of(step.observation, step_id=copy.pk) for step, copy in pairs if hasattr(step, "observation")
    )
    for step in steps:
        tree.emit(run.pk, Event.Kind.STEP, step_number=step.number)


def _copy_of(row: Any, **changes: Any) -> Any:
    return type(row)(**{**{field.attname: getattr(row, field.attname) for field in row._meta.fields}, **changes})


def read_steps(run: Run) -> list[Step]:
    if len(first := _FIRST_STEPS(run.pk)) == 1:  # A new run has only its task, and needs no joins.
        return first
    return list(whole(run.steps.all()))


def whole(steps: QuerySet[Step]) -> QuerySet[Step]:
    """Return the steps with all that `to_memory` reads."""
    return steps.select_related("model_call", "observation").prefetch_related("tool_calls")


def to_memory(run: Run, steps: list[Step], earlier: Sequence[memory.Step] = ()) -> memory.AgentMemory:
    """Build the agent's memory from its rows. `earlier` holds the steps of the thread's earlier turns."""
    own = (_to_step(run, step) for step in steps)
    return memory.AgentMemory(
        [*earlier, *own], resumed_after=len(earlier) + run.resumed_after, resume_note=run.resume_note
    )


def to_call(row: ToolCall) -> memory.ToolCall:
    status, files = memory.CallStatus(row.status), tuple((row.files or {}).values())
    return memory.ToolCall(status=status, error=row.error, files=files, **fields(row, _CALL_FIELDS))


def fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _add_step(tree: Tree, run: Run, **values: Any) -> Step:
    step = tree.insert(Step(run_id=run.pk, **values))
    tree.emit(run.pk, Event.Kind.STEP, step_number=step.number)
    return step


def _to_step(run: Run, step: Step) -> memory.Step:
    if step.kind == Step.Kind.TASK:
        return memory.TaskStep(task=run.task, inputs=run.inputs, media=memory.references(run.files))
    if step.kind == Step.Kind.FINAL_ANSWER:
        return memory.FinalAnswerStep(output=run.output)
    values = fields(step, _STEP_FIELDS)
    # A step that a branch copied has no model call, because the original run paid for it.
    values["usage"] = Usage(**fields(step.model_call, USAGE_FIELDS)) if hasattr(step, "model_call") else Usage()
    values["decisions"] = tuple(Decision(**decision) for decision in step.decisions)
    if step.kind != Step.Kind.ACTION:
        return (memory.PlanningStep if step.kind == Step.Kind.PLANNING else memory.SummaryStep)(**values)
    observation = step.observation.text if hasattr(step, "observation") else None
    values |= fields(step, ("original_calls", "held_code"))
    return memory.ActionStep(
        tool_calls=tuple(map(to_call, step.tool_calls.all())), code=step.code, observation=observation, **values
    )

"""An agent's memory, as rows and back."""

from dataclasses import asdict
from typing import Any

from django.db.models import Max

from ..core import memory
from ..core.llm.types import Decision, Usage
from ..models import Event, Run, Step, ToolCall
from .tree import Tree

_STEP_FIELDS = ("prompt", "text", "answer_start", "thinking", "stop", "issuer", "opaque")
_CALL_FIELDS = ("id", "wire_id", "name", "arguments", "edited_arguments", "resolved", "result")
USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost")


def last_number(run: Run) -> int:
    return Step.objects.filter(run=run).aggregate(last=Max("number"))["last"] or 0


def add_marker(tree: Tree, run: Run, kind: str) -> None:
    _add_step(tree, run, number=1 if kind == Step.Kind.TASK else last_number(run) + 1, kind=kind)


def add_action(
    tree: Tree, run: Run, number: int, action: memory.ActionStep, with_effects: set[str]
) -> tuple[Step, list[ToolCall]]:
    decisions = [asdict(decision) for decision in action.decisions]
    step = _add_step(tree, run, number=number, kind=action.kind, decisions=decisions, **fields(action, _STEP_FIELDS))
    rows = [
        ToolCall(
            run=run,
            step=step,
            position=position,
            status=call.status,
            has_effects=call.name in with_effects,
            error_code=call.error.code[:64] if call.error else "",
            error_message=call.error.message if call.error else "",
            finished_at=None if call.is_open else tree.now,
            **fields(call, _CALL_FIELDS),
        )
        for position, call in enumerate(action.tool_calls)
    ]
    return step, ToolCall.objects.bulk_create(rows)


def read_steps(run: Run) -> list[Step]:
    return list(run.steps.select_related("model_call").prefetch_related("tool_calls"))


def to_memory(run: Run, steps: list[Step]) -> memory.AgentMemory:
    return memory.AgentMemory(
        (_to_step(run, step) for step in steps), resumed_after=run.resumed_after, resume_note=run.resume_note
    )


def to_call(row: ToolCall) -> memory.ToolCall:
    return memory.ToolCall(status=memory.CallStatus(row.status), error=row.error, **fields(row, _CALL_FIELDS))


def fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _add_step(tree: Tree, run: Run, **values: Any) -> Step:
    step = Step.objects.create(run=run, **values)
    tree.emit(run.pk, Event.Kind.STEP, step_number=step.number)
    return step


def _to_step(run: Run, step: Step) -> memory.Step:
    if step.kind == Step.Kind.TASK:
        return memory.TaskStep(task=run.task, inputs=run.inputs)
    if step.kind == Step.Kind.FINAL_ANSWER:
        return memory.FinalAnswerStep(output=run.output)
    return memory.ActionStep(
        tool_calls=tuple(map(to_call, step.tool_calls.all())),
        usage=Usage(**fields(step.model_call, USAGE_FIELDS)),
        decisions=tuple(Decision(**decision) for decision in step.decisions),
        **fields(step, _STEP_FIELDS),
    )

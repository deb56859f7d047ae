"""Turns a tree's events into updates, with a fixed number of queries."""

from collections import defaultdict
from uuid import UUID

from django.db.models import Q

from ...core.jsonvalues import as_text
from ...core.llm.types import Media
from ...core.memory import OPEN_CALL, CallStatus
from ...core.reading.drafts import Role
from ...core.tools.builtin import FINAL_ANSWER
from ...models import Approval, Event, Run, Step, ToolCall
from ...models.journal import files_saved_by
from .drafts import Output
from .types import Call, CallsChanged, Outcome, RunEnded, Source, StatusChanged, StepStored, Wait

_MARKERS = (Step.Kind.TASK, Step.Kind.FINAL_ANSWER)


def source_of(run: Run, turn: int) -> Source:
    return Source(run=run.pk, agent=run.agent, turn=turn, is_root=run.parent_id is None)


def add_events(output: Output, root: Run, events: list[Event]) -> None:
    """Add the updates of these events. Each event gives at most one, after those that end its run's draft."""
    rows = _Rows(events)
    for event in events:
        if not (run := rows.runs.get(event.run_id)):  # The tree is being deleted.
            return
        source = source_of(run, root.turn)
        if event.kind == Event.Kind.RUN:
            _add_status(output, source, event, rows)
        elif event.kind == Event.Kind.STEP:
            _add_step(output, source, event, rows)
        elif event.kind == Event.Kind.RETRY:
            output.end_draft(source, Outcome.WITHDRAWN)
            output.pass_event(source, event.number)
        else:
            output.pass_event(source, event.number)
            if calls := rows.calls_of(event):
                output.add(CallsChanged, source, step=event.step_number, calls=calls)


class _Rows:
    """The rows that some events are about."""

    def __init__(self, events: list[Event]) -> None:
        numbers: dict[UUID, set[int]] = defaultdict(set)
        for event in events:
            numbers[event.run_id] |= {event.step_number or 0}
        wanted = Q(pk=None)
        for run_id, steps in numbers.items():
            wanted |= Q(run=run_id, number__in=steps)
        self.runs = Run.objects.only(
            "agent", "parent", "status", "waiting_for", "finished_at", "output", "error_code", "error_message"
        ).in_bulk(numbers)
        found = Step.objects.filter(wanted).defer("opaque", "original_calls").prefetch_related("tool_calls")
        self.steps = {(step.run_id, step.number): step for step in found}
        ended = {event.run_id for event in events if event.kind == Event.Kind.RUN}
        self.saved = files_saved_by([run for pk, run in self.runs.items() if pk in ended and run.is_finished])
        waiting = [pk for pk, run in self.runs.items() if run.status == Run.Status.WAITING]
        self.approvals = list(Approval.objects.filter(run__in=waiting, decision="").select_related("call"))

    def calls_of(self, event: Event) -> tuple[Call, ...]:
        """Return the calls that an event is about, as they were at that time."""
        if not (step := self.steps.get((event.run_id, event.step_number or 0))):
            return ()
        rows = step.tool_calls.all()
        if event.kind == Event.Kind.CALL:
            # An event without a status is about an outcome that came too late, which changes nothing.
            return tuple(_call(row, event.status) for row in rows if row.pk == event.call_id and event.status)
        if event.kind == Event.Kind.CODE:  # A call of the code's that ends without starting has no event of its own.
            return tuple(_call(row) for row in rows if row.finished_at == event.created_at and not row.attempts)
        ended = {row.pk for row in rows if row.finished_at and row.finished_at <= event.created_at}
        made = [row for row in rows if row.pk in ended or not step.code]
        return tuple(_call(row, "" if row.pk in ended else CallStatus.PENDING) for row in made)

    def waits_of(self, run: Run) -> tuple[Wait, ...]:
        own = (each for each in self.approvals if each.run_id == run.pk)
        return tuple(Wait(approval=each.pk, kind=Approval.Kind(each.kind), call=_call(each.call)) for each in own)


def _add_status(output: Output, source: Source, event: Event, rows: _Rows) -> None:
    run, status = rows.runs[event.run_id], Run.Status(event.status)
    if status == Run.Status.SUCCEEDED:
        output.add_answer(source, as_text(run.output))
    else:
        output.end_draft(source, Outcome.WITHDRAWN)
    output.pass_event(source, event.number)
    # A resume clears the error, so only the run's present end can be told in full.
    is_resumed = status == Run.Status.FAILED and (run.status, run.finished_at) != (status, event.created_at)
    if status not in Run.UNFINISHED and not is_resumed:
        saved = rows.saved.get(run.pk, [])
        files = tuple(Media(media_type=each.media_type, attachment=str(each.pk), name=each.name) for each in saved)
        output.add(RunEnded, source, status=status, output=run.output, error=run.error, saved_files=files)
    elif status == run.status == Run.Status.WAITING:
        output.add(
            StatusChanged, source, status=status, waiting_for=Run.Wait(run.waiting_for), waits=rows.waits_of(run)
        )
    else:
        output.add(StatusChanged, source, status=status, waiting_for=None, waits=())


def _add_step(output: Output, source: Source, event: Event, rows: _Rows) -> None:
    step = rows.steps.get((event.run_id, event.step_number or 0))
    if step is None or step.kind in _MARKERS:
        output.pass_event(source, event.number)
        return
    calls = rows.calls_of(event)
    if draft := output.draft_of(source):
        answers = [call for call in calls if call.name == FINAL_ANSWER]
        if draft.step != step.number or (answers and answers[0].error and draft.role == Role.ANSWER):
            output.end_draft(source, Outcome.WITHDRAWN)
        elif draft.role == Role.NOTE or (calls and not answers):
            output.end_draft(source, Outcome.NOTE)
        # Any other draft stays open, until the run either ends with it or goes on.
    output.pass_event(source, event.number)
    values = {"text": step.text[step.answer_start :], "thinking": step.thinking, "code": step.code, "calls": calls}
    output.add(StepStored, source, number=step.number, kind=Step.Kind(step.kind), **values)


def _call(row: ToolCall, status: str = "") -> Call:
    then = CallStatus(status or row.status)
    result, error = (None, None) if then in OPEN_CALL else (row.result, row.error)
    return Call(id=row.pk, name=row.name, status=then, arguments=row.effective_arguments, result=result, error=error)

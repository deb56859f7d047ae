"""Showing a run's steps in the terminal as they happen."""

from collections.abc import Callable
from uuid import UUID

from ..core.cascade import Outcome
from ..core.errors import shorten
from ..core.jsonvalues import as_text
from ..core.memory import OPEN_CALL
from ..models import Event, Observation, Run, Step, ToolCall


class Progress:
    def __init__(self, root: Run, say: Callable[[str], None]) -> None:
        self.root, self.say, self.cursor = root, say, 0
        self._decided: set[UUID] = set()

    def __call__(self) -> None:
        for event in Event.objects.filter(root=self.root, number__gt=self.cursor):
            self.cursor = event.number
            run = Run.objects.get(pk=event.run_id)
            # Drafts work at the same time, so each of their lines says whose it is.
            lead = "    " * run.depth + (f"  draft {run.model}: " if run.is_draft else "")
            for line in [*self._decision(event, run), *self._lines(event, run)]:
                self.say(lead + shorten(" ".join(line.split()), 300))

    def _decision(self, event: Event, run: Run) -> list[str]:
        """Return the cascade's outcome once, before the first thing that the run does after it."""
        is_after = (event.step_number or 0) > 1 or event.kind == Event.Kind.RETRY or _is_end(event)
        if not (run.cascade and is_after) or run.pk in self._decided:
            return []
        self._decided.add(run.pk)
        return [f"= {run.cascade['outcome']}, on {_model(run)}. {run.cascade['reason']}"]

    def _lines(self, event: Event, run: Run) -> list[str]:
        if run.is_draft and _is_end(event):
            return [as_text(run.output) if run.status == Run.Status.SUCCEEDED else f"{run.status}. {run.error_message}"]
        if (event.step_number or 0) > 1 and (run.cascade or {}).get("outcome") == Outcome.ACCEPTED:
            return []  # These steps are copies of the draft's, which have been shown.
        if event.kind == Event.Kind.STEP:
            return _step_lines(run, Step.objects.get(run=run, number=event.step_number or 0))
        if event.kind == Event.Kind.CALL and event.call_id and event.status and event.status not in OPEN_CALL:
            return [_outcome(ToolCall.objects.get(pk=event.call_id))]
        if event.kind == Event.Kind.CODE and event.status == "ended":
            text = Observation.objects.get(step__run=run, step__number=event.step_number or 0).text
            return [f"< {text}"] if text else []
        if event.kind == Event.Kind.RETRY:
            failed = run.model_calls.exclude(error_code="").last()
            return [f"! {failed}: {failed.error_message}"] if failed else []
        return []


def _model(run: Run) -> str:
    label = " (scripted, not a real model)" if run.provider == "scripted" else ""
    return f"{run.provider}:{run.model}{label}"


def _is_end(event: Event) -> bool:
    return event.kind == Event.Kind.RUN and event.status not in Run.UNFINISHED


def _step_lines(run: Run, step: Step) -> list[str]:
    if step.kind == Step.Kind.TASK and "cascade" in run.backend:
        return [f"[{run.agent}] on a cascade"]
    if step.kind == Step.Kind.TASK:
        return [f"[{run.agent}] on {_model(run)}"]
    calls = [] if step.code else [c for c in step.tool_calls.all() if c.name != "final_answer" or c.error_code]
    lines = [f"! {each['action']} {each['subject']}: {each['reason']}" for each in step.decisions]
    lines += [step.text] if step.text and (calls or step.code or step.kind != Step.Kind.ACTION) else []
    for call in calls:
        lines.append(f"> {call.name} {as_text(call.arguments)}")
        # A call that was refused at once has no event of its own.
        if call.error_code and not Event.objects.filter(root_id=run.root_id, call_id=call.pk).exists():
            lines.append(_outcome(call))
    return lines


def _outcome(call: ToolCall) -> str:
    return f"< {call.name}: {f'{call.status}: {call.error_message}' if call.error_code else as_text(call.result)}"

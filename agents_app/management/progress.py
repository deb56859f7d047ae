"""Showing a run's steps in the terminal as they happen."""

from collections.abc import Callable

from ..core.errors import shorten
from ..core.jsonvalues import as_text
from ..core.memory import OPEN_CALL
from ..models import Event, Observation, Run, Step, ToolCall


class Progress:
    def __init__(self, root: Run, say: Callable[[str], None]) -> None:
        self.root, self.say, self.cursor = root, say, 0

    def __call__(self) -> None:
        for event in Event.objects.filter(root=self.root, number__gt=self.cursor):
            self.cursor = event.number
            run = Run.objects.get(pk=event.run_id)
            for line in self._lines(event, run):
                self.say("    " * run.depth + shorten(" ".join(line.split()), 300))

    def _lines(self, event: Event, run: Run) -> list[str]:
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


def _step_lines(run: Run, step: Step) -> list[str]:
    if step.kind == Step.Kind.TASK:
        label = " (scripted, not a real model)" if run.provider == "scripted" else ""
        return [f"[{run.agent}] on {run.provider}:{run.model}{label}"]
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

"""A run and its descendants, arranged for the page with a fixed number of queries."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db.models import Prefetch

from .. import access
from ..core.errors import shorten
from ..core.llm.types import Media
from ..core.memory import references
from ..models import Approval, ModelCall, Run, Step, ToolCall

_SHOWN_CHARACTERS = 20_000
_SHOWN_ROWS = 50


@dataclass(frozen=True)
class Value:
    """Rows as a table, and anything else as text."""

    text: str = ""
    columns: list[str] | None = None
    rows: list[list[str]] | None = None
    hidden_rows: int = 0


def shown(value: Any) -> Value:
    if (
        isinstance(value, list)
        and value
        and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value)
    ):
        rows = [[_text(row[column], 500) for column in value[0]] for row in value[:_SHOWN_ROWS]]
        return Value(columns=list(value[0]), rows=rows, hidden_rows=len(value) - len(rows))
    return Value(text=_text(value, _SHOWN_CHARACTERS))


def dollars(cost: Decimal | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:.2f}" if cost >= 1 or not cost else f"${cost:.6f}".rstrip("0")


def build(run: Run, user: Any) -> dict[str, Any]:
    tree = Run.objects.filter(root_id=run.root_id).defer("pins", "instructions")
    tree = tree.prefetch_related(
        Prefetch("steps", Step.objects.defer("opaque").select_related("model_call", "observation")),
        "steps__tool_calls__approvals",
        Prefetch("model_calls", ModelCall.objects.filter(step=None).exclude(error_code=""), to_attr="failed_requests"),
    )
    by_call: dict[Any, Run] = {each.parent_call_id: each for each in tree}
    return _Trace(by_call, user).run(by_call[run.parent_call_id])


def _files(values: list[Any]) -> list[Media]:
    return [media for media in references(values) if re.fullmatch(r"[0-9a-f-]{36}", media.attachment)]


def _text(value: Any, limit: int) -> str:
    if isinstance(value, str):
        return shorten(value, limit)
    compact = json.dumps(value, ensure_ascii=False)
    return compact if len(compact) < 100 else shorten(json.dumps(value, ensure_ascii=False, indent=2), limit)


@dataclass(frozen=True)
class _Trace:
    by_call: dict[Any, Run]
    user: Any

    def run(self, run: Run) -> dict[str, Any]:
        return {
            "run": run,
            "cost": dollars(run.total_cost),
            "task": shown(run.task or run.inputs),
            "files": _files(run.files),
            "inputs": shown(run.inputs) if run.task and run.inputs else None,
            "output": None if run.output is None else shown(run.output),
            "steps": [
                self._step(run, step)
                for step in run.steps.all()
                if step.kind not in (Step.Kind.TASK, Step.Kind.FINAL_ANSWER)
            ],
        }

    def _step(self, run: Run, step: Step) -> dict[str, Any]:
        # An answer in plain text is shown once, as the answer.
        is_answer = run.output == step.text.strip() and not step.tool_calls.all()
        calls = [call for call in step.tool_calls.all() if call.name != "final_answer" or call.error_code]
        return {
            "step": step,
            "text": ""
            if is_answer
            else step.text.partition("<code>")[0].partition("```")[0].strip()
            if step.code
            else step.text,
            "calls": [self._call(run, call) for call in calls],
        }

    def _call(self, run: Run, call: ToolCall) -> dict[str, Any]:
        child = self.by_call.get(call.pk)
        return {
            "call": call,
            "arguments": shown(call.effective_arguments),
            "editable": json.dumps(call.effective_arguments, ensure_ascii=False, indent=2),
            "result": shown(call.result) if call.status == "succeeded" and not child else None,
            "files": _files(call.result if isinstance(call.result, list) else [call.result]),
            "late": shown(call.late_outcome) if call.late_outcome else None,
            "child": self.run(child) if child else None,
            "approvals": [self._approval(run, approval) for approval in call.approvals.all()],
        }

    def _approval(self, run: Run, approval: Approval) -> dict[str, Any]:
        approval.run = run
        return {"approval": approval, "allowed": access.can_decide(self.user, approval)}

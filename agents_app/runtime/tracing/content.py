"""The text that spans carry if `TRACES` is "content". Pass it only what guards have already seen."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from ... import conf
from ...core.errors import shorten
from ...core.jsonvalues import JSONObject, as_text, clean, dumps
from ...core.llm.types import Message
from ...core.memory import ReplyStep, TaskStep
from ...models import Run
from .attributes import Attributes, finish_reason

LONGEST_TEXT, MOST_PARTS = 10_000, 20


def is_wanted() -> bool:
    return conf.config().traces == "content"


def text(value: Any) -> str:
    # Mask before cutting, which could leave half of a secret.
    return shorten(clean(as_text(conf.secrets().redact(value))), LONGEST_TEXT)


def of_run(run: Run) -> Attributes:
    found = of_request(TaskStep(task=run.task, inputs=run.inputs).to_messages())
    if run.output is not None:
        found |= _output([_text_part(run.output)], "stop" if run.status == Run.Status.SUCCEEDED else "error")
    return found


def of_request(messages: Sequence[Message]) -> Attributes:
    """Give only what follows the model's last reply. Earlier spans have the rest."""
    latest = takewhile(lambda message: message.role != "assistant", reversed(messages[-MOST_PARTS:]))
    return {"gen_ai.input.messages": dumps([_message(message) for message in latest][::-1])}


def of_reply(step: ReplyStep) -> Attributes:
    parts = [_text_part(step.text)] if step.text else []
    for call in getattr(step, "tool_calls", ())[:MOST_PARTS]:
        parts.append(
            {"type": "tool_call", "id": str(call.id), "name": text(call.name), "arguments": text(call.arguments)}
        )
    return _output(parts, finish_reason(step))


def of_arguments(arguments: Any) -> Attributes:
    return {"gen_ai.tool.call.arguments": text(arguments)}


def of_result(result: Any) -> Attributes:
    return {"gen_ai.tool.call.result": text(result)}


def _message(message: Message) -> JSONObject:
    if message.role == "tool":
        return {"role": "tool", "parts": [{"type": "tool_call_response", "response": text(message.text)}]}
    return {"role": message.role, "parts": [_text_part(message.text)]}


def _text_part(value: Any) -> JSONObject:
    return {"type": "text", "content": text(value)}


def _output(parts: list[JSONObject], reason: str) -> Attributes:
    return {"gen_ai.output.messages": dumps([{"role": "assistant", "parts": parts, "finish_reason": reason}])}

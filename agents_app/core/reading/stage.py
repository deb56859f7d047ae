"""Applies the repairs to a reply, whichever format it came in, and records each as a Decision."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from ..errors import ToolError, shorten
from ..files.preparing import prepared
from ..jsonvalues import JSONObject, same
from ..llm.formats import inline_thinking
from ..llm.types import CallRequest, Decision, Reply, Request
from ..memory import WRITTEN_CALL, ActionStep, AgentMemory
from ..schemas import problems
from ..screening import MAX_CALLS_PER_REPLY
from ..tools.builtin import AskUser, FinalAnswer
from ..tools.tool import Tool
from . import loose_json
from .answers import is_declared, read_answer, without_answers
from .names import tool_meant
from .values import plain, read_value
from .written_calls import Written, is_shown_in, written_calls

INLINE_THINKING = "inline thinking"


def separate_thinking(reply: Reply, request: Request) -> Reply:
    def is_asked_for(tag: str) -> bool:
        return tag in request.instructions or any(tag in each.text for each in request.messages if each.role == "user")

    thought, start = inline_thinking.split(reply.text, is_asked_for)
    if not start:
        return reply
    thinking = "\n\n".join(filter(None, [reply.thinking, thought]))
    reply = replace(reply, thinking=thinking, answer_start=max(start, reply.answer_start))
    return _noting(reply, [_repair(INLINE_THINKING, "Thinking in the text was separated from the answer.")])


def read_calls(reply: Reply, toolbox: Mapping[str, Tool], memory: AgentMemory) -> Reply:
    """Return the reply with its calls as they will run."""
    if not reply.calls:
        return reply
    repairs: list[Decision] = []
    runnable = MAX_CALLS_PER_REPLY if reply.stop in ("end", "pause") else 0
    calls = [_read_call(call, toolbox, repairs) for call in reply.calls[:runnable]] + list(reply.calls[runnable:])
    return _noting(replace(reply, calls=_with_unique_ids(calls, memory, repairs)), repairs)


def attempted_calls(text: str, toolbox: Mapping[str, Tool], schema: JSONObject | None) -> Written | None:
    """Return the calls that the text attempts. An answer that the schema asks for may look like one, and is not."""
    written = written_calls(text, toolbox)
    return None if written and schema and not written_calls(without_answers(text, schema), toolbox) else written


def read_text(reply: Reply, request: Request, toolbox: Mapping[str, Tool], schema: JSONObject | None) -> Reply:
    """Read a reply without calls: take the calls that it writes out, or note its answer's repairs under `schema`."""
    text = reply.text[reply.answer_start :].strip()
    if not (written := attempted_calls(text, toolbox, schema)):
        with suppress(ToolError):
            return _noting(reply, [_repair("answer", reason) for reason in read_answer(text, schema)[1]])
        return reply
    # A list in `opaque` is the provider's own blocks. They must go back as they are, so no call can be added to them.
    if not written.calls or isinstance(reply.opaque, list):
        return reply
    if not _may_run(written, request, toolbox):
        return reply
    calls = tuple(replace(call, id=_new_id()) for call in written.calls)
    repair = _repair(WRITTEN_CALL, "A tool call that was written as text was read as a call.")
    return _noting(replace(reply, calls=calls, opaque=None), [repair])


def _may_run(written: Written, request: Request, toolbox: Mapping[str, Tool]) -> bool:
    """Whether the calls are harmless, or certainly the model's own and not quoted."""
    tools = [toolbox.get(tool_meant(call.name, toolbox) or "") for call in written.calls]
    if written.form == "after prose" and any(isinstance(tool, FinalAnswer | AskUser) for tool in tools):
        return False
    acting = [call for call, tool in zip(written.calls, tools, strict=True) if tool and not tool.read_only]
    if not acting:
        return True
    if written.form != "markup":
        return False
    shown = [request.instructions, *(each.text for each in request.messages if each.role != "assistant")]
    shown += [prepared(media).text for each in request.messages for media in each.media if media.kind != "audio"]
    return not any(is_shown_in(text, acting) for text in shown)


def _read_call(call: CallRequest, toolbox: Mapping[str, Tool], repairs: list[Decision]) -> CallRequest:
    if (name := tool_meant(call.name, toolbox)) is None:
        return call
    tool, arguments = toolbox[name], call.arguments
    reasons = [] if name == call.name else [f'The name was written "{shorten(call.name, 100)}".']
    if isinstance(arguments, str) and (parsed := _one_object(arguments)) is not None:
        arguments = parsed
        reasons.append("The arguments were loosely written JSON.")
    if isinstance(arguments, dict):
        arguments = _read_arguments(arguments, tool, reasons)
    repairs += [_repair(name, reason) for reason in reasons]
    return replace(call, name=name, arguments=plain(arguments))


def _one_object(text: str) -> JSONObject | None:
    """Parse arguments that are one object, or the same object several times."""
    with suppress(ValueError):
        return value if isinstance(value := loose_json.parse(text), dict) else None
    first = next(loose_json.find(text), None)
    if first and isinstance(first.value, dict) and not text.replace(text[first.start : first.end], "").strip():
        return dict(first.value)
    return None


def _read_arguments(arguments: JSONObject, tool: Tool, reasons: list[str]) -> JSONObject:
    if isinstance(tool, FinalAnswer):
        return _read_final_answer(arguments, tool.output_schema, reasons) if tool.output_schema else arguments
    read, change = read_value(arguments, tool.input_schema)
    reasons += [change] if change else []
    return dict(read)


def _read_final_answer(arguments: JSONObject, schema: JSONObject, reasons: list[str]) -> JSONObject:
    is_wrapped = arguments.keys() == {"answer"}
    if is_wrapped and isinstance(arguments["answer"], str):
        with suppress(ToolError):
            answer, repairs = read_answer(arguments["answer"], schema)
            if not same(answer, arguments["answer"]):
                reasons += repairs or ["The answer was JSON inside a string."]
            return {"answer": answer}
    if is_wrapped:
        answer, change = read_value(arguments["answer"], schema)
        if not problems(schema, answer):
            reasons += [change] if change else []
            return {"answer": answer}
    answer, change = read_value(arguments, schema)
    if not answer or not is_declared(answer, schema):
        return arguments
    reasons += filter(None, ["The answer's fields were given as the arguments.", change])
    return {"answer": answer}


def _with_unique_ids(calls: list[CallRequest], memory: AgentMemory, repairs: list[Decision]) -> tuple[CallRequest, ...]:
    """Replace empty and repeated ids, with which a provider could not match results to calls."""
    seen = {call.wire_id for step in memory if isinstance(step, ActionStep) for call in step.tool_calls}
    seen.add("")
    unique = []
    for call in calls:
        unique.append(replace(call, id=_new_id()) if call.id in seen else call)
        seen.add(call.id)
    if replaced := sum(new is not old for new, old in zip(unique, calls, strict=True)):
        repairs.append(_repair("call ids", f"Calls whose id was missing or repeated got a new one: {replaced}."))
    return tuple(unique)


def _new_id() -> str:
    return f"call_{uuid4().hex[:24]}"


def _repair(subject: str, reason: str) -> Decision:
    return Decision(action="repair", subject=subject, reason=reason)


def _noting(reply: Reply, repairs: Iterable[Decision]) -> Reply:
    return replace(reply, decisions=(*reply.decisions, *repairs)) if repairs else reply

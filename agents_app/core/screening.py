"""Checks a reply's tool calls, and fails those that must not run."""

from collections.abc import Mapping, Set
from dataclasses import replace

from .errors import ToolError, shorten, suggest
from .llm.types import Reply
from .memory import CallStatus, ToolCall
from .tools.builtin import FINAL_ANSWER, READ_RESULT
from .tools.tool import Tool

MAX_CALLS_PER_REPLY = 32


def screen_calls(reply: Reply, toolbox: Mapping[str, Tool], *, last_chance: bool) -> tuple[ToolCall, ...]:
    dropped = {decision.subject for decision in reply.decisions if decision.action == "drop_tool"}
    calls = []
    for position, asked in enumerate(reply.calls):
        call = ToolCall(wire_id=asked.id, name=asked.name[:200].replace("\0", "\ufffd"), arguments=asked.arguments)
        try:
            _check_turn(call, position, reply, last_chance)
            calls.append(screen(call, toolbox, dropped))
        except ToolError as error:
            calls.append(refused(call, error))
    return tuple(calls)


def screen(call: ToolCall, toolbox: Mapping[str, Tool], dropped: Set[str]) -> ToolCall:
    """Return the call unchanged if it may run, or as failed if it may not.

    `final_answer` and `read_result` need no I/O, so they are answered here.
    """
    try:
        tool = _tool_for(call, {name: tool for name, tool in toolbox.items() if name not in dropped}, dropped)
        arguments = tool.validate(call.arguments)
        if call.name in (FINAL_ANSWER, READ_RESULT):
            return replace(call, status=CallStatus.SUCCEEDED, result=tool.execute(**arguments))
    except ToolError as error:
        return refused(call, error)
    return call


def refused(call: ToolCall, error: ToolError) -> ToolCall:
    return replace(call, status=CallStatus.FAILED, error=error.failure)


def _check_turn(call: ToolCall, position: int, reply: Reply, last_chance: bool) -> None:
    if reply.stop == "length":
        raise ToolError("Not run: the reply was cut off at the output limit. Send a shorter one.", code="cut_off")
    if reply.stop in ("refusal", "invalid"):
        raise ToolError("Not run: the provider withdrew this reply.", code="withdrawn")
    if last_chance and call.name != FINAL_ANSWER:
        raise ToolError("Not run: there were no steps left.", code="max_steps")
    if position >= MAX_CALLS_PER_REPLY:
        raise ToolError(f"Not run: one reply may hold at most {MAX_CALLS_PER_REPLY} calls.", code="too_many_calls")


def _tool_for(call: ToolCall, offered: Mapping[str, Tool], dropped: Set[str]) -> Tool:
    if call.name in dropped:
        raise ToolError(f'The tool "{call.name}" is not available on this model.', code="unknown_tool")
    if call.name not in offered:
        raise ToolError(f'Unknown tool "{call.name}". {suggest(call.name, offered)}', code="unknown_tool")
    if isinstance(call.arguments, str):
        raise ToolError(
            f"The arguments are not a valid JSON object: {shorten(call.arguments)}", code="invalid_arguments"
        )
    return offered[call.name]

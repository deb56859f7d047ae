"""An agent that writes its actions as Python. It needs no native tool calling from the model."""

from dataclasses import replace
from typing import Any, ClassVar

from ..actions import Finish
from ..agents import MultiStepAgent
from ..errors import Failure, ToolError
from ..jsonvalues import JSONObject
from ..llm.types import Message, Reply, Request
from ..memory import ActionStep, AgentMemory, CallStatus, ToolCall
from ..sandbox.protocol import SandboxName
from ..screening import refused, screen
from ..tools.builtin import FINAL_ANSWER
from . import signatures
from .blocks import NO_CODE, find_code

MAX_CALLS_PER_STEP = 200


class CodeAgent(MultiStepAgent):
    kind = "code"
    sandbox: ClassVar[SandboxName] = "monty"
    code_prompt: ClassVar[str] = """\
You work by writing Python. In each reply, think briefly and then write exactly one block of code:

<code>
rows = some_tool("an argument", limit=5)
print(len(rows), rows[0])
</code>

You then see what it printed, its last value and any error. Variables last from one block to the next.
Never give a variable the name of one of your functions.
When you have the answer, call final_answer(answer) in a block.

- The functions below return plain lists, dicts and strings. A failed call raises ToolError, which you can catch.
- To make calls at the same time: a, b = parallel((tool_a, {"x": 1}), (tool_b, {"y": 2})).
  All of them run. One that fails gives a ToolError object in its place, and does not raise.
- ToolResult(rows) chains select, reject, map, sort_by, group_by, unique, take, drop, pluck and first.
  Its .data is a plain value again.
- A call that has been made stays made, even if the block then fails. Do not repeat one that changes something."""
    last_chance_prompt = "You have no steps left. Call final_answer with your best answer now, and nothing else."

    def __init__(self) -> None:
        super().__init__()
        self.functions = signatures.functions(self.toolbox.values())
        self.sandbox_notes = ""
        """What the code can use in its sandbox. The runtime sets it."""

    def build_request(self, messages: tuple[Message, ...]) -> Request:
        usable = {function: name for function, name in self.functions.items() if name not in self.unavailable}
        listed = "\n\n".join(signatures.signature(self.toolbox[name], function) for function, name in usable.items())
        instructions = self.system_prompt(
            f"{self.code_prompt}\n{self.sandbox_notes}".strip(), f"Your functions:\n\n{listed}"
        )
        return Request(instructions=instructions, messages=messages, options=dict(self.options))

    def read_action(self, step: ActionStep, reply: Reply, memory: AgentMemory) -> ActionStep:
        code = find_code(step.answer_text).code if step.stop == "end" else ""
        # Native tool calls are ignored here. Drop the provider's raw blocks too, because they refer to those calls.
        return replace(step, code=code, opaque=None if reply.calls else step.opaque)

    def read_call(self, name: str, positional: list[Any], named: JSONObject, memory: AgentMemory) -> ToolCall:
        """Turn a function call in the running code into a tool call, checked like any other."""
        earlier = memory.actions[-1].tool_calls
        call = ToolCall(wire_id="", name=name, arguments={"args": positional, **named})
        try:
            if name in self.toolbox:
                call = replace(call, arguments=signatures.bind(self.toolbox[name], positional, named))
            if len(memory.actions) > self.max_steps and name != FINAL_ANSWER:
                raise ToolError("Not run: there were no steps left.", code="max_steps")
            if name == FINAL_ANSWER and any(each.edited_arguments is not None for each in earlier):
                raise ToolError(self.answer_again_prompt, code="answer_again")
        except ToolError as error:
            return refused(call, error)
        return screen(call, self.toolbox, self.unavailable)

    def ending(self, step: ActionStep) -> Finish | None:
        answers = (
            call for call in step.tool_calls if call.name == FINAL_ANSWER and call.status == CallStatus.SUCCEEDED
        )
        return next((Finish(call.result) for call in answers), None)

    def unusable(self, step: ActionStep) -> Failure | None:
        if step.code:
            return None
        problem = find_code(step.answer_text).problem or NO_CODE
        return Failure(
            "no_code",
            f"{problem} Write exactly one <code>...</code> block on lines of its own, and answer with final_answer().",
        )

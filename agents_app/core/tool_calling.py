"""An agent that acts through the model's native function calling."""

from dataclasses import replace

from .actions import AskModel, Finish
from .agents import MultiStepAgent
from .errors import Failure, ToolError
from .jsonvalues import jsonable
from .llm.types import Message, Reply, Request
from .memory import LONGEST_OBSERVATION, ActionStep, AgentMemory
from .reading.answers import read_answer
from .reading.stage import attempted_calls, read_calls, read_text
from .screening import screen_calls
from .tools.builtin import FINAL_ANSWER
from .tools.read_result import ReadResult
from .tools.tool import Tool

_MOST_OPENAI_TOOLS = 128
_CALL_AS_TEXT = (
    "The reply held a tool call written as text, which was not run. To run it, make a real tool call, or reply with "
    'nothing but <tool_call>{"name": ..., "arguments": {...}}</tool_call>. If the text was your answer, give it to '
    "final_answer."
)


class ToolCallingAgent(MultiStepAgent):
    """Acts through native tool calls. It ends with `final_answer`, or with a plain text reply."""

    def build_request(self, messages: tuple[Message, ...]) -> Request:
        # Any tool's result may be cut. Adding `read_result` only then would void thinking that is bound to the tools.
        may_cut = len(self.toolbox) > 1 or any(len(m.text) > LONGEST_OBSERVATION for m in messages if m.role == "tool")
        may_cut = may_cut and len(self.toolbox) != _MOST_OPENAI_TOOLS
        tools = (self._with_read_result(AgentMemory()) if may_cut else self.toolbox).values()
        return Request(
            instructions=self.system_prompt(),
            messages=messages,
            tools=tuple(tool.schema for tool in tools),
            output_schema=self.final_answer.output_schema,
            options=dict(self.options),
        )

    def read_action(self, step: ActionStep, reply: Reply, memory: AgentMemory) -> ActionStep:
        toolbox = self._with_read_result(memory)
        read = read_calls(reply, toolbox, memory)
        calls = screen_calls(read, toolbox, last_chance=len(memory.actions) >= self.max_steps)
        step = replace(step, tool_calls=calls, decisions=(*step.decisions, *read.decisions[len(reply.decisions) :]))
        return step if read.decisions == reply.decisions else replace(step, original_calls=jsonable(reply.calls))

    def ending(self, step: ActionStep) -> Finish | None:
        if step.tool_calls:
            answers = [call for call in step.tool_calls if call.name == FINAL_ANSWER]
            # Accept the answer only if the reply's other calls went as the model assumed when it wrote that answer.
            return Finish(answers[0].result) if answers and all(c.went_as_asked for c in step.tool_calls) else None
        if step.stop != "end" or self.unusable(step):
            return None
        return Finish(self.final_answer.accept(read_answer(step.answer_text, self.final_answer.output_schema)[0]))

    def unusable(self, step: ActionStep) -> Failure | None:
        if not step.answer_text:
            return Failure("empty_reply", "The reply held neither an answer nor a tool call.")
        if self._is_written_call(step):
            return Failure("call_as_text", _CALL_AS_TEXT)
        try:
            self.final_answer.check_model(read_answer(step.answer_text, self.final_answer.output_schema)[0])
        except ToolError as error:
            return error.failure
        return None

    def _last_words(self, step: ActionStep) -> str | None:
        return None if self._is_written_call(step) else super()._last_words(step)

    def _is_written_call(self, step: ActionStep) -> bool:
        return bool(
            attempted_calls(step.answer_text, self._with_read_result(AgentMemory()), self.final_answer.output_schema)
        )

    def _read_text(self, reply: Reply, asked: AskModel) -> Reply:
        reply = super()._read_text(reply, asked)
        if asked.step is not ActionStep or reply.calls or reply.stop != "end":
            return reply
        return read_text(reply, asked.request, self._with_read_result(AgentMemory()), self.final_answer.output_schema)

    def _with_read_result(self, memory: AgentMemory) -> dict[str, Tool]:
        return {**self.toolbox, ReadResult.name: ReadResult(memory)}

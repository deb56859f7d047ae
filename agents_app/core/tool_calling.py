"""An agent that acts through the model's native function calling."""

from dataclasses import replace

from .actions import Finish
from .agents import MultiStepAgent
from .errors import Failure, ToolError
from .llm.types import Message, Reply, Request
from .memory import LONGEST_OBSERVATION, ActionStep, AgentMemory
from .screening import screen_calls
from .tools.builtin import FINAL_ANSWER
from .tools.read_result import ReadResult
from .tools.tool import Tool


class ToolCallingAgent(MultiStepAgent):
    """Acts through native tool calls. It ends with `final_answer`, or with a plain text reply."""

    def build_request(self, messages: tuple[Message, ...]) -> Request:
        # Offer `read_result` only after a result was cut. Before that it would waste tokens and invite useless calls.
        cut = any(message.role == "tool" and len(message.text) > LONGEST_OBSERVATION for message in messages)
        tools = [*self.toolbox.values(), *([ReadResult(AgentMemory())] if cut else [])]
        return Request(
            instructions=self.system_prompt(),
            messages=messages,
            tools=tuple(tool.schema for tool in tools),
            output_schema=self.output_schema,
            options=dict(self.options),
        )

    def read_action(self, step: ActionStep, reply: Reply, memory: AgentMemory) -> ActionStep:
        toolbox: dict[str, Tool] = dict(self.toolbox)
        if any(call.name == ReadResult.name for call in reply.calls):
            toolbox[ReadResult.name] = ReadResult(memory)
        last_chance = len(memory.actions) >= self.max_steps
        return replace(step, tool_calls=screen_calls(reply, toolbox, memory, last_chance=last_chance))

    def ending(self, step: ActionStep) -> Finish | None:
        if step.tool_calls:
            answers = [call for call in step.tool_calls if call.name == FINAL_ANSWER]
            # Accept the answer only if the reply's other calls went as the model assumed when it wrote that answer.
            return Finish(answers[0].result) if answers and all(c.went_as_asked for c in step.tool_calls) else None
        if step.stop != "end" or self.unusable(step):
            return None
        return Finish(self.final_answer.accept(step.answer_text))

    def unusable(self, step: ActionStep) -> Failure | None:
        if not step.answer_text:
            return Failure("empty_reply", "The reply held neither an answer nor a tool call.")
        try:
            self.final_answer.accept(step.answer_text)
        except ToolError as error:
            return error.failure
        return None

"""The ReAct loop, as decisions. Nothing here does I/O, so any worker can take up any run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from .backend import check_fallbacks
from .budget import Budget
from .delegation import Delegation
from .errors import Failure, ToolError, blaming
from .jsonvalues import JSONObject, dumps
from .llm.model import Model
from .llm.options import check_options
from .llm.types import Message, Reply, Request
from .memory import ActionStep, AgentMemory, ToolCall
from .react import Action, AskModel, Finish, RunCalls, ready_calls, repeats, trailing
from .registry import Registry
from .screening import screen_calls
from .tools.builtin import FINAL_ANSWER, FinalAnswer
from .tools.tool import as_tool, flatten
from .validation import check_name

AGENTS: "Registry[type[MultiStepAgent]]" = Registry("agent")


class MultiStepAgent:
    """Owns the loop. A subclass says how a reply becomes calls, and what the request offers."""

    name: ClassVar[str] = ""
    description: ClassVar[str] = ""
    instructions: str = ""
    provider: ClassVar[str | None] = None
    model: str | Model | None = None
    options: Mapping[str, Any] = {}
    fallbacks: Sequence[Any] = ()
    tools: ClassVar[Iterable[Any]] = ()
    delegations: ClassVar[Sequence[Delegation]] = ()
    input_schema: ClassVar[JSONObject | None] = None
    output_schema: ClassVar[JSONObject | None] = None
    max_steps: ClassVar[int] = 20
    max_corrections: ClassVar[int] = 2
    max_repeats: ClassVar[int] = 5
    budget: ClassVar[Budget | None] = None
    delegation_budget: ClassVar[Budget | None] = None

    last_chance_prompt: ClassVar[str] = "You have no steps left. Call no more tools, and give your best answer now."
    answer_again_prompt: ClassVar[str] = "Your answer was not accepted yet. Read these results first, then answer."
    repeat_prompt: ClassVar[str] = (
        "You have repeated the same call {count} times with the same result. "
        "Do something else or give your final answer, or the run will be stopped."
    )

    _variants: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, *, register: bool = True) -> None:
        """Every agent passes through here: hand-written, compiled from a spec, or derived by a backend."""
        super().__init_subclass__()
        cls._variants = {}
        with blaming(f'Agent "{cls.name or cls.__name__}"'):
            cls.options = check_options(cls.options)
            cls.fallbacks = check_fallbacks(cls.fallbacks)
        if register and vars(cls).get("name"):
            AGENTS.add(check_name(cls.name), cls.__module__, cls)

    def __init__(self) -> None:
        self.final_answer = FinalAnswer(self.output_schema)
        # A name stands for a tool until the run's spec is compiled.
        offered = [as_tool(item) for item in (*flatten(self.tools), *self.delegations) if not isinstance(item, str)]
        self.toolbox = {item.name: item for item in offered}
        self.toolbox[FINAL_ANSWER] = self.final_answer

    def next_action(self, memory: AgentMemory) -> Action:
        actions = memory.actions
        if not actions:
            return self._ask(memory, memory.resume_note)
        last = actions[-1]
        if any(call.is_open for call in last.tool_calls):
            return RunCalls(ready_calls(last.tool_calls, self._is_parallel))
        ending = self._ending(last)
        if len(actions) > self.max_steps:
            failure = Failure("max_steps", f"The agent did not finish within {self.max_steps} steps.")
            return Finish(ending.output if ending else last.answer_text or None, failure)
        return ending or self._carry_on(memory, actions)

    def read_reply(self, reply: Reply, asked: AskModel, memory: AgentMemory) -> ActionStep:
        """The step that a reply makes. Calls that must not run are closed here, each with its reason."""
        calls = screen_calls(
            self.calls_in(reply), self.toolbox, memory, last_chance=len(memory.actions) >= self.max_steps
        )
        return ActionStep(
            prompt=asked.prompt,
            text=reply.text,
            answer_start=reply.answer_start,
            thinking=reply.thinking,
            tool_calls=calls,
            stop=reply.stop,
            usage=reply.usage,
            issuer=reply.issuer,
            opaque=reply.opaque,
            decisions=reply.decisions,
        )

    def build_request(self, messages: tuple[Message, ...]) -> Request:
        raise NotImplementedError("Subclass ToolCallingAgent, or define build_request() and calls_in().")

    def calls_in(self, reply: Reply) -> Reply:
        """The reply, with `calls` holding what it asks to run."""
        raise NotImplementedError("Subclass ToolCallingAgent, or define build_request() and calls_in().")

    def _carry_on(self, memory: AgentMemory, actions: list[ActionStep]) -> Action:
        fault = self._fault(actions[-1])
        if fault and trailing(actions, lambda step: self._fault(step) is not None) > self.max_corrections:
            return Finish(actions[-1].answer_text or None, fault)
        if len(actions) == self.max_steps:
            ask = self._ask(memory, self.last_chance_prompt)
            return replace(ask, request=replace(ask.request, tool_choice="none"))
        if fault:
            return self._ask(memory, "" if actions[-1].tool_calls else f"{fault.message} Try again.")
        count = repeats(actions)
        if count >= self.max_repeats:
            name = actions[-1].tool_calls[0].name
            return Finish(None, Failure("repeated_call", f'The model called "{name}" {count} times with one result.'))
        if any(call.name == FINAL_ANSWER and not call.error for call in actions[-1].tool_calls):
            return self._ask(memory, self.answer_again_prompt)
        return self._ask(
            memory, self.repeat_prompt.format(count=count) if count >= max(self.max_repeats - 2, 2) else ""
        )

    def _ask(self, memory: AgentMemory, prompt: str = "") -> AskModel:
        messages = memory.to_messages()
        last = memory.steps[-1]
        if not prompt and messages[-1].role == "assistant" and getattr(last, "stop", "") != "pause":
            prompt = "Continue with the task."  # A resumed run can end on a reply, which providers reject.
        if prompt:
            messages += (Message(role="user", text=prompt),)
        return AskModel(self.build_request(messages), prompt)

    def _ending(self, step: ActionStep) -> Finish | None:
        if step.stop == "refusal":
            return Finish(None, Failure("refused", f"The model refused. {step.answer_text}".strip()))
        if step.tool_calls:
            answers = [call for call in step.tool_calls if call.name == FINAL_ANSWER]
            # An answer that was written before its calls failed, or a person stepped in, may be untrue.
            return (
                Finish(answers[0].result) if answers and all(call.went_as_asked for call in step.tool_calls) else None
            )
        if step.stop != "end" or self._fault(step):
            return None
        return Finish(self.final_answer.accept(step.answer_text))

    def _fault(self, step: ActionStep) -> Failure | None:
        """Why a reply is unusable, if it is."""
        if step.stop == "length":
            return Failure("length", "The reply was cut off at the output limit, so it has to be shorter.")
        if step.stop == "invalid":
            return Failure("invalid_result", "The provider did not finish the reply in a usable way.")
        if step.tool_calls or step.stop == "pause":
            errors = (call.error for call in step.tool_calls if call.error and call.name == FINAL_ANSWER)
            return next((error for error in errors if error.code == "invalid_result"), None)
        if not step.answer_text:
            return Failure("empty_reply", "The reply held neither an answer nor a tool call.")
        try:
            self.final_answer.accept(step.answer_text)
        except ToolError as error:
            return error.failure
        return None

    def _is_parallel(self, call: ToolCall) -> bool:
        tool = self.toolbox[call.name]
        return tool.read_only or isinstance(tool, Delegation)


class ToolCallingAgent(MultiStepAgent):
    """Acts through the model's native function calling. A plain text reply also ends the run."""

    def build_request(self, messages: tuple[Message, ...]) -> Request:
        parts = [self.instructions]
        if self.output_schema:
            parts.append(f"Your final answer must be JSON that matches this schema: {dumps(self.output_schema)}")
        return Request(
            instructions="\n\n".join(filter(None, parts)),
            messages=messages,
            tools=tuple(tool.schema for tool in self.toolbox.values()),
            output_schema=self.output_schema,
            options=dict(self.options),
        )

    def calls_in(self, reply: Reply) -> Reply:
        return reply

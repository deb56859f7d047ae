"""What an agent remembers: steps, each of which renders itself as messages."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar
from uuid import UUID, uuid4

from .errors import Failure
from .jsonvalues import JSONObject, as_text, dumps
from .llm.types import CallRequest, Decision, Message, Stop, Usage

# The whole result is stored. Beyond this many characters the model reads a marked excerpt.
LONGEST_OBSERVATION = 100_000


class CallStatus(StrEnum):
    PENDING = "pending"
    WAITING = "waiting"
    RUNNING = "running"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DENIED = "denied"
    INTERRUPTED = "interrupted"


OPEN_CALL = frozenset({CallStatus.PENDING, CallStatus.WAITING, CallStatus.RUNNING, CallStatus.UNKNOWN})


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    id: UUID = field(default_factory=uuid4)
    wire_id: str
    """The id by which the model knows this call."""
    name: str
    arguments: JSONObject | str
    edited_arguments: JSONObject | None = None
    resolved: bool = False
    status: CallStatus = CallStatus.PENDING
    result: Any = None
    error: Failure | None = None

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_CALL

    @property
    def went_as_asked(self) -> bool:
        return self.status == CallStatus.SUCCEEDED and self.edited_arguments is None and not self.resolved

    def to_message(self) -> Message:
        text = dumps({"error": self.error.code, "message": self.error.message}) if self.error else as_text(self.result)
        if len(text) > LONGEST_OBSERVATION:
            note = f"[Cut: these are the first {LONGEST_OBSERVATION} of {len(text)} characters.]"
            text = f"{text[:LONGEST_OBSERVATION]}\n{note}"
        if self.edited_arguments is not None:
            text = f"A person changed the arguments to {dumps(self.edited_arguments)}. Result: {text}"
        return Message(role="tool", call_id=self.wire_id, text=text, is_error=self.error is not None)


@dataclass(frozen=True, kw_only=True)
class TaskStep:
    kind: ClassVar[str] = "task"
    task: str
    inputs: JSONObject = field(default_factory=dict)

    def to_messages(self) -> list[Message]:
        parts = [self.task, f"Inputs: {dumps(self.inputs)}" if self.inputs or not self.task else ""]
        return [Message(role="user", text="\n\n".join(filter(None, parts)))]


@dataclass(frozen=True, kw_only=True)
class ActionStep:
    """One reply of the model, with its calls and their results."""

    kind: ClassVar[str] = "action"
    prompt: str = ""
    """What the agent told the model just before this reply: a correction, or a warning."""
    text: str = ""
    answer_start: int = 0
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)
    issuer: str = ""
    opaque: Any = None
    decisions: tuple[Decision, ...] = ()

    @property
    def answer_text(self) -> str:
        return self.text[self.answer_start :].strip()

    def to_messages(self) -> list[Message]:
        calls = tuple(CallRequest(id=c.wire_id, name=c.name, arguments=c.arguments) for c in self.tool_calls)
        reply = Message(role="assistant", text=self.text, calls=calls, issuer=self.issuer, opaque=self.opaque)
        prompt = [Message(role="user", text=self.prompt)] if self.prompt else []
        return [*prompt, reply, *(call.to_message() for call in self.tool_calls)]


@dataclass(frozen=True, kw_only=True)
class FinalAnswerStep:
    kind: ClassVar[str] = "final_answer"
    output: Any

    def to_messages(self) -> list[Message]:
        return []


Step = TaskStep | ActionStep | FinalAnswerStep


class AgentMemory:
    def __init__(self, steps: Iterable[Step] = (), *, resumed_after: int = 0, resume_note: str = "") -> None:
        self.steps = list(steps)
        self.resumed_after = resumed_after
        self.resume_note = resume_note
        self._rendered: list[tuple[Step, list[Message]]] = []

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def actions(self) -> list[ActionStep]:
        """The replies that count against the agent's limits: those since the run was last resumed."""
        return [step for step in self.steps[self.resumed_after :] if isinstance(step, ActionStep)]

    def to_messages(self) -> tuple[Message, ...]:
        # Steps are immutable, so each is rendered once however long the run gets.
        kept = [pair for pair, step in zip(self._rendered, self.steps, strict=False) if pair[0] is step]
        if len(kept) < len(self._rendered):
            kept = []
        self._rendered = kept + [(step, step.to_messages()) for step in self.steps[len(kept) :]]
        return tuple(message for _, messages in self._rendered for message in messages)

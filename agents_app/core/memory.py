"""What an agent remembers: steps, each of which renders itself as messages."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from operator import is_
from typing import Any, ClassVar
from uuid import UUID, uuid4

from .errors import Failure, shorten
from .jsonvalues import JSONObject, as_text, dumps
from .llm.types import CallRequest, Decision, Media, Message, Stop, Usage
from .tools.builtin import FINAL_ANSWER
from .tools.sources import HOW_TO_CITE, MARKER

# The model is shown at most this many characters of a result, with a note. The whole result is stored.
LONGEST_OBSERVATION = 20_000
WRITTEN_CALL = "written call"
"""The subject of the repair that turns a reply's text into calls."""
WITHHELD = "[withheld]"
"""Stands in the history for text that an agent's guards have not passed."""
_CALLS_LISTED = 20
_LONGEST_FILE_LIST = 2000
_ABANDONED = "The run stopped before this block ended. What it did to variables is undone."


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
    files: tuple[str, ...] = ()
    """The paths of the files that its sub-agent saved."""

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_CALL

    @property
    def went_as_asked(self) -> bool:
        return self.status == CallStatus.SUCCEEDED and self.edited_arguments is None and not self.resolved

    @property
    def text(self) -> str:
        return dumps({"error": self.error.code, "message": self.error.message}) if self.error else as_text(self.result)

    @property
    def line(self) -> str:
        """A short summary for a code agent, whose code has already received the full result."""
        if self.name == FINAL_ANSWER and not self.error:
            answer = shorten(self.text, LONGEST_OBSERVATION)
            return f"You answered: {answer}\nThat task is done, and its variables are gone."
        edited = self.edited_arguments is not None
        arguments = shorten(dumps(self.edited_arguments if edited else self.arguments), 100)
        line = f"Call: {self.name} {arguments} {self.status}"
        line += ", with arguments changed by a person" if edited else ""
        return f"{line}: {shorten(self.error.message, 300)}" if self.error else line

    @property
    def files_note(self) -> str:
        if not self.files or self.error:
            return ""
        listed = shorten(", ".join(map(dumps, self.files)), _LONGEST_FILE_LIST)
        return f"[It saved these files: {listed}. The user gets each one that your final answer names in plain text.]"

    def shows_sources(self, text: str) -> bool:
        """Whether its text holds a source's marker. So does the answer of a sub-agent that cites one."""
        return self.name != FINAL_ANSWER and bool(MARKER.search(text))

    def to_message(self) -> Message:
        text = self.text
        if len(text) > LONGEST_OBSERVATION:
            more = f'read_result(call_id="{self.wire_id}", offset={LONGEST_OBSERVATION}) gives more'
            note = f"[Cut: the first {LONGEST_OBSERVATION} of {len(text)} characters. {more}.]"
            text = f"{text[:LONGEST_OBSERVATION]}\n{note}"
        if self.edited_arguments is not None:
            text = f"A person changed the arguments to {dumps(self.edited_arguments)}. Result: {text}"
        if self.shows_sources(text):
            text = f"{text}\n{HOW_TO_CITE}"
        if self.files_note:
            text = f"{text}\n{self.files_note}"
        media = references(self.result if isinstance(self.result, list) else [self.result])
        return Message(role="tool", call_id=self.wire_id, text=text, is_error=self.error is not None, media=media)


def references(values: Iterable[Any]) -> tuple[Media, ...]:
    """Return the attachments that these JSON values refer to."""
    found = (value for value in values if isinstance(value, dict) and value.keys() == {"attachment", "media_type"})
    return tuple(Media(media_type=str(value["media_type"]), attachment=str(value["attachment"])) for value in found)


@dataclass(frozen=True, kw_only=True)
class TaskStep:
    kind: ClassVar[str] = "task"
    task: str
    inputs: JSONObject = field(default_factory=dict)
    media: tuple[Media, ...] = ()

    def to_messages(self) -> list[Message]:
        parts = [self.task, f"Inputs: {dumps(self.inputs)}" if self.inputs or not self.task else ""]
        return [Message(role="user", text="\n\n".join(filter(None, parts)), media=self.media)]


@dataclass(frozen=True, kw_only=True)
class ReplyStep:
    """One reply of the model."""

    kind: ClassVar[str]
    prompt: str = ""
    """What the agent told the model just before this reply: a correction, a warning or a request for a plan."""
    text: str = ""
    answer_start: int = 0
    thinking: str = ""
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)
    issuer: str = ""
    opaque: Any = None
    decisions: tuple[Decision, ...] = ()

    @property
    def answer_text(self) -> str:
        return "" if self.text == WITHHELD else self.text[self.answer_start :].strip()

    def to_messages(self, calls: tuple[CallRequest, ...] = ()) -> list[Message]:
        reply = Message(role="assistant", text=self.text, calls=calls, issuer=self.issuer, opaque=self.opaque)
        return [Message(role="user", text=self.prompt), reply] if self.prompt else [reply]


@dataclass(frozen=True, kw_only=True)
class PlanningStep(ReplyStep):
    kind = "planning"


@dataclass(frozen=True, kw_only=True)
class SummaryStep(ReplyStep):
    """Replaces all earlier steps in what the model is sent.

    None are kept, because providers bind a step's thinking to the exact history before it.
    """

    kind = "summary"

    def to_messages(self, calls: tuple[CallRequest, ...] = ()) -> list[Message]:
        return [Message(role="user", text=f"A summary of what has happened so far:\n{self.answer_text}")]


@dataclass(frozen=True, kw_only=True)
class ActionStep(ReplyStep):
    """A reply with its calls and their results."""

    kind = "action"
    tool_calls: tuple[ToolCall, ...] = ()
    original_calls: list[JSONObject] | None = None
    """The calls as the model sent them, if any was repaired."""
    code: str = ""
    held_code: str | None = None
    """The code to run, while `code` only stands in for it because it may hold an unguarded answer."""
    observation: str | None = None
    """What the code printed and how it ended. None until it has."""

    @property
    def objection(self) -> Failure | None:
        """Why its answer was refused. It is stored, because a withheld answer cannot be judged again."""
        return next((Failure(each.subject, each.reason) for each in self.decisions if each.action == "objection"), None)

    def to_messages(self, calls: tuple[CallRequest, ...] = ()) -> list[Message]:
        if self.code:
            media = tuple(media for call in self.tool_calls for media in call.to_message().media)
            return [*super().to_messages(), Message(role="user", text=self._code_report(), media=media)]
        calls = tuple(CallRequest(id=c.wire_id, name=c.name, arguments=c.arguments) for c in self.tool_calls)
        *prompt, reply = super().to_messages(calls)
        if any(decision.subject == WRITTEN_CALL for decision in self.decisions):
            reply = replace(reply, text="")  # Otherwise the model would see each call twice.
        return [*prompt, reply, *(call.to_message() for call in self.tool_calls)]

    def _code_report(self) -> str:
        report = _ABANDONED if self.observation is None else self.observation
        lines = [f"Observation:\n{report or 'The block ran, and printed nothing.'}"]
        # Always list the calls. The model has no other way to tell how far a block got, or what a person changed.
        earlier, latest = self.tool_calls[:-_CALLS_LISTED], self.tool_calls[-_CALLS_LISTED:]
        counts = Counter((call.name, call.status) for call in earlier)
        lines += [f"Calls: {name} {status} {count} times" for (name, status), count in counts.items()]
        for call in (*(call for call in earlier if call.edited_arguments is not None or call.files_note), *latest):
            lines.append(f"{call.line} {call.files_note}" if call.files_note else call.line)
        if any(call.shows_sources(call.text) for call in self.tool_calls):
            lines.append(f'The results hold sources. A source has its marker under "cite_as". {HOW_TO_CITE}')
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class FinalAnswerStep:
    kind: ClassVar[str] = "final_answer"
    output: Any

    def to_messages(self) -> list[Message]:
        return []


Step = TaskStep | ReplyStep | FinalAnswerStep


class AgentMemory:
    def __init__(self, steps: Iterable[Step] = (), *, resumed_after: int = 0, resume_note: str = "") -> None:
        self.steps = list(steps)
        self.resumed_after = resumed_after
        self.resume_note = resume_note
        self.overflows = 0
        """Requests in a row that the provider found too long."""
        self._rendered: tuple[list[Step], tuple[Message, ...]] = ([], ())

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def actions(self) -> list[ActionStep]:
        """The replies that count against the agent's limits: those since the run was last resumed."""
        return [step for step in self.steps[self.resumed_after :] if isinstance(step, ActionStep)]

    def to_messages(self) -> tuple[Message, ...]:
        shown = self._shown()
        # Steps are immutable, so each is rendered once however long the run gets.
        steps, messages = self._rendered
        if len(shown) < len(steps) or not all(map(is_, steps, shown)):
            steps, messages = [], ()
        messages += tuple(message for step in shown[len(steps) :] for message in step.to_messages())
        self._rendered = (list(shown), messages)
        return messages

    def _shown(self) -> list[Step]:
        """Return the steps that the model is sent: the last summary, the task before it, and everything after it."""
        for start in range(len(self.steps) - 1, 0, -1):
            if isinstance(self.steps[start], SummaryStep):
                tasks = [step for step in self.steps[:start] if isinstance(step, TaskStep)]
                return [*tasks[-1:], self.steps[start], *_unseen_files(self.steps[start - 1]), *self.steps[start + 1 :]]
        return self.steps


def _unseen_files(step: Step) -> list[Step]:
    """Return a step that shows this step's files again.

    The summary that replaces the step is only text, so the model would otherwise never see them.
    """
    media = tuple(m for message in step.to_messages() for m in message.media) if isinstance(step, ActionStep) else ()
    return [TaskStep(task="Your last calls returned these files.", media=media)] if media else []

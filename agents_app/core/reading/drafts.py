"""Tells the answer from the rest of a reply while the reply is still arriving.

This is a forecast. Only the whole reply shows what the answer is, and then it may still be refused.
"""

from collections.abc import Callable
from enum import StrEnum

from ..actions import AskModel
from ..jsonvalues import clean
from ..llm.formats.inline_thinking import MOST_BLOCKS, TAGS
from ..memory import ActionStep
from ..tools.builtin import FINAL_ANSWER
from .names import tool_meant
from .partial_json import PartialValue

# How a reply begins when it is a tool call written as text.
_CALL_OPENINGS = ("<tool", "<function", "<invoke", "<|", "<\uff5c", "[TOOL_", "```tool_", '{"name"', '[{"name"')
_MOST_SPACE_HELD = 1000


class Role(StrEnum):
    ANSWER = "answer"
    NOTE = "note"
    """Any other text: thinking, a plan, a summary, code, or a remark before a call."""


class DraftReader:
    """Splits one reply into parts, and calls `write(part, role, text)` with each addition to a part.

    If the reply is accepted as it is, the additions to its last ANSWER part join up to the run's output as text.
    """

    def __init__(self, asked: AskModel, write: Callable[[int, Role, str], None]) -> None:
        request = asked.request
        self._write = write
        self._may_answer = asked.step is ActionStep and any(tool.name == FINAL_ANSWER for tool in request.tools)
        self._wants_json = request.output_schema is not None and request.output_schema.get("type") != "string"
        self._read: Callable[[str], None] = self._read_opening if self._may_answer else self._read_note
        self._held = self._half_pair = self._closing_tag = ""
        self._part, self._role = 0, Role.NOTE
        self._thoughts = 0
        self._json = PartialValue()
        self._answer_call: int | None = None

    def on_text(self, text: str) -> None:
        if self._answer_call is None:
            text, self._held = self._held + text, ""
            self._read(text)

    def on_message(self, *, is_commentary: bool) -> None:
        if is_commentary:
            self._read = self._read_note
        elif self._may_answer and self._role is Role.NOTE:
            self._read = self._read_opening

    def on_arguments(self, call: int, name: str, piece: str) -> None:
        if self._answer_call is None and self._may_answer and tool_meant(name, [FINAL_ANSWER]):
            self._answer_call, self._json = call, PartialValue("answer")
            self._begin(Role.ANSWER)
        if call == self._answer_call:
            self._add(Role.ANSWER, self._json.feed(piece))

    def _read_opening(self, text: str) -> None:
        text = text.lstrip()
        marks = tuple(TAGS) if self._wants_json else (*TAGS, *_CALL_OPENINGS)
        if any(mark.startswith(text) and mark != text for mark in marks):
            self._held = text
            return
        if opening := next((tag for tag in TAGS if text.startswith(tag)), None):
            self._closing_tag, self._thoughts = TAGS[opening], self._thoughts + 1
            self._read = self._read_thinking if self._thoughts <= MOST_BLOCKS else self._read_note
        elif self._wants_json:
            self._read = self._read_json if text.startswith(("{", "[")) else self._read_note
        else:
            self._read = self._read_note if text.startswith(_CALL_OPENINGS) else self._read_answer
        self._read(text)

    def _read_thinking(self, text: str) -> None:
        thought, closing, rest = text.partition(self._closing_tag)
        if closing:
            self._add(Role.NOTE, thought + closing)
            self._read = self._read_opening
            self._read(rest)
            return
        # The closing tag may be split between two pieces.
        sizes = range(len(self._closing_tag) - 1, 0, -1)
        self._held = next((text[-size:] for size in sizes if text.endswith(self._closing_tag[:size])), "")
        self._add(Role.NOTE, text.removesuffix(self._held))

    def _read_answer(self, text: str) -> None:
        # The stored answer is stripped, so hold white space back until more follows. A long run of it is let through.
        shown = text.rstrip() or (text if len(text) > _MOST_SPACE_HELD else "")
        self._held = text[len(shown) :]
        self._add(Role.ANSWER, shown)

    def _read_json(self, text: str) -> None:
        self._add(Role.ANSWER, self._json.feed(text))

    def _read_note(self, text: str) -> None:
        self._add(Role.NOTE, text)

    def _begin(self, role: Role) -> None:
        self._part, self._role, self._half_pair = self._part + 1, role, ""

    def _add(self, role: Role, text: str) -> None:
        if text and role is not self._role:
            self._begin(role)
        text = self._half_pair + text
        self._half_pair = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        if text := clean(text.removesuffix(self._half_pair)):
            self._write(self._part, role, text)

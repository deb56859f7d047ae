"""Decides how much of an answer a customer may read before it is complete, and numbers its sources."""

import re
from collections.abc import Collection

from ..core.llm.formats import inline_thinking
from ..core.tools.sources import MARKER

END_OF_THINKING = "</think>"
# Until a reply is whole, what follows one of these could be thinking, or a tool call that the model wrote as text.
_MAY_BE_PRIVATE = re.compile(
    r"[{◁]|<(?![\s=]|\d+[^\w-])|```|~~~|(?<=\[)(?:TOOL_|THINK)|(?<=Action):|(?<=Thought):|(?<=\bto)="
    r"|(?<=[A-Za-z0-9_])\((?![a-z]{1,3}\))"  # Not "item(s)", which has no arguments.
)
# Servers can put the opening <think> of these models in the prompt. Their thinking then looks like an answer.
_MAY_THINK_UNANNOUNCED = re.compile(r"deepseek|\br1\b|qwq|qwen-?3|glm|minimax|nemotron|think|reason", re.IGNORECASE)
_OPEN_BRACKET = re.compile(r"\[[^\]\n]{0,200}\Z|\bs(?:r(?:c(?:-[a-z]{0,7})?)?)?\Z")
_CITATION = re.compile(rf"( ?)\[({MARKER.pattern}(?:[,; ]+{MARKER.pattern})*)\]|{MARKER.pattern}")


def showable(draft: str, model: str, *, has_thought: bool = False) -> str:
    """Return the start of the draft that is safe to show. As the draft grows, so does this.

    `has_thought` is whether the reply began with thinking in tags, which is not part of the draft.
    """
    if _MAY_THINK_UNANNOUNCED.search(model) and not has_thought:
        start = inline_thinking.split(draft, is_asked_for=lambda tag: False)[1]
        draft = draft[start:] if start else ""
    if risk := _MAY_BE_PRIVATE.search(draft):
        draft = draft[: risk.start()]
    # A source's marker is about to become a number, so its first half must not be shown.
    return _OPEN_BRACKET.sub("", draft).rstrip()


def numbered(text: str, known: Collection[str]) -> tuple[str, list[str]]:
    """Replace the known markers with numbers, and drop invented ones. Also return the markers in that order."""
    numbers: dict[str, int] = {}

    def replace(found: re.Match[str]) -> str:
        markers = [marker for each in MARKER.findall(found[0]) if (marker := f"[{each}]") in known]
        shown = "".join(f"[{numbers.setdefault(marker, len(numbers) + 1)}]" for marker in markers)
        return shown and (found[1] or "") + shown

    return _CITATION.sub(replace, text), list(numbers)

"""Separates thinking that a model wrote at the start of its text from the answer after it."""

import re
from collections.abc import Callable

TAGS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")} | {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, TAGS))})")
_BEFORE_ANSWER = re.compile(r"\s*(?:(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>)?")
# Some chat templates put the opening tag in the prompt. A tag after a space or next to a quote is only mentioned.
_LONE_CLOSING = re.compile(r"""(?<![ `'"])</think>(?![`'"])""")
MOST_BLOCKS = 20


def split(text: str, is_asked_for: Callable[[str], bool]) -> tuple[str, int]:
    """Return the thinking, and where the answer starts. Thinking that is never closed leaves no answer.

    A tag that the prompt asks for, other than <think>, stays in the answer, where the caller may look for it.
    """
    thoughts: list[str] = []
    position = 0
    while len(thoughts) < MOST_BLOCKS and (opening := _OPENING.match(text, position)):
        if opening[1] != "<think>" and is_asked_for(opening[1]):
            break
        thought, closing, _ = text[opening.end() :].partition(TAGS[opening[1]])
        thoughts.append(thought.strip())
        position = opening.end() + len(thought) + len(closing)
    if not position and (lone := _lone_closing(text)):
        thoughts, position = [text[: lone.start()].strip()], lone.end()
    if position and (gap := _BEFORE_ANSWER.match(text, position)):
        position = gap.end()
    return "\n\n".join(filter(None, thoughts)), position


def _lone_closing(text: str) -> re.Match[str] | None:
    if "</think>" not in text or not (closing := _LONE_CLOSING.search(text)):
        return None
    before = text[: closing.start()]
    starts = (before.lstrip(), before.rpartition("\n")[2].lstrip())
    in_json = any(each.startswith(("{", "[", '"')) for each in starts) and not before.endswith("\n")
    return None if in_json or "<think>" in before or before.count("```") % 2 else closing

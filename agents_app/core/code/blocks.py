"""Finds the code blocks in a model's reply. Tags inside a block are treated as part of its code."""

import re
import textwrap

_OPENING = re.compile(r"<code>|^[ \t]*```", re.MULTILINE)
_TAG = re.compile(r"</?code>")
_FENCED = re.compile(r"[ \t]*```(\w*)[ \t]*\n(.*?)^[ \t]*```[ \t]*$", re.DOTALL | re.MULTILINE)
_PYTHON = ("", "py", "python", "python3")
# Each opening that is never closed costs a search to the end of the reply.
_MOST_OPENINGS = 30


def code_blocks(text: str) -> list[str]:
    return [code for code, _, _ in _located(text.replace("\r\n", "\n"))]


def text_around(text: str, code: str) -> str:
    """Return the text without the block that holds this code."""
    text = text.replace("\r\n", "\n")
    return next((f"{text[:start]}\n{text[end:]}" for found, start, end in _located(text) if found == code), text)


def _located(text: str) -> list[tuple[str, int, int]]:
    """Return each block's code, and where the block starts and ends with its tags or fences."""
    blocks: list[tuple[str, int, int]] = []
    position = 0
    for _ in range(_MOST_OPENINGS + 1):
        if not (opening := _OPENING.search(text, position)):
            return blocks
        code, position = _tagged(text, opening.end()) if opening[0] == "<code>" else _fenced(text, opening)
        if code.strip():
            blocks.append((textwrap.dedent(code).strip("\n"), opening.start(), position))
    return []


def _fenced(text: str, opening: re.Match[str]) -> tuple[str, int]:
    """Return the code of a fenced block, and the position at which to continue searching."""
    block = _FENCED.match(text, opening.start())
    if block is None:
        return "", opening.end()
    code = block[2] if block[1].lower() in _PYTHON else ""
    wrapped = re.fullmatch(r"\s*<code>(.*)</code>\s*", code, re.DOTALL)
    return wrapped[1] if wrapped else code, block.end()


def _tagged(text: str, start: int) -> tuple[str, int]:
    depth, end = 1, None
    for tag in _TAG.finditer(text, start):
        if end and tag[0] == "<code>":
            break
        depth += 1 if tag[0] == "<code>" else -1
        if depth <= 0:  # Take the last closing tag, because an earlier one was inside a string.
            end = tag
    if end is None:  # Prose that mentions the tag, or a block that was never closed.
        return "", start
    code = text[start : end.start()]
    fenced = _FENCED.fullmatch(code.strip())
    return fenced[2] if fenced else code, end.end()

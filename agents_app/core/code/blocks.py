"""Finds the code that a reply means to run. Where that is unclear it finds none, and says why."""

import html
import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..llm.formats.inline_thinking import TAGS as THINKING_TAGS
from . import prose
from .markup import END_TAG, FENCE, FLAGS, TAG, Language, Marked, marked_at
from .syntax import is_action, parse

NO_CODE = "The reply held no code."
_ASIDES = {
    **{opening.lower(): closing for opening, closing in THINKING_TAGS.items()},
    **{f"<{name}>": f"</{name}>" for name in ("blockquote", "example", "observation", "output", "tool_response")},
    "<!--": "-->",
}
_NEXT = re.compile(
    r"(?P<quote>^[ \t]*+(?:[-*] )?>[^\n]*+|(?<!`)(?P<ticks>``?+)(?!`)[^\n]*?(?<!`)(?P=ticks)(?!`))"
    rf"|(?P<aside>(?a:{'|'.join(map(re.escape, _ASIDES))}))"
    rf"|(?P<thought_end>{'|'.join(map(re.escape, THINKING_TAGS.values()))})"
    rf"|(?P<name>(?<=\w ){TAG}(?!\d)[\w.]++{END_TAG})|{TAG}|{FENCE}",
    FLAGS,
)
_OBSERVATION = re.compile(r"^[ \t*#<]*+(?:observation|output|execution logs)s?\**[:>]", FLAGS)
_TAG_AFTER = re.compile(rf"{TAG}|```\w|^[ \t]*+(?P<end>{END_TAG})", FLAGS)
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|#39|#x27);")
# Each opening that is never closed costs a search to the end of the reply.
_MOST_OPENINGS = 30
_MOST_LINES = 50


class _Kind(Enum):
    MEANT = auto()
    VALUE = auto()
    """It does nothing, and may be echoed output. It runs only if the reply has no other block."""
    LAST_WORD = auto()
    """It ends the reply's last sentence. It runs only if no other block, even a quoted one, does anything."""
    MENTIONED = auto()
    """It is quoted, or part of a sentence."""
    DISOWNED = auto()
    BROKEN = auto()
    """Where it ends cannot be told."""


@dataclass(frozen=True)
class _Block:
    kind: _Kind
    code: str
    place: Marked


@dataclass(frozen=True)
class Found:
    code: str = ""
    problem: str = ""
    """Why there is no code to run. It never quotes the reply, which the guards may not have passed."""


def find_code(text: str) -> Found:
    """Read a reply that ended normally. In one that was cut off, an unclosed block would be only part of the code."""
    text = text.replace("\r\n", "\n")
    blocks = _blocks(text)
    if blocks is None:
        return Found(problem=f"The reply opened more than {_MOST_OPENINGS} blocks, so none was run.")
    rivals = _rivals(blocks)
    if len({block.code for block in rivals}) > 1:
        if _OBSERVATION.search(text, rivals[0].place.end, rivals[-1].place.start):
            return Found(
                problem="The reply held several blocks of code, and made-up output between them. None was run."
            )
        return Found(problem="The reply held several blocks of code, so none was run.")
    if any(block.kind is _Kind.DISOWNED for block in rivals):
        return Found(problem="The reply gave its code as an example, or as code not to run, so it was not run.")
    if any(block.kind is _Kind.BROKEN for block in rivals):
        return Found(problem="It is unclear where the reply's block ends, so it was not run.")
    if rivals:
        return Found(code=rivals[0].code)
    if blocks:
        what = "several blocks of code, but" if len(blocks) > 1 else "code, but"
        return Found(problem=f"The reply held {what} only in a sentence or in quotes, where code is never run.")
    return Found(problem=NO_CODE)


def text_around(text: str, code: str) -> str:
    """Return the text without the blocks that hold this code."""
    text = text.replace("\r\n", "\n")
    kept, position = [], 0
    for block in _rivals(_blocks(text) or []):
        if block.code == code:
            opening = text[block.place.start : block.place.body_start]
            # An attribute can hold any words, so it counts as text.
            kept.append(text[position : block.place.start] + (opening if "=" in opening else ""))
            position = block.place.end
    return "\n".join([*kept, text[position:]])


def text_before(text: str) -> str:
    """Return the words that lead up to the reply's code."""
    text = text.replace("\r\n", "\n")
    if rivals := _rivals(_blocks(text) or []):
        return text[: rivals[0].place.start]
    return text.partition("<code>")[0].partition("```")[0]  # An earlier release may have run what is now refused.


def _rivals(blocks: list[_Block]) -> list[_Block]:
    """Return the blocks that might be the one to run."""
    if blocks and blocks[-1].kind is _Kind.LAST_WORD and not any(is_action(block.code) for block in blocks[:-1]):
        return blocks[-1:]
    unquoted = [block for block in blocks if block.kind not in (_Kind.MENTIONED, _Kind.LAST_WORD)]
    return [block for block in unquoted if block.kind is not _Kind.VALUE] or unquoted


def _blocks(text: str) -> list[_Block] | None:
    """Return the reply's blocks of Python, or None if it opens too many."""
    blocks: list[_Block] = []
    position = openings = 0
    while mark := _NEXT.search(text, position):
        position = mark.end()
        if mark["quote"] or mark["name"]:
            continue
        if mark["thought_end"]:  # The prompt's template opened the thinking, so all before this was a draft.
            blocks = [replace(block, kind=_Kind.MENTIONED) for block in blocks]
            continue
        if (openings := openings + 1) > _MOST_OPENINGS:
            return None
        if mark["aside"]:
            position = _after_aside(text, mark)
        elif place := _place(text, mark.start()):
            position = place.end
            if block := _read(text, place):
                blocks.append(block)
    return blocks


def _after_aside(text: str, opening: re.Match[str]) -> int:
    closing = re.compile(re.escape(_ASIDES[opening[0].lower()]), FLAGS).search(text, opening.end())
    if closing:
        return closing.end()
    return len(text) if prose.starts_sentence(text, opening.start()) else opening.end()


def _place(text: str, start: int) -> Marked | None:
    """Return the block that opens here, or None if the prose only names a tag or a fence."""
    place = marked_at(text, start)
    # A fence after a tag, or a tag after a fence, may belong to the prose that follows an unclosed block.
    is_paired = place.is_closed and (text[start] in "`~") == (text[place.end - 1] in "`~")
    if not is_paired and place.language is not Language.OTHER:
        body = text[place.body_start : place.body_end]
        if (size := prose.start_of_remarks(body)) < len(body):
            place = replace(place, body_end=place.body_start + size, end=place.body_start + size, is_closed=False)
    body = text[place.body_start : place.body_end]
    first_line, has_more, _ = body.partition("\n")
    is_set_off = prose.starts_sentence(text, start)
    if place.is_closed and not has_more:
        return place
    if place.language is not Language.PYTHON:
        return place if is_set_off or (place.is_closed and not first_line.strip()) else None
    # Any two of these signs are enough, so that a block with a syntax error still gets its error.
    signs = [is_set_off, not first_line.strip(), place.is_closed and not _has_opening(body)]
    return place if sum(signs) >= 2 or is_action(_code(text, place)) else None


def _has_opening(body: str) -> bool:
    return bool(re.search(TAG, body, FLAGS)) and parse(prose.dedented(body)) is None


def _read(text: str, place: Marked) -> _Block | None:
    code = _code(text, place)
    if not code or place.language is Language.OTHER:
        return None
    is_unlabelled = place.language is Language.UNLABELLED
    if is_unlabelled and (parse(code) is None or prose.is_called_output(text, place.start)):
        return None
    first_line, has_more, _ = text[place.body_start : place.body_end].partition("\n")
    is_inline = bool(first_line.strip()) and not (has_more and place.is_closed)
    is_in_sentence = not prose.starts_sentence(text, place.start) or (
        place.is_closed and not prose.ends_sentence(text, place.end)
    )
    if prose.is_quoted(text, place.start, place.end):
        kind = _Kind.MENTIONED
    elif is_inline and is_in_sentence:
        is_last_word = place.is_closed and prose.ends_the_reply_as_its_action(text, place.start, place.end, code)
        is_last_word = is_last_word and not prose.is_disowned(text, place.start, place.end)
        kind = _Kind.LAST_WORD if is_last_word else _Kind.MENTIONED
    elif (not place.is_closed and parse(code) is None) or _goes_on(text, place.end):
        kind = _Kind.BROKEN
    elif prose.is_disowned(text, place.start, place.end):
        kind = _Kind.DISOWNED
    elif (is_unlabelled and not is_action(code)) or (is_inline and code.isidentifier()):
        kind = _Kind.VALUE
    else:
        kind = _Kind.MEANT
    return _Block(kind, code, place)


def _goes_on(text: str, end: int) -> bool:
    """Whether more code and another closing tag follow, so that what was read is only the block's first part."""
    mark = _TAG_AFTER.search(text, end)
    return bool(mark and mark["end"] and any(map(is_action, text[end : mark.start()].split("\n")[:_MOST_LINES])))


def _code(text: str, place: Marked) -> str:
    body = text[place.body_start : place.body_end]
    if "&lt;" in text[place.start : place.body_start]:
        body = _ENTITY.sub(lambda entity: html.unescape(entity[0]), body)
    return prose.dedented(re.sub(r"\A\s*+python(?=\n)", "", body))

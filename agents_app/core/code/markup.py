"""The tags and fences that models put around code, and where one that was opened ends."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

_NAME = r"(?:code|python|py|tool_code)"
TAG = rf"(?:<|&lt;) ?{_NAME}(?: {{1,9}}[\w-]{{1,30}} ?=[^<>\n]{{1,100}}?)? ?(?:>|&gt;)"
FENCE = r"(?<!`)`{3,}+|(?<!~)~{3,}+"
END_TAG = rf"(?:<|&lt;) ?(?:/ ?{_NAME}|/?end_code ?/?) ?(?:>|&gt;|(?=[ \t]*+$)|(?=</))"
FLAGS = re.IGNORECASE | re.MULTILINE

_PYTHON = r"(?:i?python[\d.]*+|py3?|tool_code|code)(?![\w(\[=-])"
_OPENING = re.compile(rf"(?P<tag>{TAG})|(?P<fence>{FENCE})", FLAGS)
_PYTHON_LABEL = re.compile(rf"[ \t]*+\{{?\.?{_PYTHON}\}}?:?(?: (?:title|filename|linenums)=[^\n]*+)?", FLAGS)
_OTHER_LABEL = re.compile(r"[ \t]*+[\w+#.-]++[ \t]*+$", FLAGS)
_WORD_LABEL = re.compile(r"\w++[ \t]*+\n")
_LANGUAGE = re.compile(r"""lang(?:uage)?(?: ?= ?(?:["']|&quot;)?|-)(?=\w)""", FLAGS)
_SPACE = re.compile(r"\s*+")
_BLANK = re.compile(r"[ \t]*+$", FLAGS)
_CLOSING = re.compile(rf"\s*+(?:(?P<tag>{END_TAG})|(?:{FENCE})(?=[ \t]*+(?:$|<)))", FLAGS)
_MARKS = rf"(?P<end>{END_TAG})|^[ \t]*+(?P<tag>{TAG})|(?P<fence>{FENCE})"
_IN_TEXT = re.compile(_MARKS, FLAGS)
# Strings are matched so that the marks in them are passed over. A mark in a comment counts only at the line's end.
_IN_CODE = re.compile(
    r'''"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"""|"(?:[^"\\\n]|\\[\s\S])*+"|'''
    r"""'''(?:[^'\\]|\\[\s\S]|'(?!''))*+'''|'(?:[^'\\\n]|\\[\s\S])*+'|\\.|"""
    rf"#(?:{TAG}[^<\n]*+{END_TAG}|```[^`\n]++```|(?!(?:{END_TAG}|{FENCE})[ \t]*+(?:$|<))[^\n])*+|{_MARKS}",
    FLAGS,
)
_CUT_CLOSING = re.compile(r"(?:</[a-z_]{0,9}|<end_?[a-z]{0,4}|^[ \t]*+<|^[ \t]*+~~?|``?)\Z", FLAGS)
_MOST_WRAPPERS = 3


class Language(Enum):
    PYTHON = auto()
    UNLABELLED = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Opening:
    end: int
    language: Language
    fence: str
    """Its backticks or tildes, or "" for a tag."""


@dataclass(frozen=True)
class Marked:
    """A stretch of the reply, from its first opening mark to its last closing one."""

    start: int
    body_start: int
    body_end: int
    end: int
    language: Language
    is_closed: bool


def marked_at(text: str, start: int) -> Marked:
    """Read what the tag or fence at `start` holds. A fence in tags, or tags in a fence, make one block."""
    openings = _openings(text, start)
    inner = openings[-1]
    find_end = _end_of_code if inner.language is Language.PYTHON else _end_of_text
    body_end, end = find_end(text, inner)
    is_closed = end > body_end
    if is_closed:
        fences = sum(bool(each.fence) for each in openings) - (text[body_end] in "`~")
        end = _after_closings(text, end, fences)
    else:
        body_end = inner.end + _size_without_cut_closing(text[inner.end : body_end])
    return Marked(start, inner.end, body_end, end, inner.language, is_closed)


def _size_without_cut_closing(body: str) -> int:
    cut = _CUT_CLOSING.search(body.rstrip())
    # Backticks that pair up belong to a remark after the code.
    if not cut or (cut[0].startswith("`") and "`" in body[: cut.start()].rpartition("\n")[2]):
        return len(body)
    return cut.start()


def _openings(text: str, start: int) -> list[Opening]:
    found: list[Opening] = []
    while len(found) < _MOST_WRAPPERS and (mark := _OPENING.match(text, start)):
        opening = _opening(text, mark)
        if found and opening.language is Language.UNLABELLED:
            if found[-1].fence:
                break  # It closes an empty block.
            opening = Opening(opening.end, Language.PYTHON, opening.fence)
        found.append(opening)
        if opening.language is Language.OTHER:
            break
        space = _SPACE.match(text, opening.end)
        start = space.end() if space else opening.end
    return found


def _opening(text: str, mark: re.Match[str]) -> Opening:
    if tag := mark["tag"]:
        named = _LANGUAGE.search(tag)
        is_python = not named or _PYTHON_LABEL.match(tag, named.end())
        return Opening(mark.end(), Language.PYTHON if is_python else Language.OTHER, "")
    if label := _PYTHON_LABEL.match(text, mark.end()):
        return Opening(label.end(), Language.PYTHON, mark["fence"])
    language = Language.OTHER if _OTHER_LABEL.match(text, mark.end()) else Language.UNLABELLED
    return Opening(mark.end(), language, mark["fence"])


def _end_of_code(text: str, opening: Opening) -> tuple[int, int]:
    """Return the span of the closing mark, which is empty if there is none. Models close with any kind of mark."""
    for mark in _marks(_IN_CODE, text, opening.end):
        if mark["tag"] or (mark["fence"] and _is_labelled(text, mark)):
            return mark.start(), mark.start()
        if mark["end"] or mark["fence"][0] == "`" or _BLANK.match(text, mark.end()):
            return mark.span()
    return len(text), len(text)


def _end_of_text(text: str, opening: Opening) -> tuple[int, int]:
    """The same for a block that may not be code. It can quote other blocks, so only its own kind of mark closes it."""
    depth, end_tag = 1, None
    for mark in _marks(_IN_TEXT if opening.language is Language.OTHER else _IN_CODE, text, opening.end):
        if mark["end"]:
            if not opening.fence:
                return mark.span()
            end_tag = mark
        elif opening.fence and (mark["fence"] or "").startswith(opening.fence):
            depth += 1 if _is_labelled(text, mark) else -1
            if depth == 0:
                return mark.span()
    return end_tag.span() if end_tag else (len(text), len(text))


def _marks(pattern: re.Pattern[str], text: str, start: int) -> Iterator[re.Match[str]]:
    return (mark for mark in pattern.finditer(text, start) if mark.lastgroup)


def _is_labelled(text: str, fence: re.Match[str]) -> bool:
    return bool(_PYTHON_LABEL.match(text, fence.end()) or _WORD_LABEL.match(text, fence.end()))


def _after_closings(text: str, position: int, fences: int) -> int:
    """Pass the marks that close the outer wrappers. A fence beyond those opens another block."""
    for _ in range(_MOST_WRAPPERS):
        closing = _CLOSING.match(text, position)
        if not closing or (not closing["tag"] and fences <= 0):
            break
        position, fences = closing.end(), fences - (not closing["tag"])
    return position

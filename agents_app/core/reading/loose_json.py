"""Parses JSON as models write it, and finds it among prose.

JSON repair libraries complete cut-off values and guess where strings end, so this builds on the standard parser.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from ..jsonvalues import loads, unambiguous

LONGEST_SEARCHED = 500_000
"""Longer text is read only if it is plain JSON."""
STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+\'"""
_COMMENT = r"""(?<![:"'])//[^\n]*+|(?<!["'])/\*.*?(?:\*/|\Z)"""
_TOKEN = re.compile(rf"""{STRING}|{_COMMENT}|[\w$.+-]++|["'].*|\S""", re.DOTALL)
_BRACKET = re.compile(rf"""(?<!\w)(?:{STRING})|{_COMMENT}|(?<!\w)["'].*|[][{{}}]""", re.DOTALL)
# What follows the bracket tells JSON from LaTeX, links and the like.
_OPENING = re.compile(
    r"""\{(?=\s*+(?:["'}]|/[/*]|[\w$]++\s*+:|\Z))|(?<!\\left)\[(?=\s*+(?:["'\[\]{\d-]|true|false|null|\Z))"""
)
_FENCED = re.compile(r"(`{1,4})(?:json[5c]?|javascript|python)?(?![a-z])(.*?)\1?", re.DOTALL | re.IGNORECASE)
_WORDS = {"True": "true", "False": "false", "None": "null"}
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|.)|"', re.DOTALL)
_KNOWN_ESCAPES = "\"'\\/bfnrt"
# Commands such as \frac and \times, whose first two characters are also a JSON escape.
_LATEX = re.compile(r"\\(?:[bf][a-z]|(?:times|text[a-z]*|theta|tan|tfrac|triangle|right[a-z]*|rho|neq)(?![a-z]))")
# Stray backslashes that belong to a formula. Any other may be part of a path or a regular expression.
_IN_A_FORMULA = re.compile(
    r"\\(?:[^\w.+*?^/]|_|[a-z]{3,}\{|(?:[lc]?dots?|div|approx|left|[lg]eq?|pm|quad|sum|int|infty|sin|cos|log|ln|circ|in"
    r"|alpha|[gG]amma|[dD]elta|lambda|mu|pi|[sS]igma|phi|[oO]mega|Rightarrow|implies)(?![a-z]))"
)
_PYTHON_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8}|0)")


class WrittenFloat(float):
    """A number that remembers its spelling, because 1.10 and 1.1 differ as text."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, loads(text))  # It refuses a number that overflows.
        number.text = text
        return number


@dataclass(frozen=True)
class Found:
    """A stretch of text that starts like a JSON object or array."""

    start: int
    end: int
    value: Any = None
    """None if it does not parse."""
    problem: str = ""
    is_closed: bool = True


def parse_strictly(text: str) -> Any:
    """Parse valid JSON, or raise ValueError. A key with two different values is refused."""
    return loads(text, parse_float=WrittenFloat, object_pairs_hook=unambiguous)


def parse(text: str) -> Any:
    """Parse one whole value, or raise ValueError.

    Code fences, raw line breaks, stray backslashes, comments, trailing commas, and Python's or JavaScript's spelling
    are accepted. A missing bracket, comma or quote is not.
    """
    with suppress(json.JSONDecodeError):
        return parse_strictly(text)
    fenced = _FENCED.fullmatch(text := text.strip())
    text = fenced[2] if fenced else text
    return parse_strictly(text if len(text) > LONGEST_SEARCHED else _as_json(text))


def find(text: str) -> Iterator[Found]:
    """Yield the outermost objects and arrays. Nothing inside a broken one is yielded, since it is only a part."""
    position = 0
    while len(text) <= LONGEST_SEARCHED and (opening := _OPENING.search(text, position)):
        start = opening.start()
        if (end := _closing(text, start)) is None:
            if _is_interval(text, start):
                position = start + 1
                continue
            yield Found(start, len(text), problem="it is cut off, or a quote is not escaped", is_closed=False)
            return
        try:
            yield Found(start, end, parse(text[start:end]))
        except ValueError as error:
            yield Found(start, end, problem=getattr(error, "msg", str(error)))
        position = end


def _is_interval(text: str, start: int) -> bool:
    return bool(re.match(r"\[[^][{}\"\n]*\)", text[start : start + 40]))


def _closing(text: str, start: int) -> int | None:
    if _is_interval(text, start):
        return None
    depth = 0
    for mark in _BRACKET.finditer(text, start):
        depth += (mark[0] in "[{") - (mark[0] in "]}")
        if not depth:
            return mark.end()
    return None


def _as_json(text: str) -> str:
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith(("//", "/*"))]
    strings = (token for token in tokens if token[0] in "\"'")
    has_strays = any(_is_stray(escape) for token in strings for escape in _ESCAPE.findall(token))
    written = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token[0] in "\"'":
            written.append(_string(token, has_strays))
        elif after == ":" and token.replace("$", "_").isidentifier():
            written.append(f'"{token}"')
        elif not (token == "," and after in ("]", "}") and before not in ("[", "{")):
            written.append(_WORDS.get(token, token))
    return " ".join(written)


def _is_stray(escape: str) -> bool:
    return len(escape) == 2 and escape[1] not in _KNOWN_ESCAPES


def _string(token: str, has_strays: bool) -> str:
    if not re.fullmatch(STRING, token, re.DOTALL):
        raise ValueError("a string is not closed")
    body = token[1:-1]
    strays = [each.start() for each in _ESCAPE.finditer(body) if _is_stray(each[0])]
    if any(_PYTHON_ESCAPE.match(body, at) for at in strays):
        raise ValueError("an escape is not one of JSON's")
    is_formula = all(_IN_A_FORMULA.match(body, at) for at in strays)

    def escaped(match: re.Match[str]) -> str:
        if match[0] in ('"', "\\'"):
            return '\\"' if match[0] == '"' else "'"
        if _is_stray(match[0]) or (has_strays and is_formula and _LATEX.match(body, match.start())):
            return f"\\{match[0]}"
        # Where other backslashes were left unescaped, "C:\new" may hold a line break or may not.
        is_word = match[0][1] in "nrt" and body[match.end() : match.end() + 1].islower()
        if not is_formula or (has_strays and (is_word or match[0][1] in "bf")):
            raise ValueError("a backslash is not escaped")
        return match[0]

    return json.dumps(json.loads(f'"{_ESCAPE.sub(escaped, body)}"', strict=False))

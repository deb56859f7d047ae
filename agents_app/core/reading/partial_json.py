"""Reads a value out of JSON that is still arriving, in time that is linear in its length."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..jsonvalues import dumps

_CHARACTERS = re.compile(r'(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])++')
_ESCAPE = re.compile(r"\\(?:u(....)|(.))", re.DOTALL)
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_LONGEST_ESCAPE = len(r"\u0000")


@dataclass(frozen=True)
class _Token:
    mark: str = ""
    """A quote, or one character outside a string."""
    text: str = ""
    """A part of a string, without its escapes."""


class PartialValue:
    """Gives the text of a value as it arrives: a string as it reads, and anything else as `dumps` writes it.

    With `key`, the value is that property of an object. Malformed JSON gives odd text or none, and never raises.
    """

    def __init__(self, key: str | None = None) -> None:
        self._key = key
        self._held = self._last_string = ""
        self._depth = 0
        self._in_string = self._has_ended = False
        self._in_value = key is None
        self._is_string: bool | None = None

    def feed(self, piece: str) -> str:
        """Take more of the JSON, and return the text that it adds to the value."""
        added = []
        for token in self._tokens(piece):
            if self._has_ended:
                break
            if self._in_value:
                added.append(self._read(token))
            else:
                self._seek(token)
        return "".join(added)

    def _seek(self, token: _Token) -> None:
        self._depth += _nesting(token)
        if token.mark == ":" and self._depth == 1 and self._last_string == self._key:
            self._in_value, self._depth = True, 0
        elif token.mark == '"' and self._in_string:
            self._last_string = ""
        elif len(self._last_string) <= len(self._key or ""):
            self._last_string += token.text

    def _read(self, token: _Token) -> str:
        if self._is_string is None:
            self._is_string = token.mark == '"'
        if self._is_string:
            self._has_ended = token.mark == '"' and not self._in_string
            return token.text
        if not self._depth and token.mark in (",", "}"):
            self._has_ended = True
            return ""
        self._depth += _nesting(token)
        self._has_ended = not self._depth and token.mark in ("]", "}")
        return token.mark or dumps(token.text)[1:-1]

    def _tokens(self, piece: str) -> Iterator[_Token]:
        text, self._held, at = self._held + piece, "", 0
        while at < len(text):
            if self._in_string and (characters := _CHARACTERS.match(text, at)):
                at = characters.end()
                yield _Token(text=_ESCAPE.sub(_unescaped, characters[0]))
                continue
            character = text[at]
            if character == '"':
                self._in_string = not self._in_string
                yield _Token(mark=character)
            elif self._in_string and len(text) - at < _LONGEST_ESCAPE:
                self._held = text[at:]  # The rest of this escape is in the next piece.
                return
            elif self._in_string:
                yield _Token(text=character)
            elif not character.isspace():
                yield _Token(mark=character)
            at += 1


def _nesting(token: _Token) -> int:
    return {"{": 1, "[": 1, "}": -1, "]": -1}.get(token.mark, 0)


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else _ESCAPED.get(escape[2], escape[2])

"""Lets Python 3.11 parse f-strings such as `f"{row["id"]}"`, which Monty and later Pythons accept."""

import ast
import re
import sys

_STRING = r"""(?P<prefix>(?<!\w)[rRbBfFuU]{1,2})?(?P<quote>"{3}|'{3}|["'])"""
_IN_CODE = re.compile(rf"#.*|{_STRING}")
_IN_TEXT = re.compile(r"""\\[^{]|\{\{|[{"']""")
_IN_FORMAT = re.compile(r"[{}]")
_IN_BRACES = re.compile(r"""[][(){}:]|=(?=\s*+[}!:])|(?<!\w)[rR]?(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')|["']""")
_UNKNOWN_ESCAPE = re.compile(r"""(\\[\\'"abfnrtvxuUN0-7])|\\""")


def portable(code: str, function: str) -> str:
    """Replace each string inside an f-string's braces with a call of `function` on its code points."""
    if sys.version_info >= (3, 12):
        return code
    found: list[re.Match[str]] = []
    position = 0
    try:
        while mark := _IN_CODE.search(code, position):
            position = _after_string(mark, found) if mark["quote"] else mark.end()
        pieces, position = [], 0
        for string in found:
            points = ", ".join(str(ord(character)) for character in _value(string[0]))
            pieces += [code[position : string.start()], f" {function}({points})"]
            position = string.end()
    except (SyntaxError, ValueError, RecursionError):
        return code
    return "".join([*pieces, code[position:]])


def _after_string(opening: re.Match[str], found: list[re.Match[str]]) -> int:
    code, position = opening.string, opening.end()
    while mark := _IN_TEXT.search(code, position):
        position = mark.end()
        if code.startswith(opening["quote"], mark.start()):
            return mark.start() + len(opening["quote"])
        if mark[0] == "{" and "f" in (opening["prefix"] or "").lower():
            position = _after_braces(code, position, found)
    raise SyntaxError


def _after_braces(code: str, position: int, found: list[re.Match[str]]) -> int:
    depth, earlier = 1, len(found)
    for mark in _IN_BRACES.finditer(code, position):
        # A lone quote opens a nested f-string, and `{value=}` prints its own source.
        if mark[0] in "\"'" or (mark[0] == "=" and len(found) > earlier):
            break
        if mark[0][-1] in "\"'":
            found.append(mark)
        elif mark[0] == ":" and depth == 1:
            return _after_format(code, mark.end(), found)
        elif not (depth := depth + (mark[0] in "([{") - (mark[0] in ")]}")):
            return mark.end()
    raise SyntaxError


def _after_format(code: str, position: int, found: list[re.Match[str]]) -> int:
    """Quotes are plain text in a format, as in `{day:%d 'of' %B}`."""
    while mark := _IN_FORMAT.search(code, position):
        if mark[0] == "}":
            return mark.end()
        position = _after_braces(code, mark.end(), found)
    raise SyntaxError


def _value(string: str) -> str:
    if string[0] not in "rR":  # An escape such as "\d" would log a warning.
        string = _UNKNOWN_ESCAPE.sub(lambda escape: escape[1] or r"\\", string)
    return str(ast.literal_eval(string))

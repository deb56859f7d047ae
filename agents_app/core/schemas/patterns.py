"""A schema's patterns. They have the syntax of Python's `re`, and run on `regex`, which can time out."""

import json
import re
import subprocess
import sys
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

from ..errors import shorten
from .clock import Unfinished, tick

MAX_SIZE = 10_000
MATCH_SECONDS = 0.25
# `regex` reads "a{e}" as a fuzzy match and "[[:alpha:]]" as a POSIX class, where `re` reads plain characters.
_EXTENSION = re.compile(r"\\N\{[\w -]*\}|\\.|\{(?:[0-9]+|[0-9]*,[0-9]*)\}|(?P<plain>\{|(?<=\[):)", re.DOTALL)
_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)
_LOOKAROUND = (_parser.ASSERT, _parser.ASSERT_NOT)
# `regex` looks at its timeout only every few hundred steps, and one step can compare the whole text with the whole
# pattern. Above these sizes it could overrun by minutes, so the match runs in a process that the kernel stops.
_LONGEST_IN_PROCESS = 1000
_MOST_COMPARISONS_IN_PROCESS = 1_000_000
_CHILD = """
import json, re, signal, sys, time
pattern, text, seconds = json.load(sys.stdin)
signal.setitimer(signal.ITIMER_PROF, seconds)
print(json.dumps([re.search(pattern, text) is not None, time.process_time()]))
"""
_CHILD_WAIT_SECONDS = 10


def matches(pattern: str, text: str) -> bool:
    tick()
    try:
        if len(pattern) > _LONGEST_IN_PROCESS or len(pattern) * len(text) > _MOST_COMPARISONS_IN_PROCESS:
            return _matches_in_child(pattern, text)
        # The timeout counts the whole process's time. Keep the GIL, so that other threads cannot use it up.
        return compiled(pattern).search(text, timeout=MATCH_SECONDS, concurrent=False) is not None
    except (TimeoutError, MemoryError, subprocess.SubprocessError):
        raise Unfinished(
            f"matching {shorten(text, 60)!r} against the pattern {shorten(pattern, 100)!r} takes more than "
            f"{MATCH_SECONDS} s. Send other text, or simplify the pattern"
        ) from None


def _matches_in_child(pattern: str, text: str) -> bool:
    given = json.dumps([pattern, text, MATCH_SECONDS]).encode()
    command = [sys.executable, "-I", "-S", "-c", _CHILD]
    child = subprocess.run(command, input=given, capture_output=True, timeout=_CHILD_WAIT_SECONDS, check=True)
    found, processor_seconds = json.loads(child.stdout)
    tick(processor_seconds)
    return bool(found)


@lru_cache(maxsize=128)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """Compile the pattern, or raise ValueError."""
    # Compiling has no timeout, and writes out each repeat's minimum: a{1000000} takes a second.
    if _size(parse(pattern)) > MAX_SIZE:
        raise ValueError(f"with its repeats written out, it is longer than {MAX_SIZE:,} characters. Use minLength")
    escaped = _EXTENSION.sub(lambda found: f"\\{found[0]}" if found["plain"] else found[0], pattern)
    try:
        return regex.compile(escaped, regex.VERSION0, cache_pattern=False)
    except (regex.error, RecursionError) as error:
        raise ValueError(str(error)) from None


def parse(pattern: str) -> Any:
    """Return the pattern's syntax tree, or raise ValueError."""
    if len(pattern) > MAX_SIZE:
        raise ValueError(f"it is longer than {MAX_SIZE:,} characters")
    try:
        return _parser.parse(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(shorten(str(error))) from None


def _size(node: Any) -> int:
    """Count the elements of a syntax tree, with each repeat written out. Raise ValueError if `re` would."""
    if isinstance(node, tuple | list):
        return sum(map(_size, node))
    if not isinstance(node, _parser.SubPattern):
        return 0
    total = 0
    for operation, argument in node:
        if operation in _REPEATS:
            least, most, body = argument
            copies = 1 if most == 1 else least + 1  # `regex` writes one more copy than the minimum.
            total += copies * max(_size(body), 1)
        elif operation in _LOOKAROUND and argument[0] < 0 and len(set(argument[1].getwidth())) > 1:
            raise ValueError("a look-behind needs a fixed width")  # Only `regex` could run it.
        else:
            total += len(argument) if operation is _parser.IN else 1 + _size(argument)
    return total

"""What the model is told of Monty's limits, and what to write instead."""

import re

from .members import MEMBERS

MODULES = (
    "asyncio, base64, binascii, bisect, collections, colorsys, copy, csv, dataclasses, datetime, decimal, fnmatch, "
    "functools, hashlib, itertools, json, keyword, math, os, pathlib, posixpath, random, re, stat, statistics, sys, "
    "time, tomllib, typing, unicodedata"
)
DESCRIPTION = f"""\
- This is a subset of Python, without files or network. Only these modules exist, some in part: {MODULES}.
  There is no pandas, numpy, matplotlib or enum: use lists, dicts and constants.
- Classes can inherit from your own and call super(). There is no yield, property, staticmethod, __len__ or __lt__,
  and you cannot subclass Exception or list.
- Call the functions below from loops and comprehensions, not from a sort key or itertools."""

CALL_IN_A_LOOP = (
    "Your functions cannot be called from a sort key, a special method, or a generator that a library reads. "
    "Call them in a for loop or a list comprehension first, and use the results."
)
ANOTHER_WAY = "Write it another way, with loops, lists and dicts."

_SIGNS = {
    "cannot suspend": CALL_IN_A_LOOP,
    "exceptions can only be called with": "Give the exception one string, as in ValueError(str(value)).",
    "cannot create 'object' instances": "For a marker, use a new empty list and compare with `is`.",
    "'datetime.timedelta' and 'float'": "Work with total_seconds(), and make a new timedelta(seconds=...).",
    "'float' and 'datetime.timedelta'": "Work with total_seconds(), and make a new timedelta(seconds=...).",
    "Pattern.search() takes": "Search a slice of the text.",
    "Pattern.match() takes": "Match a slice of the text.",
    "Monty does not support": ANOTHER_WAY,
    "not yet support": ANOTHER_WAY,
    "Internal error in monty": ANOTHER_WAY,
}
GAP_SIGNS = list(_SIGNS)
"""Parts of the messages that Monty raises where CPython would have gone on."""

INSTEAD = {
    "pandas": "Keep rows as a list of dicts, and use csv, collections and statistics.",
    "numpy": "Use lists, math and statistics.",
    "matplotlib": "Nothing can be drawn. Give the figures as text.",
    "enum": "Use constants, or a class with plain attributes.",
    "operator": "Use a lambda.",
    "heapq": "Use sorted(), min() or max().",
    "io": "Give csv a list of lines, as in csv.reader(text.splitlines()).",
    "string": "Write the characters out.",
    "OrderedDict": "Use dict, which keeps its order.",
    "NamedTuple": "Use collections.namedtuple.",
    "asdict": "Build the dict from the fields.",
    "wraps": "Leave it out.",
    "VERBOSE": "Start the pattern with (?x).",
    "isocalendar": 'Use strftime("%G %V %u").',
    "toordinal": "Subtract dates, and read .days.",
    "maketrans": "Use replace() or re.sub().",
    "translate": "Use replace() or re.sub().",
    "format_map": "Use format(**values).",
    "vars": "Build the dict from the fields.",
    "callable": 'Use hasattr(value, "__call__").',
}


def explained(error: str) -> str:
    """Add what to write instead to an error that CPython would not have raised."""
    # A tool's error or the code's own may use the same words.
    is_own = error.startswith(("RuntimeError", "ValueError", "Exception")) and "monty" not in error.lower()
    for sign, advice in _SIGNS.items():
        if sign in error and not is_own:
            return f"{error}. {advice}"
    found = re.match(r"AttributeError: .*?(\w+)'(?: object)? has no attribute '(\w+)'$", error)
    if found and (found[2] in MEMBERS.get(found[1], {}) or found[2] == "__dict__" or ": module " in error):
        return f"{error} in this subset of Python. {INSTEAD.get(found[2], ANOTHER_WAY)}"
    return error

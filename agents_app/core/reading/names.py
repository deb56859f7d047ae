"""Matches a name that a model misspelt, if it can mean only one thing."""

import re
from collections.abc import Collection

# Namespaces, numbering and control tokens that chat templates put around a tool's name.
_AROUND = re.compile(r"^(?:functions?|tools?|default_api)[.:/]|(?:<\|.*|:\d+|\(\))$", re.IGNORECASE | re.DOTALL)
# Other marks are kept, because they carry meaning, as in "-price" and "price<".
_SEPARATORS = re.compile(r"[][\s_.$@]|(?<=\w)-(?=\w)")
_LONGEST = 200


def tool_meant(name: str, known: Collection[str]) -> str | None:
    if name in known:
        return name
    bare = bare_name(name)
    return bare if bare in known else _only(known, name, bare)


def bare_name(name: str) -> str:
    return _AROUND.sub("", name[:_LONGEST].strip())


def key_meant(name: str, known: Collection[str]) -> str | None:
    return _only(known, name)


def _only(known: Collection[str], *spellings: str) -> str | None:
    """Return the one known name that differs only in letter case and separators."""
    wanted = set(map(_letters, spellings)) - {""}
    matching = [each for each in known if _letters(each) in wanted]
    return matching[0] if len(matching) == 1 else None


def _letters(name: str) -> str:
    return _SEPARATORS.sub("", name[:_LONGEST]).casefold()

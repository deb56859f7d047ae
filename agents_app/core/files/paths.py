"""Chooses the paths of files in a working folder, and finds them in an answer."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

from . import kinds

# File systems allow 255 bytes in a name. This leaves room for a number and an extension.
_LONGEST_STEM_BYTES = 200
_EXTENSION = re.compile(r"\.[A-Za-z0-9]{1,10}\Z")
_EXTENSIONS = {
    "text/plain": "txt",
    "image/jpeg": "jpg",
    "audio/mpeg": "mp3",
    kinds.XLSX: "xlsx",
    kinds.PARQUET: "parquet",
    kinds.UNKNOWN: "bin",
}


def free_path(name: str, media_type: str, paths: Iterable[str]) -> str:
    """Return a path for a file of this name, at the top of a folder that already holds `paths`."""
    # Without a leading dot, because a hidden file can be a library's settings.
    name = kinds.plain_name(name).lstrip(". ") or f"file.{_EXTENSIONS.get(media_type, media_type.partition('/')[2])}"
    stem = _EXTENSION.sub("", name)
    extension, stem = name[len(stem) :], stem.encode()[:_LONGEST_STEM_BYTES].decode(errors="ignore")
    taken = {path.partition("/")[0] for path in paths}
    choices = (f"{stem}{extension}" if number == 1 else f"{stem}-{number}{extension}" for number in count(1))
    return next(path for path in choices if path not in taken)


def named_in(answer: Any, paths: Iterable[str]) -> set[str]:
    """Return the paths that stand whole in a JSON value. A name without an extension could be any word.

    A file name alone stands for the files of that name in folders, unless it is a path itself.
    """
    own = {path for path in paths if _EXTENSION.search(path)}
    meanings: dict[str, set[str]] = defaultdict(set)
    for path in own:
        meanings[unquote(path.rpartition("/")[2])].add(path)
    meanings |= {unquote(path): {path} for path in own}
    if not meanings:
        return set()
    # Longest first, so that "sales by month.csv" does not name "month.csv" too.
    choices = "|".join(map(re.escape, sorted(meanings, key=len, reverse=True)))
    # Only ASCII letters continue a name, because Chinese and Japanese put no space around one.
    whole = re.compile(rf"(?<![\w-])(?<!\w\.)(?:{choices})(?![\w-]|\.\w)", re.ASCII)
    # Markdown may write "a_b c.csv" as "a\_b c.csv", and in a link as "a_b%20c.csv".
    texts = (unquote(text).replace("\\_", "_") for text in _strings(answer))
    return {path for text in texts for name in whole.findall(text) for path in meanings[name]}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(each)

"""Chooses the paths of files in a working folder, and finds them in an answer."""

import re
from collections.abc import Iterable
from itertools import count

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


def named_in(text: str, paths: Iterable[str]) -> set[str]:
    """Return the paths whose file name stands whole in the text. A name without an extension could be any word."""
    names = {path: path.rpartition("/")[2] for path in paths if _EXTENSION.search(path)}
    # Longest first, so that "sales by month.csv" does not name "month.csv" too.
    choices = "|".join(map(re.escape, sorted(names.values(), key=len, reverse=True)))
    # Only ASCII letters continue a name, because Chinese and Japanese put no space around one.
    found = set(re.findall(rf"(?<![\w-])(?<!\w\.)(?:{choices})(?![\w-]|\.\w)", text, re.ASCII)) if names else set()
    return {path for path, name in names.items() if name in found}

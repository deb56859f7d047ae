"""Chooses and checks the paths of files in a working folder."""

import re
from collections.abc import Iterable
from itertools import count

from . import kinds

LONGEST_PATH = 255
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


def is_plain(path: str) -> bool:
    """Whether the path stays inside the folder, and can be stored and shown."""
    return len(path) <= LONGEST_PATH and path.isprintable() and {"", ".", ".."}.isdisjoint(path.split("/"))

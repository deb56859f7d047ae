"""Names a SQLite file in a way that another installation, in another folder, can follow."""

from collections.abc import Collection
from pathlib import Path

from ... import conf


def portable(path: Path, taken: Collection[str]) -> str:
    """Return the path within `SQLITE_DIRS`, or the file's name if it lies elsewhere.

    If another file has `taken` that, return more of the path, so that two databases never become one.
    """
    folders = [folder.resolve() for folder in conf.config().sqlite_dirs]
    inside = [path.relative_to(folder) for folder in folders if path.is_relative_to(folder)]
    shortest = len(inside[0].parts) if inside else 1
    endings = ("/".join(path.parts[-length:]) for length in range(shortest, len(path.parts)))
    return next((ending for ending in endings if ending not in taken), path.as_posix())

"""Names a SQLite file in a way that another installation, in another folder, can follow."""

from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ... import conf
from ...models import Connection


def portable(path: Path, taken: Collection[str]) -> str:
    """Return the path within `SQLITE_DIRS`, or the file's name if it lies elsewhere.

    If another file has `taken` that, return more of the path, so that two databases never become one.
    """
    inside = [path.relative_to(folder) for folder in _folders() if path.is_relative_to(folder)]
    shortest = len(inside[0].parts) if inside else 1
    endings = ("/".join(path.parts[-length:]) for length in range(shortest, len(path.parts)))
    return next((ending for ending in endings if ending not in taken), path.as_posix())


def find(connection_name: str, location: str, nearby: list[Path]) -> Path | None:
    """Return where a portable location leads here: to the first file that exists, or else to where it should be put."""
    stored = Connection.objects.filter(name=connection_name, kind=Connection.Kind.SQLITE).first()
    ending = PurePosixPath(location).parts
    # The stored connection comes first, so that importing an installation's own export moves nothing.
    if stored and Path(stored.location).parts[-len(ending) :] == ending:
        return _first([Path(stored.location), *_within_folders(location)], nearby)
    return _first(_within_folders(location), nearby)


def find_for_user(connection_name: str, location: str, nearby: list[Path]) -> Path | None:
    """Like `find`, for an upload, which has nothing beside it. The importer checks that the result is allowed."""
    return find(connection_name, location, [])


def find_without_rows(connection_name: str, location: str, nearby: list[Path]) -> Path | None:
    """Like `find`, for a saved folder, which may be loaded before the database can be used."""
    return _first(_within_folders(location), nearby)


def _within_folders(location: str) -> list[Path]:
    return [folder / location for folder in _folders()]


def _first(expected: list[Path], nearby: list[Path]) -> Path | None:
    found = next((path for path in (*expected, *nearby) if _exists(path)), expected[0] if expected else None)
    return found and found.absolute()


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # For example, the name is too long.
        return False


def _folders() -> list[Path]:
    return [folder.resolve() for folder in conf.config().sqlite_dirs]

"""Finds the SQLite file that an export names by its path within `SQLITE_DIRS`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ... import conf


@dataclass(frozen=True, kw_only=True)
class SqliteFinder:
    stored: Mapping[str, str] = field(default_factory=dict)
    """The paths of the stored SQLite connections, by name."""
    looks_nearby: bool = True
    """False for an upload, which has nothing beside it."""

    def __call__(self, connection_name: str, location: str, nearby: list[Path]) -> Path | None:
        """Return the first file that exists, or else where it should be put."""
        expected = [folder.resolve() / location for folder in conf.config().sqlite_dirs]
        ending = PurePosixPath(location).parts
        # The stored connection comes first, so that importing an installation's own export moves nothing.
        if (stored := self.stored.get(connection_name)) and Path(stored).parts[-len(ending) :] == ending:
            expected.insert(0, Path(stored))
        places = [*expected, *nearby] if self.looks_nearby else expected
        found = next(filter(os.path.isfile, places), expected[0] if expected else None)
        return found and found.absolute()

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from .query import Query, failed


def run(location: str, query: Query) -> Any:
    query = query.with_lists_expanded("sqlite")
    deadline = time.monotonic() + query.timeout
    try:
        with closing(_open(location, query)) as connection, connection, closing(connection.cursor()) as cursor:
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            return query.result(cursor.execute(*query.positional("sqlite")))
    except (sqlite3.Error, OverflowError) as error:
        raise (query.too_slow() if time.monotonic() > deadline else failed(error)) from None


def _open(location: str, query: Query) -> sqlite3.Connection:
    mode = "ro" if query.read_only else "rw"
    uri = "file::memory:" if location == ":memory:" else f"{Path(location).resolve().as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, uri=True, timeout=query.timeout)
    connection.text_factory = _text
    # ATTACH and VACUUM INTO would reach other files, even from a read-only connection.
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    return connection


def _text(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:  # SQLite allows invalid UTF-8 in a text column.
        return raw

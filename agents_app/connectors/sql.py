"""SQL with bound values, a time limit and a row cap. The database itself enforces read-only."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from django.conf import settings

from ..core.errors import ConfigurationError, OutcomeUnknown, ToolError
from ..core.jsonvalues import JSONObject, dumps
from ..core.secrets import Secrets, redact
from ..core.tools.connections import Database
from ..core.tools.placeholders import bind_sql, sql_placeholders

_POSTGRES_TYPES = {"string": "text", "integer": "bigint", "number": "numeric", "boolean": "boolean"}


@dataclass(frozen=True, kw_only=True)
class Query:
    sql: str
    values: JSONObject
    types: dict[str, str]
    read_only: bool
    timeout: float

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(sql_placeholders(self.sql)))

    def position(self, name: str) -> int:
        return self.names.index(name) + 1


def run_query(database: Database, query: Query, secrets: Secrets) -> Any:
    if database.type == "sqlite":
        return _sqlite(database, query)
    return _postgres(database, query, secrets.resolve(database.url or ""))


def check_sqlite_path(path: Path) -> None:
    for own in settings.DATABASES.values():
        name = Path(str(own.get("NAME", "")))
        if name.resolve() == path.resolve() or (name.is_file() and path.exists() and name.samefile(path)):
            raise ConfigurationError(f"{path} is this project's own database, which tools may not open.")


def _sqlite(database: Database, query: Query) -> Any:
    values = [dumps(v) if isinstance(v, list | dict) else v for v in map(query.values.get, query.names)]
    deadline = time.monotonic() + query.timeout
    try:
        with closing(_open_sqlite(database.file_path, query)) as connection, connection:
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            with closing(connection.cursor()) as cursor:
                cursor.execute(bind_sql(query.sql, lambda name: f"?{query.position(name)}"), values)
                if cursor.description is None:
                    return {"rows_affected": max(cursor.rowcount, 0)}
                return _result([column[0] for column in cursor.description], cursor, database.max_rows)
    except (sqlite3.Error, OverflowError) as error:
        if time.monotonic() > deadline:
            raise _too_slow(query) from None
        raise ToolError(_failed(error)) from None


def _open_sqlite(location: str, query: Query) -> sqlite3.Connection:
    uri = "file::memory:"
    if location != ":memory:":
        check_sqlite_path(path := Path(location))
        if not path.is_file():
            raise ConfigurationError(f"The SQLite file {path} does not exist.")
        uri = f"{path.resolve().as_uri()}?mode={'ro' if query.read_only else 'rw'}"
    connection = sqlite3.connect(uri, uri=True, timeout=query.timeout)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    # ATTACH and VACUUM INTO would reach other files, even from a read-only connection.
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    return connection


def _postgres(database: Database, query: Query, url: str) -> Any:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    try:
        password = str(conninfo_to_dict(url).get("password") or "")
    except psycopg.Error:
        raise ConfigurationError("The database URL is not a valid PostgreSQL address.") from None
    try:
        connection = psycopg.connect(url, connect_timeout=10, cursor_factory=psycopg.RawCursor)
    except psycopg.Error as error:
        raise ToolError(f"The database cannot be reached: {redact(str(error), [password])}") from None
    try:
        with closing(connection):
            connection.read_only = query.read_only
            try:
                return _postgres_query(connection, query, database.max_rows, cast=False)
            except (psycopg.errors.IndeterminateDatatype, psycopg.errors.AmbiguousParameter):
                # As in ":status IS NULL OR ...". Casting from the start would stop text from serving as a date.
                connection.rollback()
                return _postgres_query(connection, query, database.max_rows, cast=True)
    except psycopg.errors.QueryCanceled:
        raise _too_slow(query) from None
    except psycopg.Error as error:
        lost = isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))
        raise (OutcomeUnknown if lost else ToolError)(_failed(error)) from None


def _postgres_query(connection: Any, query: Query, max_rows: int, *, cast: bool) -> Any:
    def marker(name: str) -> str:
        untyped = isinstance(query.values.get(name), str | None)
        kind = _POSTGRES_TYPES.get(query.types[name]) if cast and untyped else None
        return f"(${query.position(name)}::{kind})" if kind else f"${query.position(name)}"

    sql = bind_sql(query.sql, marker)
    values = [dumps(v) if isinstance(v, dict) else v for v in map(query.values.get, query.names)]
    cursor = connection.cursor()
    cursor.execute("SELECT set_config('statement_timeout', $1, true)", [str(max(int(query.timeout * 1000), 1))])
    # Both ways take a single statement, so a query cannot end the read-only transaction and carry on.
    if query.read_only:
        with closing(cursor.stream(sql, values)) as stream:
            rows = list(islice(stream, max_rows + 1))
            return _result([column.name for column in cursor.description or ()], rows, max_rows)
    cursor.execute(sql, values, prepare=True)
    connection.commit()
    if cursor.description is None:
        return {"rows_affected": max(cursor.rowcount, 0)}
    return _result([column.name for column in cursor.description], cursor, max_rows)


def _result(columns: list[str], source: Iterable[Sequence[Any]], max_rows: int) -> Any:
    names: list[str] = []
    for column in columns:  # A join can give two columns one name.
        name, count = column, 1
        while name in names:
            count += 1
            name = f"{column}_{count}"
        names.append(name)
    rows = [dict(zip(names, row, strict=True)) for row in islice(source, max_rows + 1)]
    if len(rows) <= max_rows:
        return rows
    return {"truncated": True, "note": f"Cut: these are only the first {max_rows} rows.", "rows": rows[:max_rows]}


def _failed(error: Exception) -> str:
    refused = "readonly database" in str(error) or "read-only transaction" in str(error)
    return f"The query failed: {error}{'. A tool that writes must set read_only_hint to false.' if refused else ''}"


def _too_slow(query: Query) -> ToolError:
    return ToolError(f"The query was stopped after {query.timeout:.3g} seconds.", code="timeout")

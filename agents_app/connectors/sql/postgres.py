import json
import re
from contextlib import closing
from decimal import Decimal
from typing import Any

from ...core.declared.placeholders import bind_sql
from ...core.errors import ConfigurationError, ToolError
from ...core.secrets import redact
from .query import Query, failed

_CASTS = {"string": "text", "integer": "bigint", "number": "numeric", "boolean": "boolean"}
# Python's types cannot hold all of these values (infinity, months, 24:00), so PostgreSQL's own text is kept.
_AS_TEXT = ("date", "time", "timetz", "timestamp", "timestamptz", "interval", "inet", "cidr")
_RANGES = [
    f"{base}{kind}" for base in ("int4", "int8", "num", "date", "ts", "tstz") for kind in ("range", "multirange")
]


def read_url(url: str) -> dict[str, Any]:
    import psycopg.conninfo

    try:
        return dict(psycopg.conninfo.conninfo_to_dict(url))
    except psycopg.Error:
        raise ConfigurationError("The database URL is not a valid PostgreSQL address.") from None


def run(address: dict[str, Any], query: Query) -> Any:
    import psycopg

    query = query.with_lists_expanded("postgres")
    try:
        with closing(_connect(address)) as connection:
            connection.read_only = query.read_only
            try:
                return _execute(connection, query, cast=False)
            except (psycopg.errors.IndeterminateDatatype, psycopg.errors.AmbiguousParameter):
                # PostgreSQL could not infer a type, as in concat(:a, :b), so retry with casts. Casting on the first try
                # would stop a string from being used as a date.
                connection.rollback()
                return _execute(connection, query, cast=True)
    except psycopg.errors.QueryCanceled:
        raise query.too_slow() from None
    except psycopg.Error as error:
        lost = isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))
        raise failed(error, lost=lost) from None


def _connect(address: dict[str, Any]) -> Any:
    import psycopg
    from psycopg.types.json import set_json_loads
    from psycopg.types.string import TextLoader

    try:
        connection = psycopg.connect(**{"connect_timeout": 10, **address}, cursor_factory=psycopg.RawCursor)
    except psycopg.Error as error:
        raise ToolError(
            f"The database cannot be reached: {redact(str(error), [address.get('password', '')])}"
        ) from None
    for name in (*_AS_TEXT, *_RANGES):
        connection.adapters.register_loader(name, TextLoader)
    set_json_loads(_load_json, connection)
    return connection


def _load_json(text: str | bytes) -> Any:
    return json.loads(text, parse_float=lambda n: float(n) if Decimal(repr(float(n))) == Decimal(n) else Decimal(n))


def _statement(query: Query, cast: bool) -> tuple[str, list[Any]]:
    slots: dict[tuple[str, bool], int] = {}

    def marker(match: re.Match[str]) -> str:
        name, tested = match[1], bool(match[2])
        # Give each name one $n, so that "GROUP BY x + :n" matches "SELECT x + :n". A use in ":n IS NULL" gets its own
        # $n, cast to text, because PostgreSQL cannot infer a type there.
        number = slots.setdefault((name, tested), len(slots) + 1)
        untyped = cast and isinstance(query.values.get(name), str | None)
        kind = "text" if tested else _CASTS.get(query.types.get(name, "")) if untyped else None
        return (f"(${number}::{kind})" if kind else f"${number}") + (match[2] or "")

    # Mark the real placeholders with NUL, which no query can contain, so that quoted text is left alone.
    marked = bind_sql(query.sql, lambda name: f"\0{name}\0", "postgres")
    sql = re.sub(r"(?i)\0(\w+)\0(\s+IS\s+(?:NOT\s+)?NULL\b)?", marker, marked)
    values = query.bound([name for name, _ in slots], has_arrays=True)
    return sql, ["given" if tested and v is not None else v for (_, tested), v in zip(slots, values, strict=True)]


def _execute(connection: Any, query: Query, *, cast: bool) -> Any:
    sql, values = _statement(query, cast)
    cursor = connection.cursor()
    cursor.execute(
        "SELECT set_config('statement_timeout', $1, true), set_config('DateStyle', 'ISO', true)",
        [str(max(int(query.timeout * 1000), 1))],
    )
    # A stream and a pipeline each accept only one statement, so a query cannot end the read-only transaction and then
    # write. A prepared statement would do that too, but behind PgBouncer it outlives this connection.
    if query.read_only:
        with closing(cursor.stream(sql, values)) as rows:
            return query.result(cursor, rows)
    with connection.pipeline():
        cursor.execute(sql, values, prepare=False)
    connection.commit()
    return query.result(cursor)

from contextlib import closing
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ...core.errors import ConfigurationError, ToolError
from .query import Query, failed

_URL_OPTIONS = ("ssl_ca", "ssl_cert", "ssl_key", "unix_socket")
_TIMED_OUT = (1969, 3024)
_CONNECTION_LOST = (2006, 2013)


def driver() -> Any:
    try:
        return import_module("pymysql")
    except ImportError:
        raise ConfigurationError('MySQL tools need PyMySQL. Install this package with its "mysql" extra.') from None


def read_url(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        place = {"host": parts.hostname, "port": parts.port or 3306, "database": unquote(parts.path.lstrip("/"))}
    except ValueError:
        raise ConfigurationError("The database URL is not a valid MySQL address.") from None
    options: dict[str, Any] = dict(parse_qsl(parts.query))
    if options.keys() - _URL_OPTIONS:
        raise ConfigurationError(f"A MySQL URL takes only these options: {', '.join(_URL_OPTIONS)}.")
    verified = {"ssl_verify_cert": True, "ssl_verify_identity": True} if "ssl_ca" in options else {}
    return {
        **place,
        "user": unquote(parts.username or ""),
        "password": unquote(parts.password or ""),
        **options,
        **verified,
    }


def read_alias(alias: dict[str, Any]) -> dict[str, Any]:
    place = {
        "unix_socket" if alias["HOST"].startswith("/") else "host": alias["HOST"],
        "port": int(alias["PORT"] or 3306),
    }
    login = {"database": alias["NAME"], "user": alias["USER"], "password": alias["PASSWORD"]}
    return {
        **place,
        **login,
        **{key: alias["OPTIONS"][key] for key in ("ssl", "read_default_file") if key in alias["OPTIONS"]},
    }


def run(address: dict[str, Any], query: Query) -> Any:
    pymysql, query = driver(), query.with_lists_expanded("mysql")
    # Keep TIME values as text, because they can be negative or longer than a day.
    conversions = {
        key: value for key, value in pymysql.converters.conversions.items() if key != pymysql.FIELD_TYPE.TIME
    }
    try:
        connection = pymysql.connect(**address, conv=conversions, connect_timeout=10, read_timeout=query.timeout + 5)
    except pymysql.Error as error:
        raise ToolError(f"The database cannot be reached: {error.args[-1]}") from None
    try:
        with closing(connection):
            return _execute(connection, query)
    except pymysql.Error as error:
        if error.args[0] in _TIMED_OUT:
            raise query.too_slow() from None
        raise failed(error.args[-1], lost=error.args[0] in _CONNECTION_LOST) from None


def _execute(connection: Any, query: Query) -> Any:
    sql, values = query.positional("mysql")
    cursor = connection.cursor()
    if "MariaDB" in connection.get_server_info():
        cursor.execute("SET max_statement_time = %s", [max(query.timeout, 0.001)])
    else:
        cursor.execute("SET max_execution_time = %s", [max(int(query.timeout * 1000), 1)])
    cursor.execute("SET sql_select_limit = %s", [query.max_rows + 1])
    if query.read_only:
        cursor.execute("SET SESSION TRANSACTION READ ONLY")
    # Use a server-side prepared statement. It binds the values, which PyMySQL would only escape, and it allows just one
    # statement.
    cursor.execute("PREPARE tool FROM %s", [sql])
    variables = [f"@value{position}" for position in range(len(values))]
    if values:
        cursor.execute("SET " + ", ".join(f"{variable} = %s" for variable in variables), values)
    statement = f"EXECUTE tool{' USING ' if values else ''}{', '.join(variables)}"
    if query.read_only:
        return _first_rows(connection, statement, query)
    cursor.execute(statement)
    connection.commit()
    return query.result(cursor)


def _first_rows(connection: Any, statement: str, query: Query) -> Any:
    """Read the first rows through an unbuffered cursor, and discard the rest.

    A LIMIT in the query overrides `sql_select_limit`, so the result may be too large to buffer.
    """
    with connection.cursor(driver().cursors.SSCursor) as cursor:
        cursor.execute(statement)
        return query.result(cursor)

"""Finding the places in a query or a path where arguments go."""

import re
from collections.abc import Callable

_PLAIN_QUOTES = r"""'[^']*' | "[^"]*" | `[^`]*`"""
# Each database's strings, quoted names and comments. A colon inside them is not a placeholder.
_QUOTED = {
    "postgres": r"(?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | (?P<tag>\$(?:[A-Za-z_]\w*)?\$).*?(?P=tag) | " + _PLAIN_QUOTES,
    "mysql": r"""'(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*` | \#[^\n]*""",
    "sqlite": r"\[[^\]]*\] | " + _PLAIN_QUOTES,
}
_SQL = {
    dialect: re.compile(rf"{quoted} | --[^\n]* | /\*.*?\*/ | ::+ | :(?P<name>[A-Za-z_]\w*)", re.VERBOSE | re.DOTALL)
    for dialect, quoted in _QUOTED.items()
}
_SEGMENT = re.compile(r"\{([^{}]+)\}")


def sql_placeholders(sql: str, dialect: str) -> list[str]:
    return [match["name"] for match in _SQL.get(dialect, _SQL["postgres"]).finditer(sql) if match["name"]]


def bind_sql(sql: str, marker: Callable[[str], str], dialect: str) -> str:
    """The query with each `:name` replaced by the database's own marker."""
    return _SQL[dialect].sub(lambda match: marker(match["name"]) if match["name"] else match[0], sql)


def path_placeholder(segment: str) -> str | None:
    match = _SEGMENT.fullmatch(segment)
    return match[1] if match else None


def path_placeholders(path: str) -> list[str]:
    route, _, query = path.partition("?")
    if not route.startswith("/") or "#" in path or not path.isprintable():
        raise ValueError('the path must start with "/", and hold no "#" or control character')
    segments = route.split("/")
    for part in [*(segment for segment in segments if not path_placeholder(segment)), query]:
        if "{" in part or "}" in part:
            raise ValueError(f'"{part}": a {{name}} must fill a whole segment of the path')
    return [name for segment in segments if (name := path_placeholder(segment))]

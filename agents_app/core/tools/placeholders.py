"""Finding the places in a query or a path where arguments go."""

import re
from collections.abc import Callable

# Everything but the last alternative is passed over whole, so that a colon inside it is left alone.
_SQL = re.compile(
    r"""
      (?<!\w)[eE]'(?:[^'\\]|\\.|'')*'
    | '[^']*' | "[^"]*" | `[^`]*`
    | (?P<tag>\$(?:[A-Za-z_]\w*)?\$).*?(?P=tag)
    | --[^\n]* | /\*.*?\*/
    | ::+
    | :(?P<name>[A-Za-z_]\w*)
    """,
    re.VERBOSE | re.DOTALL,
)
_SEGMENT = re.compile(r"\{([^{}]+)\}")


def sql_placeholders(sql: str) -> list[str]:
    return [match["name"] for match in _SQL.finditer(sql) if match["name"]]


def bind_sql(sql: str, marker: Callable[[str], str]) -> str:
    """The query with each `:name` replaced by the database's own marker."""
    return _SQL.sub(lambda match: marker(match["name"]) if match["name"] else match[0], sql)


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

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
_WRITES = re.compile(r"(?i)(INSERT|UPDATE|DELETE|MERGE|REPLACE|TRUNCATE|CREATE|ALTER|DROP|GRANT|REVOKE)\b")
# A statement can begin only at a bracket. These words could also be a column's name, so the next one must fit.
_WRITES_AFTER_WITH = re.compile(
    r"(?i)[()]\s*(INSERT(?=\s+(?:INTO|OR)\b)|(?:MERGE|REPLACE)(?=\s+INTO\b)|DELETE(?=\s+FROM\b)"
    r"|UPDATE(?=(?:\s+[\w.']+){1,5}?\s+SET\b))"
)
PATH_SLOT = re.compile(r"\{([^{}/]+)\}")


def sql_placeholders(sql: str, dialect: str) -> list[str]:
    return [match["name"] for match in _tokens(dialect).finditer(sql) if match["name"]]


def sql_outline(sql: str, dialect: str) -> str:
    """Return text of the same length, with spaces in place of comments and quote marks in place of quoted text."""

    def blanked(match: re.Match[str]) -> str:
        if match[0].startswith(":"):
            return match[0]
        return (" " if match[0].startswith(("--", "/*", "#")) else "'") * len(match[0])

    return _tokens(dialect).sub(blanked, sql)


def is_plain_select(sql: str, dialect: str) -> bool:
    """Whether the statement is one SELECT that has none of the words that write. A function in it still could."""
    outline = sql_outline(sql, dialect).strip().removesuffix(";")
    writes = re.search(r"(?i);|\b(INSERT|UPDATE|DELETE|MERGE|INTO)\b", outline)
    return bool(re.match(r"(?i)[\s(]*(SELECT|WITH)\b", outline)) and not writes


def writing_verb(sql: str, dialect: str) -> str:
    """Return the verb, such as UPDATE, by which the statement plainly changes data or tables. Otherwise return ""."""
    outline = sql_outline(sql, dialect).lstrip(" \t\r\n(;")
    found = _WRITES.match(outline) or (re.match(r"(?i)WITH\b", outline) and _WRITES_AFTER_WITH.search(outline))
    return found[1].upper() if found else ""


def _tokens(dialect: str) -> re.Pattern[str]:
    return _SQL.get(dialect, _SQL["postgres"])


def bind_sql(sql: str, marker: Callable[[str], str], dialect: str) -> str:
    """The query with each `:name` replaced by the database's own marker."""
    return _SQL[dialect].sub(lambda match: marker(match["name"]) if match["name"] else match[0], sql)


def path_placeholders(path: str) -> list[str]:
    route, _, query = path.partition("?")
    if not route.startswith("/") or "#" in path or not path.isprintable():
        raise ValueError('the path must start with "/", and hold no "#" or control character')
    if re.search("[{}]", PATH_SLOT.sub("", route)):
        raise ValueError("the path has a brace that is not part of a {name}")
    if re.search("[{}]", query):
        raise ValueError(f'"{query}": a {{name}} cannot stand in the query. Declare a parameter with in = "query"')
    if re.search(r"%[0-9A-Fa-f]?\{", route):  # The value would complete the escape, for example to a slash.
        raise ValueError('a {name} cannot follow a "%"')
    return PATH_SLOT.findall(route)

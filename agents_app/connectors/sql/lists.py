"""Rewrites `IN (:ids)` so that each item of a list is bound by itself."""

import re
from collections.abc import Collection
from typing import Any

from ...core.declared.placeholders import sql_outline
from ...core.errors import ToolError
from ...core.jsonvalues import JSONObject

MAX_ITEMS = 10_000
_IN = re.compile(r"(?P<not>\bNOT\s+)?\bIN\b\s*(?:(?P<bare>:\w+)(?!\w|\s*::)|\((?!\s*(?:SELECT|WITH|VALUES)\b))", re.I)
_MEMBER = re.compile(r"[\s(]*:(\w+)[\s)]*")
_WRAPPED = re.compile(r"\bIN\s*\(\s*(?:SELECT\s|\w+\s*\()\s*:(\w+)\s*\)", re.I)
# `IN ()` is valid only in SQLite. PostgreSQL would take a subquery's NULL for text, and refuse to compare it.
_EMPTY = {
    "sqlite": ("IN ()", "NOT IN ()"),
    "postgres": ("= ANY('{}')", "<> ALL('{}')"),
    "mysql": ("IN (SELECT NULL FROM DUAL WHERE 0)", "NOT IN (SELECT NULL FROM DUAL WHERE 0)"),
}
_EMPTY_ELSEWHERE = ("IN (SELECT NULL WHERE 1 = 0)", "NOT IN (SELECT NULL WHERE 1 = 0)")


def expand(sql: str, values: JSONObject, arrays: Collection[str], dialect: str) -> tuple[str, JSONObject]:
    """Return the statement and its values. A parameter in `arrays` that was left out stays NULL."""
    lists = {name: values.get(name) for name in arrays} | {k: v for k, v in values.items() if isinstance(v, list)}
    if not lists:
        return sql, values
    outline, values = sql_outline(sql, dialect), dict(values)
    joint = "_"
    while joint in outline:  # So that no item's name can be that of another placeholder.
        joint += "_"

    def written(start: int, end: int) -> list[str]:
        match = _MEMBER.fullmatch(outline, start, end)
        if not match or (given := lists.get(match[1])) is None:
            return [rewritten(start, end)]
        items = {f"{match[1]}{joint}{at}": item for at, item in enumerate(_checked(match[1], given))}
        values.update(items)
        return [f":{name}" for name in items]

    def rewritten(start: int, end: int) -> str:
        text = ""
        while (found := _IN.search(outline, start, end)) and (spans := _members(outline, found)):
            members = [each for span in spans for each in written(*span)]
            has_list = any((m := _MEMBER.fullmatch(outline, *span)) and m[1] in lists for span in spans)
            stop = spans[-1][1] + (0 if found["bare"] else 1)
            if not members:
                clause = _EMPTY.get(dialect, _EMPTY_ELSEWHERE)[bool(found["not"])]
            elif found["bare"] and not has_list:
                clause = sql[found.start() : stop]
            else:
                clause = f"{'NOT ' if found['not'] else ''}IN ({', '.join(members)})"
            text, start = text + sql[start : found.start()] + clause, stop
        return text + sql[start:end]

    return rewritten(0, len(sql)), values


def not_expanded(sql: str, arrays: Collection[str], dialect: str) -> list[str]:
    """Return the lists that look meant for IN, as in `IN (lower(:names))`, but would be bound as one value."""
    return [name for name in _WRAPPED.findall(sql_outline(sql, dialect)) if name in arrays]


def _members(outline: str, found: re.Match[str]) -> list[tuple[int, int]]:
    """Return where each member of an IN list starts and ends. There are none if its bracket is never closed."""
    if found["bare"]:
        return [found.span("bare")]
    spans, start, depth = [], found.end(), 0
    for at in range(start, len(outline)):
        depth += (outline[at] in "([") - (outline[at] in ")]")
        if depth < 0 or (depth == 0 and outline[at] == ","):
            spans.append((start, at))
            start = at + 1
        if depth < 0:
            return spans
    return []


def _checked(name: str, items: list[Any]) -> list[Any]:
    # One NULL would make NOT IN match no row at all.
    if len(items) > MAX_ITEMS or any(isinstance(item, list | dict | None) for item in items):
        rule = f"IN takes up to {MAX_ITEMS:,} plain values, and no null"
        raise ToolError(f'Invalid argument "{name}": {rule}.', code="invalid_arguments")
    return items

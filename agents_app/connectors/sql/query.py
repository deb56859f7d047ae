"""What the databases share: a query, and the shape of its result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from ...core.declared.placeholders import bind_sql, sql_placeholders
from ...core.errors import OutcomeUnknown, ToolError
from ...core.jsonvalues import JSONObject, TruncatedRows, dumps
from ...core.tools.frames import distinct
from . import lists


@dataclass(frozen=True, kw_only=True)
class Query:
    sql: str
    values: JSONObject
    types: dict[str, str]
    read_only: bool
    timeout: float
    max_rows: int

    def with_lists_expanded(self, dialect: str) -> Self:
        arrays = [name for name, kind in self.types.items() if kind == "array"]
        sql, values = lists.expand(self.sql, self.values, arrays, dialect)
        return replace(self, sql=sql, values=values)

    def names(self, dialect: str) -> list[str]:
        """Each use of a placeholder, in order."""
        return sql_placeholders(self.sql, dialect)

    def bound(self, names: list[str], *, has_arrays: bool = False) -> list[Any]:
        as_json = dict if has_arrays else dict | list
        return [dumps(value) if isinstance(value, as_json) else value for value in map(self.values.get, names)]

    def positional(self, dialect: str) -> tuple[str, list[Any]]:
        """The statement with "?" for each use of a placeholder, and the values in that order."""
        return bind_sql(self.sql, lambda name: "?", dialect), self.bound(self.names(dialect))

    def result(self, cursor: Any, source: Iterable[Sequence[Any]] | None = None) -> Any:
        if source is None and cursor.description is None:
            return {"rows_affected": max(cursor.rowcount, 0)}
        found = list(islice(cursor if source is None else source, self.max_rows + 1))
        names = distinct(column[0] for column in cursor.description or ())  # A join can repeat a name.
        return TruncatedRows.of([dict(zip(names, row, strict=True)) for row in found], self.max_rows)

    def too_slow(self) -> ToolError:
        return ToolError(f"The query was stopped after {self.timeout:.3g} seconds.", code="timeout")


def failed(error: object, *, lost: bool = False) -> ToolError:
    refused = any(words in str(error).lower() for words in ("readonly database", "read-only trans", "read only trans"))
    advice = " A tool that writes must set read_only_hint to false." if refused else ""
    return (OutcomeUnknown if lost else ToolError)(f"The query failed: {str(error).rstrip('.')}.{advice}")

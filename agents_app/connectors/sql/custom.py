"""Runs a query through a team's own connector."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from ...core.errors import ToolError
from ...core.jsonvalues import TruncatedRows
from ...core.tools.tool import ToolContext
from .. import custom
from .query import Query

_SPELLINGS = {"postgresql": "postgres", "mariadb": "mysql", "sqlite3": "sqlite"}


def dialect_of(connector: Any) -> str:
    stated = getattr(custom.find(connector), "dialect", "")
    name = str(stated() if callable(stated) else stated).lower()
    return _SPELLINGS.get(name, name)


def run(connector: Any, query: Query, context: ToolContext) -> Any:
    dialect = dialect_of(connector)
    query = query.with_lists_expanded(dialect)
    params = {name: query.values.get(name) for name in query.names(dialect)}

    def read(result: Any) -> Any:
        if result is None or isinstance(result, int):
            return {"rows_affected": result}
        rows = list(islice(result, query.max_rows + 1))
        if not all(isinstance(row, Mapping) or hasattr(row, "keys") for row in rows):
            problem = "The connector must return a dict for each row, or the number of rows changed."
            raise ToolError(problem) if query.read_only else TypeError(problem)
        return TruncatedRows.of(list(map(dict, rows)), query.max_rows)

    limited = context.within(query.timeout)
    return custom.execute(connector, query.sql, params, context=limited, repeatable=query.read_only, read=read)

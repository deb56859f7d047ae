"""Asks in one query which of several have any rows, for loops that mostly find nothing to do."""

from collections.abc import Callable
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from .batched_sql import Statement, send


class AnyRows:
    """The SQL is generated once for each database vendor, so the queries must not depend on a setting or the clock."""

    def __init__(self, build: Callable[[], dict[str, QuerySet[Any]]]) -> None:
        self.build = build
        self._compiled: dict[str, tuple[list[str], Statement]] = {}

    def __call__(self) -> dict[str, bool]:
        if connection.vendor not in self._compiled:
            self._compiled[connection.vendor] = self._compile()
        names, statement = self._compiled[connection.vendor]
        return dict(zip(names, map(bool, send([statement], fetch=True)[0]), strict=True))

    def _compile(self) -> tuple[list[str], Statement]:
        queries = self.build()
        # Not EXISTS, which would drop the ordering that keeps a query on its index.
        firsts = [rows.values("pk")[:1].query.sql_with_params() for rows in queries.values()]
        columns = ", ".join(f"({sql}) IS NOT NULL" for sql, _ in firsts)
        return list(queries), (f"SELECT {columns}", [each for _, values in firsts for each in values])

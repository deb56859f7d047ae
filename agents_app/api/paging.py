"""Splits a list into pages, each bounded in items and in bytes."""

from collections.abc import Callable, Iterator
from typing import Any

from django.core.exceptions import ValidationError
from django.db import DataError
from rest_framework import exceptions, pagination, renderers

from ..core.errors import InvalidRequest
from ..core.jsonvalues import JSONObject

MAX_PAGE_BYTES = 5_000_000
# A row can hold megabytes, so a page of 1,000 is never read at once.
_ROWS_PER_QUERY = 50


class Pages(pagination.CursorPagination):
    page_size: int = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def __init__(self, ordering: str) -> None:
        self.ordering, self._column = ordering, ordering.lstrip("-")

    def read(self, queryset: Any, request: Any, show: Callable[[Any], JSONObject]) -> JSONObject:
        """Return the page that the request asks for. It holds at least one row, however large that is."""
        try:
            keys: Any = self.paginate_queryset(queryset.prefetch_related(None).values("pk", self._column), request)
        except (ValidationError, ValueError, OverflowError, DataError, exceptions.NotFound):
            raise InvalidRequest("The cursor is not valid. Follow the link in next.") from None
        results: list[JSONObject] = []
        size, renderer = 0, renderers.JSONRenderer()
        for place, row in _rows(queryset, [key["pk"] for key in keys]):
            shown = show(row)
            size += len(renderer.render(shown))
            if results and size > MAX_PAGE_BYTES:
                # Leave the paginator as if `limit` had ended the page here, so that `next` continues from this row.
                self.page, self.page_size = keys[:place], place
                self.has_next, self.next_position = True, str(keys[place][self._column])
                break
            results.append(shown)
        return {"results": results, "next": self.get_next_link()}


def _rows(queryset: Any, keys: list[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each row with its place in `keys`. Skip a row that has meanwhile left the queryset."""
    for start in range(0, len(keys), _ROWS_PER_QUERY):
        wanted = keys[start : start + _ROWS_PER_QUERY]
        found = queryset.in_bulk(wanted)
        yield from ((place, found.pop(key)) for place, key in enumerate(wanted, start) if key in found)

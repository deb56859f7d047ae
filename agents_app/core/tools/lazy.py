"""A result that is fetched page by page, only as far as it is read."""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, islice
from typing import Any, Self

from .frames import unpacked
from .result import Chainable, Key, ToolResult


class LazyToolResult(Chainable):
    """A result that calls `fetch_page` with 0, 1, 2 and so on.

    It ends at an empty page, or at one shorter than `page_size`.
    """

    def __init__(
        self, fetch_page: Callable[[int], Iterable[Any] | None], *, page_size: int | None = None, tool_name: str = ""
    ) -> None:
        if page_size is not None and page_size < 1:
            raise ValueError("page_size must be at least 1.")
        self.tool_name = tool_name
        self._fetch_page, self._page_size = fetch_page, page_size
        self._pages: list[ToolResult] = []
        self._derived_items: Callable[[], Iterable[Any]] | None = None
        self._ended = False
        self._lock = threading.Lock()

    @classmethod
    def from_list(cls, items: Iterable[Any], *, page_size: int = 100, tool_name: str = "") -> Self:
        kept = list(unpacked(items))
        return cls(
            lambda page: kept[page * page_size : (page + 1) * page_size], page_size=page_size, tool_name=tool_name
        )

    @classmethod
    def from_iterable(cls, items: Iterable[Any], *, page_size: int = 1, tool_name: str = "") -> Self:
        source = iter(unpacked(items))
        failures: list[Exception] = []

        def fetch_page(page: int) -> list[Any]:
            # Raise the failure again. A generator that has raised looks finished, and so would seem complete.
            if failures:
                raise failures[0]
            try:
                return list(islice(source, page_size))
            except Exception as error:
                failures.append(error)
                raise

        return cls(fetch_page, page_size=page_size, tool_name=tool_name)

    def __iter__(self) -> Iterator[Any]:
        if self._derived_items:
            yield from self._derived_items()
            return
        for number in count():
            if (page := self._page(number)) is None:
                return
            yield from page

    def __bool__(self) -> bool:
        """Whether there is any item. It fetches as far as the first."""
        return any(True for _ in self)

    def __add__(self, other: Iterable[Any]) -> Self:
        if not isinstance(other, Chainable | list | tuple):
            return NotImplemented
        return self._derive(lambda: chain(self, other))

    def __repr__(self) -> str:
        return f"<LazyToolResult {self.tool_name!r}, {len(self._pages)} pages fetched>"

    def to_tool_result(self) -> ToolResult:
        """Fetch all that is left."""
        return ToolResult(self.to_list(), tool_name=self.tool_name)

    def sort_by(self, key: Key | None = None, *, reverse: bool = False) -> ToolResult:
        return self.to_tool_result().sort_by(key, reverse=reverse)

    def group_by(self, key: Key) -> ToolResult:
        return self.to_tool_result().group_by(key)

    def as_json(self, indent: int | None = None) -> str:
        return self.to_tool_result().as_json(indent)

    def as_markdown(self) -> str:
        return self.to_tool_result().as_markdown()

    def as_table(self) -> str:
        return self.to_tool_result().as_table()

    def _page(self, number: int) -> ToolResult | None:
        if number >= len(self._pages):
            with self._lock:
                if number >= len(self._pages) and not self._ended:
                    page = ToolResult(list(unpacked(self._fetch_page(number)) or ()))
                    self._pages.append(page)
                    self._ended = len(page) < (self._page_size or 1)
        return self._pages[number] if number < len(self._pages) else None

    def _derive(self, items: Callable[[], Iterable[Any]]) -> Self:
        derived = LazyToolResult(lambda page: None, tool_name=self.tool_name)
        # It caches nothing and reads its source each time, so that a failed fetch can be retried.
        derived._derived_items = items
        return derived  # type: ignore[return-value]

"""What calling a tool gives: an immutable value with chainable operations."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from types import MappingProxyType
from typing import Any, Self, overload

from ..errors import AgentsError, ToolError, shorten
from ..jsonvalues import TruncatedRows, is_collection
from . import rendering
from .frames import unpacked
from .paths import dig
from .plain import UnusableResult, plain, row_fields

Key = str | Callable[[Any], Any]
Test = Key | Mapping[str, Any]


def as_tool_error(error: BaseException) -> ToolError:
    if isinstance(error, ToolError):
        return error
    named = f"{type(error).__name__}: {error}".removesuffix(": ")
    failure = ToolError(str(error) if isinstance(error, AgentsError) else named)
    failure.__cause__ = error
    return failure


def getter(key: Key | None) -> Callable[[Any], Any]:
    """Return a function that reads a key from an item. The key is a field, a path such as "a.b[0]", or a function."""
    if key is None:
        return lambda item: item
    return (
        key
        if callable(key)
        else lambda item: item[key] if isinstance(item, Mapping) and key in item else dig(item, key)
    )


def _detached(value: Any) -> Any:
    """Copy the nested containers, so that a caller cannot change a result through a shared reference."""
    if isinstance(value, dict):
        return {key: _detached(item) for key, item in unpacked(value).items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_detached, value))
    return value


def _distinct(items: Iterable[Any], key: Callable[[Any], Any]) -> Iterator[Any]:
    seen: dict[Any, list[Any]] = {}
    for item in items:
        value = key(item)
        bucket = seen.setdefault(_bucket(value), [])
        if value not in bucket:
            bucket.append(value)
            yield item


def _bucket(value: Any) -> Any:
    """Return a hashable stand-in for the value. Equal values get equal stand-ins, even dicts and lists."""
    if isinstance(value, dict):
        return frozenset((key, _bucket(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_bucket, value))
    return value if isinstance(value, str | int | float) else None


class Chainable:
    """The operations that work one item at a time, which ToolResult and LazyToolResult share."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def _derive(self, items: Callable[[], Iterable[Any]]) -> Self:
        raise NotImplementedError

    def __add__(self, other: Iterable[Any]) -> Self:
        raise NotImplementedError

    def __or__(self, other: Iterable[Any]) -> Self:
        joined = self.__add__(other)
        return joined if joined is NotImplemented else joined.unique()

    def select(self, test: Test | None = None, /, **equal: Any) -> Self:
        """Keep the items that pass the test, and whose named fields have these values."""
        return self._derive(lambda: filter(_matcher(test, equal), self))

    def reject(self, test: Test | None = None, /, **equal: Any) -> Self:
        matches = _matcher(test, equal)
        return self._derive(lambda: (item for item in self if not matches(item)))

    def map(self, change: Callable[[Any], Any]) -> Self:
        return self._derive(lambda: (change(item) for item in self))

    def pluck(self, key: str, *more: str) -> Self:
        """Keep one field of each item. With several keys, keep a dict of those fields."""
        return self.map((lambda item: {k: getter(k)(item) for k in (key, *more)}) if more else getter(key))

    def unique(self, key: Key | None = None) -> Self:
        return self._derive(lambda: _distinct(self, getter(key)))

    def take(self, count: int) -> Self:
        return self._derive(lambda: islice(self, count))

    def drop(self, count: int) -> Self:
        return self._derive(lambda: islice(self, count, None))

    def first(self, count: int | None = None) -> Any:
        """Return the first item, or None. With a count, return a result of that many items."""
        return next(iter(self), None) if count is None else self.take(count)

    def to_list(self) -> list[Any]:
        return list(iter(self))


def _matcher(test: Test | None, equal: dict[str, Any]) -> Callable[[Any], bool]:
    if isinstance(test, Mapping):
        return _matcher(lambda item: True, {**test, **equal})
    passes = getter(test) if test or not equal else lambda item: True
    return lambda item: bool(passes(item)) and all(getter(key)(item) == value for key, value in equal.items())


class ToolResult(Chainable, Sequence[Any]):
    """The value or the error of a tool call, as a sequence.

    A list gives its items, None gives no items, and any other value gives one. An error passes along a chain of
    operations and is raised when the items are read, so that it never looks like an empty result.
    """

    __slots__ = ("_data", "error", "metadata", "tool_name")
    __match_args__ = ("data", "error")
    _data: Any
    error: ToolError | None
    metadata: Mapping[str, Any]
    tool_name: str

    def __init__(
        self,
        data: Any = None,
        *,
        tool_name: str = "",
        metadata: Mapping[str, Any] | None = None,
        error: Exception | str | None = None,
    ) -> None:
        data = data.data if isinstance(data, ToolResult) else unpacked(data)
        if isinstance(data, TruncatedRows):
            data, metadata = data["rows"], {**(metadata or {}), "truncated": True, "note": data["note"]}
        values = {
            "_data": _detached(list(data) if is_collection(data) and row_fields(data) is None else data),
            "tool_name": tool_name,
            "metadata": MappingProxyType(_detached(dict(metadata or {}))),
            "error": error if error is None or isinstance(error, BaseException) else ToolError(str(error)),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A ToolResult cannot be changed.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("A ToolResult cannot be changed.")

    def __reduce__(self) -> Any:
        return _restore, (self._data, self.tool_name, dict(self.metadata), self.error)

    @property
    def data(self) -> Any:
        return _detached(self._data)

    @property
    def ok(self) -> bool:
        return self.error is None

    def unwrap(self) -> Any:
        """Return the data, or raise the error."""
        if self.error:
            raise self.error
        return self.data

    def as_plain(self) -> Any:
        """Return the data for a run to store. Rows that were truncated come with a note that says so."""
        if not self.metadata.get("truncated"):
            return self.unwrap()
        return TruncatedRows(truncated=True, note=self.metadata.get("note", "Cut."), rows=self.unwrap())

    @property
    def _items(self) -> list[Any]:
        if self.error:
            raise self.error
        return self._data if isinstance(self._data, list) else [] if self._data is None else [self._data]

    def __iter__(self) -> Iterator[Any]:
        return (_detached(item) for item in self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __bool__(self) -> bool:
        return self.ok and bool(self._data)

    @overload
    def __getitem__(self, key: int | str) -> Any: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            return self._derive(lambda: self._items[key])
        if isinstance(key, str):
            return (row_fields(self._data) or self.unwrap())[key]
        return _detached(self._items[key])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ToolResult):
            return bool(self._data == other._data and str(self.error) == str(other.error))
        return bool(self.ok and self._data == other)

    def __hash__(self) -> int:
        return hash(_bucket(self._data))

    def __add__(self, other: Iterable[Any]) -> Self:
        if isinstance(other, ToolResult) and other.error and self.ok:
            return type(self)(tool_name=other.tool_name, error=other.error)
        if not isinstance(other, Chainable | list | tuple):
            return NotImplemented
        return self._derive(lambda: [*self, *other])

    def __repr__(self) -> str:
        shown = f"error={as_tool_error(self.error).message!r}" if self.error else shorten(repr(self._data))
        return f"ToolResult({shown}, tool_name={self.tool_name!r})"

    def __str__(self) -> str:
        try:
            return self.as_markdown()
        except UnusableResult as error:
            return f"Error: {error}"

    def sort_by(self, key: Key | None = None, *, reverse: bool = False) -> Self:
        """Sort the items. Those that lack the key come last in either direction."""
        read = getter(key)

        def ordered() -> list[Any]:
            present = sorted((item for item in self if read(item) is not None), key=read, reverse=reverse)
            return [*present, *(item for item in self if read(item) is None)]

        return self._derive(ordered)

    def group_by(self, key: Key) -> Self:
        """A result whose data maps each value of the key to its items."""
        if not self.ok:
            return self
        groups: dict[Any, list[Any]] = {}
        for item in self:
            groups.setdefault(getter(key)(item), []).append(item)
        return self._holding(groups)

    def as_json(self, indent: int | None = None) -> str:
        value = {"error": as_tool_error(self.error).message} if self.error else plain(self._data)
        return json.dumps(value, ensure_ascii=False, indent=indent)

    def as_markdown(self) -> str:
        return f"Error: {as_tool_error(self.error)}" if self.error else rendering.markdown(plain(self._data))

    def as_table(self) -> str:
        return f"Error: {as_tool_error(self.error)}" if self.error else rendering.table(plain(self._items))

    def _derive(self, items: Callable[[], Iterable[Any]]) -> Self:
        return self._holding(list(items())) if self.ok else self

    def _holding(self, data: Any) -> Self:
        return type(self)(data, tool_name=self.tool_name, metadata=self.metadata)


def _restore(data: Any, tool_name: str, metadata: dict[str, Any], error: ToolError | None) -> ToolResult:
    return ToolResult(data, tool_name=tool_name, metadata=metadata, error=error)

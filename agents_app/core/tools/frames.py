"""The tables and arrays of data libraries, as lists and dicts. None of these libraries is imported here."""

import sys
from collections.abc import Iterable
from typing import Any


def unpacked(value: Any) -> Any:
    """Return the Python data of a pandas, NumPy, Polars, Arrow or QueryDict value, and any other value unchanged."""
    if isinstance(value, dict):  # Indexing a QueryDict gives only a key's last value.
        return _every_value(value) if hasattr(type(value), "getlist") else value
    if pandas := sys.modules.get("pandas"):
        # Another thread may still be importing the library, so its names may be missing.
        if value is getattr(pandas, "NA", None) or value is getattr(pandas, "NaT", None):
            return None
        if isinstance(value, getattr(pandas, "DataFrame", ())):
            return _frame(value)
        if isinstance(value, getattr(pandas, "Series", ())):
            return _series(value)
    numpy = sys.modules.get("numpy")
    if isinstance(value, (getattr(numpy, "ndarray", ()), getattr(numpy, "generic", ()))):
        return _array(value)
    for method in ("to_dicts", "to_pylist", "as_py"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    return value


def distinct(names: Iterable[str]) -> list[str]:
    """Number the names that repeat, so that no column overwrites another."""
    taken: dict[str, None] = {}
    for name in names:
        free, number = name, 1
        while free in taken:
            number += 1
            free = f"{name}_{number}"
        taken[free] = None
    return list(taken)


def _every_value(multiple: Any) -> dict[str, Any]:
    return {key: items[0] if len(items := multiple.getlist(key)) == 1 else items for key in multiple}


def _frame(frame: Any) -> list[dict[str, Any]]:
    index = frame.index
    # An index that only numbers the rows says nothing, even after sorting.
    levels = range(0 if _numbers_rows(index, ordered=False) else index.nlevels)
    columns = [_cells(index.get_level_values(level)) for level in levels]
    columns += [_cells(column) for _, column in frame.items()]
    # Name the columns first, so that they keep their names if the index has the same.
    labels = [*frame.columns, *("index" if index.names[level] is None else index.names[level] for level in levels)]
    names = distinct(map(_column_name, labels))
    names = names[len(frame.columns) :] + names[: len(frame.columns)]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _series(series: Any) -> Any:
    if _numbers_rows(series.index, ordered=True):
        return _cells(series)
    if series.index.is_unique and series.index.nlevels == 1:
        return dict(zip(_cells(series.index), _cells(series), strict=True))
    return _frame(series.to_frame("value" if series.name is None else series.name))


def _numbers_rows(index: Any, *, ordered: bool) -> bool:
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    return list(index if ordered else index.sort_values()) == list(range(len(index)))


def _cells(column: Any) -> list[Any]:
    return [None if missing else cell for cell, missing in zip(column.tolist(), column.isna(), strict=True)]


def _column_name(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return "_".join(str(part) for part in parts if str(part))


def _array(array: Any) -> Any:
    kind, fields = array.dtype.kind, array.dtype.names
    # For these, `tolist` would drop the field names, turn times into bare numbers, or write 0.1 as 0.10000000149.
    if not (fields or kind in "mM" or (kind == "f" and array.dtype.itemsize != 8)):
        return array.tolist()
    if array.ndim:
        return [_array(item) for item in array]
    if fields:
        return {name: unpacked(array[name]) for name in fields}
    text = str(array)
    if kind == "f":
        return float(text)
    return None if text == "NaT" else text

"""Turns the arguments of a call into JSON, without importing the libraries whose values it knows."""

import base64
import dataclasses
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sized
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from json import dumps
from typing import Any

_MAX_DEPTH = 50
_MAX_LAZY_ITEMS = 100_000


def plain(value: Any, depth: int = 0) -> Any:
    """Raise ValueError or TypeError for what has no sensible JSON."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"a value is nested more than {_MAX_DEPTH} levels deep")
    if value is None or type(value) in (str, int, bool):
        return value
    value = _unwrapped(_from_numpy(_from_pandas(value)))
    if isinstance(value, Mapping):
        return _object(value, depth)
    if isinstance(value, set | frozenset):
        return _in_order([plain(item, depth + 1) for item in value])
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | memoryview | type):
        return [plain(item, depth + 1) for item in _items(value)]
    return _scalar(value)


def _object(value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    keys = [plain(key, depth + 1) for key in value]
    names = [key if isinstance(key, str) else dumps(key, separators=(",", ":"), ensure_ascii=False) for key in keys]
    if len(set(names)) < len(names):
        raise ValueError("two keys of a dict are the same as text")
    return {name: plain(item, depth + 1) for name, item in zip(names, value.values(), strict=True)}


def _in_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _items(value: Iterable[Any]) -> Iterable[Any]:
    if isinstance(value, Sized) and not isinstance(value, range):
        return value
    items = list(islice(value, _MAX_LAZY_ITEMS + 1))
    if len(items) > _MAX_LAZY_ITEMS:
        raise ValueError(f"a {type(value).__name__} gives over {_MAX_LAZY_ITEMS} items")
    return items


def _from_pandas(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return value
    if value is pandas.NA or value is pandas.NaT:
        return None
    if not isinstance(value, pandas.DataFrame | pandas.Series):
        return value
    # Row numbers mean nothing to the receiver. Labels, such as a group's key, do.
    is_labelled = any(name is not None for name in value.index.names) or value.index.dtype.kind not in "iu"
    if isinstance(value, pandas.Series):
        if not is_labelled:
            return list(value)
        return dict(value.items()) if value.index.is_unique else list(value.items())
    if not value.columns.is_unique:
        raise ValueError("two columns of a DataFrame have the same name")
    return (_with_labels(value) if is_labelled else value).to_dict("records")


def _with_labels(frame: Any) -> Any:
    """Make columns of the index. A column with the same name may hold the same labels, or something like a count."""
    names = list(frame.index.names)
    levels = []
    for level, name in enumerate(names):
        is_taken = name in frame.columns
        if not is_taken or list(frame[name]) != list(frame.index.get_level_values(level)):
            names[level] = f"{name}_index" if is_taken else name
            levels.append(level)
    return frame.rename_axis(index=names).reset_index(levels) if levels else frame


def _from_numpy(value: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.ndarray | numpy.generic):
        return value
    # In nanoseconds, a moment or a duration would become a bare integer.
    if value.dtype.kind in "Mm" and numpy.datetime_data(value.dtype)[0] == "ns":
        value = value.astype(f"{value.dtype.kind}8[us]")
    return value.tolist()


def _unwrapped(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if any(base.__name__ == "ToolResult" for base in kind.__mro__):
        return _unwrapped(_from_numpy(_from_pandas(value.data)))
    if hasattr(kind, "model_dump"):
        return value.model_dump()
    is_record = kind.__module__ in ("__main__", "types") and not isinstance(value, Iterable | int | float | Exception)
    return vars(value) if is_record and hasattr(value, "__dict__") else value


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        # NaN is how pandas says that a value is missing.
        return None if math.isnan(value) else float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100:
        return f"{value:f}"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return {"base64": base64.b64encode(value).decode()}
    if type(value).__module__.startswith(("matplotlib.", "seaborn.")):
        raise TypeError("a plot is not data. Save it with savefig, and the person gets the file")
    if isinstance(value, os.PathLike | timedelta) or " at 0x" not in repr(value):
        return str(value)
    # Its text is an address, which says nothing and differs in a replay.
    raise TypeError(f"a {type(value).__name__} is not data")

"""JSON values that any database can store and any provider accepts."""

import base64
import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from datetime import date, time
from decimal import Decimal
from enum import Enum
from itertools import islice
from typing import Any

from pydantic import BaseModel

from .errors import shorten

JSONObject = dict[str, Any]

MAX_DEPTH = 64
MAX_LAZY_ITEMS = 1000
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)
_SCALARS = frozenset({int, float, bool, type(None)})
_SURROGATE = re.compile("[\ud800-\udfff]")


def dumps(value: Any) -> str:
    return _ENCODER.encode(value)


def loads(text: str, **hooks: Any) -> Any:
    """Parse JSON from an outside source. Raises ValueError for anything that could not be stored."""
    try:
        return jsonable(json.loads(text, **{"parse_constant": _refuse, "parse_float": _finite, **hooks}))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def unambiguous(pairs: list[tuple[str, Any]]) -> JSONObject:
    """An `object_pairs_hook` that refuses a key with two different values, of which `json` would keep the last."""
    value = dict(pairs)
    if len(value) < len(pairs) and not all(same(item, value[key]) for key, item in pairs):
        raise ValueError("a key has two different values")
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)


def clean(text: str) -> str:
    """Join surrogate pairs, which a stream can split, and replace the halves that UTF-8 cannot encode."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def jsonable(value: Any, _depth: int = 0) -> Any:
    """Convert any Python value to plain JSON. Decimals become strings, so that no digit is lost."""
    if _depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    kind = type(value)
    if kind is str:
        return clean(value)
    if kind in _SCALARS:
        return _scalar(value)
    value = value if kind is dict or kind is list else _unwrap(value)
    if isinstance(value, list):
        return [jsonable(item, _depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {as_text(jsonable(key)): jsonable(item, _depth + 1) for key, item in value.items()}
    return _scalar(value)


def same(one: Any, other: Any) -> bool:
    """Compare as JSON does: 1 equals 1.0, but not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(item, other[key]) for key, item in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in a JSON value, keys included."""
    if isinstance(value, dict):
        return {change(key): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _unwrap(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseModel):
        return value.model_dump()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "as_plain"):
        return _unwrap(value.as_plain())
    return read_items(value) if is_collection(value) and not isinstance(value, list) else value


def is_collection(value: Any) -> bool:
    # Strings, bytes, lazy translations and IP networks are iterable, but count as single values.
    single = (
        isinstance(value, Mapping | memoryview | type | BaseModel)
        or hasattr(value, "upper")
        or hasattr(value, "netmask")
    )
    return isinstance(value, Iterable) and not single


class TruncatedRows(dict[str, Any]):
    """A list of rows that was truncated, with a note that says so. A ToolResult takes the rows as its items."""

    @classmethod
    def of(cls, rows: list[Any], limit: int) -> Any:
        note = f"Cut: these are only the first {limit} rows."
        return rows if len(rows) <= limit else cls(truncated=True, note=note, rows=rows[:limit])


def read_items(items: Iterable[Any]) -> Any:
    """Read the items into a list. A source of unknown length may be endless, so it is read only up to a cap."""
    if isinstance(items, Sized) and not isinstance(items, range):
        return list(items)
    return TruncatedRows.of(list(islice(items, MAX_LAZY_ITEMS + 1)), MAX_LAZY_ITEMS)


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        # Python refuses to print or parse a longer integer in decimal.
        return value if value.bit_length() < 14_000 else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100:
        return f"{value:f}"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return {"base64": base64.b64encode(value).decode()}
    return clean(str(value))


def _refuse(word: str) -> None:
    raise ValueError(f"{shorten(word, 40)} is not a JSON number")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        _refuse(text)
    return number

"""Pickles a frame's text column as one string. Pickling its strings one by one takes most of a short block's time."""

import importlib
import sys
from typing import Any

_MIN_ITEMS = 1000
_SEPARATOR = "\0"


def reduce(value: Any) -> tuple[Any, ...] | None:
    """Return None for anything but a large numpy array of strings and missing values."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) is not numpy.ndarray or value.dtype != object or value.size < _MIN_ITEMS:
        return None
    # Where the same few strings recur, pickle is quick, and keeps them shared.
    if len(set(map(id, value.flat[:_MIN_ITEMS]))) < _MIN_ITEMS // 2:
        return None
    items = value.ravel().tolist()
    kinds = set(map(type, items))
    if str not in kinds or not kinds <= {str, float, type(None)}:
        return None
    missing = {index: item for index, item in enumerate(items) if type(item) is not str} if len(kinds) > 1 else {}
    for index in missing:
        items[index] = ""
    text = _SEPARATOR.join(items)
    return (_rebuild, (text, missing, value.shape)) if text.count(_SEPARATOR) == len(items) - 1 else None


def _rebuild(text: str, missing: dict[int, Any], shape: tuple[int, ...]) -> Any:
    items: list[Any] = text.split(_SEPARATOR)
    for index, item in missing.items():
        items[index] = item
    return importlib.import_module("numpy").fromiter(items, object, len(items)).reshape(shape)

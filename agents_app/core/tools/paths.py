"""Reading a value out of nested data by a path such as "a.b[0].c"."""

import re
from collections.abc import Mapping
from typing import Any

from .plain import row_fields

_PATH = re.compile(r"(?:[^.\[\]]+|\[-?\d+\])(?:\.[^.\[\]]+|\[-?\d+\])*")
_PART = re.compile(r"([^.\[\]]+)|\[(-?\d+)\]")


def dig(value: Any, path: str, default: Any = None) -> Any:
    if not _PATH.fullmatch(path):
        raise ValueError(f'{path!r} is not a path. Write one as "a.b[0].c".')
    for name, index in _PART.findall(path):
        try:
            if index and isinstance(value, list | tuple):
                value = value[int(index)]
            elif isinstance(value, Mapping):
                value = value[name or int(index)]
            elif name in (fields := row_fields(value) or {}):
                value = fields[name]
            # A path may come from a model, so never read a private attribute or a method of a built-in value.
            elif name.startswith("_") or isinstance(value, str | list | tuple | int | float):
                return default
            else:
                value = getattr(value, name)
        except (LookupError, AttributeError):
            return default
    return value

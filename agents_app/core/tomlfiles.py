"""Reads and writes JSON-like data as TOML."""

import json
import tomllib
from pathlib import Path
from typing import Any

from .errors import ConfigurationError
from .jsonvalues import JSONObject

_NULL = {"$null": True}
"""JSON's null, which TOML lacks."""
LARGEST_FILE = 5_000_000
_DEEPEST = 100


def read_toml(path: Path) -> JSONObject:
    try:
        with path.open("rb") as file:
            return parse_toml(file.read(LARGEST_FILE + 1))
    except OSError as error:
        raise ConfigurationError(f"cannot be read: {error.strerror}.") from None


def write_toml(content: JSONObject) -> str:
    import tomli_w

    # A multi-line string would lose a carriage return.
    return tomli_w.dumps(_without_none(content), multiline_strings="\\r" not in repr(content))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items()}
    return [_without_none(item) for item in value] if isinstance(value, list) else _NULL if value is None else value


def _with_nulls(value: Any, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} levels deep")
    if isinstance(value, dict):
        return None if value == _NULL else {key: _with_nulls(item, depth + 1) for key, item in value.items()}
    return [_with_nulls(item, depth + 1) for item in value] if isinstance(value, list) else value


def parse_toml(raw: bytes) -> JSONObject:
    text = decoded(raw)
    try:
        data: JSONObject = _with_nulls(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"is not valid TOML: {error}.") from None
    return data


def decoded(raw: bytes, limit: int = LARGEST_FILE) -> str:
    if len(raw) > limit:
        raise ConfigurationError(f"is larger than {limit:,} bytes.")
    try:
        # The json module tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte order mark.
        return raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None

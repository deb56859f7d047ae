"""JSON-like data as TOML files, however an editor saved them."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from .errors import ConfigurationError
from .jsonvalues import JSONObject

_NULL = {"$null": True}
"""JSON's null, which TOML lacks."""
LARGEST_FILE = 5_000_000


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


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return None if value == _NULL else {key: _with_nulls(item) for key, item in value.items()}
    return [_with_nulls(item) for item in value] if isinstance(value, list) else value


def parse_toml(raw: bytes) -> JSONObject:
    text = decoded(raw)
    try:
        data: JSONObject = _with_nulls(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"is not valid TOML: {error}.") from None
    return data


def decoded(raw: bytes) -> str:
    if len(raw) > LARGEST_FILE:
        raise ConfigurationError(f"is larger than {LARGEST_FILE:,} bytes.")
    try:
        return _decode(raw).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    if b"\0" in raw[:2]:  # UTF-16 without its mark. TOML begins with an ASCII character.
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    return raw.decode("utf-8-sig")

"""Checks schemas, and values against them. The libraries are slow to import, so each function imports its own."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from ..errors import ConfigurationError, shorten
from ..jsonvalues import JSONObject, dumps
from ..validation import is_pinned
from .clock import Unfinished, limited_to
from .shapes import walk

MAX_OBJECTS = 5_000
MAX_VALUES = 100_000
BASE_SECONDS = 0.5
SECONDS_PER_VALUE = 0.0001
MAX_SECONDS = 5.0
_PROBLEMS_SHOWN = 5
_REMEMBERED = 10_000
_valid: set[bytes] = set()


def check_schema(schema: JSONObject) -> JSONObject:
    """Return the schema, or raise ConfigurationError if values could not be checked against it."""
    try:
        digest = hashlib.sha256(dumps(schema).encode(errors="surrogatepass")).digest()
        if digest not in _valid:  # Remember valid schemas, because each new run checks those of all its tools.
            _check(schema)
            if len(_valid) >= _REMEMBERED:
                _valid.clear()
            _valid.add(digest)
    except ConfigurationError:
        raise
    except RecursionError:
        raise ConfigurationError("the schema is nested too deeply. Move its inner parts to $defs") from None
    except Unfinished:
        raise ConfigurationError(f"reading the schema takes more than {MAX_SECONDS:g} s. Make it smaller") from None
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"not a valid JSON Schema: {shorten(str(error))}") from None
    return schema


def check_size(schema: JSONObject) -> None:
    values = list(islice(_values(schema), MAX_VALUES + 1))
    if len(values) > MAX_VALUES or sum(isinstance(each, dict) for each in values) > MAX_OBJECTS:
        raise ConfigurationError(f"a schema may hold at most {MAX_OBJECTS:,} objects and {MAX_VALUES:,} values")


def _check(schema: JSONObject) -> None:
    from . import soundness

    check_size(schema)
    with limited_to(MAX_SECONDS):
        soundness.check(schema)


def _check_unless_pinned(schema: JSONObject, info: ValidationInfo) -> JSONObject:
    return schema if is_pinned(info) else check_schema(schema)


Schema = Annotated[JSONObject, AfterValidator(_check_unless_pinned)]


def problems(schema: JSONObject, value: Any) -> str:
    """What is wrong with the value, in words for a model or a person. Empty if nothing is.

    A value whose check cannot finish has a problem too.
    """
    try:
        return "; ".join(_problems(schema, value, _PROBLEMS_SHOWN))
    except Unfinished as error:
        return f"the value cannot be checked: {error}"


def fits(schema: JSONObject, value: Any) -> bool:
    """Whether the value fits. Raise Unfinished if the check cannot tell."""
    return not _problems(schema, value, 1)


def broken_rules(schema: JSONObject, value: Any) -> str:
    """Like `problems`, but it names only places in the schema, and so quotes nothing of the value."""
    try:
        return ", ".join(_problems(schema, value, _PROBLEMS_SHOWN, _rule))
    except Unfinished:
        return ""


def unchecked_formats(schema: JSONObject) -> list[str]:
    from .validator import FORMATS

    return sorted({part["format"] for part in walk(schema) if "format" in part} - set(FORMATS.checkers))


def _problems(schema: JSONObject, value: Any, most: int, describe: Callable[[Any], str] | None = None) -> list[str]:
    from .validator import errors

    size = sum(1 for _ in islice(_values(value), MAX_VALUES))
    try:
        with limited_to(min(BASE_SECONDS + size * SECONDS_PER_VALUE, MAX_SECONDS)):
            return [(describe or _describe)(error) for error in islice(errors(schema, value), most)]
    except Unfinished:
        raise
    except RecursionError:
        raise Unfinished("it is nested too deeply for this schema") from None
    except Exception as error:  # The format checkers and the reference resolver raise errors of many types.
        raise Unfinished(f"the schema cannot be applied to it ({shorten(repr(error))})") from error


def _rule(error: Any) -> str:
    return shorten(f"{'.'.join(map(str, error.absolute_schema_path))} = {error.validator_value!r}")


def _describe(error: Any) -> str:
    shown = repr(error.instance)
    message = shorten(error.message.replace(shown, shorten(shown, 60)), 400)
    if error.validator == "format" and error.validator_value == "date-time":
        message += ", which has an offset, as in 2026-01-02T03:04:05Z"
    path = shorten(".".join(map(str, error.absolute_path)))
    return f"{path}: {message}" if path else message


def _values(value: Any) -> Iterator[Any]:
    """Yield the value and every value inside it."""
    pending = [value]
    while pending:
        yield (value := pending.pop())
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)

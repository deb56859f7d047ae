"""Converts what a tool returned to JSON. It keeps the value's data, or says what to return instead."""

import dataclasses
import inspect
import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from datetime import date, time
from email.message import Message
from enum import Enum
from numbers import Number
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from ..errors import ToolError
from ..jsonvalues import MAX_DEPTH, as_text, is_collection, jsonable, read_items
from ..llm.media import Media
from .frames import distinct, unpacked

_SCALARS = frozenset({str, int, float, bool, type(None)})
_SINGLE_VALUES = (str, Number, date, time, bytes, bytearray, memoryview)
_ADDRESS = re.compile(r"<.* at 0x[0-9a-fA-F]+>")
_REPR = re.compile(r"<.*>|[\w.]+\(.*\)", re.DOTALL)


class UnusableResult(ToolError):
    """A result holds a value that has no JSON form. The tool's author must fix it."""

    code = "unusable_result"


def plain(value: Any, _depth: int = 0) -> Any:
    """Like `jsonable`, but it knows more kinds of data, and raises UnusableResult where that would give a repr."""
    if type(value) in _SCALARS:
        return jsonable(value)
    if _depth > MAX_DEPTH:
        raise UnusableResult(f"The result is nested more than {MAX_DEPTH} levels deep, or contains itself.")
    if type(value) is not dict and type(value) is not list:
        value = _opened(value)
    if isinstance(value, list):
        return [plain(item, _depth + 1) for item in value]
    if not isinstance(value, Mapping):
        return _single(value)
    if any(isinstance(item, Media) for item in value.values()):
        raise UnusableResult("The result holds a Media inside an object. Return it alone, or as an item of a list.")
    converted = {as_text(plain(key, _depth + 1)): plain(item, _depth + 1) for key, item in value.items()}
    if len(converted) < len(value) and isinstance(value, dict):
        raise UnusableResult('A dict in the result has keys that are the same as text, such as 1 and "1". Rename one.')
    return converted


def row_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of a named tuple or a database row, which iterating would strip of their names."""
    if isinstance(value, sqlite3.Row):
        return dict(zip(distinct(value.keys()), value, strict=True))
    kind = type(value)
    if hasattr(kind, "_asdict"):
        return dict(value._asdict())
    acts_as_dict = all(callable(getattr(kind, name, None)) for name in ("keys", "values", "__getitem__"))
    if acts_as_dict and not isinstance(value, Mapping):
        return dict(value)
    return None


def _opened(value: Any) -> Any:
    """Return the list, the mapping or the single value that an object holds."""
    if isinstance(value, Enum):
        return _opened(value.value)
    if hasattr(type(value), "as_plain"):
        return _opened(value.as_plain())
    value = unpacked(value)
    if value is None or isinstance(value, (*_SINGLE_VALUES, list, Mapping)):
        return value
    _refuse_django_objects(value)
    if (fields := _fields(value)) is not None:
        return fields
    if not is_collection(value):
        return value
    _refuse_unless_only_items(value)
    return read_items(value)


def _refuse_unless_only_items(value: Any) -> None:
    """Refuse an object that has facts beside its items, such as a page with a total or a response with a status."""
    if isinstance(value, Iterator | Collection):
        return
    facts = [k for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_" and isinstance(v, str | int | float)]
    if facts:
        raise UnusableResult(
            f"The result holds a {type(value).__name__}, whose items would lose its {facts[0]}. "
            "Return a dict of the parts that you want, or a list of its items."
        )


def _refuse_django_objects(value: Any) -> None:
    # Ask the object and not its type, which for `request.user` is a lazy wrapper.
    if hasattr(getattr(value, "_meta", None), "concrete_fields"):
        raise UnusableResult(
            f"The result holds the Django model {value._meta.object_name}. Choose the fields to return, "
            'as in queryset.values("id", "name") or {"id": item.pk}.'
        )
    if hasattr(type(value), "get_queryset"):
        raise UnusableResult('The result holds a Django manager. Choose the fields to return, as in .values("id").')
    if hasattr(type(value), "set_cookie") and hasattr(type(value), "status_code"):
        raise UnusableResult("The result holds a view's response. Return the data itself.")


def _fields(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, BaseModel):
        dumped = value.model_dump()
        return dumped if isinstance(dumped, dict) else _opened(dumped)
    if isinstance(value, Message):
        raise UnusableResult("The result holds an email message. Return the headers and the text that you want.")
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__ if field.repr]  # repr=False often marks a secret.
    else:
        return row_fields(value)
    return {name: getattr(value, name) for name in names}


def _single(value: Any) -> Any:
    if value is None or isinstance(value, _SINGLE_VALUES):
        return jsonable(value)
    kind: Any = type(value)
    if inspect.isawaitable(value):
        raise UnusableResult(f"The result holds a {kind.__name__} that was not awaited. Await it.")
    if isinstance(value, BaseException):
        plain(value.args)  # An exception's text holds the repr of each of these.
    # The text of a lazy frame is its query plan.
    if hasattr(kind, "collect_schema"):
        raise UnusableResult(f"The result holds a {kind.__name__}. Return what its collect() gives.")
    # A class that defines its own text, as UUID and Path do, has chosen how to be shown.
    if kind.__str__ is not object.__str__:
        text = str(value)
        if not (_ADDRESS.search(text[:1000]) or (_REPR.fullmatch(text) and text == repr(value))):
            return jsonable(text)
    raise UnusableResult(
        f"The result holds an object of type {value.__class__.__name__}, which has no JSON form. "
        "Return text, numbers, lists, dicts, dataclasses or pydantic models."
    )

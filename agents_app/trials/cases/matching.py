"""Whether an answer is the expected one. People type expected answers, so spelling may differ where meaning cannot."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ...core.cascade import ABSENT
from ...core.jsonvalues import as_text, loads, same
from . import spellings
from .spellings import Amount

_FENCED = re.compile(r"```\w*(.*)```", re.DOTALL)
_VERSION = re.compile(r"\d+\.0*[1-9]\d*")


def matches(expected: Any, answer: Any) -> bool:
    """An expected object names only the fields that matter. A list must have the same items in the same order."""
    if answer is ABSENT:
        return False
    if same(expected, answer):
        return True
    expected, answer = _unpacked(expected), _unpacked(answer)
    if isinstance(expected, dict) and expected:
        return all(matches(value, field_at(answer, path)) for path, value in _leaves(expected))
    if isinstance(expected, list) and isinstance(answer, list):
        return len(expected) == len(answer) and all(map(matches, expected, answer))
    if isinstance(expected, dict | list) or isinstance(answer, dict | list):
        return same(expected, answer)
    return _folded(expected) == _folded(answer) or _is_same_amount(expected, answer) or _is_same_day(expected, answer)


def field_at(value: Any, path: str) -> Any:
    """Return the field at a dotted path, or ABSENT. Each name is found as `name_meant` finds it."""
    if not isinstance(value := _unpacked(value), dict):
        return ABSENT
    if (name := name_meant(path, value)) is not None:
        return value[name]
    first, _, rest = path.partition(".")
    return field_at(value[name], rest) if rest and (name := name_meant(first, value)) is not None else ABSENT


def name_meant(name: str, known: Iterable[str]) -> str | None:
    """Return the name itself if it is known, or else the only one that is alike, as `order_id` is like "Order ID"."""
    alike = [each for each in known if bare_name(each) == bare_name(name)]
    if name in alike:
        return name
    return alike[0] if len(alike) == 1 else None


def bare_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _leaves(expected: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for name, value in expected.items():
        # A name with a dot is looked up whole, so it must not be joined to the names below it.
        if isinstance(value, dict) and value and not any("." in each for each in (name, *value)):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _unpacked(value: Any) -> Any:
    """Return the object or the list that text holds as JSON, with or without a code fence, or else the value."""
    if not isinstance(value, str):
        return value
    text = fenced[1] if (fenced := _FENCED.fullmatch(value.strip())) else value
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return loads(text)
    return value


def _folded(value: Any) -> str:
    # Not `casefold`, which takes the German "Maße" for "Masse".
    return unicodedata.normalize("NFC", as_text(value)).replace("\r\n", "\n").strip().lower()


def _amount(value: Any) -> Amount | None:
    if isinstance(value, str):
        return spellings.amount(value)
    return Amount(Decimal(repr(value))) if type(value) in (int, float) else None


def _is_same_amount(expected: Any, answer: Any) -> bool:
    one, other = _amount(expected), _amount(answer)
    if one is None or other is None or one.value != other.value:
        return False
    if one.has_decimal_comma and other.has_decimal_comma and not (one.unit or other.unit):
        return False  # "1,2" and "1,20" may be lists.
    if all(isinstance(each, str) and _VERSION.fullmatch(each.strip()) for each in (expected, answer)):
        return False  # "3.1" and "3.10" may be versions, or sections.
    if one.unit == other.unit:
        return True
    # A bare 0.5 may be a share, and then it is not 0.5%.
    is_share = "%" in (one.unit, other.unit) and 0 < abs(one.value) <= 1
    return not (one.unit and other.unit) and not is_share


def _is_same_day(expected: Any, answer: Any) -> bool:
    day = spellings.day(as_text(expected))
    return day is not None and day == spellings.day(as_text(answer))

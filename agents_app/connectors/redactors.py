"""The built-in guards, which replace personal data with a label."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .. import conf
from ..core.guards import personal_data
from ..core.guards.guard import PLACES, guard
from ..core.guards.personal_data import Span

_Find = Callable[[str], Iterable[Span]]
_Lead = Callable[[Any], str]
"""Gives the words that a key stands for. Its value is searched as if it followed them."""


@guard(on=PLACES)
def redact_cards(value: Any) -> Any:
    """Replaces payment card numbers."""
    return _redacted(value, personal_data.cards, "[card number]")


@guard(on=PLACES)
def redact_ibans(value: Any) -> Any:
    """Replaces international bank account numbers."""
    return _redacted(value, personal_data.ibans, "[IBAN]")


@guard(on=PLACES)
def redact_emails(value: Any) -> Any:
    """Replaces email addresses."""
    return _redacted(value, personal_data.emails, "[email address]")


@guard(on=PLACES)
def redact_phones(value: Any) -> Any:
    """Replaces phone numbers."""
    find = partial(personal_data.phones, regions=conf.config().phone_regions)
    return _redacted(value, find, "[phone number]", lambda key: "phone: " if personal_data.is_phone_key(key) else "")


def _redacted(value: Any, find: _Find, label: str, lead_of: _Lead | None = None, lead: str = "") -> Any:
    if isinstance(value, str):
        return _replaced(lead + value, find(lead + value), label).removeprefix(lead)
    if isinstance(value, list | tuple):
        return [_redacted(item, find, label, lead_of, lead) for item in value]
    if isinstance(value, dict):
        result: dict[Any, Any] = {}
        counts: Counter[str] = Counter()
        for key, item in value.items():
            new = base = _redacted(key, find, label)
            # Number the keys that become alike, or all but one of their values would be lost.
            while new != key and (new in result or new in value):
                counts[base] += 1
                new = f"{base} {counts[base] + 1}"
            result[new] = _redacted(item, find, label, lead_of, lead_of(key) if lead_of else "")
        return result
    is_long_number = type(value) is int and 10 ** (7 if lead else 12) <= value < 10**19
    return label if is_long_number and any(find(f"{lead}{value}")) else value


def _replaced(text: str, spans: Iterable[Span], label: str) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], label]
        done = max(done, end)
    return "".join([*parts, text[done:]])

"""What one form field holds, in a form that can be compared, merged, posted again and shown to a person.

A state is text, a list or a dict. The parts of a dict are merged one by one, and a list only as a whole.
"""

from collections import Counter
from typing import Any

from django import forms
from django.http import QueryDict

from ..widgets import ApprovalField, KeysField, RowsField
from .keys import Keys, Rows, Typed

State = Any
_ON = "on"
_UNREAD = "$unread"


def stored_state(field: forms.Field, value: Any) -> State:
    """Return the state in which the form shows a stored value."""
    return _state(field, field.prepare_value(value))


def posted_state(field: forms.Field, data: QueryDict, name: str) -> State:
    return _state(field, field.widget.value_from_datadict(data, {}, name))


def post(field: forms.Field, state: State, data: QueryDict, name: str) -> None:
    """Add to `data` what a browser would send for this state."""
    if isinstance(field, RowsField):
        rows = _rows(state)
        for number, row in enumerate(row for row in rows if _UNREAD not in row):
            _post_keys(row, data, f"{name}-{number}")
        data[f"{name}-more"] = "".join(row.get(_UNREAD, "") for row in rows)
    elif isinstance(field, KeysField):
        _post_keys(dict(state), data, name)
    elif _is_multiple(field):
        data.setlist(name, list(state))
    elif state or not isinstance(field.widget, forms.CheckboxInput):
        data[name] = state


def lines(field: forms.Field, state: State) -> list[str]:
    """Describe the state with the form's own labels."""
    if isinstance(field, RowsField):
        return [row.get(_UNREAD) or ", ".join(_key_lines(field.keys, row)) for row in _rows(state or [])]
    if isinstance(field, KeysField):
        return _key_lines(field.keys, dict(state or {}))
    if isinstance(field.widget, forms.CheckboxInput):
        return ["Yes" if state else "No"]
    if not state:
        return []
    if isinstance(field, forms.ModelChoiceField):
        chosen = list(state) if _is_multiple(field) else [state]
        rows = field.queryset.in_bulk([pk for pk in chosen if pk.isdecimal() and len(pk) < 19])  # type: ignore[union-attr]
        names = {str(pk): str(row) for pk, row in rows.items()}
        return [names.get(pk, "one that has been deleted") for pk in chosen]
    if _is_multiple(field):
        return list(state)
    labels = {str(value): str(label) for value, label in getattr(field.widget, "choices", ())}
    return [labels[state]] if state in labels else str(state).split("\n")


def _state(field: forms.Field, value: Any) -> State:
    if isinstance(field, RowsField):
        return _rows_state(field, value)
    if isinstance(field, ApprovalField):  # Its two inputs say one thing together.
        return [list(item) for item in _filled(field.keys.split(value)).items()]
    if isinstance(field, KeysField):
        return _filled(field.keys.split(value))
    if isinstance(field.widget, forms.CheckboxInput):
        return _ON if value else ""
    if _is_multiple(field):
        return dict.fromkeys(sorted(map(str, value or ())), _ON)
    if isinstance(field, forms.NullBooleanField):
        return field.widget.format_value(value)
    return "" if value is None else _text(str(value))


def _rows_state(field: RowsField, value: Any) -> State:
    posted = value if isinstance(value, Rows) else Rows(list(value or ()), "")
    try:
        more = [_filled(field.keys.split(row)) for row in posted.read_more()]
    except forms.ValidationError:
        more = [{_UNREAD: posted.more}]
    rows = [*(_filled(field.keys.split(row)) for row in posted.shown), *more]
    if not any(key.path == "name" for key in field.keys.keys):
        return rows
    # Key the rows by name, so that two people's changes to different rows can both be kept.
    seen: Counter[str] = Counter()
    named = {}
    for row in rows:
        seen[name := row.get("name", "")] += 1
        named[f"{seen[name]} {name}"] = row
    return named


def _rows(state: State) -> list[dict[str, str]]:
    return list(state.values() if isinstance(state, dict) else state)


def _is_multiple(field: forms.Field) -> bool:
    return isinstance(field, forms.MultipleChoiceField | forms.ModelMultipleChoiceField)


def _text(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _filled(typed: Typed) -> dict[str, str]:
    return {path: _text(text) for path, text in sorted(typed.items()) if text.strip()}


def _post_keys(state: dict[str, str], data: QueryDict, name: str) -> None:
    for path, text in state.items():
        data[f"{name}-{path}" if path else name] = text


def _key_lines(keys: Keys, state: dict[str, str]) -> list[str]:
    found = [f"{key.label}: {key.label_of(state[key.path])}" for key in keys.keys if key.path in state]
    return [*found, state[""]] if "" in state else found

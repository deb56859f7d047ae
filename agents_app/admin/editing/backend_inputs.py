"""The inputs for a reference to a backend, which is a saved one's name or a table."""

from typing import Any

from django import forms

from ...models import DelegationBackend
from ..widgets import KeysField, RowsField
from .keys import Choices, Key, Keys, Rows

_SAVED = "$saved"


def _all_saved() -> Choices:
    return list(DelegationBackend.objects.values_list("name", "name"))


def _saved_drafts() -> Choices:
    return list(DelegationBackend.objects.filter(cascade__isnull=True).values_list("name", "name"))


class BackendField(KeysField):
    def __init__(self, inline: tuple[Key, ...], **kwargs: Any) -> None:
        saved = Key(_SAVED, "Saved backend", choices=_all_saved, hint="None")
        super().__init__(Keys((saved, *inline), "Its options or a cascade, as JSON"), **kwargs)

    def prepare_value(self, value: Any) -> Any:
        return _as_table(value) or {}

    def to_python(self, value: Any) -> Any:
        return _as_reference(self.keys.join(value)) or None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(_as_reference(self.prepare_value(initial)), data)


class DraftsField(RowsField):
    def __init__(self, inline: tuple[Key, ...], **kwargs: Any) -> None:
        saved = Key(_SAVED, "Saved backend", choices=_saved_drafts, hint="None")
        super().__init__(Keys((saved, *inline), "Its options, as JSON"), "draft", **kwargs)

    def prepare_value(self, value: Any) -> Any:
        return value if isinstance(value, Rows) else [_as_table(each) for each in value or ()]

    def to_python(self, value: Any) -> Any:
        return [_as_reference(each) for each in super().to_python(value) or ()] or None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed([_as_reference(each) for each in self.prepare_value(initial)], data)


def _as_table(reference: Any) -> Any:
    if not isinstance(reference, str):
        return reference
    provider, colon, model = reference.partition(":")
    if not colon:
        return {_SAVED: reference}
    return {key: value for key, value in (("provider", provider), ("model", model)) if value}


def _as_reference(table: Any) -> Any:
    if _SAVED not in table:
        return table
    if len(table) > 1:
        raise forms.ValidationError(
            f'The saved backend "{table[_SAVED]}" is chosen, and other inputs are filled in too. Keep one of the two.'
        )
    return table[_SAVED]

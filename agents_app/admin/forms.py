"""Admin forms. Each validates its row with the same code that reads the row when a run starts."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django import forms
from django.utils.functional import cached_property
from django.utils.html import format_html
from django.utils.text import Truncator, capfirst

from .. import conf
from ..connectors.sql import allowed_sqlite_path
from ..connectors.tools import connection_warnings
from ..core.backend import Backend
from ..core.declared.connections import ALL_LOCATION_KEYS, parse_connection
from ..core.errors import ConfigurationError
from ..core.llm.options import EFFORTS
from ..definitions import from_rows, lookup, model_selection, profile_overrides
from ..models import Connection, ModelProfile
from . import fields
from .editing.choices import Checkboxes
from .widgets import KeysField, RowsField

# The shared checks word an error for a file, as in: Tool "pay": parameters[2].type: unknown value.
_SUBJECT = re.compile(r'((agent|tool|delegation( to)?) "[^"]*": )+', re.IGNORECASE)
_PATH = re.compile(r"(?P<column>\w+)(\[(?P<row>\d+)\])?(\.(?P<key>[\w.\[\]]+))?: ")


class _Placed(Exception):
    """Ends a check whose error has been put at a field."""


class Checklist(forms.ModelMultipleChoiceField[Any]):
    widget = Checkboxes

    def label_from_instance(self, row: Any) -> str:
        about = getattr(row, "description", "")
        return format_html("<strong>{}</strong> {}", row.name, Truncator(about).chars(90) if len(about) > 90 else about)


class _NotRestored(forms.BoundField):
    """After Back, a browser would put old values into a page with a new stamp, and saving would undo later changes."""

    def build_widget_attrs(self, attrs: Any, widget: Any = None) -> Any:
        return {**super().build_widget_attrs(attrs, widget), "autocomplete": "off"}


class DefinitionForm(forms.ModelForm[Any]):
    bound_field_class = _NotRestored
    user: Any
    warnings: Sequence[str] = ()
    hidden_kinds = {lookup.PYTHON}
    """Kinds that the form does not offer, because such rows come only from code, a server or a file."""
    openings: dict[str, str] = {}
    """The field at which to show an error that begins with these words."""
    is_held = False
    """Whether the form is only to be shown again, and not saved."""
    refusals: Sequence[str] = ()
    """Why saving it was undone."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "kind" in self.fields:
            hidden = self.hidden_kinds - {self.instance.kind}
            kind: Any = self.fields["kind"]
            kind.choices = [choice for choice in kind.choices if choice[0] not in hidden]

    def check(self, row: Any) -> None:
        raise NotImplementedError

    @cached_property
    def changed_data(self) -> list[str]:
        """Leave out text that differs only in how a browser ends its lines."""

        def is_same_text(name: str) -> bool:
            typed, stored = self[name].data, self[name].initial
            return isinstance(typed, str) and isinstance(stored, str) and _lines(typed) == _lines(stored)

        return [name for name in super().changed_data if not is_same_text(name)]

    @property
    def is_only_switched_off(self) -> bool:
        """Such a save is not checked, so that a faulty definition can always be switched off."""
        return bool(self.instance.pk) and self.changed_data == ["is_active"] and not self["is_active"].data

    def is_valid(self) -> bool:
        return super().is_valid() and not self.is_held

    @contextmanager
    def at(self, name: str) -> Iterator[None]:
        """In `check`, show an error from this block at the named field."""
        try:
            yield
        except ConfigurationError as error:
            self._place(error.message, name)
            raise _Placed from None

    def _check_said_once(self) -> None:
        for name in self.changed_data:
            if isinstance(field := self.fields[name], KeysField | RowsField) and name in self.cleaned_data:
                try:
                    field.check_said_once(self.cleaned_data[name], self.initial.get(name))
                except forms.ValidationError as error:
                    self.add_error(name, error)

    def _post_clean(self) -> None:
        self._check_said_once()
        for name, value in self.cleaned_data.items():
            if isinstance(value, str):  # Browsers post every line end as CRLF.
                stored, typed = getattr(self.instance, name, None), value.replace("\r\n", "\n")
                self.cleaned_data[name] = stored if isinstance(stored, str) and stored.strip() == typed else typed
        for name in self.cleaned_data.keys() & fields.BY_COLUMN.keys() - set(self.changed_data):
            # Keep the stored value. The form would reorder its keys, which would change the agent's digest.
            self.cleaned_data[name] = getattr(self.instance, name)
        super()._post_clean()  # type: ignore[misc]
        for refusal in self.refusals:
            self.add_error(None, refusal)
        if self.errors or self.is_only_switched_off or getattr(self.instance, "kind", "") == lookup.PYTHON:
            return
        try:
            self.check(self.instance)
        except ConfigurationError as error:
            self._place(error.message)
        except _Placed:
            pass

    def _place(self, message: str, name: str | None = None) -> None:
        """Add an error at the field that it is about, with the form's labels in place of the file format's keys."""
        text = message[subject.end() :] if (subject := _SUBJECT.match(message)) else message
        if (path := _PATH.match(text)) and path["column"] in self.fields and name in (None, path["column"]):
            name, text = path["column"], (f"{path['key']}: " if path["key"] else "") + text[path.end() :]
            text = f"Number {int(path['row']) + 1}: {text}" if path["row"] else text
        name = name or next((field for words, field in self.openings.items() if text.startswith(words)), None)
        if name not in self.fields:
            self.add_error(None, message)
            return
        field = self.fields[name]
        for key in field.keys.keys if isinstance(field, KeysField) else ():
            if text.startswith(f"{key.path}: "):
                link = format_html('<a href="#{}-{}">{}</a>', self[name].auto_id, key.path, key.label)
                self.add_error(name, format_html("{}{}", link, text.removeprefix(key.path)))
                return
        is_sentence = not text[0].islower() or text.startswith(tuple(self.openings))
        self.add_error(name, capfirst(text) if is_sentence else f"{self[name].label}: {text}")


def _lines(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


class ProviderModelForm(DefinitionForm):
    unset = "The agent's own"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "provider" not in self.fields:
            return
        choices = {"": self.unset, **dict(fields.providers())}
        choices.setdefault(self.instance.provider, self.instance.provider)
        self.fields["provider"] = forms.ChoiceField(choices=choices, required=False)
        self.fields["model"].help_text = "A model of the provider above. If empty, its default."

    def check_providers(self, provider: str, fallbacks: Any) -> None:
        with self.at("provider"):
            model_selection.check_provider(provider)
        with self.at("fallbacks"):
            model_selection.check_providers(Backend(None, {"fallbacks": fallbacks}))


class ConnectionForm(DefinitionForm):
    hidden_kinds = {Connection.Kind.ATHENA}

    def check(self, row: Connection) -> None:
        with self.at("settings"):
            added = row.settings.keys() - (self.initial.get("settings") or {}).keys()
            for key in added & {"type", *ALL_LOCATION_KEYS.values()}:
                raise ConfigurationError(f'"{key}" is set by Kind and Location above. Remove it from the JSON.')
        with self.at("location"):
            # Check only a path that was changed here. One loaded from a file by an operator may lie anywhere.
            if row.kind == Connection.Kind.SQLITE and {"location", "kind"} & set(self.changed_data):
                row.location = str(allowed_sqlite_path(row.location))
            try:
                parse_connection(row.kind, row.location, {})
            except ConfigurationError as error:
                raise ConfigurationError(error.message.removeprefix(f"{ALL_LOCATION_KEYS[row.kind]}: ")) from None
        with self.at("settings"):
            config = from_rows.read_connection(row)
        self.warnings = connection_warnings(config)


class ProfileForm(DefinitionForm):
    def check(self, row: ModelProfile) -> None:
        if unknown := set(profile_overrides.split_efforts(row.efforts)).difference(EFFORTS):
            self.add_error("efforts", f'"{unknown.pop()}" is not a level of effort. Choose from: {", ".join(EFFORTS)}.')
        provider, colon, _ = row.pattern.partition(":")
        if colon and provider in conf.providers():  # Only a warning, because some models have a colon in their name.
            self.warnings = [f'The pattern is matched with the model\'s name alone. Put "{provider}" under Provider.']

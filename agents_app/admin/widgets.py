"""Form fields that show a JSON column as ordinary inputs.

Keys without an input go in a JSON box beside them, so nothing is lost.
"""

import json
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from django import forms

from ..core import jsonvalues
from ..core.jsonvalues import JSONObject, as_text
from ..display.form_json import parse_json

_MOST_ROWS = 100
"""Further rows go in one JSON box, so that a form stays under Django's limit of 1,000 inputs."""
_NUMBER = re.compile(r"-?([0-9]{1,20}(\.[0-9]*)?|\.[0-9]+)")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+")
Choices = Sequence[tuple[Any, str]]


@dataclass(frozen=True)
class Key:
    path: str
    """The key's name. "auth.token" means the key "token" inside "auth"."""
    label: str
    kind: Literal["text", "number", "amount", "value", "model"] = "text"
    choices: Callable[[], Choices] | None = None
    hint: str = ""
    also: tuple[str, ...] = ()
    """Other paths that set the same thing."""

    def label_of(self, text: str) -> str:
        return next((label for value, label in (self.choices or list)() if as_text(value) == text), text)

    def read(self, text: str) -> Any:
        if self.choices:
            return next((value for value, _ in self.choices() if as_text(value) == text), text)
        if self.kind in ("number", "amount"):
            plain = text.replace(",", "") if _GROUPED.fullmatch(text) else text
            if not _NUMBER.fullmatch(plain):
                raise forms.ValidationError(f'{self.label}: "{text}" is not a number.')
            return plain if self.kind == "amount" else int(plain) if plain.lstrip("-").isdecimal() else float(plain)
        try:
            return jsonvalues.loads(text) if self.kind == "value" else text
        except ValueError:
            return text

    def shows(self, value: Any) -> bool:
        """Whether this value would survive a round trip through the input unchanged."""
        text = as_text(value)
        if self.choices:
            return any(type(each) is type(value) and each == value for each, _ in self.choices())
        try:
            return bool(text) and text == text.strip() and text.isprintable() and self.read(text) == value
        except forms.ValidationError:
            return False


class Typed(dict[str, str]):
    """The text of one group of inputs, by key. The key "" holds the text of the JSON box."""


@dataclass(frozen=True)
class Rows:
    """What was posted for a list of groups."""

    shown: list[Any]
    more: str
    """The text of the JSON box for the rows that have no inputs."""

    def read_more(self) -> list[JSONObject]:
        rows = [] if (given := parse_json(self.more, "The further ones are not valid JSON")) is None else given
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise forms.ValidationError("The further ones must be a JSON list of objects.")
        return rows


@dataclass(frozen=True)
class Keys:
    keys: tuple[Key, ...]
    rest: str = "Other keys, as JSON"

    def split(self, value: Any) -> Typed:
        if isinstance(value, Typed):
            return value
        typed, rest = Typed(), deepcopy(value)
        if isinstance(rest, dict):
            for key in self.keys:
                outer, _, name = key.path.rpartition(".")
                holder = rest.get(outer) if outer else rest
                if isinstance(holder, dict) and name in holder and key.shows(holder[name]):
                    typed[key.path] = as_text(holder.pop(name))
                    if outer and not holder:
                        del rest[outer]
        return Typed(typed, **{"": json.dumps(rest, ensure_ascii=False) if rest else ""})

    def join(self, typed: Typed) -> JSONObject:
        value = {} if (rest := parse_json(typed.get("", ""))) is None else rest
        if not isinstance(value, dict):
            raise forms.ValidationError(f"{self.rest}: this must be a JSON object.")
        for key in self.keys:
            if text := typed.get(key.path, "").strip():
                outer, _, name = key.path.rpartition(".")
                holder = value.setdefault(outer, {}) if outer else value
                if not isinstance(holder, dict) or name in holder:
                    raise forms.ValidationError(f"{key.label} is also set in the JSON. Keep one of the two.")
                holder[name] = key.read(text)
        return value

    def check_said_once(self, value: JSONObject) -> None:
        """Raise if a key has different values under two of its paths, of which one would silently win."""
        for key in self.keys:
            found = {path: each for path in (key.path, *key.also) if (each := _at(value, path)) is not None}
            if len({as_text(each) for each in found.values()}) > 1:
                other = list(found)[-1]
                raise forms.ValidationError(f'{key.label} is also set in the JSON, as "{other}". Keep one of the two.')

    def posted(self, data: Any, name: str) -> Typed:
        return Typed({"": data.get(name, ""), **{key.path: data.get(f"{name}-{key.path}", "") for key in self.keys}})

    def context(self, name: str, value: Any) -> JSONObject:
        typed = self.split(value)
        inputs = [
            {
                "key": key,
                "name": f"{name}-{key.path}",
                "text": typed.get(key.path, ""),
                "options": [(as_text(choice), label) for choice, label in key.choices()] if key.choices else None,
            }
            for key in self.keys
        ]
        return {"inputs": inputs, "name": name, "rest": typed.get("", ""), "rest_label": self.rest}


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


class _KeysWidget(forms.Widget):
    template_name = "agents_app/admin/keys.html"

    def __init__(self, keys: Keys) -> None:
        super().__init__()
        self.keys = keys

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        return {"group": self.keys.context(name, value), "id": (attrs or {}).get("id")}

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        return self.keys.posted(data, name)

    def value_omitted_from_data(self, data: Any, files: Any, name: str) -> bool:
        return False

    def id_for_label(self, id_: str) -> str:
        return ""


class _RowsWidget(_KeysWidget):
    template_name = "agents_app/admin/rows.html"
    noun = ""

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        if not isinstance(value, Rows):
            stored = list(value or ())
            more = ",\n".join(json.dumps(row, ensure_ascii=False) for row in stored[_MOST_ROWS:])
            value = Rows(stored[:_MOST_ROWS], more and f"[\n{more}\n]")
        rows = [self.keys.context(f"{name}-{number}", row) for number, row in enumerate(value.shown)]
        blank = self.keys.context(f"{name}-__row__", {})
        return {"rows": rows, "more": value.more, "blank": blank, "name": name, "noun": self.noun}

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        numbered = re.compile(rf"{re.escape(name)}-([0-9]{{1,9}})(-|$)")
        numbers = {int(match[1]) for key in data if (match := numbered.match(key))}
        rows = (self.keys.posted(data, f"{name}-{number}") for number in sorted(numbers))
        return Rows([row for row in rows if any(text.strip() for text in row.values())], data.get(f"{name}-more", ""))


class _Structured(forms.Field):
    def __init__(self, widget: forms.Widget, **kwargs: Any) -> None:
        super().__init__(widget=widget, required=False, **kwargs)

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return bool((initial or None) != (self.to_python(data) or None))
        except forms.ValidationError:
            return True


class KeysField(_Structured):
    """Edits a JSON object as one group of inputs."""

    def __init__(self, keys: Keys, **kwargs: Any) -> None:
        super().__init__(_KeysWidget(keys), **kwargs)
        self.keys = keys

    def to_python(self, value: Any) -> Any:
        return self.keys.join(value) or None

    def check_said_once(self, value: Any, stored: Any) -> None:
        self.keys.check_said_once(value or {})


class RowsField(_Structured):
    """Edits a list of JSON objects, with one group of inputs for each."""

    def __init__(self, keys: Keys, noun: str, **kwargs: Any) -> None:
        widget = _RowsWidget(keys)
        widget.noun = noun
        super().__init__(widget, **kwargs)
        self.keys = keys

    def to_python(self, value: Any) -> Any:
        return [*map(self.keys.join, value.shown), *value.read_more()] or None

    def check_said_once(self, value: Any, stored: Any) -> None:
        for row in value or ():
            if row not in (stored or ()):
                self.keys.check_said_once(row)


class ApprovalField(KeysField):
    """Edits `requires_approval`, which is false, true or a condition on the arguments."""

    def __init__(self, **kwargs: Any) -> None:
        when = Key("$always", "A person approves", choices=lambda: [(True, "Every call")], hint="No call, or as below")
        super().__init__(Keys((when,), 'Only calls that match, such as {"amount": {"minimum": 100}}'), **kwargs)

    def prepare_value(self, value: Any) -> Any:
        # An empty condition matches every call, so show it as "Every call".
        return {"$always": True} if value is True or value == {} else value or {}

    def to_python(self, value: Any) -> Any:
        condition = self.keys.join(value)
        if condition.pop("$always", False):
            if condition:
                raise forms.ValidationError(
                    '"Every call" is chosen, and a condition is filled in too. Clear the condition to have every call '
                    'approved, or choose "No call, or as below" to keep it.'
                )
            return True
        if not condition and value.get("", "").strip().startswith("{"):
            raise forms.ValidationError('An empty condition matches every call. Clear it, or choose "Every call".')
        return condition or False

    def check_said_once(self, value: Any, stored: Any) -> None:
        """`to_python` has seen to it."""


class JSONInput(_Structured):
    """A JSON text box that is blank for an empty value, and whose errors give the position of the mistake."""

    def __init__(self, *, label: Any, help_text: Any) -> None:
        super().__init__(forms.Textarea({"rows": 2, "cols": 80, "class": "json"}), label=label, help_text=help_text)

    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, forms.fields.InvalidJSONInput):
            return value
        return json.dumps(value, ensure_ascii=False, indent=2 if len(str(value)) > 80 else None) if value else ""

    def bound_data(self, data: Any, initial: Any) -> Any:
        return forms.fields.InvalidJSONInput(data or "")

    def to_python(self, value: Any) -> Any:
        return parse_json(value)

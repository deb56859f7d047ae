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

_MOST_ROWS = 200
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


class _KeysWidget(forms.Widget):
    template_name = "agents_app/admin/keys.html"

    def __init__(self, keys: Keys) -> None:
        super().__init__()
        self.keys = keys

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        return {"group": self.keys.context(name, value)}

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
        rows = [self.keys.context(f"{name}-{number}", row) for number, row in enumerate(value or ())]
        return {"rows": rows, "blank": self.keys.context(f"{name}-__row__", {}), "name": name, "noun": self.noun}

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        rows = (self.keys.posted(data, f"{name}-{number}") for number in range(_MOST_ROWS))
        return [row for row in rows if any(text.strip() for text in row.values())]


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


class RowsField(_Structured):
    """Edits a list of JSON objects, with one group of inputs for each."""

    def __init__(self, keys: Keys, noun: str, **kwargs: Any) -> None:
        widget = _RowsWidget(keys)
        widget.noun = noun
        super().__init__(widget, **kwargs)
        self.keys = keys

    def to_python(self, value: Any) -> Any:
        return [self.keys.join(row) for row in value] or None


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
        if condition.pop("$always", False) and not condition:
            return True
        return condition or False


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

"""Form fields that show a JSON column as ordinary inputs.

Keys without an input go in a JSON box beside them, so nothing is lost.
"""

import json
import re
from typing import Any

from django import forms

from ..display.form_json import parse_json
from .editing.keys import Key, Keys, Rows

_MOST_ROWS = 100
"""Further rows go in one JSON box, so that a form stays under Django's limit of 1,000 inputs."""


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

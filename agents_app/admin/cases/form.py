"""Edits a case's content as text. Whose it is cannot be changed."""

import json
from typing import Any

from django import forms

from ... import case_sets
from ...core.errors import InvalidRequest
from ...display.form_json import parse_json
from ...models import Case
from ...trials.cases import records
from ..widgets import JSONInput


class _Text(forms.CharField):
    """A value that was not edited stays exactly as it is stored, with its type and its spaces."""

    def __init__(self, rows: int, **options: Any) -> None:
        super().__init__(required=False, widget=forms.Textarea({"rows": rows, "cols": 80}), **options)

    def prepare_value(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return json.dumps(value, ensure_ascii=False, indent=2)

    def to_python(self, value: Any) -> str:
        return str(value or "").replace("\r\n", "\n").replace("\r", "\n").strip()

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(self.prepare_value(initial)) != self.to_python(data)


class CaseForm(forms.ModelForm[Case]):
    task = _Text(6)
    inputs = JSONInput(label="Inputs", help_text="A JSON object, for an agent that takes inputs.")
    expected = _Text(3, help_text="The right answer as text, or a JSON object of the fields that matter.")

    class Meta:
        model = Case
        fields = ["case_set", "task", "inputs", "expected"]

    def clean_task(self) -> Any:
        return self.cleaned_data["task"] if "task" in self.changed_data else self.instance.task

    def clean_inputs(self) -> Any:
        return {} if self.cleaned_data["inputs"] is None else self.cleaned_data["inputs"]

    def clean_expected(self) -> Any:
        if "expected" not in self.changed_data:
            return self.instance.expected
        text = self.cleaned_data["expected"]
        try:
            return parse_json(text) if text.startswith(("{", "[")) else text or None
        except forms.ValidationError:
            if text.startswith("["):  # Text can begin like "[1] says".
                return text
            raise

    def clean(self) -> None:
        if self.errors:
            return
        values = {part: self.cleaned_data.get(part, getattr(self.instance, part)) for part in records.PARTS}
        try:
            records.check(Case(**values))
            if "case_set" in self.changed_data or not self.instance.pk:
                case_sets.check_room(self.cleaned_data["case_set"], 1)
        except InvalidRequest as error:
            raise forms.ValidationError(error.message) from None

"""The forms of the run pages."""

import json
from typing import Any

from django import forms
from django.utils.text import Truncator

from .. import access
from ..core.files.preparing import MAX_BYTES
from ..core.jsonvalues import JSONObject
from ..definitions import lookup
from ..display.feedback import Panel
from ..display.form_json import parse_json
from ..limits import MAX_UPLOAD_BYTES
from ..models import Approval, DelegationBackend
from ..runtime.history.attachments import MAX_FILES
from .guards import FILE_LIMITS


class JSONText(forms.CharField):
    def to_python(self, value: Any) -> Any:
        return parse_json(value, f"The {str(self.label).lower()} are not valid JSON")


class _FilesInput(forms.FileInput):
    allow_multiple_selected = True


class _Files(forms.Field):
    # uploads.js checks the limits when files are chosen, so that nobody waits for an upload that will be refused.
    widget = _FilesInput(
        {
            "accept": "image/*,audio/*,text/*,.heic,.heif,.pdf,.csv,.tsv,.md,.json,.jsonl,.log,.xlsx,.parquet",
            "data-max-files": MAX_FILES,
            "data-max-bytes": MAX_BYTES,
            "data-max-total": MAX_UPLOAD_BYTES,
            "data-limits": FILE_LIMITS,
        }
    )

    def validate(self, value: Any) -> None:
        if len(files := value or []) > MAX_FILES:
            raise forms.ValidationError(f"There are too many files. {FILE_LIMITS}")
        for file in files:
            if file.size > MAX_BYTES:
                raise forms.ValidationError(f'The file "{file.name}" is too large. {FILE_LIMITS}')


class MessageForm(forms.Form):
    task = forms.CharField(widget=forms.Textarea({"rows": 2}), required=False)
    inputs = JSONText(label="Inputs", widget=forms.Textarea({"rows": 2}), required=False)
    attached = _Files(required=False)

    def clean(self) -> Any:
        self.cleaned_data["files"] = self.cleaned_data.pop("attached", None)
        return self.cleaned_data


def _backend_field(unset: str) -> forms.ChoiceField:
    saved = DelegationBackend.objects.values_list("name", "name")
    return forms.ChoiceField(choices=[("", unset), *saved], required=False)


def _outline(schema: JSONObject) -> str:
    """The inputs that an agent needs, as JSON to fill in."""
    blanks = {"string": "", "array": [], "object": {}, "boolean": False}
    properties = {name: s if isinstance(s, dict) else {} for name, s in schema.get("properties", {}).items()}
    shown = [name for name in properties if name in schema.get("required", properties)]
    outline = {name: properties[name].get("default", blanks.get(str(properties[name].get("type")))) for name in shown}
    return json.dumps(outline, ensure_ascii=False)


class StartForm(MessageForm):
    def __init__(self, user: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        lookup.mirror_python()
        rows = list(
            access.runnable_agents(user).filter(is_active=True).only("name", "description", "kind", "input_schema")
        )
        self.agents = {row.name: f"{row.name}: {Truncator(row.description).chars(70)}".rstrip(": ") for row in rows}
        schemas = {row.name: lookup.class_or_row(row).input_schema for row in rows}
        outlines = {name: _outline(schema) for name, schema in schemas.items() if schema}
        widget = forms.Select({"data-outlines": json.dumps(outlines)})
        self.fields["agent"] = forms.ChoiceField(choices=self.agents, widget=widget)
        self.initial["inputs"] = outlines.get(self.initial.get("agent") or next(iter(self.agents), ""))
        if access.can_choose_backend(user):
            self.fields["backend"] = _backend_field("The agent's own")


class DecisionForm(forms.Form):
    decision = forms.CharField()
    arguments = JSONText(label="Arguments", required=False)
    result = forms.CharField(required=False)
    note = forms.CharField(required=False, max_length=10_000)

    def __init__(self, approval: Approval, posted: Any) -> None:
        # The form posts all its fields, whichever button was pressed.
        decision = posted.get("decision")
        used = {"approve": "arguments", "resolve": "result"}.get(decision, "note")
        data = {name: posted.get(name) for name in ("decision", "note", used)}
        if decision in ("deny", "retry"):
            # What was typed in the box for an answer is then the reason.
            data["note"] = "\n".join(filter(None, [posted.get("note"), posted.get("result")]))
        super().__init__(data)
        self.needs_result = decision == "resolve" and "result" not in (approval.call.late_outcome or {})

    def clean_arguments(self) -> Any:
        if self.data.get("arguments") is not None and self.cleaned_data["arguments"] is None:
            raise forms.ValidationError("The arguments are empty. Write {} for none, or reload for the original ones.")
        return self.cleaned_data["arguments"]

    def clean_result(self) -> Any:
        if self.needs_result and not self.cleaned_data["result"]:
            raise forms.ValidationError("The box is empty. Type what the model should be told.")
        return self.cleaned_data["result"]

    def clean(self) -> Any:
        if not self.cleaned_data.get("result"):
            self.cleaned_data.pop("result", None)
        return self.cleaned_data


class ResumeForm(forms.Form):
    note = forms.CharField(required=False, max_length=10_000)
    max_tokens = forms.IntegerField(label="Total tokens", required=False, min_value=1)
    max_cost = forms.DecimalField(label="Total dollars", required=False, min_value=0)
    max_calls = forms.IntegerField(label="Total tool calls", required=False, min_value=1)
    max_duration = forms.FloatField(label="Total seconds", required=False, min_value=0)


class FeedbackForm(forms.Form):
    score = forms.TypedChoiceField(choices=[(1, "Good"), (-1, "Bad")], coerce=int)
    remark = forms.CharField(required=False)
    correction = forms.CharField(required=False)

    def __init__(self, panel: Panel, posted: Any) -> None:
        super().__init__(posted)
        self.panel = panel

    def clean_remark(self) -> str:
        return str(self.cleaned_data["remark"]).replace("\r\n", "\n")

    def clean_correction(self) -> Any:
        return self.panel.read_correction(self.cleaned_data["correction"].replace("\r\n", "\n"))


class BranchForm(forms.Form):
    latest = forms.BooleanField(required=False)
    note = forms.CharField(required=False, max_length=10_000, widget=forms.Textarea({"rows": 2}))

    def __init__(self, user: Any, *args: Any) -> None:
        super().__init__(*args)
        if access.can_choose_backend(user):
            self.fields["backend"] = _backend_field("The same as the original")

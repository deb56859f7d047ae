from typing import Any

from django import forms

from ..core import jsonvalues
from ..models import AgentDefinition


class StartForm(forms.Form):
    agent = forms.ModelChoiceField(
        AgentDefinition.objects.filter(is_active=True), to_field_name="name", empty_label=None
    )
    task = forms.CharField(widget=forms.Textarea({"rows": 2}))


class DecisionForm(forms.Form):
    decision = forms.CharField()
    arguments = forms.CharField(required=False)
    result = forms.CharField(required=False)
    note = forms.CharField(required=False, max_length=10_000)

    def clean_arguments(self) -> Any:
        text = self.cleaned_data["arguments"]
        try:
            return jsonvalues.loads(text) if text and self.data.get("decision") == "approve" else None
        except ValueError as error:
            raise forms.ValidationError(f"The arguments are not valid JSON: {error}.") from None

    def clean(self) -> Any:
        # The form posts all its fields, whichever button was pressed.
        if not self.cleaned_data.get("result") or self.cleaned_data.get("decision") != "resolve":
            self.cleaned_data.pop("result", None)
        return self.cleaned_data

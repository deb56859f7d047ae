from typing import Any

from django import forms
from django.utils.text import Truncator

from .. import access
from ..core import jsonvalues
from ..models import DelegationBackend
from ..runtime import definitions


class JSONText(forms.CharField):
    def to_python(self, value: Any) -> Any:
        try:
            return jsonvalues.loads(value) if value and value.strip() else None
        except ValueError as error:
            raise forms.ValidationError(f"The {str(self.label).lower()} are not valid JSON: {error}.") from None


class _FilesInput(forms.FileInput):
    allow_multiple_selected = True


class _Files(forms.Field):
    widget = _FilesInput({"accept": "image/*,audio/*"})


class MessageForm(forms.Form):
    task = forms.CharField(widget=forms.Textarea({"rows": 2}), required=False)
    inputs = JSONText(label="Inputs", widget=forms.Textarea({"rows": 2}), required=False)
    attached = _Files(required=False)

    def clean(self) -> Any:
        self.cleaned_data["files"] = self.cleaned_data.pop("attached", None)
        return self.cleaned_data


def backend_field() -> forms.ChoiceField:
    saved = DelegationBackend.objects.values_list("name", "name")
    return forms.ChoiceField(choices=[("", "The agent's own"), *saved], required=False)


class StartForm(MessageForm):
    def __init__(self, user: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        definitions.mirror_python()
        agents = access.runnable_agents(user).filter(is_active=True).values_list("name", "description")
        self.agents = [(name, f"{name}: {Truncator(about).chars(70)}" if about else name) for name, about in agents]
        self.fields["agent"] = forms.ChoiceField(choices=self.agents)
        self.fields["backend"] = backend_field()


class DecisionForm(forms.Form):
    decision = forms.CharField()
    arguments = JSONText(label="Arguments", required=False)
    result = forms.CharField(required=False)
    note = forms.CharField(required=False, max_length=10_000)

    def __init__(self, posted: Any) -> None:
        # The form posts all its fields, whichever button was pressed.
        used = {"approve": "arguments", "resolve": "result"}.get(posted.get("decision"), "note")
        super().__init__({name: posted.get(name) for name in ("decision", "note", used)})

    def clean(self) -> Any:
        if not self.cleaned_data.get("result"):
            self.cleaned_data.pop("result", None)
        return self.cleaned_data


class ResumeForm(forms.Form):
    note = forms.CharField(required=False, max_length=10_000)
    max_tokens = forms.IntegerField(required=False, min_value=1)
    max_cost = forms.DecimalField(required=False, min_value=0)
    max_calls = forms.IntegerField(required=False, min_value=1)
    max_duration = forms.FloatField(required=False, min_value=0)

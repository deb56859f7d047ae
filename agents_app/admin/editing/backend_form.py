"""The form of a saved backend. Each key of its cascade has a field of its own."""

import json
from typing import Any

from django import forms

from ...core.backend import Backend, read_cascade
from ...core.cascade import MAX_DRAFTS, Cascade
from ...core.errors import ConfigurationError
from ...definitions import backends, from_rows, model_selection
from ...definitions.backends import checking, names
from ...display.form_json import parse_json
from ...models import DelegationBackend
from ..fields import MODEL
from ..forms import ProviderModelForm
from ..widgets import JSONInput
from .backend_inputs import DraftsField

CASCADE_KEYS = tuple(Cascade.model_fields)


class _FieldNames(forms.CharField):
    """Names between commas, or a JSON list where commas would not do."""

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        text = ", ".join(value)
        is_plain = text.isprintable() and not text.startswith("[") and self.to_python(text) == value
        return text if is_plain else json.dumps(value)

    def to_python(self, value: Any) -> Any:
        if isinstance(value, list):
            return value
        text = super().to_python(value) or ""
        return parse_json(text) if text.startswith("[") else [name.strip() for name in text.split(",") if name.strip()]

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(initial or [], data)


def _share(key: str, label: str, about: str) -> forms.FloatField:
    shown = forms.NumberInput({"placeholder": Cascade.model_fields[key].default})
    return forms.FloatField(min_value=0, max_value=1, required=False, label=label, help_text=about, widget=shown)


class BackendForm(ProviderModelForm):
    first = DraftsField(
        MODEL,
        label="Drafts",
        help_text=f"Up to {MAX_DRAFTS} cheaper backends, each saved or written here. They may read, and never write.",
    )
    agree_on = _FieldNames(
        required=False,
        label="Fields to agree on",
        help_text='Such as "answer, order.id". If empty, the whole output.',
        widget=forms.TextInput({"class": "vTextField"}),
    )
    accept = JSONInput(
        label="Accept",
        help_text='A JSON Schema that each draft must fit, such as {"properties": {"confidence": {"minimum": 0.8}}}',
    )
    audit = _share("audit", "Audit share", "From 0 to 1. This share of accepted calls also goes to the full model.")
    min_agreement = _share(
        "min_agreement", "Minimum agreement", "From 0 to 1. If the audits show less, the cascade stands aside."
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stored_name = self.instance.name
        self._stored = self.instance.cascade if isinstance(self.instance.cascade, dict) else {}
        self.initial.update({key: self._stored[key] for key in CASCADE_KEYS if key in self._stored})

    def check(self, row: DelegationBackend) -> None:
        self.check_providers(row.provider, row.fallbacks)
        row.cascade = self._cascade()
        with self.at("options"):
            if "cascade" in row.options:
                raise ConfigurationError('"cascade" is not an option. Fill in the section Cascade instead.')
            backend = from_rows.read_backend(row)
            for name in ("model", "fallbacks"):
                is_said_twice = getattr(row, name) and row.options.get(name) not in (None, getattr(row, name))
                if is_said_twice and {name, "options"} & set(self.changed_data):
                    raise ConfigurationError(f'"{name}" is set here and in its own field. Keep one of the two.')
        with self.at("name"):
            model_selection.check_saved_backend(row.name, backend)
        self.warnings = list(checking.unknown_fields(row))

    def _cascade(self) -> Any:
        """Return the stored cascade with the keys that were changed. The others stay exactly as they were written."""
        changed = {key: self.cleaned_data[key] for key in CASCADE_KEYS if key in self.changed_data}
        table = {key: value for key, value in {**self._stored, **changed}.items() if value not in (None, [])}
        if not table:
            return None
        with self.at("first"):
            if "first" not in table:
                raise ConfigurationError("Add a draft, or clear the other fields of the cascade.")
            if self._stored_name in table["first"]:
                raise ConfigurationError("A cascade cannot be its own draft. Choose another backend.")
        try:
            cascade = read_cascade(table)
        except ConfigurationError as error:
            raise ConfigurationError(error.message.removeprefix("cascade: ")) from None
        with self.at("first"):
            backends.written_out(table["first"])
        saved = DelegationBackend.objects.values_list("name", flat=True)
        return names.to_store(Backend(cascade=cascade).to_dict(), saved)["cascade"]

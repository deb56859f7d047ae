"""Admin forms. Each validates its row with the same code that reads the row when a run starts."""

import json
from collections.abc import Sequence
from typing import Any

from django import forms
from django.utils.html import format_html
from django.utils.text import Truncator

from ..connectors import orm
from ..connectors.sql import allowed_sqlite_path
from ..connectors.tools import check_tool, connection_warnings
from ..core.backend import Backend
from ..core.declared.entry import METHODS
from ..core.declared.kinds import marked_kinds, written_kinds
from ..core.delegation import Delegation as DelegationTool
from ..core.errors import ConfigurationError
from ..core.jsonvalues import as_text
from ..core.llm.options import EFFORTS
from ..core.tools.builtin import FINAL_ANSWER
from ..definitions import from_rows, instructions, lookup, model_selection, profile_overrides
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition
from . import fields


class Checklist(forms.ModelMultipleChoiceField[Any]):
    widget = forms.CheckboxSelectMultiple({"class": "checklist"})

    def label_from_instance(self, row: Any) -> str:
        about = Truncator(getattr(row, "description", "")).chars(90)
        return format_html("<strong>{}</strong> {}", row.name, about)


class DefinitionForm(forms.ModelForm[Any]):
    warnings: Sequence[str] = ()
    hidden_kinds = {lookup.PYTHON}
    """Kinds that the form does not offer, because such rows come only from code, a server or a file."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "kind" in self.fields:
            hidden = self.hidden_kinds - {self.instance.kind}
            kind: Any = self.fields["kind"]
            kind.choices = [choice for choice in kind.choices if choice[0] not in hidden]

    def check(self, row: Any) -> None:
        raise NotImplementedError

    def _post_clean(self) -> None:
        for name, value in self.cleaned_data.items():
            if isinstance(value, str):  # Browsers post every line end as CRLF.
                stored, typed = getattr(self.instance, name, None), value.replace("\r\n", "\n")
                self.cleaned_data[name] = stored if isinstance(stored, str) and stored.strip() == typed else typed
        for name in self.cleaned_data.keys() & fields.BY_COLUMN.keys() - set(self.changed_data):
            # Keep the stored value. The form would reorder its keys, which would change the agent's digest.
            self.cleaned_data[name] = getattr(self.instance, name)
        super()._post_clean()  # type: ignore[misc]
        if self.errors or getattr(self.instance, "kind", "") == lookup.PYTHON:
            return
        try:
            self.check(self.instance)
        except ConfigurationError as error:
            self.add_error(None, error.message)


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


class AgentForm(ProviderModelForm):
    unset = "Not set (uses the default alias)"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in self.fields.keys() & {"kind", "priority"}:
            self.fields[name].required = False

    def clean_kind(self) -> str:
        return str(self.cleaned_data["kind"] or self.instance.kind)

    def clean_priority(self) -> str:
        return str(self.cleaned_data["priority"] or self.instance.priority)

    def clean(self) -> Any:
        # If groups are chosen but the box is not ticked, restrict the agent anyway.
        if self.cleaned_data.get("groups") and not self.cleaned_data.get("is_restricted"):
            if "is_restricted" in self.changed_data:
                self.add_error("groups", "Clear these too, to let everyone who may start runs run this agent.")
            self.cleaned_data["is_restricted"] = True
        return super().clean()

    def check(self, row: AgentDefinition) -> None:
        settings = from_rows.read_agent(row)
        instructions.check(settings.instructions, settings.name)
        model_selection.check_providers(Backend(settings.provider, {"fallbacks": settings.fallbacks}))
        self.instance.chosen_tools = [tool.name for tool in self.cleaned_data.get("tools", ())]


class BackendForm(ProviderModelForm):
    def check(self, row: DelegationBackend) -> None:
        model_selection.check_saved_backend(row.name, from_rows.read_backend(row))


class DelegationForm(DefinitionForm):
    def check(self, row: Delegation) -> None:
        delegation = DelegationTool(row.agent.name, **from_rows.read_delegation(row))
        model_selection.check_providers(delegation.backend)
        lookup.delegation_spec(delegation)


class DelegationFormSet(forms.BaseInlineFormSet[Any, Any, Any]):
    def clean(self) -> None:
        super().clean()
        taken = {FINAL_ANSWER, *getattr(self.instance, "chosen_tools", ())}
        for form in self.forms:
            if form.errors or not form.cleaned_data.get("agent") or form.cleaned_data.get("DELETE"):
                continue
            if (name := str(form.instance)) in taken:
                raise forms.ValidationError(f'The name "{name}" is taken. Give that delegation another tool name.')
            taken.add(name)


class ToolForm(DefinitionForm):
    hidden_kinds = set(ToolDefinition.Kind.values) - {cls.kind for cls in written_kinds()}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "method" in self.fields:
            self.fields["method"] = forms.ChoiceField(choices=[(m, m) for m in ("", *METHODS)], required=False)
        if "model" in self.fields:
            self._offer_models()

    def clean_parameters(self) -> Any:
        for row in self.cleaned_data["parameters"] or ():
            if row.get("type", "string") == "string" and "schema" not in row and row.get("default") is not None:
                # The input parses 12345 as a number, but this parameter is a string.
                row["default"] = as_text(row["default"])
        return self.cleaned_data["parameters"]

    def _offer_models(self) -> None:
        known = orm.readable_models()
        stored = next((label for label in known if label.lower() == self.instance.model.lower()), "")
        self.initial["model"] = stored
        model = known.get(self.data.get("model", stored))
        finders = {"fields": orm.readable_fields, "filters": orm.possible_filters}
        offered = {label: {name: list(find(each)) for name, find in finders.items()} for label, each in known.items()}
        self.fields["model"] = forms.ChoiceField(
            choices=[(label, label) for label in ("", *sorted(known))],
            required=False,
            widget=forms.Select({"data-offers": json.dumps(offered)}),
        )
        for name, find in finders.items():
            choices = [(each, each) for each in find(model)] if model else []
            self.fields[name] = forms.MultipleChoiceField(
                label=self.fields[name].label, choices=choices, required=False, widget=Checklist.widget
            )

    def check(self, row: ToolDefinition) -> None:
        if row.model and not row.fields:
            raise ConfigurationError("Choose the fields that the tool may read, and its filters.")
        if not marked_kinds(row):
            raise ConfigurationError(f"Fill in the section for a {row.get_kind_display()} tool.")
        spec = from_rows.read_tool(row)
        if spec.declared and spec.declared.kind != row.kind:
            raise ConfigurationError(f"The kind is {row.get_kind_display()}, but another kind's fields are filled in.")
        self.warnings = check_tool(spec)


class ConnectionForm(DefinitionForm):
    hidden_kinds = {Connection.Kind.ATHENA}

    def check(self, row: Connection) -> None:
        # Check only a path that was changed here. One loaded from a file by an operator may lie anywhere.
        if row.kind == Connection.Kind.SQLITE and {"location", "kind"} & set(self.changed_data):
            row.location = str(allowed_sqlite_path(row.location))
        self.warnings = connection_warnings(from_rows.read_connection(row))
        if row.pk:
            for tool in row.tools.all():
                from_rows.read_tool(tool)


class ProfileForm(DefinitionForm):
    def check(self, row: ModelProfile) -> None:
        if unknown := set(profile_overrides.split_efforts(row.efforts)).difference(EFFORTS):
            level = unknown.pop()
            raise ConfigurationError(f'"{level}" is not a level of effort. Choose from: {", ".join(EFFORTS)}.')

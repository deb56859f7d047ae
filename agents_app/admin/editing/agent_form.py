"""The form of an agent, including who may run it."""

from typing import Any

from django import forms
from django.utils.html import format_html

from ... import access
from ...core.audience import is_wider
from ...core.guards.guard import GUARDS, find_guards
from ...core.sandbox.choice import check_kind
from ...definitions import catalog, exposure, from_rows, instructions
from ...definitions.backends import checking, names
from ...models import AgentDefinition, DelegationBackend
from ...models.definitions import AUDIENCES
from ..forms import ProviderModelForm
from .choices import Checkboxes

_WHO_MAY_RUN = {
    "is_restricted": ("Limit it to some groups", 'Otherwise everyone who has the permission "Can start runs" may.'),
    "groups": ("Limit to", 'Members still need "Can start runs". This only keeps others out. Superusers always may.'),
    "granted_groups": (
        "Grant to",
        'Members need no permission. This lets them in, even past the limit above. Without "Can start runs" they can '
        "run only the agents that are granted to them, and cannot choose a backend.",
    ),
}


def _guard_label(name: str) -> str:
    found = next(iter(GUARDS.entries.get(name, {}).values()), None)
    about = f"({', '.join(found.places)}) {found.description}" if found else "is not defined in this process."
    return format_html("<strong>{}</strong> {}", name, about)


class AgentForm(ProviderModelForm):
    unset = "Not set (uses the default alias)"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in self.fields.keys() & {"kind", "sandbox", "priority"}:
            self.fields[name].required = False
        for name in self.fields.keys() & _WHO_MAY_RUN.keys():
            self.fields[name].label, self.fields[name].help_text = _WHO_MAY_RUN[name]
        if "chat" in self.fields:
            chat: Any = self.fields["chat"]
            chat.choices = {"": "Nobody", **AUDIENCES}
        if "guards" in self.fields:
            # A stored guard that this process lacks is offered too, so that saving cannot drop it unnoticed.
            choices = [(name, _guard_label(name)) for name in dict.fromkeys([*self._stored_guards, *GUARDS.names()])]
            self.fields["guards"] = forms.MultipleChoiceField(
                choices=choices,
                required=False,
                widget=Checkboxes,
                label="Guards",
                help_text=self.fields["guards"].help_text,
            )

    @property
    def _stored_guards(self) -> list[str]:
        return list(self.instance.guards or ())

    def clean_guards(self) -> list[str] | None:
        """Guards run in their order, which boxes cannot show. Keep the stored order, and put new ones last."""
        chosen = self.cleaned_data["guards"]
        return list(dict.fromkeys(name for name in (*self._stored_guards, *chosen) if name in chosen)) or None

    def clean_kind(self) -> str:
        return str(self.cleaned_data["kind"] or self.instance.kind)

    def clean_sandbox(self) -> str:
        is_code = self.cleaned_data.get("kind") == AgentDefinition.Kind.CODE
        return str(self.cleaned_data["sandbox"] or (self.instance.sandbox if is_code else "monty"))

    def clean_granted_groups(self) -> Any:
        chosen = self.cleaned_data["granted_groups"]
        if set(chosen) - set(self.initial.get("granted_groups", ())):
            if not self.user.has_perm(access.START):
                raise forms.ValidationError('Adding a group here needs the permission "Can start runs". Untick it.')
            if not access.can_run(self.user, self.instance.name):  # The instance is still as it is stored.
                raise forms.ValidationError(
                    "This agent is limited to groups that you are not in, so you cannot add a group here. Untick it."
                )
        return chosen

    def clean_chat(self) -> str:
        audience = str(self.cleaned_data["chat"])
        if is_wider(audience, self.instance.chat):
            if not self.user.has_perm(access.START):
                raise forms.ValidationError('Opening the chat to more people needs the permission "Can start runs".')
            self.warnings = [f"This agent {exposure.describe(audience)}"]
        return audience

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
        check_kind(settings.sandbox, row.kind)
        with self.at("instructions"):
            instructions.check(settings.instructions, settings.name)
        with self.at("guards"):
            find_guards(settings.guards)
        self.check_providers(settings.provider, settings.fallbacks)
        if "default_backend" in self.changed_data:
            row.default_backend = names.to_store(settings.default_backend, catalog.current().names(DelegationBackend))
        checking.check_default(row)
        self.instance.chosen_tools = [tool.name for tool in self.cleaned_data.get("tools", ())]

"""The form that starts a trial."""

import hashlib
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from django import forms

from ... import access
from ...core.agents import AGENTS
from ...core.errors import AgentsError, ConfigurationError, blaming
from ...core.tomlfiles import decoded, parse_toml
from ...definitions import lookup
from ...models import CaseSet, Delegation, DelegationBackend
from ...models.trials import DEFAULT_MARGIN
from ...trials import setup
from ...trials.setup.entrants import find_subject
from ..forms import Checklist

# The file's text is posted again with the start, and Django limits the size of a form's fields.
_LARGEST_DEFINITION = 500_000
_EDITS = ("instructions", "shown", "definition_file", "definition", "definition_name")


class TrialForm(forms.Form):
    target = forms.ChoiceField(label="Agent or delegation")
    cases = forms.ChoiceField(required=False, label="Try it on")
    runs = forms.IntegerField(
        initial=20, min_value=1, max_value=setup.MAX_RUNS, label="Recent runs", help_text="Unless a case set is chosen."
    )
    backends = Checklist(DelegationBackend.objects.all(), required=False, label="Candidates")
    others = forms.CharField(
        required=False, label="Other candidates", help_text="As provider:model, separated by commas."
    )
    instructions = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 6, "class": "vLargeTextField"}),
        help_text="Change them to try the edit as a candidate. The live agent stays as it is.",
    )
    shown = forms.CharField(required=False, widget=forms.HiddenInput)
    """A digest of the instructions that the box was filled with."""
    definition_file = forms.FileField(
        required=False, label="A definition file", help_text="It is tried as a candidate, and not imported."
    )
    definition = forms.CharField(
        required=False, label="Or its text", widget=forms.Textarea({"rows": 3, "class": "json"})
    )
    definition_name = forms.CharField(required=False, max_length=200, widget=forms.HiddenInput)
    compare = forms.CharField(
        required=False, label="Fields to compare", help_text="Separated by commas. By default, those that are expected."
    )
    judge = forms.CharField(
        required=False,
        help_text="A saved backend or provider:model that compares free-text answers. Without one they are not scored.",
    )
    full = forms.CharField(
        required=False, label="Full model", help_text="The candidate that a cascade must match, if not the usual one."
    )
    margin = forms.FloatField(
        required=False,
        initial=DEFAULT_MARGIN,
        min_value=0,
        max_value=1,
        help_text="How much worse than the full model a recommendation may be. 0.01 is one point.",
    )
    max_cost = forms.DecimalField(required=False, min_value=0, label="Budget ($)")
    max_tokens = forms.IntegerField(
        required=False, min_value=1, label="Budget (tokens)", help_text="With neither, the estimate sets one."
    )

    def __init__(self, user: Any, data: Any, files: Any, initial: dict[str, Any]) -> None:
        super().__init__(data and data.copy(), files, initial=initial)
        self.user = user
        sets = CaseSet.objects.filter(pk__in=access.usable_cases(user).values("case_set"))
        named = [(name, f"The case set {name}") for name in sets.values_list("name", flat=True)]
        self.fields["cases"].choices = [("", "Recent runs"), *named]  # type: ignore[attr-defined]
        self.fields["target"].choices = self._targets()  # type: ignore[attr-defined]
        if user.has_perm(access.EDIT_AGENTS):
            self._fill_instructions(self.data if self.is_bound else self.initial)
        else:
            for name in _EDITS:
                del self.fields[name]

    def plan(self) -> setup.Plan:
        data, user = self.cleaned_data, self.user
        agent, _, delegation = data["target"].partition("/")
        text = data.get("instructions", "").replace("\r\n", "\n")
        return setup.plan(
            access.usable_runs(user),
            agent,
            [*(row.name for row in data["backends"]), *data["others"].replace(",", " ").split()],
            delegation=delegation,
            cases=setup.Cases.saved(data["cases"], access.usable_cases(user)) if data["cases"] else None,
            instructions=text if text and _digest(text) != data["shown"] else None,
            definition=self._definition(),
            compare=[name.strip() for name in data["compare"].split(",") if name.strip()],
            budget={name: data[name] for name in ("max_cost", "max_tokens") if data[name] is not None},
            margin=DEFAULT_MARGIN if data["margin"] is None else data["margin"],
            user=user,
            feedback=access.visible_feedback(user),
            **{name: data[name] for name in ("runs", "judge", "full")},
        )

    def _targets(self) -> list[tuple[str, list[tuple[str, str]]]]:
        lookup.mirror_python()
        agents = list(access.runnable_agents(self.user).values_list("name", flat=True))
        edges = [(row.parent.name, str(row)) for row in Delegation.objects.select_related("parent", "agent")]
        edges += [
            (name, each.name)
            for name in AGENTS.names()
            for cls in AGENTS.entries[name].values()
            for each in cls.delegations
        ]
        delegations = [(f"{parent}/{name}", f"{parent} > {name}") for parent, name in edges if parent in agents]
        return [("Delegations", delegations), ("Agents", [(name, name) for name in agents])]

    def _fill_instructions(self, values: Any) -> None:
        """Put the target's own instructions in the box, unless the user has changed its text."""
        text, target = values.get("instructions", ""), values.get("target") or ""
        if text.strip() and _digest(text) != values.get("shown"):
            return
        live = ""
        if self.fields["target"].valid_value(target):  # type: ignore[attr-defined]
            agent, _, delegation = target.partition("/")
            with suppress(AgentsError):  # The estimate says what is wrong with it.
                live = find_subject(agent, delegation).spec.instructions
        values["instructions"], values["shown"] = live, _digest(live)

    def _definition(self) -> setup.Definition | None:
        upload, text = self.cleaned_data.get("definition_file"), self.cleaned_data.get("definition")
        if not (upload or text):
            return None
        name = PurePath(upload.name if upload else self.cleaned_data["definition_name"]).name or "definition"
        with blaming(name):
            raw = upload.read(_LARGEST_DEFINITION + 1) if upload else str(text).replace("\r\n", "\n").encode()
            if len(raw) > _LARGEST_DEFINITION:
                raise ConfigurationError(f"is larger than {_LARGEST_DEFINITION:,} bytes. Try it with agents_trial.")
            # Keep the upload in the text box, so that starting needs no second upload.
            posted: Any = self.data
            posted["definition"], posted["definition_name"] = decoded(raw), name
            parsed = parse_toml(raw)
        return setup.Definition.from_data(self.user, parsed, name)


def _digest(text: str) -> str:
    return hashlib.sha256(text.replace("\r\n", "\n").strip().encode()).hexdigest()

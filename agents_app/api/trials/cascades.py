"""The part of a trial's report that comes from the search for a cascade."""

from typing import Any

from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers as s

from ...core.jsonvalues import JSONObject
from ...trials.cascades.choosing import Status
from ...trials.cascades.finding import Finding
from .. import inputs
from ..outputs import Shape

MARGIN = OpenApiParameter("margin", float, description="Recommend by this margin, instead of the trial's own.")


class Margin(inputs.Input):
    margin = s.FloatField(default=None, allow_null=True, help_text="Instead of the trial's own margin.")


class TrialOption(Shape):
    first = s.ListField(child=s.CharField(), source="option.first", help_text="The candidates that draft.")
    final = s.CharField(source="option.final")
    agreement = s.FloatField(allow_null=True, help_text="With the full model.")
    accuracy = s.FloatField(allow_null=True)
    cost = s.FloatField(source="option.cost", allow_null=True, help_text="Of all the cases, without audits.")
    audit_cost = s.FloatField(source="option.audit_cost", allow_null=True, help_text="At the default share.")
    relative_cost = s.FloatField(allow_null=True, help_text="With audits, as a share of the full model's cost.")
    accepted = s.FloatField(allow_null=True, help_text="The share of the cases that the drafts answer.")


class HeldOut(Shape):
    cases = s.IntegerField()
    better = s.IntegerField(help_text="Cases on which it scores and the full model does not.")
    worse = s.IntegerField()
    difference = s.FloatField(help_text="Its accuracy or agreement, minus the full model's.")
    interval = s.ListField(child=s.FloatField(), help_text="Tango's, at 95%.")


class Recommended(TrialOption):
    held_out = HeldOut()
    proven = s.BooleanField(help_text="Whether the held-out cases alone show that it is within the margin.")
    backend = s.DictField(help_text="An entry for delegation_backends in a definition file.")


class TrialSearch(Shape):
    status = s.ChoiceField(list(Status), source="choice.status")
    margin = s.FloatField()
    measure = s.CharField(allow_null=True, help_text="accuracy, or agreement with the full model.")
    full = s.CharField(source="full.option.name", allow_null=True)
    cases = s.IntegerField(help_text="Those that every candidate finished.")
    cases_needed = s.IntegerField(
        source="choice.cases_needed", allow_null=True, help_text="About how many would settle it."
    )


def values_of(found: Finding) -> JSONObject:
    recommended: Any = found.recommended and {
        **vars(found.recommended),
        "held_out": found.choice.paired,
        "proven": found.choice.is_proven,
        "backend": found.entry,
    }
    return {"cascades": found.cascades, "recommended": recommended, "verdict": found.verdict, "search": found}

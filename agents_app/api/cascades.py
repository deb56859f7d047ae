"""The routes for the cascades of a backend or an agent: their figures, and putting one back in use."""

from typing import Any

from rest_framework import serializers as s
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from .. import access
from ..definitions import lookup
from ..display import cascades, savings
from ..models import AgentDefinition, DelegationBackend
from ..permissions import permission
from .base import View
from .describing import route
from .inputs import Input, Text
from .outputs import OrNull, Shape


def _count(name: str, about: str = "") -> s.IntegerField:
    return s.IntegerField(source=f"record.{name}", help_text=about)


def _number(name: str, about: str) -> s.FloatField:
    return s.FloatField(source=f"record.{name}", allow_null=True, help_text=about)


class Pause(Shape):
    agent = s.CharField()
    reason = s.CharField()
    since = s.DateTimeField(source="created_at", format="iso-8601")


class CascadeFigures(Shape):
    """One cascade's calls for one agent. Amounts are US dollars, or null if a cost is unknown."""

    agent = s.CharField(source="use.agent")
    backend = OrNull(source="use.backend", help_text="Null for an inline cascade.")
    calls = _count("calls")
    accepted = _count("accepted")
    escalated = _count("escalated")
    bypassed = _count("bypassed")
    audited = _count("audited", "The audits that gave a verdict.")
    agreed = _count("agreed")
    agreement = _number("agreement", "Null without audits.")
    interval = s.ListField(
        child=s.FloatField(), source="record.interval", allow_null=True, help_text="Wilson's 95% interval."
    )
    draft_cost = _number("draft_cost", "Of all drafts, accepted or not.")
    audit_cost = _number("audit_cost", "Of all audits.")
    avoided_cost = _number("avoided_cost", "Estimated: the full model's cost for the accepted calls.")
    calibration = _number("calibration", "The factor by which audits have scaled that estimate, if any.")
    full_cost = _number("full_cost", "Estimated: the full model's cost for all calls.")
    saving = _number("saving", "avoided_cost, less drafts and audits. It can be negative.")
    saving_share = _number("saving_share", "Of full_cost.")
    stands_aside = Pause(source="pause", allow_null=True)


class CascadeReport(Shape):
    results = CascadeFigures(many=True)


class CascadeQuery(s.Serializer[Any]):
    days = s.IntegerField(min_value=1, max_value=3660, default=savings.DAYS, help_text="How far back to count.")


class PutBack(Input):
    agent = Text(required=False, help_text="Only for this agent. By default, for all.")


class EndedPauses(Shape):
    ended = Pause(many=True, help_text="Empty if nothing stood aside.")


class _Cascades(View):
    model: Any

    @route(
        "Read what its cascades have accepted and saved, in the runs that you may see",
        {200: CascadeReport},
        CascadeQuery,
    )
    def read(self, request: Request, name: str) -> Response:
        lines = cascades.lines(request.user, self._row(name, "view"), self.query(CascadeQuery)["days"])
        return Response(CascadeReport({"results": lines}).data)

    @route(
        "Put its cascades that stand aside back in use", {200: EndedPauses}, body=PutBack, example={"agent": "sorter"}
    )
    def put_back(self, request: Request, name: str) -> Response:
        ended = cascades.put_back(request.user, self._row(name, "change"), **self.body(PutBack))
        return Response(EndedPauses({"ended": ended}).data)

    def _row(self, name: str, action: str) -> Any:
        access.require(self.request.user, permission(action, self.model))
        lookup.mirror_python()
        return get_object_or_404(self.model, name=name)


class OfAgent(_Cascades):
    model = AgentDefinition


class OfBackend(_Cascades):
    model = DelegationBackend

"""The route usage/."""

from datetime import date, datetime, time, timedelta
from itertools import groupby
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s
from rest_framework.request import Request
from rest_framework.response import Response

from ..core.jsonvalues import JSONObject
from ..display import usage
from .base import View
from .describing import route


@extend_schema_field({"type": "string", "anyOf": [{"format": "date"}, {"format": "date-time"}]})
class Day(s.Field[Any, Any, Any, Any]):
    """A day in the site's time zone. A moment stands for the day that it falls in."""

    def __init__(self, *, is_end: bool = False, help_text: str) -> None:
        super().__init__(required=False, help_text=help_text)
        self.is_end = is_end

    def to_internal_value(self, data: Any) -> date:
        try:
            return date.fromisoformat(data) if len(data) <= len("2026-01-31") else self._day_of(data)
        except (ValueError, OverflowError):
            raise s.ValidationError(
                "Give a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z. In a URL, write + as %2B."
            ) from None

    def _day_of(self, text: str) -> date:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            moment = moment.astimezone(timezone.get_default_timezone())
        # A period that ends at midnight holds nothing of the day that begins then.
        return moment.date() - timedelta(days=int(self.is_end and moment.time() == time()))


class UsageQuery(s.Serializer[Any]):
    by = s.ChoiceField([each.value for each in usage.By], default=usage.By.AGENT.value)
    since = Day(help_text="The first day, in the site's time zone. A time stands for its whole day.")
    until = Day(
        is_end=True, help_text="The last day, included. A time stands for its whole day, but midnight ends one."
    )
    agent = s.CharField(required=False, help_text="Only this agent, and its trials and audits.")
    purpose = s.ChoiceField(
        usage.Purpose.values, required=False, help_text="`run` leaves out audits, trials and try-outs."
    )

    def validate(self, attrs: JSONObject) -> JSONObject:
        if attrs.get("since", date.min) > attrs.get("until", date.max):
            raise s.ValidationError(
                f"The period begins on {attrs['since']}, after its last day, {attrs['until']}. Swap since and until."
            )
        return attrs


class UsageRow(s.Serializer[Any]):
    key = s.CharField(
        allow_null=True,
        help_text="An agent, `(audits)`, `(trials)` or `(try-outs)`; provider:model; "
        "a backend or an account, or null; a date.",
    )
    runs = s.IntegerField(help_text="Started in the period. By model, a run counts for each model that it used.")
    failed = s.IntegerField(help_text="Those of them that ended in failure, and have not been resumed.")
    input_tokens = s.IntegerField(help_text="Of the requests made in the period. Cached ones included.")
    output_tokens = s.IntegerField()
    cost = s.FloatField(allow_null=True, help_text="US dollars, or null if the cost of any request is unknown.")
    known_cost = s.FloatField(required=False, help_text="Only if `cost` is null: the sum of the costs that are known.")


class UsageReport(s.Serializer[Any]):
    results = UsageRow(many=True)


class Usage(View):
    @route("Add up runs, tokens and cost", {200: UsageReport}, UsageQuery)
    def read(self, request: Request) -> Response:
        query = self.query(UsageQuery)
        by = usage.By(query.pop("by"))
        groups = groupby(usage.rows(usage.Question(request.user, **query), by), lambda row: row.key)
        return Response(UsageReport({"results": [_result(key, usage.total(rows)) for key, rows in groups]}).data)


def _result(key: str, figures: usage.Figures) -> JSONObject:
    result = {**vars(figures), "key": key or None, "cost": figures.cost}
    if figures.cost is not None:
        del result["known_cost"]
    return result

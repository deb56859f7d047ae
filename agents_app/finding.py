"""Finds runs by id, words, error, model, time and feedback. The admin, the run pages and the API share it."""

import json
import re
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from .models import Feedback, ModelCall, Run
from .models.runs import VISITOR, VISITOR_TAG
from .runtime.state import account_keys

LONGEST_SEARCH = 500
FEEDBACK = {"good": Q(score=1), "bad": Q(score=-1), "corrected": Q(correction__isnull=False), "any": Q(), "none": Q()}
_MOST_WORDS = 10
_VISITOR = re.compile(rf"visitor[ :]([0-9a-f]{{{VISITOR_TAG},}})")
# An id or at least its first 8 digits, also after the agent's name as lists show it, or inside a link.
_ID = re.compile(r"(?<![\w-])[0-9a-f]{8}(?:-?[0-9a-f]){0,24}(?!-?\w)", re.IGNORECASE)
# A quote opens a phrase only at the start of a word, so that an apostrophe does not.
_WORD = re.compile(r"""(["'])(.+?)\1(?!\S)|(\S+)""")


def search(runs: QuerySet[Run], text: str) -> QuerySet[Run]:
    """Return the runs with this id, thread or visitor, or else those that contain each word or "phrase"."""
    text = text.replace("\0", "").strip()[:LONGEST_SEARCH]
    if not text:
        return runs
    named = Q(thread=text)
    if visitor := _VISITOR.fullmatch(text):
        named |= Q(customer__gt="", customer__startswith=VISITOR + visitor[1])
    for found in _ID.findall(text):
        digits = found.replace("-", "")
        named |= Q(pk__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))))
    if runs.filter(named).exists():
        return runs.filter(named)
    for word in [phrase or plain for _, phrase, plain in _WORD.findall(text)][:_MOST_WORDS]:
        stored = json.dumps(word, ensure_ascii=False)[1:-1]  # The task and the message are kept as JSON text.
        runs = runs.filter(
            Q(agent__icontains=word)
            | Q(model__icontains=word)
            | account_keys.matching(word)
            | _asked(word)
            | Q(error_code__icontains=word)
            | Q(error_message__icontains=stored)
            | Q(task__icontains=stored)
        )
    return runs


def narrow(
    runs: QuerySet[Run],
    *,
    error_code: str = "",
    model: str = "",
    account: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
) -> QuerySet[Run]:
    """Filter runs. A run is within a period if it started or ended in it. `until` itself is outside."""
    if error_code:
        runs = runs.filter(status=Run.Status.FAILED, error_code=error_code)
    if model:
        runs = runs.filter(_asked(model))
    if account:
        runs = runs.filter(account_keys.matching(account))
    if since or until:
        runs = runs.filter(_within("created_at", since, until) | _within("finished_at", since, until))
    return runs


def with_feedback(runs: QuerySet[Run], kind: str, readable: QuerySet[Feedback]) -> QuerySet[Run]:
    """Filter runs by one of `FEEDBACK`, going only by the feedback that the user may read."""
    if kind not in FEEDBACK:
        return runs.none() if kind else runs
    rated = Exists(readable.filter(FEEDBACK[kind], run=OuterRef("pk")))
    return runs.filter(~rated if kind == "none" else rated)


def error_codes(runs: QuerySet[Run]) -> list[str]:
    failed = runs.filter(status=Run.Status.FAILED).order_by("error_code")
    return list(failed.values_list("error_code", flat=True).distinct())


def hour_of(moment: datetime) -> str:
    """Return the value of `Filters.hour` for the hour around this time."""
    return timezone.localtime(moment).replace(minute=0, second=0, microsecond=0).isoformat(timespec="minutes")


def _asked(name: str) -> Q:
    """Match the runs that used a model, a provider or provider:model, even if they went on with another."""
    provider, _, model = name.partition(":")
    named = Q(model__iexact=name) | Q(provider__iexact=name) | Q(provider__iexact=provider, model__iexact=model)
    may_have_switched = Q(fallback__gt=0) | Q(resumed_after__gt=0)
    return named | (may_have_switched & Q(Exists(ModelCall.objects.filter(named, run=OuterRef("pk")))))


def _within(column: str, since: datetime | None, until: datetime | None) -> Q:
    limits = {f"{column}__gte": since, f"{column}__lt": until}
    return Q(**{lookup: moment for lookup, moment in limits.items() if moment})


class _Moment(forms.DateTimeField):
    widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")
    default_error_messages = {"invalid": "Write a time between 1970 and 9000, such as 2026-03-14 15:00."}

    def validate(self, value: Any) -> None:
        # The first and last years that Python allows overflow when they are converted to UTC.
        if value and not 1970 <= value.year <= 9000:
            raise forms.ValidationError(self.error_messages["invalid"])


class Filters(forms.Form):
    """The filters as a page's query string has them. A time without an offset is in the site's time zone."""

    error_code = forms.CharField(label="Error", required=False, max_length=64)
    model = forms.CharField(required=False, max_length=401, help_text="A model, a provider or provider:model.")
    account = forms.CharField(required=False, max_length=200)
    since = _Moment(label="From", required=False)
    until = _Moment(label="To", required=False)
    hour = _Moment(required=False, help_text="The 60 minutes from this time.")

    def clean(self) -> Any:
        values = self.cleaned_data
        if hour := values.pop("hour", None):
            if values.get("since") or values.get("until"):
                raise forms.ValidationError("Give either an hour, or From and To.")
            values.update(since=hour, until=hour + timedelta(hours=1))
        if values.get("since") and values.get("until") and values["since"] >= values["until"]:
            raise forms.ValidationError("To must be later than From.")
        return values

    def apply(self, runs: QuerySet[Run]) -> QuerySet[Run]:
        """Return the runs that match, or none if the form has errors to show."""
        return narrow(runs, **self.cleaned_data) if self.is_valid() else runs.none()

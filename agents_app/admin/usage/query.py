"""What the usage page is asked for: a period, a grouping and an order."""

from datetime import date, timedelta
from typing import Any

from django import forms
from django.utils import timezone

from ...display.usage import By
from ...runtime.state.ledger import day_of
from .table import COLUMNS

GROUPINGS = (By.AGENT, By.MODEL, By.BACKEND, By.ACCOUNT, By.DAY)
_FIRST_DAY, _LAST_DAY = date(1970, 1, 1), date(2099, 12, 31)
_DEFAULT_DAYS, _MOST_DAYS = 30, 3660
_SORTS = ["key", *(column.name for column in COLUMNS)]


def _date_field(label: str) -> forms.DateField:
    limits = {"type": "date", "min": _FIRST_DAY.isoformat(), "max": _LAST_DAY.isoformat()}
    return forms.DateField(
        label=label,
        required=False,
        input_formats=["%Y-%m-%d"],
        widget=forms.DateInput(limits, format="%Y-%m-%d"),
        error_messages={"invalid": f'"{label}" is not a date. Write it as 2026-01-31.'},
    )


def _choice_field(name: str, choices: list[str], advice: str) -> forms.ChoiceField:
    message = {"invalid_choice": f'"{name}" in the address must be one of: {advice}.'}
    return forms.ChoiceField(required=False, choices=[(each, each) for each in choices], error_messages=message)


class UsageForm(forms.Form):
    since = _date_field("From")
    until = _date_field("To")
    days = forms.IntegerField(
        required=False,
        min_value=1,
        max_value=_MOST_DAYS,
        error_messages=dict.fromkeys(
            ("invalid", "min_value", "max_value"),
            f'"days" in the address must be a number from 1 to {_MOST_DAYS}. Or choose two dates.',
        ),
    )
    agent = forms.CharField(required=False)
    by = _choice_field("by", [each.value for each in GROUPINGS], ", ".join(GROUPINGS))
    sort = _choice_field(
        "sort", [*_SORTS, *(f"-{name}" for name in _SORTS)], f"{', '.join(_SORTS)}. A minus in front reverses it"
    )

    def clean(self) -> dict[str, Any]:
        asked = self.cleaned_data
        if self.errors:
            return asked
        for day in filter(None, (asked["since"], asked["until"])):
            if not _FIRST_DAY <= day <= _LAST_DAY:
                raise forms.ValidationError(f"{day} is out of range. Choose dates from {_FIRST_DAY} to {_LAST_DAY}.")
        until = asked["until"] or max(today(), asked["since"] or _FIRST_DAY)
        since = asked["since"] or max(until - timedelta(days=(asked["days"] or _DEFAULT_DAYS) - 1), _FIRST_DAY)
        if since > until:
            raise forms.ValidationError(f"The period begins on {since}, after it ends on {until}. Swap the two dates.")
        by = By(asked["by"] or By.AGENT)
        sort = asked["sort"] or ("-key" if by == By.DAY else "-cost")
        return {**asked, "since": since, "until": until, "by": by, "sort": sort}


def today() -> date:
    return day_of(timezone.now())


def quick_ranges() -> list[tuple[str, date, date]]:
    now, day = today(), timedelta(days=1)
    monday, first = now - now.weekday() * day, now.replace(day=1)
    return [
        ("Today", now, now),
        *((f"{days} days", now - (days - 1) * day, now) for days in (7, 30, 90)),
        ("Last week", monday - 7 * day, monday - day),
        ("This month", first, now),
        ("Last month", (first - day).replace(day=1), first - day),
    ]

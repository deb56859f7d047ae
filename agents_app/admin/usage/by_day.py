"""The usage page's charts."""

import math
from datetime import date, timedelta

from ...display import charts, values
from ...display.usage import Figures, Purpose, Row
from ..usage_links import Scope

_MOST_BARS = 93


def days_in_a_bar(scope: Scope) -> int:
    return math.ceil(((scope.until - scope.since).days + 1) / _MOST_BARS)


def draw(days: list[Row], scope: Scope) -> list[charts.Bars]:
    width = days_in_a_bar(scope)
    firsts = [scope.since + timedelta(days=n) for n in range(0, (scope.until - scope.since).days + 1, width)]
    labels = [_label(first, min(first + timedelta(days=width - 1), scope.until), scope) for first in firsts]
    own, others = [Figures() for _ in firsts], [Figures() for _ in firsts]
    for row in days:
        bars = own if row.purpose == Purpose.RUN else others
        bars[(date.fromisoformat(row.key) - scope.since).days // width].add(row.figures)
    both = list(zip(own, others, strict=True))
    runs = {"other": [max(bar.runs - bar.failed, 0) for bar in own], "failed": [bar.failed for bar in own]}
    tokens = {
        "in": [one.input_tokens + other.input_tokens for one, other in both],
        "out": [one.output_tokens + other.output_tokens for one, other in both],
    }
    cost = {"cost": [float(one.known_cost + other.known_cost) for one, other in both]}
    drawn = [
        charts.bars("Runs", labels, runs, "{:,.0f}".format),
        charts.bars("Mean latency", labels, {"latency": [bar.latency or 0 for bar in own]}, values.duration),
        charts.bars("Tokens", labels, tokens, "{:,.0f}".format),
    ]
    is_partial = any(row.figures.unpriced for row in days)
    if any(cost["cost"]) or not is_partial:
        drawn.append(charts.bars("Cost, where known" if is_partial else "Cost", labels, cost, values.dollars))
    return drawn


def _label(first: date, last: date, scope: Scope) -> str:
    year = ", %Y" if scope.since.year != scope.until.year else ""
    return " to ".join(day.strftime(f"%b {day.day}{year}") for day in dict.fromkeys((first, last)))

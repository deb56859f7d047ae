"""The usage table: its columns, its order, and where each figure leads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from ...display import values
from ...display.usage import OWN_LINES, By, Figures, Purpose, Row
from ..usage_links import NO_BACKEND, Counted, Scope

_count = "{:,}".format


def cost_text(figures: Figures) -> str:
    if not figures.unpriced:
        return values.dollars(figures.known_cost)
    return f"{values.dollars(figures.known_cost)} + unknown" if figures.known_cost else "unknown"


@dataclass(frozen=True)
class Column:
    name: str
    title: str
    counted: Counted
    words: Callable[[Any], str]

    def value(self, figures: Figures) -> Any:
        if self.name == "cost":
            return figures.known_cost, figures.unpriced
        return None if self.name == "slowest" and not figures.succeeded else getattr(figures, self.name)

    def text(self, figures: Figures) -> str:
        return cost_text(figures) if self.name == "cost" else self.words(self.value(figures))

    def has_runs(self, figures: Figures) -> bool:
        return bool(getattr(figures, _COUNTS[self.counted]))


_COUNTS = {Counted.STARTED: "runs", Counted.FAILED: "failed", Counted.SUCCEEDED: "succeeded", Counted.SPENT: "requests"}
COLUMNS = (
    Column("cost", "Cost", Counted.SPENT, values.dollars),
    Column("runs", "Runs", Counted.STARTED, _count),
    Column("failed", "Failed", Counted.FAILED, _count),
    Column("failure_rate", "Failure rate", Counted.FAILED, values.percent),
    Column("latency", "Mean latency", Counted.SUCCEEDED, values.duration),
    Column("slowest", "Slowest", Counted.SUCCEEDED, values.duration),
    Column("requests", "Requests", Counted.SPENT, _count),
    Column("input_tokens", "Tokens in", Counted.SPENT, _count),
    Column("output_tokens", "Tokens out", Counted.SPENT, _count),
)
BY_NAME = {column.name: column for column in COLUMNS}


def in_order(rows: list[Row], sort: str) -> list[Row]:
    """Sort by a column's name or by "key", downwards after a minus. Empty cells come last either way."""
    name, reverse = sort.removeprefix("-"), sort.startswith("-")
    if name == "key":
        return sorted(rows, key=lambda row: row.key.casefold(), reverse=reverse)
    value = BY_NAME[name].value
    filled = [row for row in rows if value(row.figures) is not None]
    empty = [row for row in rows if value(row.figures) is None]
    return sorted(filled, key=lambda row: value(row.figures), reverse=reverse) + empty


def label_of(row: Row, by: By) -> str:
    key = row.key or NO_BACKEND
    return key if by == By.AGENT or row.purpose == Purpose.RUN else f"{key} {OWN_LINES[row.purpose]}"


def scope_of(row: Row, by: By, whole: Scope) -> Scope:
    if by == By.DAY:
        return replace(whole, since=date.fromisoformat(row.key), until=date.fromisoformat(row.key))
    if by == By.AGENT and row.purpose != Purpose.RUN:
        return whole  # The line is for every agent's trials or audits.
    name: dict[str, Any] = {by.value: row.key or NO_BACKEND}
    return replace(whole, **name)


@dataclass(frozen=True)
class Links:
    """The addresses of the admin's lists. One is empty if the user cannot open that list."""

    runs: str
    trials: str

    def to_runs(self, scope: Scope, counted: Counted, purpose: Purpose | None = Purpose.RUN) -> str:
        listings = {Purpose.RUN: self.runs, Purpose.AUDIT: self.runs, Purpose.TRIAL: self.trials}
        listing = listings.get(purpose) if purpose else ""
        only = "&shadow=audit" if purpose == Purpose.AUDIT else ""
        return f"{listing}?usage={counted}&{scope.query_string()}{only}" if listing else ""

    def cells(self, figures: Figures, purpose: Purpose | None, scope: Scope) -> dict[str, SafeString]:
        """Return each column's figure as HTML, with a link if it has runs to list. A mixed total has no purpose."""
        urls = {counted: escape(self.to_runs(scope, counted, purpose)) for counted in Counted}
        cells = {}
        for column in COLUMNS:
            text, url = escape(column.text(figures)), urls[column.counted]
            cells[column.name] = mark_safe(f'<a href="{url}">{text}</a>') if url and column.has_runs(figures) else text
        if figures.requests and not figures.runs:
            # Only a run that was started before the period can have requests and not be counted.
            url, text = urls[Counted.SPENT], escape("no run" if purpose == Purpose.TRY_OUT else "begun earlier")
            cells["runs"] = mark_safe(f'<a href="{url}">{text}</a>') if url else text
        return cells


def as_row(cells: dict[str, SafeString]) -> SafeString:
    """Join the cells here, because a template's loop is slow over the thousands in a year of days."""
    return mark_safe("".join(f"<td>{cell}</td>" for cell in cells.values()))

"""The usage page's tables as CSV for a spreadsheet."""

import csv
from collections.abc import Iterable

from django.http import HttpResponse

from ...display.usage import By, Row
from ..usage_links import NO_BACKEND, Scope

_FIGURES = ("runs", "failed", "failure_rate", "mean_seconds", "slowest_seconds", "requests")
_SPEND = ("input_tokens", "output_tokens", "cost_usd", "unpriced_requests")


def figures(rows: list[Row], by: By, scope: Scope) -> HttpResponse:
    return _download(f"usage-by-{by}", scope, [(by, "purpose", *_FIGURES, *_SPEND), *(_line(row, by) for row in rows)])


def failures(counts: list[tuple[str, int]], scope: Scope) -> HttpResponse:
    return _download("failures", scope, [("error_code", "failed"), *((_text(code), count) for code, count in counts)])


def _line(row: Row, by: By) -> list[object]:
    each = row.figures
    measured = (each.failure_rate, each.latency, each.slowest if each.succeeded else None)
    return [
        row.key if by == By.DAY else _text(row.key or NO_BACKEND),
        row.purpose.value,
        each.runs,
        each.failed,
        *("" if value is None else f"{value:.4f}" for value in measured),
        each.requests,
        each.input_tokens,
        each.output_tokens,
        "" if each.unpriced and not each.known_cost else f"{each.known_cost.normalize():f}",
        each.unpriced,
    ]


def _text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet could take for a formula, a number or a date."""
    return text if text[:1].isalpha() or text.startswith("(") else f"'{text}"


def _download(name: str, scope: Scope, lines: Iterable[Iterable[object]]) -> HttpResponse:
    response = HttpResponse(content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = f'attachment; filename="{name}-{scope.since}-to-{scope.until}.csv"'
    response.write("\ufeff")  # Without the byte order mark, Excel does not read the file as UTF-8.
    # Quote everything, or a spreadsheet that splits at semicolons would start a new cell inside a name.
    csv.writer(response, quoting=csv.QUOTE_ALL).writerows(lines)
    return response

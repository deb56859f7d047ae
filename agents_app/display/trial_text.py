"""A trial's report as text, for a terminal or a CI log."""

from ..core.cascade import ABSENT
from ..core.errors import shorten
from ..core.jsonvalues import dumps
from ..trials.cases.matching import field_at
from ..trials.report import Change, Difference, Report, Row
from .values import dollars, duration, percent

_CASES_LISTED = 20


def table(found: Report) -> str:
    rows = [_cells(row, found) for row in found.rows]
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    lines = [
        "  ".join(row.get(name, name).ljust(width) for name, width in widths.items()).rstrip() for row in ({}, *rows)
    ]
    lines += [f"{row.backend} is the baseline." for row in found.candidates if row.is_baseline and len(rows) > 1]
    lines += [f"The budget ran out during a case of {row.backend}." for row in found.rows if row.cut_short]
    for row in found.candidates:
        own = [each for each in found.differences if each.backend == row.backend]
        for change in (Change.WORSE, Change.BETTER):
            lines += _listed(f"{row.backend} got {change} on", [each for each in own if each.change == change])
        if row.is_baseline or found.original is None:
            lines += _listed(f"{row.backend} is wrong on", [each for each in own if each.correct is False])
    return "\n".join(
        [*lines, f"Spent: {dollars(found.spent)}. The differences are at {found.trial.get_absolute_url()}"]
    )


def _listed(lead: str, cases: list[Difference]) -> list[str]:
    if not cases:
        return []
    lines = [f"{lead} {len(cases)} case{'' if len(cases) == 1 else 's'}:"]
    for each in cases[:_CASES_LISTED]:
        task = shorten(" ".join(each.task.split()) or dumps(each.inputs), 80)
        lines.append(f"  {task}: expected {shorten(dumps(each.expected), 80)}, {_outcome(each)}")
    return lines + ([f"  and {len(cases) - _CASES_LISTED} more"] if len(cases) > _CASES_LISTED else [])


def _outcome(case: Difference) -> str:
    """Show only the expected fields, or a long one before them would fill the line."""
    if case.run.error_code:
        return f"failed with {case.run.error_code}"
    paths = case.expected if isinstance(case.expected, dict) else ()
    fields = {path: value for path in paths if (value := field_at(case.run.output, path)) is not ABSENT}
    return f"got {shorten(dumps(fields or case.run.output), 80)}"


def _with_interval(share: float | None, interval: tuple[float, float] | None) -> str:
    return f"{percent(share)} ({' to '.join(map(percent, interval))})" if interval else ""


def _cells(row: Row, found: Report) -> dict[str, str]:
    is_compared = found.original is not None and not row.is_baseline
    graded = {
        "accuracy": _with_interval(row.accuracy, row.accuracy_interval),
        "better": f"{row.better}" if is_compared else "",
        "worse": f"{row.worse}" if is_compared else "",
    }
    return {
        "backend": row.backend,
        "cases": f"{row.cases}",
        **(graded if found.has_expected else {}),
        f"agreement ({found.scoring})": _with_interval(row.agreement, row.interval),
        "success": percent(row.success_rate),
        "valid": percent(row.schema_validity),
        "diverged": f"{row.diverged}",
        "skipped": f"{row.skipped}",
        "steps": f"{row.steps or 0:.1f}",
        "median": duration(row.median_latency),
        "slowest": duration(row.slowest_latency),
        "cost a case": dollars(row.cost_per_case),
    }

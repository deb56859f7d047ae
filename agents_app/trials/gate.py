"""The checks that make a trial a gate in CI. Each returns what is wrong, in sentences."""

from .report import Report, Row


def agreement_faults(found: Report, least: float) -> list[str]:
    faults = []
    for row in found.candidates:
        if row.agreement is None or row.scored < found.planned:
            hint = " Free text needs --judge." if found.scoring == "unscored" else ""
            faults.append(f"{row.backend}: only {row.scored} of {found.planned} cases were scored.{hint}")
        elif row.agreement < least:
            faults.append(f"{row.backend}: its agreement of {row.agreement:.3f} is below {least:g}.")
    return faults


def accuracy_faults(found: Report, least: float) -> list[str]:
    faults = []
    for row in found.candidates:
        if row.accuracy is None or row.graded < row.expected:
            faults.append(f"{row.backend}: only {row.graded} of {row.expected} expected answers were scored.")
        elif row.accuracy < least:
            faults.append(f"{row.backend}: its accuracy of {row.accuracy:.3f} ({_right(row)}) is below {least:g}.")
    return faults


def side_effect_faults(found: Report) -> list[str]:
    return [
        f"{row.backend}: {row.diverged} of its cases diverged, and {row.skipped} skipped a write."
        for row in found.candidates
        if row.diverged or row.skipped
    ]


def _right(row: Row) -> str:
    return f"{round((row.accuracy or 0) * row.graded)} of {row.graded}"

"""Reads a trial's rows, and finds the runs that a limit cut short."""

from collections import defaultdict
from collections.abc import Iterable
from uuid import UUID

from django.db.models import QuerySet

from ...models import Allowance, Run, Trial, TrialCase
from ...runtime.state import budgets
from ...runtime.state.account_limits import standing

_OUTCOME = ("status", "output", "error_code", "error_message", "total_cost")


def rows_of(rows: QuerySet[TrialCase]) -> QuerySet[TrialCase]:
    """Add the rows' runs and cases, with only the columns that scoring reads. A trial can have tens of thousands."""
    runs = ("source", "run", "judge_run", "grader_run")
    columns = [f"{run}__{name}" for run in runs for name in _OUTCOME]
    columns += [f"source__{name}" for name in ("root", "provider", "model", "backend", "task", "inputs", "cascade")]
    columns += ["run__cascade", "case__task", "case__inputs", "case__expected", "trial", "candidate", "request"]
    return rows.select_related(*runs, "case").only(*columns)


def by_case(rows: Iterable[TrialCase]) -> dict[str, list[TrialCase]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.key].append(row)
    return groups


def baseline_of(trial: Trial, rows: list[TrialCase]) -> Run | None:
    """Return the run that the rows of one case are compared with."""
    place = trial.baseline and trial.baseline["place"]
    return rows[0].source or next((row.run for row in rows if row.candidate == place), None)


def cut_short(trial: Trial) -> set[UUID]:
    """Return the runs that the trial's budget or an account's limit stopped. They do not count against a candidate."""
    failed = Run.objects.filter(trial=trial, parent=None, status=Run.Status.FAILED).order_by()
    spent = {share.run_id for share in shares_of(failed.filter(error_code=budgets.EXCEEDED)) if is_spent(share)}
    return spent | set(failed.filter(error_code=standing.CODE).values_list("pk", flat=True))


def shares_of(runs: Iterable[Run]) -> QuerySet[Allowance]:
    """Return these runs' shares of their trial's budget."""
    return Allowance.objects.filter(run__in=runs, scope=Allowance.RUN, key="request")


def is_spent(share: Allowance) -> bool:
    return bool(budgets.limits(share).reached(share.tokens, share.cost))

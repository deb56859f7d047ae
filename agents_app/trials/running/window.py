"""Moves a trial on. It reads only the window of cases that are in flight or next, however many there are in all.

Each run gets a share of the budget that is left, and the shares in flight never add up to more than that.
"""

from dataclasses import dataclass
from decimal import ROUND_UP, Decimal
from typing import Any
from uuid import UUID

from ...core.budget import Budget
from ...core.errors import AgentsError
from ...models import Allowance, Case, Run, Trial, TrialCase
from ...runtime.control import start
from ...runtime.infra import wakeups
from ...runtime.state import budgets
from ...runtime.state.account_limits import standing
from ..scoring import Scorer
from .launching import Job, launch
from .rows import baseline_of, by_case, is_spent, rows_of, shares_of

RUNS_IN_FLIGHT, RUNS_IN_FLIGHT_INLINE = 64, 16
# Fewer cases run at once as the budget runs low, so that each share is at least this many times a case's mean spend.
_ROOM = 20
_SMALLEST_COST = Decimal("1e-10")


@dataclass(frozen=True)
class Progress:
    status: str
    unfinished: list[UUID]


def move_on(trial: Trial) -> Progress:
    """Settle the cases that have ended, and start what comes next. Call it with the trial locked."""
    window = _Window(trial)
    while window.settle():
        window = _Window(trial)
    unfinished = [run.pk for run in window.runs if not run.is_finished]
    stopped = [run for run in window.runs if window.is_cut_short(run)]
    if not stopped:
        unfinished += window.launch(is_idle=not unfinished)
    if unfinished:
        return Progress(Trial.Status.RUNNING, unfinished)
    for run in stopped:
        if run.error_code == standing.CODE:
            raise AgentsError(run.error_message, code=standing.CODE)
    return Progress(Trial.Status.EXHAUSTED if window.groups else Trial.Status.FINISHED, [])


class _Window:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.scorer, self.budget = trial, Scorer(trial), Budget.parse(trial.budget)
        self.entrants = len(trial.entrants)
        # Cases start in order, so those in flight are the first that are not settled. One more shows where they end.
        most = max(RUNS_IN_FLIGHT // self.entrants, 1)
        first = trial.cases.filter(is_settled=False).values_list("pk", flat=True)[: (most + 1) * self.entrants]
        self.groups = list(by_case(rows_of(TrialCase.objects.filter(pk__in=list(first)))).values())[:most]
        self.runs = [run for rows in self.groups for run in _runs_of(rows)]
        self.shares: dict[Any, Allowance] = {share.run_id: share for share in shares_of(self.runs)}

    def is_cut_short(self, run: Run) -> bool:
        if run.error_code == budgets.EXCEEDED:
            return is_spent(self.shares[run.pk])
        return run.error_code == standing.CODE

    def settle(self) -> bool:
        """Add the spend of each case that has ended to the trial's total. Return whether there was any."""
        trial, ended = self.trial, [rows for rows in self.groups if self._has_ended(rows)]
        if not ended:
            return False
        shares = [self.shares[run.pk] for rows in ended for run in _runs_of(rows)]
        trial.settled_cases += len(ended)
        trial.settled_tokens += sum(share.tokens for share in shares)
        trial.settled_cost += sum(share.cost for share in shares)
        trial.save(update_fields=["settled_cases", "settled_tokens", "settled_cost"])
        TrialCase.objects.filter(pk__in=[row.pk for rows in ended for row in rows]).update(is_settled=True)
        return True

    def launch(self, *, is_idle: bool) -> list[UUID]:
        """Start the judges of cases that have been answered, and as many new cases as there is room for."""
        width = self._width()
        # A case that has begun goes on, even if the window has become narrower since.
        jobs = [job for at, rows in enumerate(self.groups) if at < width or _runs_of(rows) for job in self._jobs(rows)]
        share = self._share(len(jobs), 1 if is_idle and width == 1 else width * self.entrants) if jobs else None
        if share is None:
            return []
        start.check_active(self.trial.subject)
        rows = [job.row for job in jobs]
        sources = Run.objects.defer("pins", "instructions").in_bulk({row.source_id for row in rows} - {None})
        cases = Case.objects.in_bulk({row.case_id for row in rows} - {None})
        return [
            launch(self.trial, job, sources.get(job.row.source_id) or cases[job.row.case_id], share).pk for job in jobs
        ]

    def _has_ended(self, rows: list[TrialCase]) -> bool:
        return all(run.is_finished and not self.is_cut_short(run) for run in _runs_of(rows)) and not self._jobs(rows)

    def _jobs(self, rows: list[TrialCase]) -> list[Job]:
        if not all(run.is_finished for run in _runs_of(rows)):
            return []
        if unstarted := [Job(row) for row in rows if row.run is None]:
            return unstarted
        jobs, baseline = [], baseline_of(self.trial, rows)
        for row in rows:
            if baseline and row.judge_run is None and self.scorer.needs_judge(row.run, baseline):
                jobs.append(Job(row, "judge_run", baseline.output))
            if row.grader_run is None and self.scorer.needs_grader(row.run, row.expected):
                jobs.append(Job(row, "grader_run", row.expected))
        return jobs

    def _width(self) -> int:
        """How many cases may be in flight. Recorded runs go one at a time, and so do cases until one has spent."""
        trial = self.trial
        if not (trial.cases_from and trial.settled_tokens):
            return 1
        width = (RUNS_IN_FLIGHT_INLINE if wakeups.inline.get() else RUNS_IN_FLIGHT) // self.entrants
        limits = ((self.budget.max_tokens, trial.settled_tokens), (self.budget.max_cost, trial.settled_cost))
        for limit, spent in limits:
            if limit is not None and spent:
                width = min(width, int((limit - spent) * trial.settled_cases / spent / _ROOM))
        return max(width, 1)

    def _share(self, runs: int, slots: int) -> Budget | None:
        """Return the share of each of `runs` new runs, or None if they must wait for budget or there is none."""
        tokens = self._part("max_tokens", "tokens", self.trial.settled_tokens, runs, slots)
        cost = self._part("max_cost", "cost", self.trial.settled_cost, runs, slots)
        if 0 in (tokens, cost):
            return None
        return Budget(
            max_tokens=tokens and int(tokens.to_integral_value(ROUND_UP)),
            max_cost=cost and cost.quantize(_SMALLEST_COST, ROUND_UP),
        )

    def _part(self, name: str, counter: str, settled: Any, runs: int, slots: int) -> Any:
        if (limit := getattr(self.budget, name)) is None:
            return None
        left, held = Decimal(limit - settled), Decimal(0)
        for run in self.runs:
            share = self.shares[run.pk]
            left -= (spent := getattr(share, counter))
            if not run.is_finished:
                held += max(getattr(budgets.limits(share), name) - spent, 0)
        fair, free = left / max(slots, runs), (left - held) / runs
        # Rather than start runs on the crumbs that those in flight leave, wait for those.
        return min(fair, free) if left > 0 and free >= fair / 2 else 0


def _runs_of(rows: list[TrialCase]) -> list[Run]:
    return [run for row in rows for run in (row.run, row.judge_run, row.grader_run) if run]

"""Executes a trial in waves, until its cases or its budget run out.

A wave repeats one recorded run on every candidate, or judges the results.
"""

import logging
from collections.abc import Callable
from decimal import ROUND_UP, Decimal
from functools import partial
from typing import Any
from uuid import UUID

from django.db import IntegrityError, InterfaceError, OperationalError
from django.db.models import QuerySet, Sum
from django.db.models.functions import Now

from ..core.backend import Backend
from ..core.budget import Budget
from ..core.errors import AgentsError, Conflict
from ..core.jsonvalues import JSONObject
from ..definitions import pinning
from ..definitions.compile import pinned_spec
from ..models import Allowance, Run, Trial, TrialCase
from ..runtime.control import cancel_resume, start
from ..runtime.control.scope import Scope
from ..runtime.infra import background
from ..runtime.infra.db import release_connections, short_transaction
from ..runtime.state import budgets
from ..runtime.state.account_limits import standing
from ..runtime.state.transaction import Tree
from . import scoring
from .setup import Plan, without_fallbacks

logger = logging.getLogger(__name__)

_SMALLEST_COST = Decimal("1e-10")


def start_trial(plan: Plan, user: Any) -> Trial:
    try:
        return _start(plan, user)
    except IntegrityError:
        if Run.objects.filter(pk__in=[source.pk for source in plan.sources]).count() == len(plan.sources):
            raise
        raise Conflict("One of the runs to try has just been deleted. Start the trial again.") from None


def _start(plan: Plan, user: Any) -> Trial:
    for account in sorted({source.account for source in plan.sources}):
        standing.check_not_spent(account)
    with short_transaction():
        pinning.store_versions({spec.digest: spec for each in plan.entrants for spec in each.specs}.values())
        trial = Trial.objects.create(
            owner=user,
            agent=plan.agent,
            delegation=plan.delegation,
            subject=plan.subject,
            candidates=[each.stored for each in plan.candidates],
            judge=plan.judge and plan.judge.stored,
            budget=plan.budget.to_dict(),
            edge_budget=plan.edge_budget and plan.edge_budget.to_dict(),
        )
        places = range(len(plan.candidates))
        TrialCase.objects.bulk_create(
            TrialCase(trial=trial, source=source, candidate=place) for source in plan.sources for place in places
        )
        advance(trial.pk)
    trial.refresh_from_db()
    return trial


def advance(trial_id: UUID) -> None:
    running = Trial.objects.filter(pk=trial_id, status=Trial.Status.RUNNING)
    with short_transaction():
        # The update locks the trial. Each run sets `due_at` again when it ends, so no wake-up is lost.
        if not running.update(due_at=None) or unfinished(trial_id).exists():
            return
        try:
            with short_transaction():
                running.update(status=_next_wave(running.get()))
        except AgentsError as error:
            running.update(status=Trial.Status.FAILED, problem=error.message)
        except (InterfaceError, OperationalError):
            raise
        except Exception as error:  # Fail the trial, or every sweep would hit the same error.
            logger.exception("Trial %s could not go on.", trial_id)
            running.update(status=Trial.Status.FAILED, problem=f"{type(error).__name__}. The traceback is in the log.")


def drive(trial: Trial, execute: Callable[[UUID], None]) -> None:
    """Carry the trial to its end in this process."""
    while trial.status == Trial.Status.RUNNING:
        # Execute the whole wave at once. A run that stayed queued for long would be taken by a worker.
        wave = list(unfinished(trial.pk).values_list("pk", flat=True))
        release_connections()
        for thread in [background.spawn(f"case {run_id}", partial(execute, run_id)) for run_id in wave]:
            thread.join()
        advance(trial.pk)
        trial.refresh_from_db()


def cancel(trial: Trial) -> None:
    Trial.objects.filter(pk=trial.pk, status=Trial.Status.RUNNING).update(status=Trial.Status.CANCELLED, due_at=None)
    for run in unfinished(trial.pk):
        cancel_resume.cancel(run)
    trial.refresh_from_db()


def due() -> list[UUID]:
    return list(Trial.objects.filter(due_at__lte=Now()).order_by().values_list("pk", flat=True))


def unfinished(trial_id: UUID) -> QuerySet[Run]:
    return Run.objects.filter(trial=trial_id, parent=None, finished_at=None)


def cut_short(trial: Trial) -> set[UUID]:
    """Return the runs that the trial's budget or an account's limit stopped. They do not count against a candidate."""
    stopped = _case_allowances(trial).filter(run__error_code=budgets.EXCEEDED)
    spent = {share.run_id for share in stopped if budgets.limits(share).reached(share.tokens, share.cost)}
    return spent | set(_stopped_by_account(trial).values_list("pk", flat=True))


def cases_of(trial: Trial) -> QuerySet[TrialCase]:
    runs = ("source", "run", "judge_run")
    return trial.cases.select_related(*runs).defer(
        *(f"{run}__{big}" for run in runs for big in ("pins", "instructions"))
    )


def _stopped_by_account(trial: Trial) -> QuerySet[Run]:
    return Run.objects.filter(trial=trial, parent=None, error_code=standing.CODE)


def _case_allowances(trial: Trial) -> QuerySet[Allowance]:
    return Allowance.objects.filter(run__trial=trial, scope=Allowance.RUN, key="request")


def _next_wave(trial: Trial) -> str:
    """Start what comes next, and return the trial's status."""
    if stopped := _stopped_by_account(trial).first():
        raise AgentsError(stopped.error_message, code=standing.CODE)
    latest = cases_of(trial).exclude(run=None).order_by("-pk")[: len(trial.candidates)]
    to_judge = [case for case in latest if case.judge_run is None and scoring.needs_judge(trial, case)]
    waiting = list(cases_of(trial).filter(run=None)[: len(trial.candidates)])
    wave = to_judge or waiting
    share = _budget_share(trial, len(wave) or 1)
    if cut_short(trial) or (wave and share is None):
        return Trial.Status.EXHAUSTED
    for case in wave:
        if case.run:
            asked = {"task": case.source.task, "inputs": case.source.inputs}
            inputs = {**asked, "first_answer": case.source.output, "second_answer": case.run.output}
            case.judge_run = _launch(trial, trial.judge, scoring.judge_spec().name, case.source, share, inputs)
        else:
            start.check_active(trial.subject)
            case.run = _launch(trial, trial.candidates[case.candidate], trial.subject, case.source, share)
        case.save(update_fields=["run", "judge_run"])
    return Trial.Status.RUNNING if wave else Trial.Status.FINISHED


def _budget_share(trial: Trial, runs: int) -> Budget | None:
    """Split the trial's remaining budget equally between `runs` runs. Return None if it is spent."""
    budget, spent = (
        Budget.parse(trial.budget),
        _case_allowances(trial).aggregate(tokens=Sum("tokens"), cost=Sum("cost")),
    )
    tokens, cost = spent["tokens"] or 0, spent["cost"] or Decimal(0)
    if budget.reached(tokens, cost):
        return None
    return Budget(
        max_tokens=budget.max_tokens and -((tokens - budget.max_tokens) // runs),
        max_cost=budget.max_cost and ((budget.max_cost - cost) / runs).quantize(_SMALLEST_COST, ROUND_UP),
    )


def _launch(
    trial: Trial, entrant: JSONObject, agent: str, source: Run, share: Budget | None, inputs: JSONObject | None = None
) -> Run:
    """Start a run that repeats the source's task. With `inputs`, start the judge on those instead."""
    pins = entrant["pins"]
    spec = pinned_spec(pins["agents"][agent])
    task, given = ("", inputs) if inputs else (source.task, source.inputs)
    # Give it the source's owner, so that it is hidden from anyone who cannot see the source.
    values = {"backend_name": entrant["saved"], "owner_id": source.owner_id, "trial": trial}
    run = start.build_run(
        spec, without_fallbacks(Backend.build(entrant["backend"])), pins, task, given, Scope.of_copy(source), **values
    )
    if not inputs:
        run.origin, run.origin_step, run.files = source, 1, source.files

    def limit_like_the_delegation(tree: Tree) -> None:
        budget = Budget.parse(trial.edge_budget) if trial.edge_budget and not inputs else None
        for own in budgets.open_allowance(
            tree, tree.root, budget, "delegation", "", f'the delegation "{trial.delegation}"'
        ):
            tree.update(tree.root, allowances=[*tree.root.allowances, own.pk])

    return start.create_root(run, pinning.Pinned({agent: spec}, pins), share, limit_like_the_delegation)

"""Starts the runs of a trial's rows: the entrant's, and then the judge's."""

from dataclasses import dataclass
from typing import Any

from ...core.backend import Backend
from ...core.budget import Budget
from ...core.jsonvalues import JSONObject
from ...core.priority import BULK
from ...definitions import pinning
from ...definitions.compile import pinned_spec
from ...models import Case, Run, Trial, TrialCase
from ...runtime.control import start
from ...runtime.state import budgets
from ...runtime.state.transaction import Tree
from .. import scoring
from ..setup.entrants import without_fallbacks
from ..setup.material import scope_of


@dataclass(frozen=True)
class Job:
    """A run that a row still needs."""

    row: TrialCase
    column: str = "run"
    reference: Any = None
    """For the judge: what the row's answer is compared with."""


def launch(trial: Trial, job: Job, item: Run | Case, share: Budget) -> Run:
    """`item` is the row's recorded run or case, with all of its columns."""
    row, asked = job.row, {"task": item.task, "inputs": item.inputs}
    if row.run:
        inputs = {**asked, "first_answer": job.reference, "second_answer": row.run.output}
        run = _build(trial, trial.judge, scoring.judge_spec().name, item, task="", inputs=inputs)
        edge_budget = None
    else:
        entrant = trial.entrants[row.candidate]
        run = _build(trial, entrant, entrant.get("agent", trial.subject), item, **(row.request or asked))
        edge_budget = entrant.get("edge_budget", trial.edge_budget)
        if isinstance(item, Run):
            run.origin, run.origin_step, run.files = item, 1, item.files

    def limit_like_the_delegation(tree: Tree) -> None:
        budget, label = edge_budget and Budget.parse(edge_budget), f'the delegation "{trial.delegation}"'
        for own in budgets.open_allowance(tree, tree.root, budget or None, "delegation", "", label):
            tree.update(tree.root, allowances=[*tree.root.allowances, own.pk])

    pinned = pinning.Pinned({run.agent: pinned_spec(run.version_id)}, run.pins)
    start.create_root(run, pinned, share, limit_like_the_delegation)
    TrialCase.objects.filter(pk=row.pk).update(**{job.column: run})
    return run


def _build(trial: Trial, entrant: JSONObject, agent: str, item: Run | Case, *, task: str, inputs: JSONObject) -> Run:
    pins, backend = entrant["pins"], without_fallbacks(Backend.build(entrant["backend"]))
    # Give it the case's owner, so that it is hidden from anyone who cannot see the case.
    values = {"backend_name": entrant["saved"], "owner_id": item.owner_id, "trial": trial}
    if trial.cases_from:
        values["priority"] = BULK
    run = start.build_run(pinned_spec(pins["agents"][agent]), backend, pins, task, inputs, scope_of(item), **values)
    run.pins = pins
    return run

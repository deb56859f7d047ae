"""Cancelling a run, and resuming one that failed."""

from typing import Any

from ..core.backend import Backend
from ..core.budget import Budget
from ..core.errors import Conflict
from ..models import Allowance, Run
from . import budgets, journal, pinning, serving, transitions
from .compile import agent_class, pinned_spec
from .tree import Tree, locked


def cancel(run: Run) -> None:
    with locked(run.root_id) as tree:
        transitions.cancel(tree, tree.run(run.pk))


def resume(run: Run, budget: Any) -> None:
    limits = None if budget is None else Budget.parse(budget, "budget")
    if run.parent_id:
        raise Conflict("A sub-agent's failure has already gone to its parent. Resume the run at the top instead.")
    specs = {name: pinned_spec(digest) for name, digest in run.pins["agents"].items()}
    backend = Backend.build(run.backend)
    pinning.check_tree(specs, run.agent, backend, limits, run.pins)
    model = serving.serve(agent_class(specs[run.agent]), backend, run.pins).model
    with locked(run.pk) as tree:
        run = tree.root
        if run.status != Run.Status.FAILED:
            raise Conflict(f"Only a failed run can be resumed, and this one is {run.status}.")
        if limits:
            _replace_budget(tree, run, limits)
        if found := budgets.exhausted(tree, budgets.covering(tree, run)):
            raise Conflict(f"{budgets.failure(*found).message} Resume it with a larger one.", code=budgets.EXCEEDED)
        fresh = {"attempts": 0, "recoveries": 0, "fallback": 0, "pending_decisions": []}
        ended = {"finished_at": None, "output": None, "error_code": "", "error_message": ""}
        served = {"provider": model.provider.name, "model": model.model_id}
        transitions.queue(tree, run, resumed_after=journal.last_number(run), **fresh, **ended, **served)


def _replace_budget(tree: Tree, run: Run, budget: Budget) -> None:
    """The limits that are named replace the run's own. What has been spent still counts."""
    own = budgets.covering(tree, run)
    if not own:
        own = budgets.open_allowance(tree, run, Budget(), Allowance.RUN, "request", "this run")
        tree.update(own[0], tokens=run.total_input_tokens + run.total_output_tokens, cost=run.total_cost or 0)
        tree.update(run, allowances=[own[0].pk])
    for allowance in own:
        before = budgets.limits(allowance).max_duration or 0
        if budget.max_duration:
            tree.update(allowance, seconds_left=budget.max_duration - before + (allowance.seconds_left or 0))
            tree.update(run, has_clocks=True)
        tree.update(allowance, limits={**allowance.limits, **budget.to_dict()})

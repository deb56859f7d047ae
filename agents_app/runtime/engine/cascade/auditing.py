"""Starts the audit of an accepted call. It is a tree of its own, so the caller never waits for it."""

from ....core.backend import Backend
from ....core.budget import Budget
from ....core.priority import BULK
from ....definitions import pinning
from ....models import Run
from ...control import start as starting
from ...control.scope import Scope
from ...state import budgets
from ...state.transaction import Tree
from ..claimed_run import ClaimedRun


def build(claimed: ClaimedRun) -> Run:
    """Return the unsaved audit. This runs user code, so call it without the lock."""
    run, served_by = claimed.run, claimed.backends[0]
    # Without fallbacks, because only the full model's own answer says whether it agrees.
    backend = Backend(served_by.provider, served_by.options, fallbacks=[])
    own = {"backend_name": run.backend_name, "files": run.files, "owner_id": run.owner_id, "priority": BULK}
    own |= {"shadow": Run.Shadow.AUDIT, "origin_id": run.pk, "origin_step": 1}
    # It counts as work under way. Behind a long batch, it could not stop a cascade before the batch was done.
    own["is_new"] = False
    return starting.build_run(claimed.spec, backend, claimed.pins, run.task, run.inputs, Scope.of_copy(run), **own)


def start(tree: Tree, run: Run, claimed: ClaimedRun, audit: Run) -> Run | None:
    """Queue the audit, with what is left of the run's budgets. Return None if they are spent."""
    limited = [(budgets.limits(each), each) for each in budgets.limiting_spend(tree, run)]
    tokens = [budget.max_tokens - spent.tokens for budget, spent in limited if budget.max_tokens is not None]
    costs = [budget.max_cost - spent.cost for budget, spent in limited if budget.max_cost is not None]
    if any(left <= 0 for left in (*tokens, *costs)):
        return None
    left = Budget(max_tokens=min(tokens, default=None), max_cost=min(costs, default=None)) if limited else None
    return starting.create_root(audit, pinning.Pinned({run.agent: claimed.spec}, claimed.pins), left)

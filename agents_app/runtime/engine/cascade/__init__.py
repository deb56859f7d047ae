"""Serves a run whose backend is a cascade: first its drafts, and the run's own model only if they are not accepted.

The state is all in rows. A run without `cascade` is still to be decided, and its drafts are its children.
"""

from ....core.cascade import Outcome
from ....models import Run
from ...state import audits, budgets, run_states
from ...state.transaction import Tree
from ..claimed_run import ClaimedRun, Operation
from .deciding import Decide, conclude
from .drafting import StartDrafts


def is_undecided(run: Run, claimed: ClaimedRun) -> bool:
    return claimed.backends[0].cascade is not None and run.cascade is None


def advance(tree: Tree, run: Run, claimed: ClaimedRun) -> Operation | None:
    """Return the cascade's next operation, or None if the run now waits or has been decided."""
    drafts = tree.runs(parent=run, parent_call=None)
    if any(not draft.is_finished for draft in drafts):
        run_states.suspend(tree, run, Run.Wait.CHILDREN)
    elif drafts:
        return Decide(claimed)
    elif reason := _reason_to_bypass(tree, run, claimed):
        conclude(tree, run, claimed, Outcome.BYPASSED, reason)
    else:
        return StartDrafts(claimed)
    return None


def _reason_to_bypass(tree: Tree, run: Run, claimed: ClaimedRun) -> str:
    if not claimed.policy.uses_cascades:
        return "An audit asks only full models."
    if claimed.step.number > 1 or run.resume_note:
        return "The run continues earlier work, which drafts would not see."
    if pause := audits.pause_of(claimed.backends[0].digest, run.agent):
        return f"The cascade stands aside. {pause.reason}"
    if run.stopping or budgets.exhausted(tree, budgets.covering(tree, run)):
        return "The run may spend nothing more."
    return ""

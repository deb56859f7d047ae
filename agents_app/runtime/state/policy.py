"""Execution policies, which say what a run may really do.

The runtime asks a run's policy instead of branching on the kind of run. To add a kind, subclass `ExecutionPolicy` and
return it from `policy_of`.
"""

from datetime import datetime, timedelta
from typing import Any

from ... import conf
from ...models import LedgerLine, Run, Trial

DIVERGED = "diverged"
"""The error of a call that a run's policy forbids."""


class ExecutionPolicy:
    """The policy of an ordinary run, which may do everything."""

    allows_side_effects = True
    """If false, every tool call goes through `engine.replay`, which lets only harmless ones run."""
    gives_up = False
    """Whether the run ends at a call that it may not make. Otherwise its model is told, and goes on."""
    uses_cascades = True
    is_audited = True
    """Whether a cascade that serves it counts it in its figures, and may audit it."""
    asks_people = True
    """Whether a call may wait for an approval or an answer."""
    notifies = True
    """Whether the run sends signals and webhooks."""
    branch_refusal = ""
    """Why the run cannot be branched. Empty if it can."""
    purpose = LedgerLine.Purpose.RUN
    """What the ledger books the run as."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @property
    def resume_refusal(self) -> str:
        """Why the run cannot be resumed. Empty if it can."""
        if self.run.owner_was_deleted:
            return "The run's user has been deleted, so its tools have nobody to act as. Branch it instead."
        return ""

    def tool_user(self) -> Any:
        """Return the user that the run's tools act as."""
        return self.run.owner

    def spender_id(self) -> Any:
        """Return the id of the user whose usage the run adds to. Users read their usage, so a chat adds to nobody's."""
        return None if self.run.customer else self.run.owner_id

    def first_cause(self, root: Run) -> Run:
        """Return the root run that someone asked for, given this run's own root. A visitor's limit goes by it."""
        return root

    def replays(self, *, is_read: bool) -> bool:
        """Whether a call is answered from those of the tree's origin. A read is harmless, and is no delegation."""
        return False

    def pass_to(self, child: Run) -> None:
        """Put a new, unsaved child run under this policy too."""

    def on_finish(self, now: datetime) -> None:
        """Called in the transaction that ends the run."""


class HarmlessPolicy(ExecutionPolicy):
    """The base for runs that must change nothing and disturb nobody."""

    allows_side_effects = False
    is_audited = False
    asks_people = False
    notifies = False  # A signal's or a webhook's receiver may have side effects.

    def pass_to(self, child: Run) -> None:
        child.trial_id, child.shadow = self.run.trial_id, child.shadow or self.run.shadow


class TrialPolicy(HarmlessPolicy):
    """A trial repeats a recorded run or a saved case on another model."""

    resume_refusal = "A trial's run cannot be resumed. Start another trial instead."
    branch_refusal = "A trial's run cannot be branched, because its calls were not real."
    purpose = LedgerLine.Purpose.TRIAL

    def tool_user(self) -> Any:
        """Return the trial's owner, who must not gain the rights of the people whose runs are repeated."""
        return self.run.trial and self.run.trial.owner

    def spender_id(self) -> Any:
        """Return the trial's owner. The people whose runs are repeated did not ask for it."""
        return Trial.objects.filter(runs=self.run).values_list("owner", flat=True).first()

    def replays(self, *, is_read: bool) -> bool:
        return True

    def on_finish(self, now: datetime) -> None:
        """Mark the trial as due, so that the sweep starts its next cases."""
        if self.run.parent_id is None and self.run.trial_id:
            # `agents_trial` starts the next cases itself. The delay lets workers take over only if it has died.
            delay = timedelta(seconds=conf.config().lease_seconds if self.run.inline_until else 0)
            Trial.objects.filter(pk=self.run.trial_id, status=Trial.Status.RUNNING).update(due_at=now + delay)


class DraftPolicy(HarmlessPolicy):
    """A cascade's draft may only read. Anything else is left to the full model."""

    gives_up = True
    branch_refusal = "A draft cannot be branched. Branch the run that it drafted for."


class TrialDraftPolicy(DraftPolicy, TrialPolicy):
    """A draft inside a trial, whose tools act as the trial's owner."""

    def replays(self, *, is_read: bool) -> bool:
        """A recorded write would escalate in real use, and a recorded delegation may hide one."""
        return is_read


class AuditPolicy(HarmlessPolicy):
    """An audit gives an accepted call to the full model. It is shown the results that the draft read."""

    gives_up = True
    uses_cascades = False
    resume_refusal = "An audit cannot be resumed."
    branch_refusal = "An audit cannot be branched. Branch the run that it checks."
    purpose = LedgerLine.Purpose.AUDIT

    def spender_id(self) -> None:
        """Return nobody, because the run's owner did not ask for the audit."""

    def first_cause(self, root: Run) -> Run:
        return Run.objects.only("agent", "account", "customer").filter(tree=root.origin_id).first() or root

    def replays(self, *, is_read: bool) -> bool:
        return True


def policy_of(run: Run) -> ExecutionPolicy:
    if run.shadow == Run.Shadow.AUDIT:
        return AuditPolicy(run)
    if run.shadow == Run.Shadow.DRAFT:
        return TrialDraftPolicy(run) if run.trial_id else DraftPolicy(run)
    return TrialPolicy(run) if run.trial_id else ExecutionPolicy(run)

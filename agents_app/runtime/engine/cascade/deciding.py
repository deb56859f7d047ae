"""Accepts a cascade's drafts or escalates the call, and records which."""

import random
from decimal import Decimal
from typing import Any

from ....core.cascade import Outcome
from ....core.llm.prices import cost_of, total_cost
from ....core.llm.types import Usage
from ....models import CascadeCall, Run, Step
from ...infra.db import despite_outage
from ...state import journal, ledger, run_states
from ...state.policy import DIVERGED
from ...state.transaction import Tree
from ..claimed_run import ClaimedRun, Operation
from . import auditing


def conclude(tree: Tree, run: Run, claimed: ClaimedRun, outcome: Outcome, reason: str, **figures: Any) -> None:
    tree.update(run, cascade={"outcome": outcome.value, "reason": reason})
    if claimed.policy.is_audited:
        about = {"digest": claimed.backends[0].digest, "agent": run.agent, "created_at": tree.now}
        CascadeCall.objects.create(run=run, outcome=outcome, **about, **{"draft_cost": Decimal(0), **figures})


class Decide(Operation):
    """Compares the drafts once all have ended. Checking `accept` can be slow, so it runs without the lock."""

    def __init__(self, claimed: ClaimedRun) -> None:
        self.claimed = claimed
        self.drafts: list[Run] = []
        self.objection = ""
        self.steps: list[Step] = []
        self.audit: Run | None = None

    def perform(self) -> None:
        claimed, cascade = self.claimed, self.claimed.backends[0].cascade
        assert cascade is not None
        self.drafts = despite_outage(lambda: list(claimed.run.drafts))
        self.objection = self._failure() or cascade.objection([(_model(each), each.output) for each in self.drafts])
        if self.objection:
            return
        # Without the task and the final answer, which the run has of its own.
        self.steps = despite_outage(lambda: journal.read_steps(self.drafts[0]))[1:-1]
        if claimed.policy.is_audited and random.random() < cascade.audit:
            self.audit = auditing.build(claimed)

    def _failure(self) -> str:
        if self.claimed.run.resume_note:
            return "The run was resumed with a note, which the drafts have not seen."
        for draft in self.drafts:
            if draft.error_code == DIVERGED:
                return f"The draft of {_model(draft)} was stopped. {draft.error_message}"
            if draft.status == Run.Status.FAILED:
                return f"The draft of {_model(draft)} failed with {draft.error_code}."
            if draft.status == Run.Status.CANCELLED:
                return f"The draft of {_model(draft)} was cancelled."
        return ""

    def record(self, tree: Tree, run: Run) -> None:
        claimed, chosen = self.claimed, self.drafts[0]
        draft_cost = total_cost([draft.total_cost for draft in self.drafts])
        if self.objection:
            conclude(tree, run, claimed, Outcome.ESCALATED, self.objection, draft_cost=draft_cost)
            return
        audit = self.audit and auditing.start(tree, run, claimed, self.audit)
        figures = {"draft_cost": draft_cost, "full_estimate": self._full_estimate(chosen), "audit": audit}
        conclude(tree, run, claimed, Outcome.ACCEPTED, self._reason_to_accept(), **figures)
        # The run takes over the draft's steps, so that later turns, branches and trials find its work.
        journal.copy_steps(tree, run, self.steps, keep_reasoning=True)
        ledger.change_model(tree, run, chosen.provider, chosen.model)
        run_states.succeed(tree, run, chosen.output, len(self.steps) + 2)

    def _reason_to_accept(self) -> str:
        cascade = self.claimed.backends[0].cascade
        assert cascade is not None
        fits = cascade.accept is not None
        if len(self.drafts) == 1:
            return f"The draft of {_model(self.drafts[0])} " + ('fits "accept".' if fits else "gave an answer.")
        on = ", ".join(f'"{path}"' for path in cascade.agree_on) or "the whole output"
        return f"The {len(self.drafts)} drafts agree on {on}" + (', and fit "accept".' if fits else ".")

    def _full_estimate(self, draft: Run) -> Decimal | None:
        own = cost_of(Usage(input_tokens=draft.input_tokens, output_tokens=draft.output_tokens), self.claimed.profile)
        below = None if draft.total_cost is None or draft.cost is None else draft.total_cost - draft.cost
        return total_cost([own, below])


def _model(draft: Run) -> str:
    return f"{draft.provider}:{draft.model}"

"""The gates that a model request must pass. Each says go, wait or fail, under the tree's lock.

To add one, write a class like these and list it in `GATES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

from ... import conf
from ...core.errors import Failure
from ...core.llm.prices import cost_of
from ...models import Run
from ..state import budgets, pacing, run_states
from ..state.account_limits import alerts, locking, reservations, standing
from ..state.transaction import Tree
from ..state.visitors import Visitors
from . import backoff
from .claimed_run import ClaimedRun
from .model_request import ModelRequest
from .visitor_bill import VisitorBill


@dataclass(frozen=True)
class Go:
    take: Callable[[], None] = lambda: None
    """Reserves what the request will use. It is called only once every gate has said go."""


@dataclass(frozen=True)
class Wait:
    reason: Run.Wait
    until: datetime | None = None
    """Without it, the gate must queue the run itself when things change."""
    values: dict[str, Any] = field(default_factory=dict)
    """Columns of the run to set while it waits."""


@dataclass(frozen=True)
class Fail:
    failure: Failure


class Gate(Protocol):
    def may_apply(self, tree: Tree, run: Run, claimed: ClaimedRun) -> bool:
        """False if the run's next request is sure to pass. If all gates say so, the request saves a transaction."""

    def check(self, tree: Tree, run: Run, request: ModelRequest) -> Go | Wait | Fail: ...


class BudgetGate:
    def may_apply(self, tree: Tree, run: Run, claimed: ClaimedRun) -> bool:
        return bool(budgets.limiting_spend(tree, run))

    def check(self, tree: Tree, run: Run, request: ModelRequest) -> Go | Wait:
        if budgets.has_room(tree, budgets.limiting_spend(tree, run)):
            return Go(partial(budgets.reserve, tree, run, request.estimate))
        return Wait(Run.Wait.BUDGET)


class AccountGate:
    def may_apply(self, tree: Tree, run: Run, claimed: ClaimedRun) -> bool:
        return tree.has_account_limit

    def check(self, tree: Tree, run: Run, request: ModelRequest) -> Go | Wait | Fail:
        in_flight = standing.Amount()
        if not (standings := tree.standings_far_from_limits()):
            locking.lock(run.account)
            in_flight = reservations.held(run.account)
            if not (standings := standing.of_account(run.account)):
                return Go()
            alerts.send_due(standings)
        if failure := self._refusal(standings, request):
            return _fail_with_ancestors(tree, run, failure)
        if not reservations.has_room(standings, in_flight):
            return Wait(Run.Wait.ACCOUNT)

        def take() -> None:
            price = partial(cost_of, profile=request.claimed.profile)
            reservation = reservations.build(
                request.attempt.pk, run, standings, estimate=request.estimate, at_most=request.at_most, price=price
            )
            request.reservation = tree.insert(reservation)

        return Go(take)

    def _refusal(self, standings: list[standing.Standing], request: ModelRequest) -> Failure | None:
        if spent := standing.used_up(standings):
            return spent.failure
        if request.estimate.cost is None and any(each.limit.max_cost is not None for each in standings):
            return Failure(
                standing.CODE,
                f'The cost limit of the account "{request.claimed.run.account}" cannot be enforced, because the price '
                f"of {request.attempt} is unknown. Add a model profile with its prices in the admin, or limit tokens.",
            )
        return None


class VisitorGate:
    def may_apply(self, tree: Tree, run: Run, claimed: ClaimedRun) -> bool:
        return claimed.policy.first_cause(tree.root).is_for_visitor

    def check(self, tree: Tree, run: Run, request: ModelRequest) -> Go | Wait | Fail:
        visitors = Visitors.of(request.claimed.policy.first_cause(tree.root))
        visitors.lock()
        if failure := visitors.refusal(spend := visitors.today()):
            return _fail_with_ancestors(tree, run, failure)
        if not visitors.has_room(spend):
            # Each request that is settled calls the line. The time limit covers those that never are.
            return Wait(Run.Wait.BUDGET, until=tree.after(conf.config().lease_seconds))

        def take() -> None:
            request.visitor_bill = VisitorBill(
                visitors,
                spend,
                run,
                estimate=request.estimate,
                at_most=request.at_most,
                profile=request.claimed.profile,
            )

        return Go(take)


class PacingGate:
    def may_apply(self, tree: Tree, run: Run, claimed: ClaimedRun) -> bool:
        return bool(run.paced_by) or pacing.may_apply(tree, claimed.model.provider.pace_name)

    def check(self, tree: Tree, run: Run, request: ModelRequest) -> Go | Wait:
        now, model = tree.now.timestamp(), request.claimed.model
        paces = pacing.lock_paces(tree, model.provider.pace_name, model.model_id)
        if request.claimed.has_stand_in:
            # Rather than sit out a long slowdown, be refused and fall back.
            paces = [
                each for each in paces if each.limits or each.next_turn < now + backoff.LONGEST_WAIT_BEFORE_FALLBACK
            ]
        for each in paces:
            if not each.has_turn_for(run, now):
                return Wait(Run.Wait.PACING, values={"paced_by": each.row.key})

        def take() -> None:
            at = max([now, *(each.next_turn for each in paces)])
            request.token_seconds = sum(each.take_turn(tree, run, at, request.estimate) for each in paces)
            if run.paced_by:
                tree.update(run, paced_by="")
            request.not_before = tree.read_at + at - now

        return Go(take)


# The order is also that of their locks.
GATES: list[Gate] = [BudgetGate(), AccountGate(), VisitorGate(), PacingGate()]


def needs_lock(tree: Tree, run: Run, claimed: ClaimedRun) -> bool:
    """Whether a gate applies that makes queries even when there is plenty of room."""
    return any(gate.may_apply(tree, run, claimed) for gate in GATES if not isinstance(gate, BudgetGate | AccountGate))


def is_open(tree: Tree, run: Run, claimed: ClaimedRun) -> bool:
    return not any(gate.may_apply(tree, run, claimed) for gate in GATES)


def admit(tree: Tree, run: Run, request: ModelRequest) -> bool:
    """Return True if the request may be sent. Otherwise the run is now waiting, or has failed."""
    passed = []
    for gate in GATES:
        match gate.check(tree, run, request) if gate.may_apply(tree, run, request.claimed) else Go():
            case Wait(reason, until, values):
                run_states.suspend(tree, run, reason, until, **values)
                return False
            case Fail(failure):
                run_states.fail(tree, run, failure)
                return False
            case Go(take):
                passed.append(take)
    for take in passed:
        take()
    return True


def _fail_with_ancestors(tree: Tree, run: Run, failure: Failure) -> Fail:
    # The ancestors must not delegate again. Each fails once its running calls have ended.
    for child, ancestor in pairwise(tree.lineage(run)):
        if child.is_draft:  # The call escalates, and the full model meets the gate for itself.
            break
        tree.update(ancestor, stopping=ancestor.stopping or vars(failure))
    return Fail(failure)

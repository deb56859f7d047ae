"""Enforces budgets. Each budget in a tree has an Allowance row that tracks its spend.

A run lists all the allowances that cover it, including its ancestors', and is charged to each of them.
"""

import math
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.utils import timezone

from ...core.budget import Budget
from ...core.errors import Failure
from ...core.llm.types import Usage
from ...models import Allowance, Run
from . import run_states
from .transaction import Tree

EXCEEDED = "budget_exceeded"
Exhausted = tuple[Allowance, str]


def open_allowance(tree: Tree, run: Run, budget: Budget | None, scope: str, key: str, label: str) -> list[Allowance]:
    """Get or create the allowance for this budget. Return it in a list, which is empty if `budget` is None."""
    if budget is None:
        return []
    for allowance in tree.allowances.values():
        if (allowance.run_id, allowance.scope, allowance.key) == (run.pk, scope, key):
            return [allowance]
    allowance = Allowance.objects.create(
        root=tree.root,
        run=run,
        scope=scope,
        key=key,
        label=label,
        limits=budget.to_dict(),
        seconds_left=budget.max_duration,
    )
    tree.allowances[allowance.pk] = allowance
    if budget.max_duration:
        tree.update(tree.root, has_clocks=True)
    return [allowance]


def limits(allowance: Allowance) -> Budget:
    return _parsed(**allowance.limits)


@lru_cache(maxsize=1024, typed=True)
def _parsed(**stored: Any) -> Budget:
    return Budget.parse(stored)


def covering(tree: Tree, run: Run) -> list[Allowance]:
    """Return all the allowances that the run's spend counts against."""
    return [tree.allowances[allowance_id] for allowance_id in run.allowances]


def whole_run_allowances(tree: Tree, run: Run) -> list[Allowance]:
    """Return the run-wide allowances of this run and its ancestors. Their call limits apply to every tool call."""
    return [allowance for allowance in covering(tree, run) if allowance.scope == Allowance.RUN]


def exhausted(tree: Tree, allowances: Iterable[Allowance], *, for_call: bool = False) -> Exhausted | None:
    """Return the first allowance that has reached a limit, and which one. `for_call` also checks `max_calls`."""
    # Check `on_exceeded="raise"` budgets first, so that a budget that only refuses cannot hide one.
    for allowance in sorted(allowances, key=lambda each: limits(each).on_exceeded != "raise"):
        budget = limits(allowance)
        left = _seconds_left_on(tree, allowance)
        reason = budget.reached(allowance.tokens, allowance.cost)
        if left is not None and left <= 0:
            limit = "timeout" if allowance.scope == "call" else "max_duration"
            reason = f"{limit} of {budget.max_duration:g} seconds has passed"
        if for_call and budget.max_calls is not None and allowance.calls >= budget.max_calls:
            reason = f"max_calls of {budget.max_calls} is used up"
        if reason:
            return allowance, reason
    return None


def blocking_calls(tree: Tree, run: Run) -> Exhausted | None:
    """Return the exhausted allowance that forbids further calls, if there is one."""
    return exhausted(tree, covering(tree, run)) or exhausted(tree, whole_run_allowances(tree, run), for_call=True)


def failure(allowance: Allowance, reason: str) -> Failure:
    return Failure(EXCEEDED, f"The budget of {allowance.label} is exhausted: {reason}.")


def stop(tree: Tree, run: Run, allowance: Allowance, reason: str) -> None:
    """Fail the run, and each ancestor that this allowance covers.

    With `on_exceeded="raise"`, also fail the run that set the budget.
    """
    raises = limits(allowance).on_exceeded == "raise"
    for each in tree.lineage(run):
        if allowance.pk in each.allowances or (raises and each.pk == allowance.run_id):
            run_states.stop(tree, each, failure(allowance, reason))


def count_call(tree: Tree, allowances: Iterable[Allowance]) -> None:
    for allowance in allowances:
        tree.update(allowance, calls=allowance.calls + 1)


def call_timeout(allowances: Iterable[Allowance]) -> Budget | None:
    """The budget with the shortest per-call timeout."""
    timed = [budget for budget in map(limits, allowances) if budget.timeout]
    return min(timed, key=lambda budget: budget.timeout or 0, default=None)


def seconds_left(tree: Tree, run: Run) -> float:
    """Return the time until the run's earliest deadline."""
    return min(
        (left for each in covering(tree, run) if (left := _seconds_left_on(tree, each)) is not None), default=math.inf
    )


def remaining(run: Run) -> list[tuple[str, list[str]]]:
    """What is left of each budget above the run, in words."""
    found = []
    for allowance in Allowance.objects.filter(pk__in=run.allowances).order_by("-pk"):
        budget, deadline = limits(allowance), allowance.deadline
        seconds = (deadline - timezone.now()).total_seconds() if deadline else allowance.seconds_left or 0
        spent: list[tuple[Any, Any, str]] = [
            (budget.max_tokens, allowance.tokens, "{:,} of {:,} tokens"),
            (budget.max_cost, allowance.cost, "${:.4f} of ${:f}"),
            (budget.max_calls, allowance.calls, "{:,} of {:,} calls"),
            (budget.max_duration, (budget.max_duration or 0) - seconds, "{:.0f} of {:g} s"),
        ]
        if left := [words.format(max(limit - used, 0), limit) for limit, used, words in spent if limit is not None]:
            found.append((allowance.label, left))
    return found


def _seconds_left_on(tree: Tree, allowance: Allowance) -> float | None:
    return (allowance.deadline - tree.now).total_seconds() if allowance.deadline else allowance.seconds_left


def limiting_spend(tree: Tree, run: Run) -> list[Allowance]:
    return [allowance for allowance in covering(tree, run) if limits(allowance).limits_spend]


def has_room(tree: Tree, limited: list[Allowance]) -> bool:
    """False if the spend and other requests' reservations already reach a limit."""
    in_flight = [other for other in tree.budget_users() if other.reserved_tokens]
    for allowance in limited:
        holders = [other for other in in_flight if allowance.pk in other.allowances]
        tokens = allowance.tokens + sum(other.reserved_tokens for other in holders)
        if limits(allowance).reached(tokens, allowance.cost + sum(other.reserved_cost for other in holders)):
            return False
    return True


def reserve(tree: Tree, run: Run, estimate: Usage) -> None:
    tree.update(run, reserved_tokens=estimate.tokens, reserved_cost=estimate.cost or Decimal(0))


def charge(tree: Tree, run: Run, usage: Usage) -> None:
    """Add a reply's usage to the run, its ancestors and their allowances."""
    # Skip the allowances of a finished run. It was charged the estimate when it ended.
    if not run.is_finished:
        for allowance in covering(tree, run):
            # If the provider reports no usage, charge the reserved estimate.
            cost = run.reserved_cost if usage.cost is None else usage.cost
            tree.spend(allowance, usage.tokens or run.reserved_tokens, cost)
    for each in tree.lineage(run):
        sums = {}
        for prefix in ("total_", "") if each is run else ("total_",):
            for name in ("input_tokens", "output_tokens", "cost"):
                before, added = getattr(each, prefix + name), getattr(usage, name)
                sums[prefix + name] = None if before is None or added is None else before + added
        tree.update(each, **sums)

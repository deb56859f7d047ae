"""Which actions a page offers. Each asks the same question as the view that would act, so no button is a dead end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import access
from ..core.agents import AGENTS
from ..core.errors import Forbidden
from ..definitions import lookup
from ..models import AgentDefinition, Allowance, Run
from ..runtime.state import account_keys, budgets
from ..runtime.state.policy import policy_of
from ..runtime.state.visitors import Visitors
from . import values

# The label of each limit's field, the step between its values, and how an amount is written.
_LIMITS: dict[str, tuple[str, str, Callable[[Any], str]]] = {
    "max_tokens": ("Total tokens", "1", "{:,}".format),
    "max_cost": ("Total dollars", "any", values.dollars),
    "max_calls": ("Total tool calls", "1", "{:,}".format),
    "max_duration": ("Total seconds", "any", lambda seconds: f"{round(seconds, 3):,.10g} s"),
}


@dataclass(frozen=True)
class Limit:
    """One limit of a budget, as a field of the form that resumes a run."""

    name: str
    label: str
    step: str
    spent: str
    limit: str
    is_reached: bool
    typed: str


@dataclass(frozen=True)
class Resumption:
    may_resume: bool
    needs_larger_budget: bool
    limits: list[Limit] = field(default_factory=list)
    """Empty unless the user may raise them."""
    obstacle: str = ""
    """Why nobody can resume it for now."""


def may_reply(user: Any, run: Run) -> bool:
    if run.customer:
        return False
    is_own = bool(run.thread) and run.owner_id == user.pk and not account_keys.has_left(user, run)
    return is_own and access.can_run(user, run.agent) and _is_on(run.agent) and _exists(run.agent)


def branch_refusal(user: Any, run: Run) -> str:
    """Say why the user cannot branch the run, or return nothing."""
    if not run.is_finished:
        return f"Only a run that has ended can be branched, and this one is {run.status}."
    if not _is_on(run.agent):
        return f'The agent "{run.agent}" is switched off.'
    return policy_of(run).branch_refusal or _refusal(access.require_again, user, run)


def resumption(user: Any, run: Run, posted: Mapping[str, Any]) -> Resumption | None:
    """Return what the user can do about a failed run, or None if nobody can resume it."""
    if run.status != Run.Status.FAILED or run.parent_id or policy_of(run).resume_refusal:
        return None
    if Run.objects.filter(thread=run.thread, turn__gt=run.turn).exists():
        return None
    limits = _limits(run, posted)
    is_spent = any(each.is_reached for each in limits)
    if _refusal(access.require_resume, user, run):
        return Resumption(False, is_spent)
    if run.is_for_visitor and (failure := (visitors := Visitors.of(run)).refusal(visitors.today())):
        return Resumption(False, is_spent, obstacle=failure.message)
    if not user.has_perm(access.STEER_ALL):
        return Resumption(not is_spent, is_spent)
    return Resumption(True, is_spent, limits if is_spent or run.error_code == budgets.EXCEEDED else [])


def _is_on(agent: str) -> bool:
    return lookup.is_active(AgentDefinition, agent)


def _exists(agent: str) -> bool:
    return agent in AGENTS or AgentDefinition.objects.filter(name=agent).exists()


def _refusal(require: Callable[[Any, Run], None], user: Any, run: Run) -> str:
    try:
        require(user, run)
    except Forbidden as error:
        return error.message
    return ""


def _limits(run: Run, posted: Mapping[str, Any]) -> list[Limit]:
    """Return each limit in force, with what is spent of it. Of several budgets, the one with least left counts."""
    allowances = list(Allowance.objects.filter(pk__in=run.allowances))
    found = []
    for name, (label, step, written) in _LIMITS.items():
        pairs = [(_spent(each)[name], most) for each in allowances if (most := _limit(each, name)) is not None]
        if not pairs:
            continue
        spent, most = min(pairs, key=lambda pair: pair[1] - pair[0])
        # A run that has used its last call can still answer, unless the budget is what stopped it.
        is_reached = spent >= most and (name != "max_calls" or run.error_code == budgets.EXCEEDED)
        found.append(Limit(name, label, step, written(spent), written(most), is_reached, posted.get(name, "")))
    return found


def _limit(allowance: Allowance, name: str) -> Any:
    return getattr(budgets.limits(allowance), name)


def _spent(allowance: Allowance) -> dict[str, Any]:
    seconds = (_limit(allowance, "max_duration") or 0) - (allowance.seconds_left or 0)
    return {
        "max_tokens": allowance.tokens,
        "max_cost": allowance.cost,
        "max_calls": allowance.calls,
        "max_duration": seconds,
    }

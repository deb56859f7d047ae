"""Translating the `thinking` option into the shape that a model takes.

The result is False (switch it off), True (adaptive), an effort level, a token budget, or None (say nothing).
"""

from typing import Any

from .options import EFFORTS
from .profiles import Profile

SMALLEST_BUDGET = 1024
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 4096, "high": 12288, "xhigh": 24576, "max": 24576}


def translate(asked: Any, profile: Profile, *, takes_budget: bool, max_tokens: int | None) -> tuple[Any, str]:
    """Return the value to send, and the reason if it differs from what was asked for."""
    if asked is None:
        # This is the model's default anyway. It is stated so that the format can ask to see the thinking.
        hidden = takes_budget and profile.thinking == "adaptive" and profile.hides_thinking
        return (True if hidden and profile.thinks_by_default else None), ""
    if asked is False or asked == "none":
        return _off(profile, takes_budget)
    if profile.thinking == "none":
        return None, f"{profile.model} has no thinking setting."
    if takes_budget and profile.thinking == "budget":
        return _budget(asked, profile, max_tokens)
    if asked is True and takes_budget:
        return True, ""
    wanted = "medium" if asked is True else asked if isinstance(asked, str) else _effort_for(asked)
    if (level := _nearest(wanted, profile)) is None:
        return None, f"{profile.model} takes no level of effort, so it thinks as it does by default."
    same = asked is True or asked == level
    return level, "" if same else f'{profile.model} does not take {asked!r}; sent effort "{level}".'


def is_on(value: Any, profile: Profile) -> bool:
    return profile.thinks_by_default if value is None else value is not False


def _off(profile: Profile, takes_budget: bool) -> tuple[Any, str]:
    cannot = f"{profile.model} cannot switch thinking off"
    if profile.thinking == "none":
        return None, f"{cannot}." if profile.thinks_by_default else ""
    if "none" in profile.efforts:
        nearly = takes_budget and profile.between_tools
        return False, f'{cannot}; sent "between_tools", which leaves only notes on its progress.' if nearly else ""
    if takes_budget and profile.thinking == "budget":  # Such a model thinks only when it is given a budget.
        return None, f"{profile.model} takes no setting for off, so none was sent."
    level = _nearest("none", profile)
    return level, f'{cannot}; sent its lowest effort, "{level}".' if level else f"{cannot}."


def _budget(asked: Any, profile: Profile, max_tokens: int | None) -> tuple[Any, str]:
    wanted = _BUDGETS["medium"] if asked is True else _BUDGETS.get(asked, asked)
    budget = max(wanted, SMALLEST_BUDGET)
    if max_tokens is not None and budget >= max_tokens:
        if max_tokens <= SMALLEST_BUDGET:
            return None, f"Thinking needs max_tokens above {SMALLEST_BUDGET}."
        budget = max(max_tokens // 2, SMALLEST_BUDGET)
    same = asked is True or budget == asked
    return (budget, "" if same else f"{profile.model} does not take {asked!r}; sent a budget of {budget} tokens.")


def _effort_for(budget: int) -> str:
    return next((level for level in ("low", "medium") if budget <= _BUDGETS[level]), "high")


def _nearest(wanted: str, profile: Profile) -> str | None:
    # On a tie the lower level wins, since it costs less.
    levels = [level for level in EFFORTS if level in profile.efforts and level != "none"]
    return min(levels, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(wanted)), default=None)

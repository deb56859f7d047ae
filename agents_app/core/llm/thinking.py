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
        return None, ""
    if asked is False or asked == "none":
        return _off(profile)
    if profile.thinking == "none":
        return None, f"{profile.model} has no thinking setting."
    if takes_budget and profile.thinking == "budget":
        return _budget(asked, profile, max_tokens)
    if asked is True:
        return (True if takes_budget else _nearest("medium", profile)), ""
    wanted = asked if isinstance(asked, str) else _effort_for(asked)
    level = _nearest(wanted, profile)
    return level, "" if level == asked else f'{profile.model} does not take {asked!r}; sent effort "{level}".'


def is_on(value: Any, profile: Profile) -> bool:
    return profile.thinks_by_default if value is None else value is not False


def _off(profile: Profile) -> tuple[Any, str]:
    if "none" in profile.efforts and profile.thinking != "none":
        return False, ""
    if profile.thinking == "none" and not profile.thinks_by_default:
        return None, ""
    return None, f"{profile.model} is not known to let thinking be switched off."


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


def _nearest(wanted: str, profile: Profile) -> str:
    # On a tie the lower level wins, since it costs less.
    levels = [level for level in EFFORTS if level in profile.efforts and level != "none"]
    return min(levels, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(wanted)), default=wanted)

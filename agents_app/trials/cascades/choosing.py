"""Chooses an option on two thirds of the cases, and checks it on the rest.

`benchmarks/recommending.py` measures how often the rule is right. Run it after any change here.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum

from .paired import Z_80, Z_95, Paired
from .search import Option

MIN_CASES = 30
MIN_SAVING = Decimal("0.05")
"""A smaller saving is within the noise of the costs."""
_HELD_OUT = 1 / 3
_MOST_CASES = 100_000


class Status(StrEnum):
    RECOMMENDED = "recommended"
    TOO_FEW_CASES = "too_few_cases"
    NONE_AS_GOOD = "none_as_good"
    NONE_CHEAPER = "none_cheaper"
    NOT_COMPARED = "not_compared"


@dataclass(frozen=True, kw_only=True)
class Choice:
    status: Status
    option: Option | None = None
    """The recommendation. Without one, it is the option that came closest."""
    paired: Paired | None = None
    """Against the full model: on the held-out cases for a recommendation, and otherwise on all."""
    is_proven: bool = False
    struck_out: int = 0
    """How many cheaper options passed, and were then contradicted by the held-out cases."""
    cases_needed: int | None = None
    """About how many cases in all would give a recommendation, or prove this one."""


def split(contents: Mapping[int, str]) -> tuple[set[int], set[int]]:
    """Return the cases to choose on, and those held out. Only content decides, so copies of a case stay together."""
    digests = {place: hashlib.sha256(text.encode(errors="replace")).digest() for place, text in contents.items()}
    ranked = sorted(set(digests.values()))
    held = set(ranked[: round(len(ranked) * _HELD_OUT)])
    held_out = {place for place, digest in digests.items() if digest in held}
    return digests.keys() - held_out, held_out


def choose(
    options: Sequence[Option], full: Option, contents: Mapping[int, str], margin: float, *, by_accuracy: bool
) -> Choice:
    """`contents` has the text of each scored case. The full model's cost must be known."""

    def compare(option: Option, cases: Set[int]) -> Paired:
        hits = (option.correct, full.correct) if by_accuracy else (option.agreeing, full.agreeing)
        return Paired.of(*hits, cases)

    if not (cheaper := _cheapest_first(options, full)):
        return Choice(status=Status.NONE_CHEAPER)
    choosing, held_out = split(contents)
    if len(set(contents.values())) >= MIN_CASES:
        shortlist = (each for each in cheaper if compare(each, choosing).is_within(margin, Z_80))
        for struck_out, option in enumerate(shortlist):
            if (paired := compare(option, held_out)).difference >= -margin:
                return _recommend(option, paired, margin, struck_out)
    on_all = {each: compare(each, contents.keys()) for each in cheaper}
    closest = max(cheaper, key=lambda each: on_all[each].difference)
    return _decline(closest, on_all[closest], margin)


def _cheapest_first(options: Sequence[Option], full: Option) -> list[Option]:
    most = (full.cost or 0) * (1 - MIN_SAVING)
    costs = {each: cost for each in options if (cost := each.cost_with_audits) is not None and cost < most}
    return sorted(costs, key=lambda each: (costs[each], len(each.first), each.name))


def _recommend(option: Option, paired: Paired, margin: float, struck_out: int) -> Choice:
    # The held-out cases prove nothing about an option that they helped to pick.
    is_proven = not struck_out and paired.is_within(margin, Z_95)
    needed = None if is_proven else _about(max(paired.cases_needed(margin, Z_95), paired.cases * 1.5) / _HELD_OUT)
    return Choice(
        status=Status.RECOMMENDED,
        option=option,
        paired=paired,
        is_proven=is_proven,
        struck_out=struck_out,
        cases_needed=needed,
    )


def _decline(closest: Option, paired: Paired, margin: float) -> Choice:
    def needed(rates: Paired) -> float:
        # Twice the bound's distance gives four chances in five of passing it.
        return max(rates.cases_needed(margin, 2 * Z_80) / (1 - _HELD_OUT), paired.cases * 1.5, MIN_CASES)

    cases, flawless = _about(needed(paired)), Paired(paired.cases, 0, 0)
    could_pass = paired.cases >= MIN_CASES and flawless.cases_needed(margin, Z_80) <= paired.cases * (1 - _HELD_OUT)
    if cases is None and not could_pass and paired.interval[1] >= -margin:
        cases = _about(needed(flawless))
    status = Status.TOO_FEW_CASES if cases else Status.NONE_AS_GOOD
    return Choice(status=status, option=closest, paired=paired, cases_needed=cases)


def _about(cases: float) -> int | None:
    """Round up to two digits. Return None for more cases than anyone would collect."""
    if cases > _MOST_CASES:
        return None
    unit: int = 10 ** max(len(str(int(cases))) - 2, 1)
    return math.ceil(cases / unit) * unit

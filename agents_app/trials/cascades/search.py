"""Works out what every single backend and every cascade would have answered and cost. A case is known by its place."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from decimal import Decimal
from itertools import combinations
from typing import Any

from ...core.cascade import MAX_DRAFTS, Cascade
from ...core.llm.prices import total_cost


@dataclass(frozen=True, kw_only=True)
class Record:
    """What one backend did on the cases."""

    name: str
    drafts: Mapping[int, Any]
    """Its outputs, without those of the cases on which it failed or wanted a side effect."""
    costs: Sequence[Decimal | None]
    correct: Set[int]
    agreeing: Set[int]


@dataclass(frozen=True, kw_only=True, eq=False)
class Option:
    """A cascade, or a single backend if `first` is empty."""

    first: tuple[str, ...]
    final: str
    accepted: int
    correct: Set[int]
    agreeing: Set[int]
    cost: Decimal | None
    audit_cost: Decimal | None

    @property
    def name(self) -> str:
        return f"{' + '.join(self.first)} → {self.final}" if self.first else self.final

    @property
    def cost_with_audits(self) -> Decimal | None:
        return total_cost([self.cost, self.audit_cost])


def single(record: Record) -> Option:
    hits = {"correct": record.correct, "agreeing": record.agreeing}
    return Option(first=(), final=record.name, accepted=0, cost=total_cost(record.costs), audit_cost=Decimal(0), **hits)


def cascades(records: Sequence[Record], fields: Sequence[str]) -> Iterator[Option]:
    """Yield each set of drafts with each other backend as the final one.

    The order of the drafts makes no other cascade, because accepted drafts are equal in every field that is scored.
    """
    rule = Cascade(first=["any"], agree_on=list(fields))
    totals = {each.name: total_cost(each.costs) for each in records}
    for drafts, accepted in _accepted(records, rule):
        leader, first = drafts[0], tuple(each.name for each in drafts)
        for final in (each for each in records if each.name not in first):
            all_asked = total_cost([totals[name] for name in (*first, final.name)])
            spared = total_cost([final.costs[place] for place in accepted])
            yield Option(
                first=first,
                final=final.name,
                accepted=len(accepted),
                correct=(leader.correct & accepted) | (final.correct - accepted),
                agreeing=(leader.agreeing & accepted) | (final.agreeing - accepted),
                cost=None if all_asked is None or spared is None else all_asked - spared,
                audit_cost=None if spared is None else spared * Decimal(str(rule.audit)),
            )


def _accepted(records: Sequence[Record], rule: Cascade) -> Iterator[tuple[tuple[Record, ...], set[int]]]:
    """Yield each set of drafts, with the cases on which the rule accepts it.

    The rule checks each draft alone, and then against the first. Doing those once serves every set.
    """
    usable = {
        each.name: {place for place, output in each.drafts.items() if not rule.objection([(each.name, output)])}
        for each in records
    }
    alike = {
        (one.name, other.name): {
            place
            for place in usable[one.name] & usable[other.name]
            if rule.difference(one.drafts[place], other.drafts[place]) is None
        }
        for one, other in combinations(records, 2)
    }
    for count in range(1, MAX_DRAFTS + 1):
        for drafts in combinations(records, count):
            leader = drafts[0].name
            yield drafts, usable[leader].intersection(*(alike[leader, each.name] for each in drafts[1:]))

"""Compares two options on the same cases, with Tango's score test.

Only the cases on which they differ carry evidence, and there are often just a few. The usual normal interval then
shrinks to nothing. This one stays valid, even when there are none.
"""

import math
from collections.abc import Set
from dataclasses import dataclass

Z_80 = 0.8416
"""For a one-sided bound that holds with 80% confidence."""
Z_95 = 1.96
"""For a two-sided 95% interval."""


@dataclass(frozen=True)
class Paired:
    cases: int
    better: int
    worse: int

    @classmethod
    def of(cls, hits: Set[int], other_hits: Set[int], cases: Set[int]) -> "Paired":
        return cls(len(cases), len((hits - other_hits) & cases), len((other_hits - hits) & cases))

    @property
    def difference(self) -> float:
        return (self.better - self.worse) / self.cases

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the difference."""
        return self._bound(-1.0), self._bound(1.0)

    def is_within(self, margin: float, z: float) -> bool:
        """Whether it is worse by no more than the margin, with the confidence that `z` stands for."""
        return margin >= 1 or self._score(-margin) >= z

    def cases_needed(self, margin: float, z: float) -> float:
        """Return how many cases would pass `is_within` at these rates. It is infinite if no number would."""
        score = self._score(-margin)
        return self.cases * (z / score) ** 2 if score > 0 else math.inf

    def _score(self, supposed: float) -> float:
        """Return by how many standard errors the observed difference is above a supposed true one."""
        slope = (2 * self.cases - self.better + self.worse) * supposed - self.better - self.worse
        spread = supposed * (1 - supposed)
        # The likeliest share of worse cases, if the supposed difference is true.
        worse = (math.sqrt(max(slope**2 + 8 * self.cases * self.worse * spread, 0)) - slope) / (4 * self.cases)
        variance = self.cases * (2 * worse + spread)
        return (self.better - self.worse - self.cases * supposed) / math.sqrt(max(variance, 1e-12))

    def _bound(self, outside: float) -> float:
        inside = self.difference
        for _ in range(40):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if abs(self._score(middle)) < Z_95 else (inside, middle)
        return inside

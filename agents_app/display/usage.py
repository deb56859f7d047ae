"""Usage figures, summed from the ledger, for the usage page and the API."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Any

from django.db.models import Max, Q, QuerySet, Sum

from .. import access
from ..models import LedgerLine

Level = LedgerLine.Level
Purpose = LedgerLine.Purpose
# No agent can have these names.
OWN_LINES = {Purpose.TRIAL: "(trials)", Purpose.TRY_OUT: "(try-outs)", Purpose.AUDIT: "(audits)"}
_SMALLEST_COST = Decimal("1e-10")


class By(StrEnum):
    AGENT = "agent"
    MODEL = "model"
    BACKEND = "backend"
    DAY = "day"
    ACCOUNT = "account"


@dataclass
class Figures:
    runs: int = 0
    succeeded: int = 0
    failed: int = 0
    seconds: float = 0
    slowest: float = 0
    requests: int = 0
    unpriced: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known_cost: Decimal = Decimal(0)

    def add(self, other: "Figures") -> None:
        slowest = max(self.slowest, other.slowest)
        for name in _FIGURES:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.slowest = slowest
        # Durations are whole microseconds. Rounding keeps their sum the same in whatever order they were added.
        self.seconds = round(self.seconds, 6)

    @property
    def cost(self) -> Decimal | None:
        return None if self.unpriced else self.known_cost

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def failure_rate(self) -> float | None:
        return self.failed / (self.failed + self.succeeded) if self.failed or self.succeeded else None

    @property
    def latency(self) -> float | None:
        return self.seconds / self.succeeded if self.succeeded else None


_FIGURES = [each.name for each in fields(Figures)]


@dataclass(frozen=True)
class Row:
    key: str
    """Empty for the runs without a backend, or without an account."""
    purpose: Purpose
    figures: Figures


@dataclass(frozen=True)
class Question:
    """Whose usage, of which days. It is that of the runs that the user may see. Both days are included."""

    user: Any
    since: date | None = None
    until: date | None = None
    agent: str = ""
    purpose: str = ""

    def lines(self, by: By | None = None) -> QuerySet[LedgerLine]:
        """Return the fewest lines that add up to the answer."""
        if self.user.has_perm(access.SEE_ALL):
            totals = Level.SITE if self.agent else Level.AGENT if by == By.AGENT else Level.MODEL
            if by == By.ACCOUNT:
                totals = Level.ACCOUNT
            lines = LedgerLine.objects.filter(level__in=[Level.ENTRY, totals])
        elif self.user.is_authenticated and self.user.is_active:
            whose = Q(owner=self.user.pk)
            if account := access.visible_account(self.user):
                # The account's lines already hold what the user spent for it.
                whose = (whose & ~Q(account=account)) | Q(account=account, level__in=[Level.ENTRY, Level.ACCOUNT])
            lines = LedgerLine.objects.filter(whose)
        else:
            lines = LedgerLine.objects.none()
        limits = {"day__gte": self.since, "day__lte": self.until, "agent": self.agent, "purpose": self.purpose}
        return lines.filter(**{lookup: value for lookup, value in limits.items() if value})


def rows(question: Question, by: By) -> list[Row]:
    """Return a row for each key and purpose, in the order of the keys.

    It is one query, so entries that are folded meanwhile count exactly once.
    """
    columns = {"runs": "model_runs" if by == By.MODEL else "runs", "known_cost": "cost"}
    sums = {f"sum_{name}": (Max if name == "slowest" else Sum)(columns.get(name, name)) for name in _FIGURES}
    groups = question.lines(by).values("purpose", by.value).annotate(**sums)
    found: defaultdict[tuple[str, Purpose], Figures] = defaultdict(Figures)
    for group in groups:
        # A sum is below zero if a run is resumed whose failure a worker of the first release did not book.
        figures = Figures(**{name: max(group[f"sum_{name}"], getattr(Figures, name)) for name in _FIGURES})
        figures.known_cost = figures.known_cost.quantize(_SMALLEST_COST)  # SQLite adds in floating point.
        purpose, key = Purpose(group["purpose"]), str(group[by.value])
        if figures != Figures():
            found[OWN_LINES.get(purpose, key) if by == By.AGENT else key, purpose].add(figures)
    return [Row(key, purpose, figures) for (key, purpose), figures in sorted(found.items())]


def total(listed: Iterable[Row]) -> Figures:
    figures = Figures()
    for row in listed:
        figures.add(row.figures)
    return figures


def failures(question: Question) -> list[tuple[str, int]]:
    """Count the failed runs by error code, the commonest first. Trials and audits are left out."""
    codes = question.lines().filter(purpose=Purpose.RUN).exclude(failed=0).values_list("error_code")
    return list(codes.annotate(count=Sum("failed")).filter(count__gt=0).order_by("-count", "error_code"))

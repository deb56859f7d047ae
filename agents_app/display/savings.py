"""What a cascade has done for each agent, and what it is estimated to have saved."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db.models import Count, Exists, F, OuterRef, Q, Sum
from django.utils import timezone

from .. import access
from ..core.cascade import Outcome
from ..models import CascadeCall, Run
from ..trials.scoring import interval

DAYS = 30
LEAST_TO_CALIBRATE = 10
_SMALLEST_COST = Decimal("1e-10")


@dataclass(frozen=True)
class Record:
    """One cascade's calls for one agent. An amount is None if it needs a cost that is unknown."""

    calls: int = 0
    accepted: int = 0
    escalated: int = 0
    bypassed: int = 0
    audited: int = 0
    agreed: int = 0
    draft_cost: Decimal | None = Decimal(0)
    audit_cost: Decimal | None = Decimal(0)
    avoided_cost: Decimal | None = Decimal(0)
    """What the full model would have cost for the accepted calls."""
    served_cost: Decimal | None = Decimal(0)
    """What it did cost for the others."""
    calibration: Decimal | None = None
    """What audits really cost, divided by the estimate for the same calls. None if there are too few to use."""

    @property
    def shares(self) -> dict[str, float | None]:
        return {each.value: getattr(self, each) / self.calls if self.calls else None for each in Outcome}

    @property
    def agreement(self) -> float | None:
        return self.agreed / self.audited if self.audited else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return interval(self.agreed, self.audited) if self.audited else None

    @property
    def saving(self) -> Decimal | None:
        if self.avoided_cost is None or self.draft_cost is None or self.audit_cost is None:
            return None
        return self.avoided_cost - self.draft_cost - self.audit_cost

    @property
    def full_cost(self) -> Decimal | None:
        """What the full model alone would have cost for all calls."""
        return None if self.avoided_cost is None or self.served_cost is None else self.avoided_cost + self.served_cost

    @property
    def saving_share(self) -> float | None:
        return float(self.saving / self.full_cost) if self.saving is not None and self.full_cost else None


def records(user: Any, digests: set[str], days: int = DAYS) -> dict[tuple[str, str], Record]:
    """Return a record for each digest and agent, from the runs that the user may see. It is one query."""
    calls = CascadeCall.objects.filter(digest__in=digests, created_at__gte=timezone.now() - timedelta(days=days))
    if not user.has_perm(access.SEE_ALL):
        calls = calls.filter(run__in=access.visible_runs(user))
    groups = calls.values("digest", "agent").annotate(**_aggregates())
    return {(group["digest"], group["agent"]): _record(dict(group)) for group in groups}


def _aggregates() -> dict[str, Any]:
    accepted = Q(outcome=Outcome.ACCEPTED)
    # An audit is given the recorded results of sub-agents for nothing, so it shows the real cost only without them.
    is_flat = accepted & ~Q(Exists(Run.objects.filter(parent__parent=OuterRef("run"))))
    is_measured = is_flat & Q(audit__status=Run.Status.SUCCEEDED, audit__total_cost__gt=0, full_estimate__gt=0)
    return {
        "calls": Count("pk"),
        **{each.value: Count("pk", filter=Q(outcome=each)) for each in Outcome},
        "verdicts": Count("agreed"),
        "hits": Count("pk", filter=Q(agreed=True)),
        "drafts": Sum("draft_cost"),
        "drafts_unknown": Count("pk", filter=Q(draft_cost=None)),
        "audits": Sum("audit__total_cost"),
        "audits_unknown": Count("audit", filter=Q(audit__total_cost=None)),
        "avoided": Sum("full_estimate"),
        "avoided_unknown": Count("pk", filter=accepted & Q(full_estimate=None)),
        "served": Sum(F("run__total_cost") - F("draft_cost"), filter=~accepted),
        "served_unknown": Count("pk", filter=~accepted & Q(run__total_cost=None)),
        "flat": Sum("full_estimate", filter=is_flat),
        "measured": Count("pk", filter=is_measured),
        "measured_cost": Sum("audit__total_cost", filter=is_measured),
        "measured_estimate": Sum("full_estimate", filter=is_measured),
    }


def _record(sums: dict[str, Any]) -> Record:
    calibration = None
    if sums["measured"] >= LEAST_TO_CALIBRATE:
        calibration = sums["measured_cost"] / sums["measured_estimate"]
        sums["avoided"] += (calibration - 1) * sums["flat"]

    def amount(name: str) -> Decimal | None:
        # SQLite adds in floating point.
        return None if sums[f"{name}_unknown"] else Decimal(sums[name] or 0).quantize(_SMALLEST_COST)

    return Record(
        **{name: sums[name] for name in ("calls", "accepted", "escalated", "bypassed")},
        audited=sums["verdicts"],
        agreed=sums["hits"],
        draft_cost=amount("drafts"),
        audit_cost=amount("audits"),
        avoided_cost=amount("avoided"),
        served_cost=amount("served"),
        calibration=calibration,
    )

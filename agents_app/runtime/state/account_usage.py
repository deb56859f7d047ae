"""Reads one account's usage from the ledger."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum
from django.utils import timezone

from ...models import LedgerLine, ModelCall
from .ledger import day_of

SMALLEST_COST = Decimal("1e-10")
LEVELS = (LedgerLine.Level.ENTRY, LedgerLine.Level.ACCOUNT)
_AMOUNTS = ("requests", "unpriced", "input_tokens", "output_tokens", "cost")


@dataclass(frozen=True, kw_only=True)
class AccountUsage:
    requests: int
    input_tokens: int
    output_tokens: int
    cost: Decimal | None
    """US dollars, or None if the cost of any request is unknown."""
    known_cost: Decimal


def lines(*accounts: str) -> QuerySet[LedgerLine]:
    return LedgerLine.objects.filter(account__in=accounts, level__in=LEVELS)


def dollars(total: Decimal) -> Decimal:
    """Round a sum of costs, because SQLite adds in floating point."""
    return Decimal(total).quantize(SMALLEST_COST)


def since(account: str, start: date | None) -> AccountUsage:
    earlier: dict[str, Any] = {}
    if isinstance(start, datetime):
        moment = start if start.tzinfo else start.replace(tzinfo=timezone.get_default_timezone())
        start, earlier = day_of(moment), _earlier_that_day(account, moment)
    sums = lines(account).filter(day__gte=start or date.min).aggregate(**_sums(*_AMOUNTS))
    found = {name: sums[f"sum_{name}"] - earlier.get(f"sum_{name}", 0) for name in _AMOUNTS}
    cost, unpriced = dollars(found.pop("cost")), found.pop("unpriced")
    return AccountUsage(**found, cost=None if unpriced else cost, known_cost=cost)


def _earlier_that_day(account: str, moment: datetime) -> dict[str, Any]:
    """The ledger knows only whole days, so the requests before the moment are taken off its figures."""
    midnight = datetime.combine(day_of(moment), time(), timezone.get_default_timezone())
    # This only spares the database a look at older runs' requests. The day allows for clocks that differ.
    was_active = Q(run__finished_at=None) | Q(run__finished_at__gte=midnight - timedelta(days=1))
    requests = ModelCall.objects.filter(
        was_active, run__account=account, is_booked=True, started_at__gte=midnight, started_at__lt=moment
    )
    is_billed = Q(error_code="") | Q(input_tokens__gt=0) | Q(output_tokens__gt=0)
    return requests.aggregate(
        **_sums("input_tokens", "output_tokens", "cost"),
        sum_requests=Count("pk"),
        sum_unpriced=Count("pk", filter=is_billed & Q(cost=None)),
    )


def _sums(*names: str) -> dict[str, Sum]:
    return {f"sum_{name}": Sum(name, default=0) for name in names}

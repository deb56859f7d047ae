"""Where an account stands against its limits. Spend is summed from the ledger, so nothing can give it back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from django.db.models import F, Sum
from django.utils import timezone

from ....core.errors import Failure, TooMany
from ....models import AccountLimit
from .. import account_usage
from ..ledger import day_of

CODE = "account_limit"
_LONGEST_PERIOD = timedelta(days=31)


@dataclass(frozen=True)
class Amount:
    tokens: int = 0
    cost: Decimal = Decimal(0)

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.cost + other.cost)

    def __neg__(self) -> "Amount":
        return Amount(-self.tokens, -self.cost)


Days = dict[date, tuple[int, Amount]]
"""The number of an account's requests on each day, and what they used."""


@dataclass(frozen=True, kw_only=True)
class Standing:
    limit: AccountLimit
    since: date
    resets_on: date
    spent: Amount
    usual: Amount | None
    """The mean of the account's requests in the last month, if it has made any."""

    def percent(self, held: Amount | None = None) -> int:
        """How much is used of the cost or the tokens, whichever is more. `held` counts as spent."""
        used = self.spent + (held or Amount())
        pairs = ((used.tokens, self.limit.max_tokens), (used.cost, self.limit.max_cost))
        return max(int(100 * spent // most) if most else 100 for spent, most in pairs if most is not None)

    @property
    def is_spent(self) -> bool:
        return self.percent() >= 100

    @property
    def failure(self) -> Failure:
        limit = self.limit
        if limit.max_cost is not None and self.spent.cost >= limit.max_cost:
            amount = f"${limit.max_cost.normalize():,f}"
        else:
            amount = f"{limit.max_tokens:,} tokens"
        return Failure(
            CODE,
            f'The account "{limit.account}" has used up its limit of {amount} a {limit.period}. '
            f"Have the limit raised, or wait until {self.resets_on}.",
        )


def of_account(account: str) -> list[Standing]:
    return of_limits(AccountLimit.objects.filter(account=account))


def of_limits(limits: Iterable[AccountLimit]) -> list[Standing]:
    """Return the standing of each, with one query for all of their accounts."""
    if not (limits := list(limits)):
        return []
    days = recent_days([limit.account for limit in limits])
    return [from_days(limit, days[limit.account]) for limit in limits]


def first_recent_day() -> date:
    return day_of(timezone.now()) - _LONGEST_PERIOD + timedelta(days=1)


def recent_days(accounts: list[str]) -> dict[str, Days]:
    found: dict[str, Days] = {account: {} for account in accounts}
    lines = account_usage.lines(*found).filter(day__gte=first_recent_day())
    sums = lines.values_list("account", "day").annotate(
        count=Sum("requests"),
        tokens=Sum(F("input_tokens") + F("output_tokens") + F("estimated_tokens")),
        dollars=Sum(F("cost") + F("estimated_cost")),
    )
    for account, day, count, tokens, cost in sums:
        found[account][day] = (count, Amount(int(tokens), account_usage.dollars(cost)))
    return found


def from_days(limit: AccountLimit, days: Days) -> Standing:
    requests, whole = sum(count for count, _ in days.values()), sum((amount for _, amount in days.values()), Amount())
    usual = Amount(whole.tokens // requests, whole.cost / requests) if requests and whole.tokens else None
    since, resets_on = _period(limit, day_of(timezone.now()))
    spent = sum((amount for day, (_, amount) in days.items() if day >= since), Amount())
    return Standing(limit=limit, since=since, resets_on=resets_on, spent=spent, usual=usual)


def used_up(standings: list[Standing]) -> Standing | None:
    """Return the limit that is spent. Of two, return the one that stays so for longer."""
    return max((each for each in standings if each.is_spent), key=lambda each: each.resets_on, default=None)


def check_not_spent(account: str) -> None:
    """Refuse new work for an account that has spent a limit."""
    if account and (spent := used_up(of_account(account))):
        raise TooMany(spent.failure.message, code=CODE, retry_after=seconds_until(spent.resets_on))


def seconds_until(day: date) -> int:
    turn = datetime.combine(day, time(), timezone.get_default_timezone())
    return max(math.ceil(turn.timestamp() - timezone.now().timestamp()), 1)


def _period(limit: AccountLimit, today: date) -> tuple[date, date]:
    """Return the first days of this period and the next."""
    if limit.period == AccountLimit.Period.DAY:
        return today, today + timedelta(days=1)
    first = today.replace(day=1)
    return first, (first + _LONGEST_PERIOD).replace(day=1)

"""What an account has spent, and what it may spend. Permissions are the caller's to check."""

from datetime import date
from decimal import ROUND_UP, Decimal
from typing import Literal
from uuid import UUID

from .core.budget import Budget
from .core.errors import ConfigurationError, InvalidRequest, shorten, suggest
from .models import AccountLimit
from .runtime.state import account_keys, account_usage
from .runtime.state.account_limits import alerts
from .runtime.state.account_usage import AccountUsage

__all__ = ["AccountUsage", "remove_limit", "set_limit", "usage"]

_Account = str | int | UUID
_Period = Literal["month", "day"]


def usage(account: _Account, since: date | None = None) -> AccountUsage:
    """Add up the account's requests, from a day in the site's time zone or from a moment."""
    if not (since is None or isinstance(since, date)):
        raise InvalidRequest(f"since must be a date or a datetime, not {shorten(repr(since), 60)}.")
    return account_usage.since(_key(account), since)


def set_limit(
    account: _Account,
    *,
    max_cost: Decimal | float | str | None = None,
    max_tokens: int | None = None,
    period: _Period = "month",
) -> None:
    """Replace the account's limit for this period. What it has already spent in the period counts."""
    key = _key(account)
    try:
        amounts = Budget(max_cost=max_cost, max_tokens=max_tokens)
    except ConfigurationError as error:
        raise InvalidRequest(error.message) from None
    if not amounts.limits_spend:
        raise InvalidRequest("Give max_cost, max_tokens or both. To lift a limit, call accounts.remove_limit().")
    cost = amounts.max_cost and amounts.max_cost.quantize(account_usage.SMALLEST_COST, ROUND_UP)
    limit = AccountLimit(account=key, period=_period(period), max_cost=cost, max_tokens=amounts.max_tokens)
    # One statement, because SQLite cannot upgrade a read to a write while a worker is writing.
    AccountLimit.objects.bulk_create(
        [limit], update_conflicts=True, unique_fields=["account", "period"], update_fields=["max_cost", "max_tokens"]
    )
    alerts.after_change(key)


def remove_limit(account: _Account, *, period: _Period | None = None) -> None:
    """Lift the account's limit for this period, or without one both its limits."""
    periods = AccountLimit.Period.values if period is None else [_period(period)]
    AccountLimit.objects.filter(account=_key(account), period__in=periods).delete()


def _key(account: _Account) -> str:
    if key := account_keys.read(account):
        return key
    raise InvalidRequest('Name an account, such as "org:7". The empty key stands for none.', code="invalid_account")


def _period(period: str) -> str:
    known = AccountLimit.Period.values
    if period not in known:
        raise InvalidRequest(f'Unknown period "{shorten(str(period), 40)}". {suggest(period, known)}')
    return period

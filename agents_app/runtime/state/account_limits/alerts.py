"""The signal and the webhook that say, once in a period, that a limit is nearly or wholly spent."""

from django.db import transaction

from .... import signals
from ....models import AccountLimit
from ...infra.db import lock_rows, short_transaction
from .. import outbox
from . import standing
from .locking import lock
from .standing import Standing

PERCENTAGES = (80, 100)


def after_change(account: str) -> None:
    """Call it when a limit is saved, which may put it below what is spent."""

    def look() -> None:
        with short_transaction():
            lock(account)
            send_due(standing.of_account(account))

    transaction.on_commit(look, robust=True)


def send_due(standings: list[Standing]) -> None:
    """It needs the account's lock."""
    for each in standings:
        limit, since = each.limit, each.since.isoformat()
        reached = max((percent for percent in PERCENTAGES if each.percent() >= percent), default=0)
        amounts = [limit.max_tokens, None if limit.max_cost is None else float(limit.max_cost)]
        latest = limit.alerted if limit.alerted and limit.alerted["since"] == since else None
        sent = latest["percent"] if latest else 0
        if latest and latest["amounts"] != amounts:
            sent = min(sent, reached)  # A raised limit can be reached again.
        now = {"since": since, "percent": max(sent, reached), "amounts": amounts}
        if now == latest or not (latest or reached):
            continue
        row = AccountLimit.objects.filter(pk=limit.pk)
        # A host that has changed the limit holds its row, and may go on to wait for a lock that the caller holds.
        if not row.select_for_update(skip_locked=True).exists():
            _after_host(limit)
            continue
        row.update(alerted=now)
        for percent in PERCENTAGES:
            if sent < percent <= reached:
                _send(each, percent)


def _after_host(limit: AccountLimit) -> None:
    """Once the caller's locks are gone, wait for the row and look again. A host that rolls back sends nothing."""

    def wait() -> None:
        with short_transaction():
            lock_rows(AccountLimit.objects.filter(pk=limit.pk))
        after_change(limit.account)

    transaction.on_commit(wait, robust=True)


def _send(found: Standing, percent: int) -> None:
    limit = found.limit
    details = {
        "account": limit.account,
        "percent": percent,
        "period": limit.period,
        "resets_on": found.resets_on,
        "max_cost": limit.max_cost,
        "max_tokens": limit.max_tokens,
        "cost": found.spent.cost,
        "tokens": found.spent.tokens,
    }
    outbox.add_limit_alert(details)
    transaction.on_commit(lambda: signals.limit_alert.send_robust(sender=AccountLimit, **details), robust=True)

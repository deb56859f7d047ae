"""The signal and the webhook that say, once in a period, that a limit is nearly or wholly spent."""

from functools import partial

from django.db import transaction

from .... import signals
from ....models import AccountLimit
from ...infra.db import short_transaction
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
        for percent in PERCENTAGES:
            if sent < percent <= reached:
                _send(each, percent)
        now = {"since": since, "percent": max(sent, reached), "amounts": amounts}
        if now != latest and (latest or reached):
            AccountLimit.objects.filter(pk=limit.pk).update(alerted=now)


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
    transaction.on_commit(partial(signals.limit_alert.send_robust, sender=AccountLimit, **details), robust=True)

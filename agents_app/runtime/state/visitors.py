"""The daily limit on what visitors spend. All visitors of one agent in one account share it.

A request is charged its estimate when it is admitted, so that no way of losing its outcome makes it free. While it is
in flight, a reservation also holds the rest of what it could use.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from ... import conf
from ...core.errors import Failure, TooMany
from ...models import Reservation, Run, VisitorSpend
from ...models.limits import MOST_DOLLARS, MOST_TOKENS
from ..infra.db import short_transaction
from . import account_usage, fair_order, run_states
from .account_limits import locking, reservations
from .account_limits.standing import Amount, seconds_until
from .ledger import day_of
from .transaction import TreeBusy, locked

logger = logging.getLogger(__name__)

CODE = "visitor_limit"
MAX_WAITING = 200
"""How many messages of an agent's visitors may wait for their first request."""
# A message counts even if it never reaches a model, because it is stored and its guards run.
TOKENS_PER_MESSAGE, BYTES_PER_TOKEN = 100, 1000
_CALLED_WHILE_OPEN = 4


@dataclass(frozen=True)
class Charge:
    """What a request in flight has been charged."""

    day: date
    amount: Amount
    reservation_id: UUID


@dataclass(frozen=True)
class Visitors:
    agent: str
    account: str

    @classmethod
    def of(cls, root: Run) -> "Visitors":
        return cls(root.agent, root.account)

    def lock(self) -> None:
        """Take it after the account's lock and before a pace's.

        It is not a day's row, because at midnight one transaction can settle on one day and admit on the next.
        """
        locking.lock(self._key)

    def today(self) -> VisitorSpend:
        """Return today's row, which is unsaved if nothing has been spent."""
        day = day_of(timezone.now())
        return self._days.filter(day=day).first() or VisitorSpend(agent=self.agent, account=self.account, day=day)

    def refusal(self, spend: VisitorSpend) -> Failure | None:
        """Say why nothing more may be spent on that day, if so.

        While requests are in flight the spend includes their estimates, which may be far too high. Runs then wait.
        """
        limit = _limit()
        if spend.cost >= limit.cost:
            amount, setting = f"${limit.cost.normalize():,f}", "VISITORS_DAILY_COST"
        elif spend.tokens >= limit.tokens:
            amount, setting = f"{limit.tokens:,} tokens", "VISITORS_DAILY_TOKENS"
        else:
            return None
        if Reservation.objects.filter(account=self._key).exists():
            return None
        where = f' in the account "{self.account}"' if self.account else ""
        return Failure(
            CODE,
            f'The visitors of "{self.agent}"{where} have used up their limit of {amount} a day. '
            f'Raise AGENTS["{setting}"], or wait until {spend.day + timedelta(days=1)}.',
        )

    def check_open(self) -> None:
        """Refuse new work if the day is spent, or if too much is waiting already."""
        if failure := self.refusal(spend := self.today()):
            if not spend.is_logged:  # The limit was lowered, or the last request was lost.
                self._charge(Amount())
            raise TooMany(failure.message, code=CODE, retry_after=seconds_until(spend.day + timedelta(days=1)))
        # A turn behind an approval can wait for days. Counting those would let a few visitors close the chat.
        waiting = Run.objects.filter(owner=None, parent=None, finished_at=None, lane=self._lane, is_new=True)
        if waiting.exclude(waiting_for=Run.Wait.THREAD).count() >= MAX_WAITING:
            message = f'{MAX_WAITING} messages of the visitors of "{self.agent}" are waiting already.'
            raise TooMany(message, code="too_many_runs", retry_after=30)

    def charge_message(self, file_bytes: int = 0) -> None:
        self._charge(Amount(TOKENS_PER_MESSAGE + file_bytes // BYTES_PER_TOKEN))

    def has_room(self, spend: VisitorSpend) -> bool:
        """False if the requests in flight could use all that is left."""
        held, limit = reservations.held(self._key), _limit()
        return bool(spend.tokens + held.tokens < limit.tokens and spend.cost + held.cost < limit.cost)

    def charge_request(self, spend: VisitorSpend, run: Run, *, estimate: Amount, at_most: Amount) -> Charge:
        """Call it under the lock that `spend` was read with."""
        limit = _limit()
        # At most half the limit, so that two requests can be in flight. The sweep deletes it if nobody settles it.
        reservation = Reservation.objects.create(
            id=uuid4(),
            account=self._key,
            run_id=run.pk,
            epoch=run.epoch,
            day=spend.day,
            tokens=max(min(at_most.tokens, -(-limit.tokens // 2)) - estimate.tokens, 0),
            cost=_storable(min(at_most.cost, limit.cost / 2) - estimate.cost),
            prompt_tokens=0,
            prompt_cost=0,
        )
        self._add(spend, estimate)
        return Charge(spend.day, estimate, reservation.pk)

    def settle(self, charge: Charge, used: Amount, *, only_if_reserved: bool = False) -> None:
        """Replace the charge with what was used, on the day on which the request was admitted."""
        self.lock()
        was_reserved = Reservation.objects.filter(pk=charge.reservation_id).delete()[0]
        if (was_reserved or not only_if_reserved) and (spend := self._days.filter(day=charge.day).first()):
            self._add(spend, used + -charge.amount)
        transaction.on_commit(self._call_line, robust=True)

    def _charge(self, amount: Amount) -> None:
        with short_transaction():
            self.lock()
            self._add(self.today(), amount)

    def _add(self, spend: VisitorSpend, amount: Amount) -> None:
        if spend.pk is None:
            self._days.filter(day__lt=spend.day - timedelta(days=1)).delete()
        spend.tokens = min(max(spend.tokens + amount.tokens, 0), MOST_TOKENS)
        spend.cost = _storable(spend.cost + amount.cost)
        if not spend.is_logged and (failure := self.refusal(spend)):
            spend.is_logged = True
            transaction.on_commit(partial(logger.warning, "Visitors are being refused. %s", failure.message))
        spend.save()

    def _call_line(self) -> None:
        """Queue the runs that wait for room, if they can go on or must fail. One too many only waits again."""
        # A run that waits for its own tree's budget has no `due_at`.
        line = Run.objects.filter(status=Run.Status.WAITING, due_at__isnull=False, waiting_for=Run.Wait.BUDGET)
        line = line.filter(lane=self._lane).order_by("is_new", "created_at")
        if not (heads := list(line.values_list("pk", "root_id")[:MAX_WAITING])):
            return
        if not self.refusal(spend := self.today()):
            heads = heads[:_CALLED_WHILE_OPEN] if self.has_room(spend) else []
        for run_id, root_id in heads:
            with suppress(TreeBusy, Run.DoesNotExist), locked(root_id, wait=False) as tree:
                if (run := tree.run(run_id)).waiting_for == Run.Wait.BUDGET:
                    run_states.queue(tree, run)

    @property
    def _days(self) -> QuerySet[VisitorSpend]:
        return VisitorSpend.objects.filter(agent=self.agent, account=self.account)

    @property
    def _lane(self) -> str:
        return fair_order.lane_of_visitors(self.agent, self.account)

    @property
    def _key(self) -> str:
        """Stands for an account in locks and reservations. No real account's key begins with a space."""
        return f" {self._lane}"


def admit_words(run: Run) -> None:
    """Count a visitor's answer or note as a message, or refuse it. Call it before the guards, which may cost money."""
    if run.is_for_visitor:
        visitors = Visitors.of(run.root)
        visitors.check_open()
        visitors.charge_message()


def forget_past_days() -> None:
    """Keep yesterday, on which a request may still be settled."""
    VisitorSpend.objects.filter(day__lt=day_of(timezone.now()) - timedelta(days=1)).delete()


def _limit() -> Amount:
    return Amount(conf.config().visitors_daily_tokens, conf.config().visitors_daily_cost)


def _storable(cost: Decimal) -> Decimal:
    return account_usage.dollars(min(max(cost, Decimal(0)), Decimal(MOST_DOLLARS)))

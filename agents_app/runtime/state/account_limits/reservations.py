"""Reserves a request's share of its account's limits, and settles it. Runs that find no room wait without a worker."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from uuid import UUID

from django.db import transaction
from django.db.models import Case, Exists, OuterRef, Q, QuerySet, Sum, When
from django.db.models.functions import Now
from django.utils import timezone

from .... import conf
from ....core.llm.types import Usage
from ....core.priority import PRIORITIES
from ....models import LedgerLine, Reservation, Run
from ....models.limits import MOST_DOLLARS, MOST_TOKENS
from ...infra.db import short_transaction
from .. import account_usage, run_states
from ..ledger import day_of
from ..transaction import Tree, TreeBusy, locked
from . import alerts, standing
from .locking import lock
from .standing import Amount, Standing

LARGEST_REQUEST = Usage(input_tokens=1_000_000, output_tokens=100_000)
# Each reply calls this many more, so a line empties quickly, and few runs are woken in vain.
_CALLED_WHILE_OPEN = 4
_BATCH = 100
_URGENCY = Case(*(When(priority=priority, then=place) for place, priority in enumerate(PRIORITIES)))

Price = Callable[[Usage], Decimal | None]


def held(account: str) -> Amount:
    """Read it before the spend. A request that is settled in between then counts twice, and never not at all."""
    sums = Reservation.objects.filter(account=account).aggregate(
        all_tokens=Sum("tokens", default=0), all_cost=Sum("cost", default=0)
    )
    return Amount(sums["all_tokens"], account_usage.dollars(sums["all_cost"]))


def has_room(standings: list[Standing], in_flight: Amount) -> bool:
    return all(each.percent(in_flight) < 100 for each in standings)


def build(
    request_id: UUID, run: Run, standings: list[Standing], *, estimate: Usage, at_most: Usage, price: Price
) -> Reservation:
    """Return the request's unsaved reservation."""
    # A provider can bill for more than it was sent, as for its own searches. Only earlier replies show that.
    usual = standings[0].usual or _share(standings, LARGEST_REQUEST, price)
    amounts = [Amount(estimate.tokens, estimate.cost or Decimal(0)), _share(standings, at_most, price), usual]
    prompt = Usage(input_tokens=estimate.input_tokens)
    return Reservation(
        id=request_id,
        account=run.account,
        run_id=run.pk,
        epoch=run.epoch,
        day=day_of(timezone.now()),
        tokens=min(max(each.tokens for each in amounts), MOST_TOKENS),
        cost=_storable(max(each.cost for each in amounts)),
        prompt_tokens=prompt.tokens,
        prompt_cost=_storable(price(prompt) or Decimal(0)),
    )


def prompt_of(reservation: Reservation) -> Amount:
    return Amount(reservation.prompt_tokens, reservation.prompt_cost)


def settle(account: str, reservation: Reservation | None, unreported: Amount) -> None:
    """Free a request's reservation, once the ledger has its reported usage. Charge what was not reported."""
    lock(account)
    if reservation and not _delete(reservation):
        unreported += -prompt_of(reservation)  # The sweep or `settle_early` charged this.
    _charge(account, reservation, unreported)
    alerts.send_due(standing.of_account(account))
    transaction.on_commit(lambda: call_line(account), robust=True)


def settle_in(tree: Tree, account: str, reservation: Reservation | None, unreported: Amount) -> None:
    """Like `settle`, in the transaction that records the request."""
    if reservation and unreported == Amount() and tree.standings_far_from_limits():
        tree.writes.delete(reservation)
    else:
        settle(account, reservation, unreported)


def settle_early(reservation: Reservation, used: Amount) -> None:
    """Free the reservation of a request whose reply cannot be booked yet. Until `settle`, charge what it used."""
    with short_transaction():
        lock(reservation.account)
        if not _delete(reservation):
            return
        _charge(reservation.account, reservation, used)
    reservation.prompt_tokens, reservation.prompt_cost = used.tokens, used.cost
    call_line(reservation.account)


def release(reservation: Reservation) -> None:
    """Free the reservation of a request that was never sent."""
    _delete(reservation)


def keep_up() -> None:
    """Give up the reservations that nobody will settle, and call the lines. If nothing is due, this only reads."""
    for reservation in _lost()[:_BATCH]:
        with short_transaction():
            if lock(reservation.account, wait=False) and _delete(reservation):
                _charge(reservation.account, reservation, prompt_of(reservation))
                alerts.send_due(standing.of_account(reservation.account))
    for account in _waiting().order_by("account").values_list("account", flat=True).distinct():
        call_line(account)


def call_line(account: str) -> None:
    """Queue the account's waiting runs if they can go on, or if they must fail. One too many only waits again."""
    line = _waiting().filter(account=account).order_by(_URGENCY, "created_at")
    if not (heads := list(line.values_list("pk", "root_id")[:_BATCH])):
        return
    in_flight, standings = held(account), standing.of_account(account)
    wanted = _BATCH
    if standings and not standing.used_up(standings):
        wanted = _CALLED_WHILE_OPEN if has_room(standings, in_flight) else 0
    for run_id, root_id in heads:
        if not wanted:
            return
        with suppress(TreeBusy, Run.DoesNotExist), locked(root_id, wait=False) as tree:
            if (run := tree.run(run_id)).waiting_for == Run.Wait.ACCOUNT:
                run_states.queue(tree, run)
            wanted -= 1


def _share(standings: list[Standing], usage: Usage, price: Price) -> Amount:
    """Return the usage, but at most half a limit, so that an account with a small one can still send two at once."""
    limits = [each.limit for each in standings]
    tokens = [-(-each.max_tokens // 2) for each in limits if each.max_tokens is not None]
    costs = [each.max_cost / 2 for each in limits if each.max_cost is not None]
    return Amount(min([usage.tokens, *tokens]), min([price(usage) or Decimal(0), *costs]))


def _storable(cost: Decimal) -> Decimal:
    return account_usage.dollars(min(cost, Decimal(MOST_DOLLARS)))


def _delete(reservation: Reservation) -> bool:
    return bool(Reservation.objects.filter(pk=reservation.pk).delete()[0])


def _charge(account: str, reservation: Reservation | None, amount: Amount) -> None:
    if amount != Amount():
        day = reservation.day if reservation else day_of(timezone.now())
        LedgerLine.objects.create(account=account, day=day, estimated_tokens=amount.tokens, estimated_cost=amount.cost)


def _lost() -> QuerySet[Reservation]:
    """A cancelled run's worker gets a lease's time to close its request.

    So does one whose lease has run out. On a site without workers, no sweep ever takes the run from it.
    """
    lately = Now() - timedelta(seconds=conf.config().lease_seconds)
    is_held = Q(status=Run.Status.RUNNING, epoch=OuterRef("epoch"), due_at__gt=lately)
    is_closing = Q(finished_at__gt=lately, epoch=OuterRef("epoch") + 1)
    return Reservation.objects.filter(~Exists(Run.objects.filter(is_held | is_closing, pk=OuterRef("run_id"))))


def _waiting() -> QuerySet[Run]:
    return Run.objects.filter(waiting_for=Run.Wait.ACCOUNT)

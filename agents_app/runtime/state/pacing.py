"""Paces the requests of all workers to a provider.

A request keeps up to two paces: its provider's stated limits, and a slowdown that its model gets after a 429. A run
whose turn is not near waits in that pace's line without a worker. The sweep calls the lines in fair order.

Here a provider is given by its `pace_name`, so that each account's own key has paces of its own.

A pace's row is locked after the tree, and the provider's before the model's.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from ... import conf
from ...core.llm import pace
from ...core.llm.pace import RateLimits
from ...core.llm.types import Usage
from ...core.priority import PRIORITIES
from ...models import ProviderPace, Run
from . import run_states
from .fair_order import FairOrder
from .transaction import Tree, TreeBusy, locked

NEAR_SECONDS = 0.75
"""A turn this near is awaited on the worker. It exceeds the sweep's interval, so that no turn goes unused."""
orders: defaultdict[str, FairOrder] = defaultdict(FairOrder)
_FIRST_OUTPUT_TOKENS = 1000
_LONGEST_HOLD = 60
_SLOWDOWN_SECONDS = 120
_CALLED_AT_ONCE = 100
# A run that was called from a line keeps its turn for this long. After that, another is called too.
_ARRIVAL = timedelta(seconds=2)


@dataclass(frozen=True)
class Pace:
    row: ProviderPace
    limits: RateLimits
    """Empty for a slowdown."""

    @property
    def next_turn(self) -> float:
        by_tokens = self.row.tokens_at if self.limits.tokens_per_minute else 0
        return max(self.row.requests_at, by_tokens)

    def free_turns(self, now: float) -> int:
        """How many requests could be admitted now."""
        if (span := now + NEAR_SECONDS - max(self.next_turn, now)) < 0:
            return 0
        turns = math.floor(span / self.row.gap) + 1 if self.row.gap else _CALLED_AT_ONCE
        if self.limits.max_concurrent:
            return min(turns, self.limits.max_concurrent - _in_flight(self.row.key))
        return turns

    def has_turn_for(self, run: Run, now: float) -> bool:
        """A run that was not called from a line may not pass those in it, unless it is more urgent."""
        as_urgent = PRIORITIES[: PRIORITIES.index(run.priority) + 1]
        if not run.paced_by and _line(self.row.key).filter(priority__in=as_urgent).exists():
            return False
        return self.free_turns(now) > 0

    def take_turn(self, tree: Tree, run: Run, at: float, estimate: Usage) -> float:
        """Return the seconds that were charged for the request's tokens, which `correct_tokens` settles."""
        if not self.limits:
            tree.update(self.row, requests_at=at + self.row.gap)
            return 0
        # Expect a reply like the last ones. The longest allowed would leave most of the limit unused.
        output = min(estimate.output_tokens, round(self.row.output_tokens or _FIRST_OUTPUT_TOKENS))
        request, text = self.limits.request_seconds, self.limits.token_seconds(estimate.input_tokens + output)
        tree.update(self.row, requests_at=at + request, tokens_at=at + text, gap=max(request, text))
        if self.limits.max_concurrent:
            tree.update(run, sending_to=self.row.key)
        return text


def may_apply(tree: Tree, provider: str) -> bool:
    """Whether a request to this provider might be paced. It costs no query."""
    return tree.any_model_is_slowed or bool(conf.rate_limits(provider))


def lock_paces(tree: Tree, provider: str, model: str) -> list[Pace]:
    found = [Pace(_lock(provider), limits)] if (limits := conf.rate_limits(provider)) else []
    return [*found, *(Pace(row, RateLimits()) for row in _lock_slowdown(tree, provider, model))]


def correct_tokens(tree: Tree, provider: str, charged: float, used: Usage) -> None:
    """Replace the seconds that a request was charged in advance with those of the tokens that it used."""
    row, now = _lock(provider), tree.now.timestamp()
    owed = conf.rate_limits(provider).token_seconds(used.tokens) - charged
    # The provider forgets what was used over a minute ago.
    tree.update(row, tokens_at=min(max(row.tokens_at, now) + owed, now + pace.MINUTE))
    if used.output_tokens:
        tree.update(row, output_tokens=0.8 * (row.output_tokens or used.output_tokens) + 0.2 * used.output_tokens)


def end_request(tree: Tree, run: Run) -> None:
    """Free the request's place under `max_concurrent`."""
    if provider := run.sending_to:
        tree.update(run, sending_to="")
        transaction.on_commit(lambda: call_line(provider), robust=True)


def slow_down(tree: Tree, provider: str, model: str, seconds_in_flight: float, retry_after: float | None) -> None:
    """After a 429, make everyone who uses this model pause, and then leave a wider gap between requests."""
    row, now = _lock(f"{provider}:{model}"), tree.now.timestamp()
    is_slowed = row.slowed_until is not None and row.slowed_until > tree.now
    # Requests that were sent before the last widening say nothing about the new gap.
    if not is_slowed or now - seconds_in_flight > row.slowed_at:
        tree.update(row, gap=pace.widened(row.gap if is_slowed else 0), slowed_at=now)
    hold = max(min(retry_after or 0, _LONGEST_HOLD), row.gap)
    tree.update(row, requests_at=max(row.requests_at, now + hold), slowed_until=tree.after(hold + _SLOWDOWN_SECONDS))


def speed_up(tree: Tree, provider: str, model: str) -> None:
    for row in _lock_slowdown(tree, provider, model):
        gap = pace.narrowed(row.gap)
        tree.update(row, gap=gap, slowed_until=row.slowed_until if gap else None)


def call_lines() -> None:
    keys = Run.objects.filter(paced_by__gt="").order_by("paced_by").values_list("paced_by", flat=True)
    key: str | None = ""
    while key := keys.filter(paced_by__gt=key).first():
        call_line(key)


def call_line(key: str) -> None:
    """Queue as many of the line's runs as there are free turns. One too many only goes back to its place."""
    if not _line(key).exists():
        return
    row, limits = ProviderPace.objects.annotate(now=Now()).filter(key=key).first(), conf.rate_limits(key)
    is_paced = row is not None and (limits or (row.slowed_until and row.slowed_until > row.now))
    turns = Pace(row, limits).free_turns(row.now.timestamp()) if row and is_paced else _CALLED_AT_ONCE
    on_their_way = _paced(key).filter(status__in=[Run.Status.QUEUED, Run.Status.RUNNING])
    turns -= on_their_way.filter(queued_at__gt=Now() - _ARRIVAL).count()
    busy: list[UUID] = []
    for _ in range(min(turns, _CALLED_AT_ONCE)):
        heads = (
            group.values_list("pk", "root_id").first()
            for _, group in orders[key].groups(_line(key).exclude(root__in=busy))
        )
        if (head := next(filter(None, heads), None)) is None:
            return
        try:
            with locked(head[1], wait=False) as tree:
                if (run := tree.run(head[0])).waiting_for == Run.Wait.PACING:
                    run_states.queue(tree, run, paced_by=key)
                    orders[key].served(run)
        except TreeBusy:
            busy.append(head[1])


def _in_flight(provider: str) -> int:
    """Count a cancelled run's request too, but only for a lease, since its worker may die without closing it."""
    lately = Now() - timedelta(seconds=conf.config().lease_seconds)
    is_open = Q(status=Run.Status.RUNNING) | Q(finished_at__gt=lately)
    return Run.objects.filter(is_open, sending_to__gt="", sending_to=provider).count()


def _paced(key: str) -> QuerySet[Run]:
    # The first condition lets SQLite use the partial index.
    return Run.objects.filter(paced_by__gt="", paced_by=key).order_by()


def _line(key: str) -> QuerySet[Run]:
    return _paced(key).filter(status=Run.Status.WAITING, waiting_for=Run.Wait.PACING)


def _lock(key: str) -> ProviderPace:
    return ProviderPace.objects.select_for_update().get_or_create(key=key)[0]


def _lock_slowdown(tree: Tree, provider: str, model: str) -> list[ProviderPace]:
    if not tree.any_model_is_slowed:
        return []
    return list(ProviderPace.objects.select_for_update().filter(key=f"{provider}:{model}", slowed_until__gt=tree.now))

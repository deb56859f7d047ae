"""The order in which waiting runs are served, whether they wait for a worker or for a turn at a provider.

Priority comes first. Within a priority the lanes take turns, and a lane is one account's runs, or one user's that have
no account, or those of an agent's visitors. Within a lane, trees that are under way come before new ones, and then the
oldest first. Each query is a single step in an index, so the length of the queue does not matter.
"""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from django.db.models import Count, QuerySet

from ...core.priority import PRIORITIES
from ...models import Run

# A priority that has been passed over this many times in a row, and for this long, gets one turn.
_PATIENCE_TURNS, _PATIENCE_SECONDS = 9, 5
_LANES_COMPARED = 4


@dataclass
class _PassedOver:
    turns: int = 0
    since: float = field(default_factory=time.monotonic)

    @property
    def is_due(self) -> bool:
        return self.turns >= _PATIENCE_TURNS and time.monotonic() - self.since >= _PATIENCE_SECONDS


class FairOrder:
    """Remembers whom this process served last. Threads share it without a lock, since a race only shifts one turn."""

    def __init__(self) -> None:
        self._last_lane: dict[str, str] = {}
        self._passed_over: dict[str, _PassedOver] = {}

    def groups(self, waiting: QuerySet[Run]) -> Iterator[tuple[str, QuerySet[Run]]]:
        """Yield a priority and the runs of one lane in their order, the most deserving group first."""
        overdue = [priority for priority, passed in self._passed_over.copy().items() if passed.is_due]
        for priority in dict.fromkeys([*overdue, *PRIORITIES]):
            runs = waiting.filter(priority=priority)
            for lane in self._lanes(runs, self._last_lane.get(priority, "")):
                yield priority, runs.filter(lane=lane).order_by("is_new", "created_at")
            self._passed_over.pop(priority, None)

    def served(self, run: Run) -> None:
        self._last_lane[run.priority] = run.lane
        self._passed_over.pop(run.priority, None)
        for priority in PRIORITIES[PRIORITIES.index(run.priority) + 1 :]:
            self._passed_over.setdefault(priority, _PassedOver()).turns += 1

    def _lanes(self, runs: QuerySet[Run], last: str) -> list[str]:
        """Return the next few lanes after `last`, those with the fewest runs on workers first."""
        lanes = runs.order_by("lane").values_list("lane", flat=True)
        if (lowest := lanes.first()) is None:
            return []
        found = [lanes.filter(lane__gt=last).first() or lowest]
        while len(found) < _LANES_COMPARED and found[-1] != last:
            if (following := lanes.filter(lane__gt=found[-1]).first() or lowest) in found:
                break
            found.append(following)
        if len(found) == 1:
            return found
        # Taking turns is not enough, because a lane with slow runs would end up with every slot.
        busy = dict(running().filter(lane__in=found).values_list("lane").annotate(Count("pk")))
        return sorted(found, key=lambda lane: busy.get(lane, 0))


def lane_of(run: Run) -> str:
    if run.is_for_visitor:
        return lane_of_visitors(run.agent, run.account)
    # The prefix keeps the account "7" apart from the user 7.
    return f"account:{run.account}" if run.account else str(run.owner_id or "")


def lane_of_visitors(agent: str, account: str) -> str:
    """Visitors share a lane, because anyone can become a thousand of them. It is not their account's users' lane."""
    return f"visitors:{agent}:{hashlib.sha256(account.encode()).hexdigest()[:32]}"


def running() -> QuerySet[Run]:
    return Run.objects.filter(status=Run.Status.RUNNING, due_at__isnull=False).order_by()

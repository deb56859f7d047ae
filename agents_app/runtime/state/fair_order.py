"""The order in which waiting runs are served, whether they wait for a worker or for a turn at a provider.

Priority comes first. Within a priority the lanes take turns, and a lane is one account's runs, or one user's that have
no account, or those of an agent's visitors. Within a lane, trees that are under way come before new ones, and then the
oldest first. Each lane is found by a single step in an index, so the length of the queue does not matter.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from ...core.priority import PRIORITIES
from ...models import Run
from ..infra.batched_sql import Statement, can_join, send
from ..infra.db import short_transaction

# A priority that has been passed over this many times in a row, and for this long, gets one turn.
_PATIENCE_TURNS, _PATIENCE_SECONDS = 9, 5
_LANES_COMPARED = 4
IN_A_LANE = ("is_new", "created_at")
# For each priority, go round its lanes from the one that was served last. Taking turns is not enough, because a lane
# with slow runs would end up with every slot, so of the next few lanes those with the fewest runs on workers go first.
_LANES = f"""
WITH RECURSIVE turn (urgency, priority, lane, place) AS (
    VALUES {", ".join(f"({n}, CAST(%s AS text), CAST(%s AS text), 0)" for n in range(len(PRIORITIES)))}
    UNION ALL
    SELECT urgency, priority, CAST(coalesce(
        (SELECT lane FROM ({{waiting}}) run WHERE priority = turn.priority AND lane > turn.lane ORDER BY lane LIMIT 1),
        (SELECT lane FROM ({{waiting}}) run WHERE priority = turn.priority ORDER BY lane LIMIT 1)
    ) AS text), place + 1
    FROM turn WHERE lane IS NOT NULL AND place < {_LANES_COMPARED}
), busy AS (
    SELECT lane, count(*) AS runs FROM {Run._meta.db_table}
    WHERE status = '{Run.Status.RUNNING}' AND due_at IS NOT NULL GROUP BY lane
)
SELECT priority, lane, urgency, coalesce(max(busy.runs), 0) AS runs, min(place) AS place
FROM turn LEFT JOIN busy USING (lane) WHERE place > 0 AND lane IS NOT NULL
GROUP BY urgency, priority, lane ORDER BY urgency, runs, place"""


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
        priorities = self.priorities()
        sql, values = waiting.order_by().values("priority", "lane").query.sql_with_params()
        found = fetch(self.lanes(priorities, (sql, list(values))))
        for priority in priorities:
            for lane in (row[1] for row in found if row[0] == priority):
                yield priority, waiting.filter(priority=priority, lane=lane).order_by(*IN_A_LANE)
            self.found_nothing([priority])

    def priorities(self) -> list[str]:
        """Return the priorities in the order in which to try them."""
        overdue = [priority for priority, passed in self._passed_over.copy().items() if passed.is_due]
        return list(dict.fromkeys([*overdue, *PRIORITIES]))

    def lanes(self, priorities: list[str], waiting: Statement) -> Statement:
        """Return a query for the `priority` and `lane` of each group, ordered by `urgency`, `runs` and `place`."""
        starts = [each for priority in priorities for each in (priority, self._last_lane.get(priority, ""))]
        return _LANES.format(waiting=waiting[0]), [*starts, *waiting[1], *waiting[1]]

    def found_nothing(self, priorities: list[str]) -> None:
        """Note that these had their turn and no run to take it, so they have not been passed over."""
        for priority in priorities:
            self._passed_over.pop(priority, None)

    def served_first(self, run: Run, priorities: list[str]) -> None:
        """Like `served`, for the first run that was found when the priorities were tried in this order."""
        self.found_nothing(priorities[: priorities.index(run.priority)])
        self.served(run)

    def served(self, run: Run) -> None:
        self._last_lane[run.priority] = run.lane
        self._passed_over.pop(run.priority, None)
        for priority in PRIORITIES[PRIORITIES.index(run.priority) + 1 :]:
            self._passed_over.setdefault(priority, _PassedOver()).turns += 1


def fetch(query: Statement) -> list[Any]:
    """Run a query that contains `FairOrder.lanes`."""
    if connection.vendor != "postgresql":
        return send([query], fetch=True)
    # PostgreSQL overrates the cost of a recursion, and could spend far longer compiling the query than running it.
    no_compiling: Statement = ("SELECT set_config('jit', 'off', true)", [])
    # The setting lasts for one transaction, which statements that are sent apart do not share by themselves.
    with nullcontext() if can_join(connection) else short_transaction():
        return send([no_compiling, query], fetch=True)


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

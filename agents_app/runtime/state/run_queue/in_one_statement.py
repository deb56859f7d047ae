"""Finds, locks and takes the most deserving run in one round trip to PostgreSQL.

It stores what `leases.take` does. It takes only a run that is the root of its tree, so that its row is the tree's lock,
and that has no clock to start and needs no count of the bulk slots.
"""

import time
from copy import deepcopy
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connection, transaction

from .... import conf, signals
from ....core.priority import BULK
from ....models import Event, Run, Step
from ...infra import live
from ...infra.batched_sql import Statement
from ..fair_order import IN_A_LANE, FairOrder, fetch
from ..leases import Lease
from ..policy import policy_of
from ..transaction import SWITCHES, switches_sql

COLUMNS = ("id", "root_id", "priority", "lane", "started_at", "has_clocks", *IN_A_LANE)
"""What the query of the claimable runs must select."""
_FIELDS: list[Any] = list(Run._meta.concrete_fields)
_CONVERTED = [(place, field) for place, field in enumerate(_FIELDS) if hasattr(field, "from_db_value")]
# `head` locks the first free run of the first lane that has one. It stops at the bulk lanes, with a row of nulls.
# `taken` gives the run to the worker if it is plain, and `told` adds the event. The row comes back with its version,
# the switches and the ids of two steps, which saves a new run two reads.
_TAKE = f"""
WITH head AS (
    SELECT run.* FROM ({{lanes}}) lanes LEFT JOIN LATERAL (
        SELECT id, root_id, started_at IS NULL AS is_starting, id = root_id AND NOT has_clocks AS is_plain
        FROM ({{claimable}}) run WHERE priority = lanes.priority AND lane = lanes.lane AND lanes.priority <> '{BULK}'
        ORDER BY {", ".join(IN_A_LANE)} LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    ) run ON true
    WHERE run.id IS NOT NULL OR lanes.priority = '{BULK}' ORDER BY urgency, runs, place LIMIT 1
), taken AS (
    UPDATE {Run._meta.db_table}
    SET status = '{Run.Status.RUNNING}', epoch = epoch + 1, worker = %s, last_event = last_event + 1,
        due_at = statement_timestamp() + %s, started_at = coalesce(started_at, statement_timestamp())
    WHERE id = (SELECT id FROM head WHERE is_plain)
    RETURNING {", ".join(f'"{field.column}"' for field in _FIELDS)},
        xmin::text, statement_timestamp(), {{switches}}
), told AS (
    INSERT INTO {Event._meta.db_table} (root_id, number, run_id, kind, status, created_at)
    SELECT id, last_event, id, '{Event.Kind.RUN}', status, statement_timestamp() FROM taken
)
SELECT head.*, ARRAY(SELECT id FROM {Step._meta.db_table} WHERE run_id = taken.id LIMIT 2), taken.*
FROM head LEFT JOIN taken ON true"""


class NotPlain(Exception):
    """The most deserving run must be taken under its tree's lock. Nothing was stored."""

    def __init__(self, run_id: UUID | None, root_id: UUID | None) -> None:
        self.run_id, self.root_id = run_id, root_id
        """None if it is the turn of bulk runs. They are not looked at, since this worker may have no slot for one."""


def claim(order: FairOrder, priorities: list[str], claimable: Statement, worker: str) -> Lease | None:
    lanes, values = order.lanes(priorities, claimable)
    values += [*claimable[1], worker, timedelta(seconds=conf.config().lease_seconds)]
    statement = _TAKE.format(lanes=lanes, claimable=claimable[0], switches=switches_sql())
    if not (found := fetch((statement, values))):
        order.found_nothing(priorities)
        return None
    taken_at = time.monotonic()  # The callbacks below run at once, and may be slow.
    run_id, root_id, is_starting, is_plain, steps, *row = found[0]
    if not is_plain:
        raise NotPlain(run_id, root_id)
    for place, field in _CONVERTED:
        row[place] = field.from_db_value(row[place], None, connection)
    run = Run.from_db(DEFAULT_DB_ALIAS, [field.attname for field in _FIELDS], row[: len(_FIELDS)])
    vars(run).update(zip(("row_version", "now", *SWITCHES), row[len(_FIELDS) :], strict=True))
    order.served_first(run, priorities)
    has_receivers = is_starting and policy_of(run).notifies and signals.run_started.has_listeners(Run)
    if has_receivers:
        # Receivers get a copy, because the worker goes on to use this one.
        transaction.on_commit(lambda: signals.run_started.send_robust(sender=Run, run=deepcopy(run)), robust=True)
    transaction.on_commit(lambda: live.channel().wake(run.pk), robust=True)
    # Trust `steps` only if no worker has had the run. Otherwise some may have been added since the statement began.
    is_new = is_starting and len(steps) == 1
    task = Step(id=steps[0], run_id=run.pk, number=1, kind=Step.Kind.TASK) if is_new else None
    is_untouched = is_new and not has_receivers
    return Lease(run.pk, run.pk, run.epoch, run=run, only_step=task, is_untouched=is_untouched, taken_at=taken_at)

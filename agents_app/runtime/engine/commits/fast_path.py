"""Commits a transition in one round trip to PostgreSQL.

The transition runs on the rows that the worker remembers, through the same code as under the tree's lock. Its writes
are then sent behind a fence, which takes the lock and checks that no remembered row has changed. A row's `xmin` names
the transaction that wrote it, so any change by any writer shows. If the fence fails nothing is written, and if the
transition makes a query or raises, nothing is sent. Each is a miss, and the caller repeats it under the lock.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NoReturn
from uuid import UUID

from django.db import connection, models, transaction
from django.db.models.expressions import RawSQL

from .... import conf
from ....models import AccountLimit, Allowance, LedgerLine, Reservation, Run
from ....models.ledger import as_booked
from ...infra import prepared_sql
from ...infra.batched_sql import CompiledQuery, Statement
from ...state import account_usage
from ...state.account_limits import alerts, locking, standing
from ...state.leases import Lease
from ...state.transaction import PAYLOADS, SWITCHES, Tree, as_roots, switches_sql

_MOST_SKIPPED = 32
# One statement with more is slower than the lock, and its plan would keep megabytes for as long as the connection.
_MOST_WRITES = 40
_FAR = alerts.PERCENTAGES[0]
_PASSED = "(SELECT passed FROM fence)"
_RUNS, _LIMITS, _LEDGER, _HELD = (each._meta.db_table for each in (Run, AccountLimit, LedgerLine, Reservation))


class Missed(Exception):
    """Nothing was stored."""


def _versioned(rows: Any) -> Any:
    return rows.annotate(row_version=RawSQL(f"{rows.model._meta.db_table}.xmin::text", [])).order_by()


_ROOT = CompiledQuery(lambda pk: _versioned(as_roots(Run.objects.filter(pk=pk))))
_RUN = CompiledQuery(lambda pk: _versioned(Run.objects.filter(pk=pk).defer(*PAYLOADS)))
_ALLOWANCES = CompiledQuery(lambda pk: _versioned(Allowance.objects.filter(root=pk)))
_ACCOUNT_LIMITS = CompiledQuery(lambda account: _versioned(AccountLimit.objects.filter(account=account)))
_SPENT = f"""SELECT day, requests, input_tokens + output_tokens + estimated_tokens AS tokens,
    cost + estimated_cost AS cost FROM {_LEDGER}
    WHERE account = %s AND level IN ({", ".join(f"'{level}'" for level in account_usage.LEVELS)}) AND day >= %s"""


def _recent_days(account: str) -> standing.Days:
    """Like `standing.recent_days`, whose query takes the ORM longer to build than a commit takes."""
    sums = f"SELECT day, sum(requests)::bigint, sum(tokens)::bigint, sum(cost) FROM ({_SPENT}) spent GROUP BY day"
    found = prepared_sql.send([(sums, [account, standing.first_recent_day()])])
    return {day: (count, standing.Amount(tokens, cost)) for day, count, tokens, cost in found}


def _without_payloads(run: Run) -> Run:
    """Return a copy as the lock would read it. The agent's code has the original's inputs, and may change them."""
    bare = copy(run)
    for name in PAYLOADS:
        delattr(bare, name)
    return bare


class _Remembered:
    """The rows that a run's transitions read. They are read without a lock, since the fence checks each."""

    def __init__(self, lease: Lease, as_claimed: Any) -> None:
        self.root = as_claimed or self._one(_ROOT(lease.root_id))
        self.clock = (self.root.now, lease.taken_at if as_claimed else time.monotonic())
        self.run = each = self.root if lease.run_id == lease.root_id else self._one(_RUN(lease.run_id))
        if self.run.epoch != lease.epoch or self.run.status != Run.Status.RUNNING:
            raise Missed
        self.runs: dict[UUID, Any] = {self.root.pk: self.root, each.pk: each}
        while each.parent_id and each.parent_id not in self.runs:
            each = self.runs[each.parent_id] = self._one(_RUN(each.parent_id))
        covering = _ALLOWANCES(lease.root_id) if self.run.allowances else []
        self.allowances = {each.pk: each for each in covering if each.pk in self.run.allowances}
        self.limits = _ACCOUNT_LIMITS(self.run.account) if self.root.any_limit else []
        self.days = _recent_days(self.run.account) if self.limits else {}
        if len(self.allowances) != len(set(self.run.allowances)) or (self.root.any_limit and not self.limits):
            raise Missed

    @staticmethod
    def _one(found: list[Any]) -> Any:
        if not found:
            raise Missed
        return found[0]


class RememberedTree(Tree):
    """A tree whose lock is not held yet. Each read that it answers from memory adds a condition to the fence."""

    def __init__(self, remembered: _Remembered) -> None:
        then, read_at = remembered.clock
        remembered.root.now = then + timedelta(seconds=time.monotonic() - read_at)
        super().__init__(remembered.root)
        self.remembered, self._runs, self.allowances = remembered, remembered.runs, remembered.allowances
        self.epoch, self.commits = remembered.run.epoch, remembered.run.commits
        self.waits_for_disk = True
        self.has_queried = self.counts_on_budgets = False
        self.standings: list[standing.Standing] | None = None

    def budget_users(self) -> list[Run]:
        self.counts_on_budgets = True
        return [run for run in self._runs.values() if run.reserved_tokens or run.waiting_for == Run.Wait.BUDGET]

    def standings_far_from_limits(self) -> list[standing.Standing] | None:
        found = [standing.from_days(limit, self.remembered.days) for limit in self.remembered.limits]
        if found and all(each.percent() < _FAR for each in found):
            # After a limit was raised it may have a note to correct, which is a miss.
            alerts.send_due([each for each in found if each.limit.alerted])
            self.standings = found
        return self.standings

    def refuse_query(self, *query: Any) -> NoReturn:
        self.has_queried = True  # In case the caller swallows the exception.
        raise Missed


class FastPath:
    """The fast path of one claimed run."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self._remembered: _Remembered | None = None
        self._as_claimed = lease.run and _without_payloads(lease.run)
        self._misses: Counter[type] = Counter()
        self._to_skip: Counter[type] = Counter()

    def is_worth_trying(self, kind: type) -> bool:
        """A kind of commit that keeps missing, as beside busy siblings, is tried ever more seldom."""
        self._to_skip[kind] -= 1
        return self._to_skip[kind] < 0 and prepared_sql.is_available()

    def forget(self) -> None:
        self._remembered = self._as_claimed = None

    @contextmanager
    def transaction(self, kind: type, commits: int) -> Iterator[tuple[RememberedTree, Run]]:
        """Like `leases.fenced`, for a run that has made this many commits. It may raise Missed."""
        remembered, as_claimed = self._remembered, self._as_claimed
        self.forget()
        try:
            remembered = remembered or _Remembered(self.lease, as_claimed)
            if remembered.run.commits != commits:
                raise Missed
            tree = RememberedTree(remembered)
            # This block reaches the database only through its first callback. If that raises, the rest are dropped.
            with transaction.atomic(), connection.execute_wrapper(tree.refuse_query):
                transaction.on_commit(partial(_commit, tree))
                try:
                    yield tree, remembered.run
                    tree.close()
                except Exception as error:
                    raise Missed from error  # It may come from stale rows, or from work that the lock would do later.
                # Not in the callback. After a swallowed error Django may roll back, and drop the callbacks silently.
                if tree.has_queried or len(tree.writes) > _MOST_WRITES:
                    raise Missed
        except Missed:
            self._to_skip[kind] = min(2 ** self._misses[kind] - 1, _MOST_SKIPPED)
            self._misses[kind] += 1
            raise
        self._remembered, self._misses[kind] = remembered, 0


def _commit(tree: RememberedTree) -> None:
    if not len(tree.writes):
        return
    updated, booked = tree.writes.updated, [row for row in tree.writes.inserted if isinstance(row, LedgerLine)]
    checks, writes = _fence(tree, booked), tree.writes.take(only_if=_PASSED)
    # All writes go in one statement. The driver gives up the GIL for each result, which is slow among many threads.
    parts = [f"fence AS MATERIALIZED (SELECT {' AND '.join(sql for sql, _ in checks)} AS passed)"]
    parts += [f"write_{number} AS ({sql})" for number, (sql, _) in enumerate(writes)]
    # A commit that does not wait for the disk gets there with the next one that does.
    haste = "" if tree.waits_for_disk else ", set_config('synchronous_commit', 'off', true)"
    outcome = f"passed, pg_current_xact_id_if_assigned()::xid::text, clock_timestamp(){haste}"
    given = [each for _, values in (*checks, *writes) for each in values]
    # The locks have a statement of their own, because a statement sees only what was committed before it began.
    statement = f"WITH {', '.join(parts)} SELECT {outcome} FROM fence"
    [[has_passed, version, now, *_]] = prepared_sql.send([_locks(tree), (statement, given)])
    if not has_passed:
        raise Missed
    remembered = tree.remembered
    remembered.clock = (now, time.monotonic())
    for line in booked:
        count, amount = remembered.days.get(line.day, (0, standing.Amount()))
        remembered.days[line.day] = (count + line.requests, amount + _amount(line))
    for row in (*remembered.runs.values(), *remembered.allowances.values()):
        if values := updated.get((type(row), row.pk)):
            vars(row).update(_as_stored(values), row_version=version)


def _amount(line: LedgerLine) -> standing.Amount:
    return standing.Amount(line.input_tokens + line.output_tokens, line.cost)


def _as_stored(values: dict[str, Any]) -> dict[str, Decimal]:
    return {name: as_booked(value) for name, value in values.items() if isinstance(value, Decimal)}


def _locks(tree: RememberedTree) -> Statement:
    """Lock the tree if its root is unchanged, and then its account. Note for the fence whether that worked."""
    root = tree.remembered.root
    # A tree whose lock is taken is about to change, so do not wait for it.
    lock = f"EXISTS (SELECT FROM {_RUNS} WHERE id = %s AND xmin = %s::text::xid FOR NO KEY UPDATE SKIP LOCKED)"
    values = [root.pk, root.row_version]
    if tree.standings:
        lock = f"CASE WHEN {lock} THEN pg_advisory_xact_lock(%s::bigint) IS NOT NULL ELSE false END"
        values.append(locking.key_of(root.account))
    return f"SELECT set_config('agents_app.is_locked', ({lock})::text, true)", values


def _fence(tree: RememberedTree, booked: list[LedgerLine]) -> list[Statement]:
    """Return the conditions under which the lock would have led to the same writes."""
    remembered, root = tree.remembered, tree.remembered.root
    # The worker's estimate of the database's time is wrong if the process was frozen or the clock was set.
    drift = conf.config().lease_seconds / 8
    switches = [getattr(root, name) for name in SWITCHES]
    same_switches = f"({switches_sql()}) = ({', '.join(['%s::boolean'] * len(switches))})"
    checks: list[Statement] = [
        ("current_setting('agents_app.is_locked')::boolean", []),
        ("abs(extract(epoch FROM clock_timestamp() - %s::timestamptz)) < %s::float", [tree.now, drift]),
        # After a crash PostgreSQL gives out the ids of lost transactions again, so `xmin` can match by chance.
        _exists(
            remembered.run, f"epoch = %s AND commits = %s AND {same_switches}", tree.epoch, tree.commits, *switches
        ),
    ]
    for row in (*remembered.runs.values(), *remembered.allowances.values()):
        if row is not root:
            checks.append(_exists(row, "xmin = %s::text::xid", row.row_version))
    # A reservation that the sweep has given up was charged, and settling it must take that back.
    checks += [_exists(row, "true") for row in tree.writes.deleted if isinstance(row, Reservation)]
    if tree.counts_on_budgets:
        others = (
            f"root_id = %s AND id <> ALL(%s::uuid[]) AND (reserved_tokens > 0 OR waiting_for = '{Run.Wait.BUDGET}')"
        )
        checks.append((f"NOT EXISTS (SELECT FROM {_RUNS} WHERE {others})", [root.pk, list(remembered.runs)]))
    if tree.standings:
        checks += _account_checks(root.account, tree.standings, booked)
    return checks


def _exists(row: models.Model, condition: str, *values: Any) -> Statement:
    return f"EXISTS (SELECT FROM {row._meta.db_table} WHERE id = %s AND {condition})", [row.pk, *values]


def _account_checks(account: str, standings: list[standing.Standing], booked: list[LedgerLine]) -> list[Statement]:
    """Check that nobody waits for the account, and that with all that is reserved it stays short of its first alert.

    Then no request of it would be refused or held back, whatever its other runs have spent since it was read.
    """
    versions = ",".join(vars(each.limit)["row_version"] for each in standings)
    same_limits = f"SELECT count(*) = %s AND every(xmin = ANY(%s::text::xid[])) FROM {_LIMITS} WHERE account = %s"
    checks: list[Statement] = [
        (f"NOT EXISTS (SELECT FROM {_RUNS} WHERE waiting_for = '{Run.Wait.ACCOUNT}' AND account = %s)", [account]),
        (f"({same_limits})", [len(standings), f"{{{versions}}}", account]),
    ]
    added = sum(map(_amount, booked), standing.Amount())
    used = f"""SELECT tokens, cost FROM ({_SPENT}) spent
        UNION ALL SELECT tokens, cost FROM {_HELD} WHERE account = %s UNION ALL SELECT %s::bigint, %s::numeric"""
    below = "coalesce(sum(tokens) < %s::numeric, true) AND coalesce(sum(cost) < %s::numeric, true)"
    for each in standings:
        marks = [most and Decimal(most) * _FAR / 100 for most in (each.limit.max_tokens, each.limit.max_cost)]
        values = [*marks, account, each.since, account, added.tokens, added.cost]
        checks.append((f"(SELECT {below} FROM ({used}) used)", values))
    return checks

"""Folds the ledger's entries into totals, so that a report reads few lines however many runs there were.

Folding changes no figure. It skips the lines that another transaction holds, so it waits for nobody, and any number of
processes may fold at once. Two totals with one key are then possible, and a later fold merges them.
"""

from typing import Any

from django.db import connection
from django.db.models import Q, QuerySet

from ...models import LedgerLine, ModelCall, Run
from ..infra.db import writing
from ..state import ledger

Level = LedgerLine.Level
Line = dict[str, Any]
FOLD_FROM = 200
"""Fewer entries than this cost a report less than folding them would cost the workers."""
BATCH = 900
_KEY = ("level", *LedgerLine.KEY)
_AMOUNTS = (*LedgerLine.SUMS, "slowest")


def keep_up() -> None:
    """Do one short round of whatever is due. If nothing is, this only reads."""
    if _unbooked().exists():
        _book_unbooked()
    if _entries()[FOLD_FROM - 1 :].exists():
        fold()


def settle() -> None:
    """Book and fold everything that is outstanding."""
    book_all()
    while fold() == BATCH:
        pass


def book_all() -> None:
    while _book_unbooked() == BATCH:
        pass


def fold() -> int:
    """Replace a batch of entries, and the totals that they add to, with new totals. Count the entries."""
    with writing(LedgerLine):
        entries = list(_take(_entries().order_by("day")).values("id", *_KEY, *_AMOUNTS)[:BATCH])
        if not entries:
            return 0
        totals: dict[tuple[Any, ...], Line] = {}
        for entry in entries:
            for level, left_out in LedgerLine.LEFT_OUT.items():
                if level != Level.OWNER or entry["owner_id"] is not None:
                    _add(totals, {**entry, **left_out, "level": level.value})
        earlier = [line for line in _totals_near(entries) if _key(line) in totals]
        for line in earlier:
            _add(totals, line)
        ids = [line["id"] for line in (*entries, *earlier)]
        for start in range(0, len(ids), BATCH):  # SQLite may allow only 999 parameters.
            LedgerLine.objects.filter(pk__in=ids[start : start + BATCH]).delete()
        LedgerLine.objects.bulk_create(
            LedgerLine(**line) for line in totals.values() if any(line[name] for name in _AMOUNTS)
        )
    return len(entries)


def _totals_near(entries: list[Line]) -> list[Line]:
    """Lock and return the totals that the entries could add to, and few others."""
    names = ("day", "agent", "owner_id", "account", "model")
    days, agents, owners, accounts, models = ({entry[name] for entry in entries} for name in names)
    wanted = Q(level__in=[Level.SITE, Level.AGENT, Level.MODEL]) | Q(level=Level.OWNER, owner__in=owners - {None})
    wanted |= Q(level=Level.ACCOUNT, account__in=accounts)
    all_time = Q(level=Level.ALL_TIME, model__in=models)
    near = LedgerLine.objects.filter((wanted & Q(day__in=days)) | all_time, agent__in={*agents, ""})
    return list(_take(near).values("id", *_KEY, *_AMOUNTS))


def _key(line: Line) -> tuple[Any, ...]:
    return tuple(line[name] for name in _KEY)


def _add(totals: dict[tuple[Any, ...], Line], line: Line) -> None:
    if (total := totals.get(_key(line))) is None:
        totals[_key(line)] = {name: line[name] for name in (*_KEY, *_AMOUNTS)}
        return
    for name in LedgerLine.SUMS:
        total[name] += line[name]
    total["slowest"] = max(total["slowest"], line["slowest"])


def _book_unbooked() -> int:
    """Book a batch of the requests that workers of the first release have made since the migration. Count them."""
    with writing(LedgerLine):
        attempts = list(_take(_unbooked()).defer("error_message")[:BATCH])
        needed = ("owner", "account", "trial", "shadow", "agent", "backend_name", "provider", "model", "created_at")
        runs = Run.objects.only(*needed).in_bulk({attempt.run_id for attempt in attempts})
        LedgerLine.objects.bulk_create(ledger.request_entry(runs[attempt.run_id], attempt) for attempt in attempts)
        ModelCall.objects.filter(pk__in=[attempt.pk for attempt in attempts]).update(is_booked=True)
    return len(attempts)


def _entries() -> QuerySet[LedgerLine]:
    return LedgerLine.objects.filter(level=Level.ENTRY)


def _unbooked() -> QuerySet[ModelCall]:
    return ModelCall.objects.filter(is_booked=False).order_by()


def _take(rows: QuerySet[Any]) -> QuerySet[Any]:
    no_key = connection.features.has_select_for_no_key_update
    return rows.select_for_update(skip_locked=True, no_key=no_key)

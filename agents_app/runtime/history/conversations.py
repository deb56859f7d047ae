"""Threads, which are conversations. The runs of a thread share one history, so they execute in order."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any
from uuid import uuid4

from django.db import connection
from django.db.models import Exists, OuterRef, QuerySet

from ...core import memory
from ...core.errors import InvalidRequest
from ...core.llm.formats.chat import unbound_reasoning
from ...definitions import pinning
from ...models import Allowance, DelegationBackend, Run, Step
from ..infra.batched_sql import send
from ..state import journal

THREAD_ID = "[A-Za-z0-9_.:-]{1,64}"


def last_turn(thread: Any, owner: Any, customer: str) -> Run | None:
    """Return the thread's latest run, if it has one. Raise if the thread is someone else's."""
    if thread is None:
        return None
    if not re.fullmatch(THREAD_ID, thread := str(thread)):
        raise InvalidRequest("A thread's id is 1 to 64 letters, digits or _ . : - characters.")
    whose = ("owner", "owner_was_deleted", "customer", "account", "as_member")
    needed = ("turn", "agent", *whose, "about_type", "about_id", "context")
    last = Run.objects.filter(thread=thread).order_by("turn").only(*needed).last()
    # A deleted user's thread has no owner either, but must not pass to whoever starts a run without a user.
    if last and (last.owner_was_deleted or (last.owner_id, last.customer) != (getattr(owner, "pk", None), customer)):
        raise InvalidRequest(f'The thread "{thread}" is not yours.', code="unknown_thread")
    return last


def next_turn(thread: Any, agent: str, owner: Any, account: str, customer: str) -> dict[str, Any]:
    """Return the thread and the turn number for a new run. Without a thread, start a new one."""
    if thread is None:
        return {"thread": str(uuid4()), "turn": 1}
    last = last_turn(thread := str(thread), owner, customer)
    if last and last.account != account:
        raise InvalidRequest(
            f'The thread "{thread}" is not this account\'s. A thread keeps the account of its first run, so begin '
            "a new one.",
            code="unknown_thread",
        )
    if last and last.agent != agent:
        raise InvalidRequest(f'The thread "{thread}" is a conversation with "{last.agent}".')
    return {"thread": thread, "turn": last.turn + 1 if last else 1}


def hold_thread(run: Run) -> None:
    """Call it in the transaction that adds a turn. An erasure of the thread then either sees the turn or ends first.

    The lock is the one that a foreign key takes, so it delays nothing but a deletion. SQLite has one writer anyway.
    """
    if run.turn > 1 and connection.vendor == "postgresql":
        first = f"SELECT 1 FROM {Run._meta.db_table} WHERE thread = %s AND turn > 0 ORDER BY turn LIMIT 1"
        send([(f"{first} FOR KEY SHARE", [run.thread])])


def is_blocked(run: Run) -> bool:
    return run.turn > 1 and _unfinished_before(run.thread, run.turn).exists()


def unblocked_turns() -> QuerySet[Run]:
    """Return the runs that wait for an earlier turn although all have ended, as when a worker died in between."""
    waiting = Run.objects.filter(waiting_for=Run.Wait.THREAD).order_by()
    return waiting.filter(~Exists(_unfinished_before(OuterRef("thread"), OuterRef("turn"))))


def ancestry(run: Run) -> tuple[list[QuerySet[Run]], list[Run]]:
    """Return the earlier turns whose steps this run sees, and the runs that it or they were branched from.

    The turns come as one QuerySet for each thread, the latest thread first.
    """
    before: list[QuerySet[Run]] = []
    origins: list[Run] = []
    at: Run | None = run.parent if run.is_draft else run
    while at:
        first = at
        if at.turn > 1:
            before.append(turns := Run.objects.filter(thread=at.thread, turn__gt=0, turn__lt=at.turn).order_by("turn"))
            first = turns.only("origin").first() or at
        if at := first.origin:
            origins.append(at)
    return before, origins


def earlier_turns(run: Run, most: int) -> tuple[list[Run], int]:
    """Return the last `most` turns before this run, oldest first, and how many there are in all.

    For a branch, they include the turns before the run that it was branched from.
    """
    found: list[Run] = []
    count = 0
    for turns in ancestry(run)[0]:
        count += turns.count()
        found += turns.defer("pins", "instructions").reverse()[: most - len(found)]
    return found[::-1], count


def has_earlier_summary(run: Run) -> bool:
    """Whether the run's model gets a summary in place of some of the earlier turns."""
    return any(turns.filter(steps__kind=Step.Kind.SUMMARY).exists() for turns in ancestry(run)[0])


def earlier_steps(run: Run) -> list[memory.Step]:
    """Return the steps of the earlier turns, from the turn that has the last summary. The model sees none before it."""
    found: list[memory.Step] = []
    for turns in ancestry(run)[0]:
        summarised = turns.filter(steps__kind=Step.Kind.SUMMARY).values_list("turn", flat=True).last()
        wanted = turns.filter(turn__gte=summarised or 0)
        steps = defaultdict(list)
        for row in journal.whole(Step.objects.filter(run__in=wanted)):
            steps[row.run_id].append(row)
        found[:0] = [
            step for each in wanted.defer("pins", "instructions") for step in journal.to_memory(each, steps[each.pk])
        ]
        if summarised:
            break
    # Drop their signed reasoning. Some providers bind it to the instructions, which may have changed since.
    return [
        replace(step, opaque=unbound_reasoning(step.opaque, step.issuer))
        if isinstance(step, memory.ReplyStep)
        else step
        for step in found
    ]


def _unfinished_before(thread: Any, turn: Any) -> QuerySet[Run]:
    return Run.objects.filter(thread=thread, turn__lt=turn, finished_at=None)


def follow_up_options(run: Run) -> dict[str, Any]:
    """Return the thread, backend, budget and priority for a follow-up message, which are this run's."""
    asked = Allowance.objects.filter(run=run, scope=Allowance.RUN, key="request").first()
    saved = run.backend_name and DelegationBackend.objects.filter(name=run.backend_name).exists()
    chosen = run.backend_name if saved else run.backend
    return {
        "thread": run.thread,
        "backend": chosen if pinning.has_chosen_backend(run) else None,
        "budget": asked and asked.limits,
        "priority": run.priority,
    }

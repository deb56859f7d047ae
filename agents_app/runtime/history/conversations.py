"""Threads, which are conversations. The runs of a thread share one history, so they execute in order."""

import re
from dataclasses import replace
from typing import Any
from uuid import uuid4

from ...core import memory
from ...core.errors import InvalidRequest
from ...models import Allowance, DelegationBackend, Run
from ..state import journal

THREAD_ID = "[A-Za-z0-9_.:-]{1,64}"


def next_turn(thread: Any, agent: str, owner: Any) -> dict[str, Any]:
    """Return the thread and the turn number for a new run. Without a thread, start a new one."""
    if thread is None:
        return {"thread": str(uuid4()), "turn": 1}
    if not re.fullmatch(THREAD_ID, thread := str(thread)):
        raise InvalidRequest("A thread's id is 1 to 64 letters, digits or _ . : - characters.")
    last = Run.objects.filter(thread=thread).order_by("turn").only("turn", "agent", "owner").last()
    if last and last.owner_id != getattr(owner, "pk", None):
        raise InvalidRequest(f'The thread "{thread}" is not yours.', code="unknown_thread")
    if last and last.agent != agent:
        raise InvalidRequest(f'The thread "{thread}" is a conversation with "{last.agent}".')
    return {"thread": thread, "turn": last.turn + 1 if last else 1}


def earlier_turns(run: Run) -> list[Run]:
    return list(Run.objects.filter(thread=run.thread, turn__lt=run.turn).order_by("turn")) if run.turn > 1 else []


def is_blocked(run: Run) -> bool:
    return run.turn > 1 and Run.objects.filter(thread=run.thread, turn__lt=run.turn, finished_at=None).exists()


def ancestry(run: Run) -> tuple[list[Run], list[Run]]:
    """Return the earlier turns whose steps this run sees, and the runs that it or they were branched from."""
    before: list[Run] = []
    origins: list[Run] = []
    at: Run | None = run
    while at:
        before[:0] = found = earlier_turns(at)
        if at := (found[0] if found else at).origin:
            origins.append(at)
    return before, origins


def earlier_steps(run: Run) -> list[memory.Step]:
    # Drop their reasoning. Some providers bind it to the instructions, which may have changed since.
    return [
        replace(step, opaque=None) if isinstance(step, memory.ReplyStep) else step
        for each in ancestry(run)[0]
        for step in journal.to_memory(each, journal.read_steps(each))
    ]


def follow_up_options(run: Run) -> dict[str, Any]:
    """Return the thread, backend and budget for a follow-up message, which are the same as this run's."""
    asked = Allowance.objects.filter(run=run, scope=Allowance.RUN, key="request").first()
    saved = run.backend_name and DelegationBackend.objects.filter(name=run.backend_name).exists()
    return {
        "thread": run.thread,
        "backend": run.backend_name if saved else run.backend,
        "budget": asked and asked.limits,
    }

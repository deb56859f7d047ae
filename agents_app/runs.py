"""Starting and steering runs from Python. Permissions are the caller's to check."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from .core.agents import MultiStepAgent
from .core.backend import Backend
from .core.budget import Budget
from .core.memory import AgentMemory
from .models import Approval, Run
from .runtime import approvals, inline, journal, lifecycle, starting

__all__ = ["cancel", "decide", "finish", "memory", "resume", "run", "start"]

_Agent = str | type[MultiStepAgent]
_Backend = Backend | Mapping[str, Any] | str | None
_Budget = Budget | Mapping[str, Any] | None
_Run = Run | UUID | str


def start(
    agent: _Agent,
    task: str = "",
    *,
    user: Any = None,
    inputs: Mapping[str, Any] | None = None,
    backend: _Backend = None,
    budget: _Budget = None,
    idempotency_key: str | None = None,
) -> Run:
    """Queue a run. A worker is woken when the current transaction commits."""
    return starting.start(
        agent, task, user=user, inputs=inputs, backend=backend, budget=budget, idempotency_key=idempotency_key
    )


def run(
    agent: _Agent,
    task: str = "",
    *,
    user: Any = None,
    inputs: Mapping[str, Any] | None = None,
    backend: _Backend = None,
    budget: _Budget = None,
    idempotency_key: str | None = None,
) -> Run:
    """Execute a run in this process, until it ends or waits for a person."""
    with inline.without_workers():
        started = start(
            agent, task, user=user, inputs=inputs, backend=backend, budget=budget, idempotency_key=idempotency_key
        )
    return finish(started)


def finish(run: _Run) -> Run:
    """Carry on with a run's tree in this process, until it ends or waits for a person."""
    with inline.without_workers():
        inline.drive(_load(run).root_id)
    return _load(run)


def cancel(run: _Run) -> Run:
    """Stop the run and its descendants. A run that has ended stays as it is."""
    lifecycle.cancel(_load(run))
    return _load(run)


def resume(run: _Run, *, budget: _Budget = None, note: str = "") -> Run:
    """Queue a failed run again, to carry on after its last step. `budget` replaces the limits that it names."""
    lifecycle.resume(_load(run), budget, note)
    return _load(run)


def decide(
    approval: Approval | UUID | str,
    decision: str,
    *,
    user: Any = None,
    arguments: Mapping[str, Any] | None = None,
    result: Any = approvals.NOTHING,
    note: str = "",
) -> Approval:
    """Answer what waits for a person, with "approve", "deny", "retry" or "resolve"."""
    found = approval if isinstance(approval, Approval) else Approval.objects.get(pk=approval)
    return approvals.decide(found, decision, user=user, arguments=arguments, result=result, note=note)


def memory(run: _Run) -> AgentMemory:
    """The run's history, as the steps that its agent sees."""
    found = _load(run)
    return journal.to_memory(found, journal.read_steps(found))


def _load(run: _Run) -> Run:
    return Run.objects.get(pk=run.pk if isinstance(run, Run) else run)

"""Starting and steering runs from Python. Permissions are the caller's to check."""

from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack
from uuid import UUID

from django.db.models import Model, QuerySet

from .core.agents import MultiStepAgent
from .core.backend import Backend
from .core.budget import Budget
from .core.memory import AgentMemory
from .core.priority import Priority
from .erasure import erasing
from .models import Approval, Feedback, Run
from .models import about as about_keys
from .runtime.control import cancel_resume, rating
from .runtime.control.branch import branch_run
from .runtime.control.start import start_run
from .runtime.state import approvals, journal
from .runtime.updates import following
from .runtime.updates.types import Update
from .workers import inline

__all__ = [
    "about",
    "aresult",
    "astart",
    "astream",
    "branch",
    "cancel",
    "decide",
    "erase",
    "finish",
    "memory",
    "rate",
    "result",
    "resume",
    "run",
    "start",
    "stream",
]

_Agent = str | type[MultiStepAgent]
_Backend = Backend | Mapping[str, Any] | str | None
_Budget = Budget | Mapping[str, Any] | None
_Run = Run | UUID | str


class _Options(TypedDict, total=False):
    user: Any
    inputs: Mapping[str, Any] | None
    thread: str | None
    files: Iterable[Any]
    backend: _Backend
    budget: _Budget
    idempotency_key: str | None
    priority: Priority | None
    account: str | None
    about: Model | None
    context: Mapping[str, Any] | None


def start(agent: _Agent, task: str = "", **options: Unpack[_Options]) -> Run:
    """Queue a run. A worker is woken when the current transaction commits."""
    given: dict[str, Any] = {**dict.fromkeys(_Options.__annotations__), **options}
    return start_run(agent, task, message=None, **given)


def run(agent: _Agent, task: str = "", **options: Unpack[_Options]) -> Run:
    """Execute a run in this process, until it ends or waits for a person."""
    with inline.without_workers():
        started = start(agent, task, **options)
    return finish(started)


def finish(run: _Run) -> Run:
    """Continue a run's tree in this process, until it ends or waits for a person."""
    with inline.without_workers():
        inline.drive(_load(run).root_id)
    return _load(run)


def result(run: _Run, timeout: float | None = None) -> Run:
    """Wait until workers have ended the run or it waits for a person, and return it, whatever its status.

    Raise TimeoutError after `timeout` seconds. The run then goes on.
    """
    return following.result(_id(run), timeout)


def stream(run: _Run, timeout: float | None = None) -> Generator[Update, None, None]:
    """Yield the run's updates from its start, as they happen. The last is its `RunEnded`."""
    return following.stream(_id(run), timeout)


async def astart(agent: _Agent, task: str = "", **options: Unpack[_Options]) -> Run:
    """`start` for async code."""
    return await following.off_the_loop(partial(start, agent, task, **options))


async def aresult(run: _Run, timeout: float | None = None) -> Run:
    """`result` for async code. Cancelling the wait leaves the run alone."""
    return await following.aresult(_id(run), timeout)


def astream(run: _Run, timeout: float | None = None) -> AsyncGenerator[Update, None]:
    """`stream` for async code. Cancelling the reader leaves the run alone."""
    return following.astream(_id(run), timeout)


def cancel(run: _Run) -> Run:
    """Stop the run and its descendants. A run that has ended stays as it is."""
    cancel_resume.cancel(_load(run))
    return _load(run)


def resume(run: _Run, *, budget: _Budget = None, note: str = "") -> Run:
    """Queue a failed run to continue after its last step. `budget` replaces only the limits that it names."""
    cancel_resume.resume(_load(run), budget, note)
    return _load(run)


def branch(
    run: _Run, step: int, *, user: Any = None, backend: _Backend = None, latest: bool = False, note: str = ""
) -> Run:
    """Queue a new run that starts with steps 1 to `step` of a finished one. Tools that it calls later run for real."""
    return branch_run(_load(run), step, user=user, backend=backend, latest=latest, note=note)


def decide(
    approval: Approval | UUID | str,
    decision: str,
    *,
    user: Any = None,
    arguments: Mapping[str, Any] | None = None,
    result: Any = approvals.NOTHING,
    note: str = "",
) -> Approval:
    """Decide an approval with "approve", "deny", "retry" or "resolve"."""
    found = approval if isinstance(approval, Approval) else Approval.objects.get(pk=approval)
    return approvals.decide(found, decision, user=user, arguments=arguments, result=result, note=note)


def rate(run: _Run, score: int, *, note: str = "", correction: Any = None, user: Any = None) -> Feedback:
    """Store a score of 1 or -1, and what the answer should have been. It replaces this user's earlier feedback."""
    return rating.rate(_load(run), score, note=note, correction=correction, user=user)


def erase(*, user: Any = None, account: str | None = None, thread: str | None = None) -> erasing.Erased:
    """Cancel and delete the runs of one user, account or thread, with every copy of their content. Count what went."""
    return erasing.erase(erasing.select(user=user, account=account, thread=thread))


def memory(run: _Run) -> AgentMemory:
    """The run's history, as the steps that its agent sees."""
    found = _load(run)
    return journal.to_memory(found, journal.read_steps(found))


def about(instance: Model) -> QuerySet[Run]:
    """The runs that were started about this instance, newest first, without sub-agents' runs, trials and audits."""
    return Run.objects.filter(**about_keys.columns(instance), parent=None, trial=None, shadow="")


def _load(run: _Run) -> Run:
    return Run.objects.get(pk=_id(run))


def _id(run: _Run) -> UUID | str:
    return run.pk if isinstance(run, Run) else run

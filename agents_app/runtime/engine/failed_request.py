"""What follows a model request that failed: a summary, a retry, a fallback or a failed run."""

from dataclasses import asdict

from ...core import summaries
from ...core.errors import Failure
from ...core.llm.types import Decision, ModelError
from ...models import Event, Run
from ..infra.db import release_connections
from ..state import ledger, run_states
from ..state.transaction import Tree
from . import backoff
from .claimed_run import ClaimedRun, Operation

# A retry delay of up to this many seconds is spent on the worker. A longer one suspends the run.
_LONGEST_PAUSE = 2.0


def after_failure(
    tree: Tree, run: Run, claimed: ClaimedRun, error: ModelError, *, message: str, retries: int | None
) -> Operation | None:
    """`message` is the error's, with secrets masked."""
    if error.code == "context_overflow":
        claimed.memory.overflows += 1
        if summaries.can_summarise(claimed.memory):
            return None
        claimed.memory.overflows = 0
    failures, refusals = run.attempts + 1, run.refusals + backoff.is_refusal(error)
    delay = backoff.delay(error, failures, refusals, retries, has_fallback=claimed.has_stand_in)
    status = f" with HTTP {error.status}" if error.kind == "http" and error.status else ""
    problem = f"{run.provider}:{run.model} failed{status}: {message}"
    if error.code == "context_overflow" and (size := claimed.agent.context_size):
        problem = f"The history does not fit in {size:,} tokens. {problem}"
    if delay is None and not claimed.has_fallback:
        run_states.fail(tree, run, Failure(error.code, problem))
        return None
    tree.emit(run.pk, Event.Kind.RETRY)
    if delay is None:
        return _FallBack(claimed, problem)
    tree.update(run, attempts=failures, refusals=refusals)
    if delay <= _LONGEST_PAUSE or claimed.is_inline:
        return _Pause(claimed, delay)
    run_states.suspend(tree, run, Run.Wait.RETRY, tree.after(delay))
    return None


class _FallBack(Operation):
    """Switches to the next backend. That builds the agent again, which is user code."""

    def __init__(self, claimed: ClaimedRun, problem: str) -> None:
        self.claimed, self.problem = claimed, problem

    def perform(self) -> None:
        self.claimed.use_backend(self.claimed.fallback + 1)

    def record(self, tree: Tree, run: Run) -> None:
        provider, model = self.claimed.model.provider.name, self.claimed.model.model_id
        decision = Decision(action="fallback", subject=f"{provider}:{model}", reason=self.problem)
        ledger.change_model(tree, run, provider, model)
        tree.update(run, fallback=self.claimed.fallback, attempts=0, refusals=0)
        tree.update(run, pending_decisions=[*run.pending_decisions, asdict(decision)])


class _Pause(Operation):
    def __init__(self, claimed: ClaimedRun, seconds: float) -> None:
        self.lost, self.timeout = claimed.lease.lost, seconds

    def perform(self) -> None:
        release_connections()
        self.lost.wait(self.timeout)

"""Books runs and model requests in the ledger, in the transaction that records them.

A request counts on the day on which it was made. A run and its outcome count on the day on which it was started.
"""

from datetime import date, datetime
from typing import Any

from django.utils import timezone

from ...models import LedgerLine, ModelCall, Run
from ...models.ledger import as_booked, timing
from .policy import policy_of
from .transaction import Tree

ABANDONED = "abandoned"
"""The error of a request that its worker dropped. It is not the provider's fault."""


def day_of(moment: datetime) -> date:
    """Return the date in the site's time zone, whichever zone a host has activated for the current user."""
    return timezone.localdate(moment, timezone.get_default_timezone())


def book_start(tree: Tree, run: Run) -> None:
    tree.insert(_entry(run, runs=1, model_runs=1))


def book_end(tree: Tree, run: Run) -> None:
    if run.status == Run.Status.FAILED:
        tree.insert(_entry(run, failed=1, error_code=run.error_code))
    elif run.status == Run.Status.SUCCEEDED:
        seconds = max((tree.now - run.created_at).total_seconds(), 0)
        tree.insert(_entry(run, succeeded=1, seconds=seconds, slowest=seconds))
    elif run.status == Run.Status.CANCELLED:
        # No user's usage shows it, and the run may be cancelled because its owner is being deleted.
        tree.insert(_entry(run, owner_id=None, cancelled=1))


def take_back_failure(tree: Tree, run: Run) -> None:
    """Call it before a failed run is resumed."""
    tree.insert(_entry(run, failed=-1, resumed=1, error_code=run.error_code))


def change_model(tree: Tree, run: Run, provider: str, model: str) -> None:
    """Move the run to this model. A run counts once for its current model, and once for each other that it asked."""
    if (provider, model) == (run.provider, run.model):
        return
    asked = _models_asked(run)
    if (run.provider, run.model) not in asked:
        tree.insert(_entry(run, model_runs=-1))
    tree.update(run, provider=provider, model=model)
    if (provider, model) not in asked:
        tree.insert(_entry(run, model_runs=1))


def book_request(tree: Tree, run: Run, attempt: ModelCall) -> None:
    """Call it before the attempt is inserted."""
    served = (attempt.provider, attempt.model)
    # They differ if the agent's code has changed since the run was started, or if the reply came very late.
    if served != (run.provider, run.model) and served not in _models_asked(run):
        tree.insert(_entry(run, model=str(attempt), model_runs=1))
    attempt.is_booked = True
    tree.insert(request_entry(run, attempt))


def book_erased_request(run: Run, attempt: ModelCall) -> None:
    """Book a request that outlasted its run, from the worker's copy of the run. Its user may have been erased too."""
    line = request_entry(run, attempt)
    line.owner_id = None
    line.save(force_insert=True)


def request_entry(run: Run, attempt: ModelCall) -> LedgerLine:
    # An error without usage costs nothing. A reply without a price costs an unknown amount.
    is_billed = bool(not attempt.error_code or attempt.input_tokens or attempt.output_tokens)
    return _entry(
        run,
        day=day_of(attempt.started_at),
        model=str(attempt),
        requests=1,
        unpriced=int(is_billed and attempt.cost is None),
        input_tokens=attempt.input_tokens,
        output_tokens=attempt.output_tokens,
        cost=as_booked(attempt.cost),
        request_errors=int(attempt.error_code not in ("", ABANDONED)),
        **timing(attempt.seconds or 0),
    )


def _models_asked(run: Run) -> set[tuple[str, str]]:
    return set(ModelCall.objects.filter(run=run).order_by().values_list("provider", "model").distinct())


def _entry(run: Run, **values: Any) -> LedgerLine:
    policy = policy_of(run)
    key = {"account": run.account, "day": day_of(run.created_at), "model": f"{run.provider}:{run.model}"}
    if "owner_id" not in values:
        values["owner_id"] = policy.spender_id()
    return LedgerLine(purpose=policy.purpose, agent=run.agent, backend=run.backend_name, **key | values)

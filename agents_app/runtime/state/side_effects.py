"""Finds and describes the side effects that a run and its descendants have started."""

from django.db.models import QuerySet

from ...core.errors import shorten
from ...core.jsonvalues import as_text
from ...core.memory import CallStatus
from ...models import Run, ToolCall
from .transaction import Tree


def started_under(tree: Tree, top: Run) -> QuerySet[ToolCall]:
    """The calls with side effects that this run and its descendants have started."""
    runs = [run.pk for run in tree.runs() if top in tree.lineage(run)]
    return ToolCall.objects.filter(run__in=runs, has_effects=True, attempts__gt=0).order_by("started_at")


def any_unsettled(tree: Tree, top: Run) -> bool:
    """Whether any of those calls is still running, or has an unknown outcome."""
    return started_under(tree, top).filter(status__in=[CallStatus.RUNNING, CallStatus.UNKNOWN]).exists()


def describe(calls: list[ToolCall], *, only_results_of: Run | None = None) -> str:
    """With `only_results_of`, leave out what other runs' calls returned, which that run's guards have not seen."""

    def outcome(call: ToolCall) -> str:
        return call.status if only_results_of and call.run_id != only_results_of.pk else _outcome(call)

    return "; ".join(f"{call.name} {shorten(as_text(call.effective_arguments))} ({outcome(call)})" for call in calls)


def _outcome(call: ToolCall) -> str:
    if call.status == CallStatus.SUCCEEDED:
        return f"returned {shorten(as_text(call.result))}"
    if call.late_outcome:
        return f"ended with {shorten(as_text(call.late_outcome))}"
    return f"{call.status}, and may have taken effect"

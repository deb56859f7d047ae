"""What the pages and the API show of a run's drafts and of its audit."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db.models import F, QuerySet

from .. import access
from ..core.cascade import ABSENT, Outcome, value_at
from ..models import CascadeCall, Run
from . import values

_LONGEST_VALUE = 600


def is_drafting(run: Run) -> bool:
    return run.waiting_for == Run.Wait.CHILDREN and run.cascade is None and "cascade" in run.backend


def is_accepted(run: Run) -> bool:
    return bool(run.cascade and run.cascade["outcome"] == Outcome.ACCEPTED)


def compared(served: Run, output: Any) -> list[tuple[str, str]]:
    """Return the name and the text of each field that the run's cascade compares. The whole output has no name."""
    if output is None:
        return []
    found = ((path, value_at(output, path)) for path in served.backend["cascade"].get("agree_on") or [""])
    return [(path, "(missing)" if value is ABSENT else values.text_of(value, _LONGEST_VALUE)) for path, value in found]


def audits_of(user: Any, runs: Iterable[Run]) -> dict[UUID, CascadeCall]:
    """Return the calls of those runs that have an audit which the user may see, each with its `audit_status`."""
    if not (accepted := [run.pk for run in runs if is_accepted(run)]):
        return {}
    return {call.run_id: call for call in _audited(user).filter(run__in=accepted)}


def awaits_verdict(call: Any) -> bool:
    return call.audit_status in Run.UNFINISHED


def checked_by(user: Any, audit: Run) -> CascadeCall | None:
    """Return the call that an audit checks, unless that run is gone or the user may not see it."""
    calls = _audited(user).filter(audit=audit, run__in=access.visible_runs(user))
    return calls.select_related("run").defer("run__pins").first()


def _audited(user: Any) -> QuerySet[CascadeCall]:
    calls: QuerySet[CascadeCall] = CascadeCall.objects.annotate(audit_status=F("audit__status"))
    return calls.filter(audit__in=access.visible_runs(user))

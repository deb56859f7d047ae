"""Builds the spans that no process could hold open: those of runs, of delegations, and of calls whose worker died.

All are exported when the root ends. If each were exported at its own end, a worker that was killed soon afterwards
would take it along, and the trace would fall apart.
"""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Q
from opentelemetry.trace import Tracer

from ...core.errors import Failure
from ...models import Event, Run, ToolCall
from . import attributes, content, identity, tracers
from .identity import Trace, run_span_id, span_id
from .spans import Span

_RUN_TEXT = ("task", "inputs", "output")
_CALL_TEXT = ("arguments", "edited_arguments", "result")


def export_after_commit(run: Run, *, is_erased: bool) -> None:
    """Call it in the transaction that ends a run. It makes no query there, unless the tree is being erased."""
    if run.parent_id is None and (tracer := tracers.active()):
        # A copy, because the run may be resumed before the host's transaction commits.
        read = partial(_read, tracer, copy(run), has_text=content.is_wanted() and not is_erased)
        # Inside the host's transaction, an erased tree's rows are gone by the commit.
        early = read() if is_erased else None
        transaction.on_commit(lambda: _export(early or read()))


def _read(tracer: Tracer, root: Run, *, has_text: bool) -> "_EndedTree | None":
    with tracers.harmless():
        trace = identity.of(tracer, root)
        if trace and trace.is_sampled and not trace.is_flat:
            return _EndedTree(tracer, trace, root, has_text=has_text)
    return None


def _export(tree: "_EndedTree | None") -> None:
    if tree:
        with tracers.harmless():
            tree.export()


class _EndedTree:
    """The part of a tree from its start, or from when it was last resumed, to this end."""

    def __init__(self, tracer: Tracer, trace: Trace, root: Run, *, has_text: bool) -> None:
        self.tracer, self.trace, self.root, self.has_text = tracer, trace, root, has_text
        self.changes = _changes_of_status(root)
        below = Run.objects.filter(pk__in=self.changes.keys() - {root.pk})
        below = below.defer("pins", "instructions", *(() if has_text else _RUN_TEXT))
        self.runs = {root.pk: root} | {run.pk: run for run in below}
        self.delegations = {run.parent_call_id for run in self.runs.values() if run.parent_call_id}
        wanted = Q(pk__in=self.delegations) | Q(unsettled_attempts__isnull=False)
        calls = ToolCall.objects.filter(wanted, run__in=self.runs)
        if root.resumed_at:
            calls = calls.filter(started_at__gte=root.resumed_at)
        self.calls = list(calls.defer(*(() if has_text else _CALL_TEXT)))

    def export(self) -> None:
        for call in self.calls:
            if call.pk in self.delegations:
                self._export_delegation(call)
            for attempt in _lost_attempts(call):
                self._export_lost(call, attempt["number"], datetime.fromisoformat(attempt["started_at"]))
        for run in self.runs.values():
            self._export_run(run)

    def _export_run(self, run: Run) -> None:
        started = run.resumed_at or run.created_at
        span = self._start(run_span_id(run), self._parent_of(run), attributes.of_ended_run(run), started)
        for status, at in self.changes[run.pk]:
            if status in Run.UNFINISHED:
                span.add_event(status, at)
        if self.has_text:
            span.add_content(partial(content.of_run, run))
        self._end(span, run.error if run.status == Run.Status.FAILED else None, started, run.finished_at)

    def _parent_of(self, run: Run) -> int:
        if run.parent_call_id:
            return span_id(run.parent_call_id)
        if run.parent_id:
            return run_span_id(self.runs[run.parent_id])
        return span_id(run.pk) if run.resumed_at else self.trace.parent

    def _export_delegation(self, call: ToolCall) -> None:
        started = call.started_at or self.runs[call.run_id].created_at
        span = self._start_call(call, span_id(call.pk), call.attempts, started)
        if self.has_text and not call.error:
            span.add_content(lambda: content.of_result(call.result))
        self._end(span, call.error, started, call.finished_at)

    def _export_lost(self, call: ToolCall, number: int, started: datetime) -> None:
        span = self._start_call(call, span_id(call.pk, number), number, started)
        noticed = next((at for _, at in self.changes[call.run_id] if at > started), call.finished_at)
        self._end(span, Failure("worker_lost", ToolCall.WORKER_LOST), started, noticed)

    def _start_call(self, call: ToolCall, own_id: int, number: int, at: datetime) -> Span:
        run = self.runs[call.run_id]
        span = self._start(own_id, run_span_id(run), attributes.of_call(run, call.name, call.pk, number), at)
        if self.has_text:
            span.add_content(lambda: content.of_arguments(call.effective_arguments))
        return span

    def _start(self, own_id: int, parent_id: int, known: attributes.Attributes, at: datetime) -> Span:
        return Span(identity.with_id(self.tracer, self.trace, own_id), self.trace.span(parent_id), known, at=at)

    def _end(self, span: Span, failure: Failure | None, started: datetime, ended: datetime | None) -> None:
        if failure and not self.has_text:
            failure = Failure(failure.code, "")
        # A run's start is on its caller's clock, and its end on the database's.
        span.end(failure, at=max(started, ended or started))


def _changes_of_status(root: Run) -> dict[UUID, list[tuple[str, datetime]]]:
    """Return them for each run, leaving out all from before the root was last resumed."""
    events = Event.objects.filter(root=root.pk, kind=Event.Kind.RUN, number__lte=root.last_event).order_by("number")
    changes: dict[UUID, list[tuple[str, datetime]]] = defaultdict(list)
    has_failed = False
    for run_id, status, at in events.values_list("run_id", "status", "created_at"):
        if run_id == root.pk:
            if has_failed:
                changes.clear()
            has_failed = status == Run.Status.FAILED
        changes[run_id].append((status, at))
    return changes


def _lost_attempts(call: ToolCall) -> Iterator[dict[str, Any]]:
    """Yield the attempts whose worker died. After a late outcome, the worker was alive to end its own span."""
    for attempt in call.unsettled_attempts or ():
        if attempt["problem"] == ToolCall.WORKER_LOST and attempt["late_outcome"] is None and attempt["started_at"]:
            yield attempt

"""The trace that a tree belongs to, and the ids that every process derives for its spans."""

import hashlib
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import asdict, dataclass
from typing import Any

from django.http import HttpRequest
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, TraceFlags, Tracer, TraceState
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...models import Run
from . import attributes, tracers


@dataclass(frozen=True, kw_only=True)
class Trace:
    """What `Run.trace` holds."""

    id: int
    flags: int
    state: str
    parent: int = 0
    """The span that the root run hangs under, or 0."""
    is_flat: bool = False
    """Whether the tracer refused chosen ids. `parent` is then the root's own span, and all others hang under it."""

    @property
    def is_sampled(self) -> bool:
        return TraceFlags(self.flags).sampled

    def span(self, span_id: int) -> Span:
        """Return a stand-in for a span of this trace, for use as a parent."""
        if not span_id:
            return trace.INVALID_SPAN
        state = TraceState.from_header([self.state])
        return NonRecordingSpan(SpanContext(self.id, span_id, False, TraceFlags(self.flags), state))

    def span_of(self, run: Run) -> Span:
        return self.span(self.parent if self.is_flat else run_span_id(run))


def span_id(*names: object) -> int:
    return _hashed(8, *names)


def run_span_id(run: Run) -> int:
    """A resumed run gets a new span, because its last one has been exported."""
    return span_id(run.pk, run.resumed_at.timestamp()) if run.resumed_at else span_id(run.pk)


def _hashed(size: int, *names: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, names)).encode()).digest()[:size]) or 1


def joining(request: HttpRequest) -> AbstractContextManager[object]:
    """Make the span that the request's `traceparent` names the current one, unless the host has opened its own."""
    if "HTTP_TRACEPARENT" not in request.META or not tracers.active():
        return nullcontext()
    if trace.get_current_span().get_span_context().is_valid:
        return nullcontext()
    return as_current(trace.get_current_span(TraceContextTextMapPropagator().extract(request.headers)))


def as_current(span: Span) -> AbstractContextManager[object]:
    # An exception's message can quote content, so it is not recorded.
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def begin(run: Run) -> None:
    """Give an unsaved root run its trace, below the current span. The sampler decides now, for the whole tree."""
    if tracer := tracers.active():
        with tracers.harmless():
            run.trace = asdict(_below_current_span(tracer, run) if tracers.takes_ids(tracer) else _flat(tracer, run))


def of(tracer: Tracer, run: Run) -> Trace | None:
    """Return the run's trace. A tree that was started without one gets its own, the same in every process."""
    if run.trace:
        return Trace(**run.trace)
    return _sampled(tracer, run, _hashed(16, "trace", run.root_id), Context()) if tracers.takes_ids(tracer) else None


def _below_current_span(tracer: Any, run: Run) -> Trace:
    caller = trace.get_current_span().get_span_context()
    return _sampled(tracer, run, caller.trace_id if caller.is_valid else tracer.id_generator.generate_trace_id(), None)


def _sampled(tracer: Any, run: Run, trace_id: int, context: Context | None) -> Trace:
    caller, known = trace.get_current_span(context).get_span_context(), attributes.of_agent(run)
    result = tracer.sampler.should_sample(context, trace_id, attributes.span_name(known), SpanKind.INTERNAL, known, ())
    flags = caller.trace_flags & ~TraceFlags.SAMPLED | (TraceFlags.SAMPLED if result.decision.is_sampled() else 0)
    state = result.trace_state.to_header() if result.trace_state else ""
    return Trace(id=trace_id, flags=flags, state=state, parent=caller.span_id if caller.is_valid else 0)


def _flat(tracer: Tracer, run: Run) -> Trace:
    known = attributes.of_agent(run)
    span = tracer.start_span(attributes.span_name(known), attributes=known)
    span.end()
    own = span.get_span_context()
    return Trace(
        id=own.trace_id, flags=own.trace_flags, state=own.trace_state.to_header(), parent=own.span_id, is_flat=True
    )


def with_id(tracer: Tracer, within: Trace, span_id: int) -> Tracer:
    """Return a tracer whose span gets this id. It is sampled, because other spans may already name it as a parent."""
    if not tracers.takes_ids(tracer):
        return tracer
    chosen: Any = copy(tracer)
    chosen.id_generator = chosen.sampler = _Decided(within, span_id)
    return chosen  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Decided:
    """An id generator and a sampler for one span. It subclasses neither, so that the SDK stays optional."""

    within: Trace
    span_id: int

    def generate_trace_id(self) -> int:
        return self.within.id

    def generate_span_id(self) -> int:
        return self.span_id

    def is_trace_id_random(self) -> bool:
        return False

    def should_sample(self, context: Any, trace_id: int, name: str, kind: Any, known: Any, *_: Any, **__: Any) -> Any:
        from opentelemetry.sdk.trace.sampling import Decision, SamplingResult

        return SamplingResult(Decision.RECORD_AND_SAMPLE, known, TraceState.from_header([self.within.state]))

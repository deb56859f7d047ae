"""The middleware that gives each model request and each attempt at a tool call a span."""

from collections.abc import Callable

from opentelemetry.trace import SpanKind

from ....core.errors import AgentsError, Failure
from ....core.jsonvalues import JSONObject
from ....core.memory import ReplyStep
from ...state.leases import LeaseLost
from ...tracing import attributes, content, identity, tracers
from ...tracing.spans import Span
from ..claimed_run import ClaimedRun
from .seam import Asking, Calling, Middleware

_ABANDONED = Failure("abandoned", "The run was stopped, or lost its worker.")
_TIMED_OUT = Failure("timeout", "The call did not finish in time.")


class Traces(Middleware):
    """It must come before Guards, so that it sees replies and results only as they leave them."""

    def __init__(self, claimed: ClaimedRun) -> None:
        self.claimed, self.tracer = claimed, tracers.active()
        self.trace: identity.Trace | None = None
        if self.tracer:
            with tracers.harmless():
                self.trace = identity.of(self.tracer, claimed.run)

    def around_request(self, asking: Asking, call_next: Callable[[Asking], ReplyStep]) -> ReplyStep:
        if not (self.tracer and self.trace):
            return call_next(asking)
        run, model, request = self.claimed.run, self.claimed.model, asking.action.request
        if not self.trace.is_sampled:
            with identity.as_current(self.trace.span_of(run)):  # So that other libraries' spans are dropped too.
                return call_next(asking)
        known = attributes.of_request(run, model.provider, model.model_id, {**model.options, **request.options})
        span = Span(self.tracer, self.trace.span_of(run), known, kind=SpanKind.CLIENT)
        span.add_content(lambda: content.of_request(request.messages))
        try:
            with identity.as_current(span.current):
                step = call_next(asking)
        except BaseException as error:
            span.end(_failure_of(error))
            raise
        span.add(lambda: attributes.of_reply(step))
        span.add_content(lambda: content.of_reply(step))
        span.end()
        return step

    def around_call(self, calling: Calling, call_next: Callable[[Calling], JSONObject]) -> JSONObject:
        if not (self.tracer and self.trace):
            return call_next(calling)
        run, call_id = self.claimed.run, calling.context.idempotency_key
        if not self.trace.is_sampled:
            with identity.as_current(self.trace.span_of(run)):
                return call_next(calling)
        # With this id, another worker can supply the span if this one dies during the call.
        tracer = identity.with_id(self.tracer, self.trace, identity.span_id(call_id, calling.attempt))
        span = Span(
            tracer, self.trace.span_of(run), attributes.of_call(run, calling.tool.name, call_id, calling.attempt)
        )
        calling.when_abandoned.append(lambda has_hung: span.end(_TIMED_OUT if has_hung else _ABANDONED))
        span.add_content(lambda: content.of_arguments(calling.arguments))
        with identity.as_current(span.current):
            outcome = call_next(calling)
        if "error" in outcome:
            span.end(Failure(**outcome["error"]))
        else:
            span.add_content(lambda: content.of_result(outcome["result"]))
            span.end()
        return outcome


def _failure_of(error: BaseException) -> Failure:
    if isinstance(error, AgentsError):
        return error.failure
    return _ABANDONED if isinstance(error, LeaseLost) else Failure(type(error).__name__, "")

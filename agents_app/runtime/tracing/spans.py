"""A span whose methods never raise, and which says only what the `TRACES` setting allows."""

import threading
from collections.abc import Callable
from datetime import datetime

from opentelemetry import trace
from opentelemetry.trace import SpanKind, StatusCode, Tracer

from ...core.errors import Failure
from . import content
from .attributes import Attributes, error_type, span_name
from .tracers import harmless


class Span:
    def __init__(
        self,
        tracer: Tracer,
        parent: trace.Span,
        attributes: Attributes,
        *,
        kind: SpanKind = SpanKind.INTERNAL,
        at: datetime | None = None,
    ) -> None:
        self.current = parent
        """What other spans should hang under: this one, or its parent if it could not be started."""
        self._open: trace.Span = trace.INVALID_SPAN
        self._lock = threading.Lock()
        with harmless():
            below = trace.set_span_in_context(parent)
            self.current = self._open = tracer.start_span(
                span_name(attributes), below, kind, attributes, start_time=_nanoseconds(at)
            )

    def add(self, attributes: Callable[[], Attributes]) -> None:
        with harmless(), self._lock:
            if self._open.is_recording():
                self._open.set_attributes(attributes())

    def add_content(self, attributes: Callable[[], Attributes]) -> None:
        if content.is_wanted():
            self.add(attributes)

    def add_event(self, name: str, at: datetime) -> None:
        with harmless():
            self._open.add_event(name, timestamp=_nanoseconds(at))

    def end(self, failure: Failure | None = None, *, at: datetime | None = None) -> None:
        """Only the first call counts. A tool's thread and the run that stops waiting for it may both make one."""
        with self._lock:
            span, self._open = self._open, trace.INVALID_SPAN
        with harmless():
            if failure and span.is_recording():
                span.set_attribute("error.type", error_type(failure.code))
                span.set_status(StatusCode.ERROR, content.text(failure.message) if content.is_wanted() else None)
            span.end(_nanoseconds(at))


def _nanoseconds(moment: datetime | None) -> int | None:
    return round(moment.timestamp() * 10**6) * 1000 if moment else None

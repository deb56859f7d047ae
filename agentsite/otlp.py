"""The tracer provider that exports over OTLP/HTTP. It needs the `otel` extra."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import Status

# Both are shorter than the SDK's defaults. A killed process loses what it has not sent, and an exit waits for the rest.
_DELAY_MILLISECONDS, _TIMEOUT_SECONDS = 500, 3
_FLUSH_SECONDS = 2


def build_provider(*, has_timeout: bool) -> TracerProvider:
    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    exporter = _Exporter(timeout=None if has_timeout else _TIMEOUT_SECONDS)
    delay = None if os.environ.get("OTEL_BSP_SCHEDULE_DELAY") else _DELAY_MILLISECONDS
    provider = TracerProvider(resource=Resource.create({} if is_named else {SERVICE_NAME: "agentsite"}))
    provider.add_span_processor(_Processor(exporter, delay))
    return provider


class _Exporter(OTLPSpanExporter):
    _drops_from = math.inf

    @contextmanager
    def hurrying(self) -> Iterator[None]:
        """Drop the batches that have not begun when the time is up."""
        self._drops_from = time.monotonic() + _FLUSH_SECONDS
        try:
            yield
        finally:
            self._drops_from = math.inf

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if time.monotonic() > self._drops_from:
            return SpanExportResult.FAILURE
        return super().export([_without_messages(span) if _is_of_mcp(span) else span for span in spans])


class _Processor(BatchSpanProcessor):
    """The SDK's flush ignores its timeout. With a slow collector it would last for as long as runs make new spans."""

    def __init__(self, exporter: _Exporter, delay: int | None) -> None:
        super().__init__(exporter, schedule_delay_millis=delay)
        self._hurrying = exporter.hurrying

    def force_flush(self, timeout_millis: int | None = None) -> bool:
        with self._hurrying():
            return super().force_flush(timeout_millis)

    def shutdown(self) -> None:
        with self._hurrying():
            super().shutdown()  # type: ignore[no-untyped-call]


def _is_of_mcp(span: ReadableSpan) -> bool:
    return span.instrumentation_scope is not None and span.instrumentation_scope.name == "mcp-python-sdk"


def _without_messages(span: ReadableSpan) -> ReadableSpan:
    """The MCP SDK puts errors' messages on its own spans, before guards or the masking of secrets have seen them."""
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        span.attributes,
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )

"""The tracer provider that exports over OTLP/HTTP. It needs the `otel` extra."""

import os
from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import Status

# Both are shorter than the SDK's defaults. A killed process loses what it has not sent, and an exit waits for the rest.
_DELAY_MILLISECONDS, _TIMEOUT_SECONDS = 500, 3


def build_provider(*, has_timeout: bool) -> TracerProvider:
    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    exporter = _Exporter(timeout=None if has_timeout else _TIMEOUT_SECONDS)
    delay = None if os.environ.get("OTEL_BSP_SCHEDULE_DELAY") else _DELAY_MILLISECONDS
    provider = TracerProvider(resource=Resource.create({} if is_named else {SERVICE_NAME: "agentsite"}))
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=delay))
    return provider


class _Exporter(OTLPSpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return super().export([_without_messages(span) if _is_of_mcp(span) else span for span in spans])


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

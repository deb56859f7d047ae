"""A collector on loopback, and a way to read spans as a tree."""

from dataclasses import dataclass

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .loopback import Loopback, Raw

TRACE_ID, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{CALLER}-01"


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    resource: dict
    raw: object

    @property
    def label(self):
        return f"{self.name} !{self.attributes.get('error.type')}" if self.raw.status.code == 2 else self.name


def _value(value):
    found = getattr(value, value.WhichOneof("value"))
    return [_value(each) for each in found.values] if value.HasField("array_value") else found


def _pairs(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def decoded(request):
    return [
        Span(
            span.name,
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex(),
            _pairs(span.attributes),
            _pairs(group.resource.attributes),
            span,
        )
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def as_exported(sdk_spans):
    return decoded(encode_spans(sdk_spans))


def outline(spans, under=""):
    """Return the spans as indented lines, having checked that they are one trace with no span loose or repeated."""
    assert len({span.trace for span in spans}) == 1
    assert len({span.id for span in spans}) == len(spans)
    assert [span.name for span in spans if span.parent not in {under, *(each.id for each in spans)}] == []

    def below(parent, depth):
        for span in sorted(spans, key=lambda span: span.raw.start_time_unix_nano):
            if span.parent == parent:
                yield "  " * depth + span.label
                yield from below(span.id, depth + 1)

    return list(below(under, 0))


class Collector(Loopback):
    def handle(self, seen):
        return Raw(b"", content_type="application/x-protobuf")

    @property
    def spans(self):
        sent = (seen.content for seen in self.requests if seen.path == "/v1/traces")
        return [span for content in sent for span in decoded(ExportTraceServiceRequest.FromString(content))]

    def named(self, name):
        return [span for span in self.spans if span.name == name]

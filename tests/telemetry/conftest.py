import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agents_app.runtime.tracing import tracers
from tests.support.traces import as_exported

PLAIN = ["invoke_agent helper", "  chat helper"]


class Host:
    """A host that has set a tracer provider."""

    def __init__(self, monkeypatch, sampler=None, **parts):
        self.provider, self.exporter = TracerProvider(sampler, **parts, shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("host")
        # A process can set its provider only once.
        monkeypatch.setattr(trace, "get_tracer_provider", lambda: self.provider)
        monkeypatch.setattr(tracers, "_reported", set())

    @property
    def spans(self):
        return as_exported(self.exporter.get_finished_spans())

    def one(self, name):
        return next(span for span in self.spans if span.name == name)

    @property
    def text(self):
        return "".join(span.to_json() for span in self.exporter.get_finished_spans())


@pytest.fixture
def host(monkeypatch, llm, woken):
    return Host(monkeypatch)

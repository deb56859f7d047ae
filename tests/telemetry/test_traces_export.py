"""`agentsite`'s real processes, exporting to a collector on loopback and serving /metrics."""

import signal
import sys
import threading

import pytest
from mcp.shared import _otel
from mcp.types import ErrorData
from opentelemetry import trace

from agents_app import runs
from agents_app.runtime.infra import background
from agentsite import otlp, tracing
from tests.support.loopback import until
from tests.support.metrics import HEADERS, TOKEN, Scrape
from tests.support.site import Site
from tests.support.traces import CALLER, TRACE_ID, TRACEPARENT, Collector, outline
from tests.support.wire import use

SHOP = """
backend.base_url = "{url}"
tools = [{{ name = "look", method = "GET", path = "/look" }}]
agents = [
    {{ name = "clerk", provider = "openai", model = "clerk", tools = ["look"] }},
    {{ name = "boss", provider = "openai", model = "boss", delegations = [{{ agent = "clerk" }}] }},
]
"""
NEVER = "3600000"
"""As the delay between exports: only a flush sends anything."""


@pytest.fixture
def collector():
    server = Collector()
    yield server
    server.close()


@pytest.fixture
def traced(postgres, migrated_template, redis, llm, collector, tmp_path):
    database = postgres.url(postgres.new_database(migrated_template))
    services = {"DATABASE_URL": database, "REDIS_URL": redis.url, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    site = Site(tmp_path, AGENTS_LEASE_SECONDS="2", AGENTS_METRICS_TOKEN=TOKEN, **services)
    yield site
    site.close()


def test_a_delegating_run_whose_worker_is_killed_is_one_trace_and_counts_once(
    traced, collector, llm, loopback, postgres
):
    def metrics():
        return traced.api.get(f"{traced.url}/metrics", headers=HEADERS)

    answering = threading.Event()
    shop = loopback(lambda seen: answering.wait(60) and "MARK")
    llm.script(use("clerk", task="MARK"), "MARK", model="boss")
    llm.script(use("look"), "MARK", model="clerk")
    first = traced.worker(wait=False)
    traced.load(SHOP.format(url=shop.url))
    # The other processes send nothing until they shut down.
    traced.environment["OTEL_BSP_SCHEDULE_DELAY"] = NEVER
    web = traced.web()
    traced.api.headers["traceparent"] = TRACEPARENT
    run_id = traced.start("boss", "MARK")
    until(lambda: shop.requests and collector.named("chat clerk"), 60)

    traced.signal(first)
    answering.set()
    second = traced.worker("--pool=processes", "--concurrency=1")
    assert traced.wait(run_id)["status"] == "succeeded"
    until(lambda: Scrape(metrics()).total("workers"), 60, "a living worker")
    second.terminate()
    second.wait(60)

    assert outline(collector.spans, CALLER) == [
        "invoke_agent boss",
        "  chat boss",
        "  execute_tool clerk",
        "    invoke_agent clerk",
        "      chat clerk",
        "      execute_tool look !worker_lost",
        "      execute_tool look",
        "      chat clerk",
        "  chat boss",
    ]
    assert {(span.trace, span.resource["service.name"]) for span in collector.spans} == {(TRACE_ID, "agentsite")}
    assert not any(b"MARK" in seen.content for seen in collector.requests)

    assert traced.api.post(f"runs/{traced.start('clerk')}/cancel/").status_code == 200
    found = Scrape(metrics())
    assert found.by("runs_finished_total", "outcome") == {"succeeded": 2, "failed": 0, "cancelled": 1}
    assert found.total("model_request_duration_seconds_count") == 4
    traced.signal(web, signal.SIGTERM)
    web.wait(60)
    assert collector.spans[-1].attributes["agents.run.status"] == "cancelled"

    # Another web process gives the same figures. Without a pool, it finds at once that it cannot connect.
    database = traced.environment["DATABASE_URL"]
    traced.environment["DATABASE_URL"] += "?pool=0"
    traced.web()
    assert Scrape(metrics()).counters == found.counters
    postgres.execute("postgres", f"ALTER DATABASE {database.rpartition('/')[2]} ALLOW_CONNECTIONS false")
    assert (metrics().status_code, metrics().text) == (503, "The database is down or not migrated.\n")


def test_a_command_flushes_at_exit_and_a_hanging_collector_does_not_hold_it(site, collector):
    release = threading.Event()
    collector.handle = lambda seen: release.wait(100)
    site.environment |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": NEVER}
    site.environment |= {"OTEL_EXPORTER_OTLP_TIMEOUT": "1", "OTEL_SERVICE_NAME": "shop"}
    site.manage("shell", "-c", "from opentelemetry import trace; trace.get_tracer('own').start_span('work').end()")
    release.set()

    assert {(span.name, span.resource["service.name"]) for span in collector.spans} == {("work", "shop")}


@pytest.mark.parametrize("end", ["force_flush", "shutdown"])
def test_a_flush_drops_the_batches_that_a_slow_collector_has_no_time_for(monkeypatch, collector, end):
    release = threading.Event()
    collector.handle = lambda seen: release.wait(100) and Collector.handle(collector, seen)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "100")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    monkeypatch.setattr(otlp, "_FLUSH_SECONDS", -1)
    provider = otlp.build_provider(has_timeout=True)
    for name in "abc":
        provider.get_tracer("own").start_span(name).end()
    until(lambda: collector.requests)

    ending = background.spawn("flush", getattr(provider, end))
    until(lambda: provider._active_span_processor._span_processors[0].span_exporter._drops_from < float("inf"))
    release.set()
    ending.join()
    provider.shutdown()
    assert [span.name for span in collector.spans] == ["a"]


@pytest.mark.parametrize("state", ["down", "hanging"])
def test_runs_go_on_while_the_collector_is_away(monkeypatch, collector, agent, llm, state):
    release = threading.Event()
    collector.handle = lambda seen: release.wait(100) and Collector.handle(collector, seen)
    if state == "down":
        collector.close()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "100" if state == "hanging" else "0.1")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
    provider = otlp.build_provider(has_timeout=True)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    try:
        assert runs.run(helper := agent(), "Go.").status == "succeeded"
        until(lambda: state == "down" or collector.requests)
        assert runs.run(helper, "Go.").status == "succeeded"
        assert len(collector.requests) == (state == "hanging")
    finally:
        release.set()
        provider.shutdown()


def test_the_mcp_sdks_spans_lose_their_error_messages(monkeypatch, collector):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    provider = otlp.build_provider(has_timeout=False)
    monkeypatch.setattr(_otel, "_tracer", provider.get_tracer(_otel._tracer._instrumenting_module_name))
    with _otel.send_span("tools/call", {"name": "a"}) as sent:
        sent.response = ErrorData(code=1, message="MARK")
    with pytest.raises(ValueError, match="MARK"), _otel.send_span("tools/call", {"name": "b"}):
        raise ValueError("MARK")
    provider.shutdown()

    assert [span.label for span in collector.spans] == ["MCP send tools/call a !1", "MCP send tools/call b !None"]
    assert not any(b"MARK" in seen.content for seen in collector.requests)


def test_without_an_endpoint_the_sdk_is_not_imported(site):
    code = "import sys, agentsite.asgi, agents_app.urls; print([m for m in sys.modules if 'opentelemetry.sdk' in m])"
    site.environment["REDIS_URL"] = "redis://127.0.0.1:1"  # So that no embedded worker starts. Nothing connects.
    assert site.manage("shell", "-v0", "-c", code).stdout == "[]\n"


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({}, 'pip install "django-agents-app[otel]"'),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4318"}, "must start with http://"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "must be http/protobuf"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "0"}, "max_queue_size must be a positive integer"),
        ({"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many"}, "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT must be"),
        ({"OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER": "absent"}, "'absent' not found"),
        ({"OTEL_PYTHON_TRACER_PROVIDER": "absent"}, "An OTEL_ variable is wrong"),
    ],
)
def test_what_prevents_the_export_is_named(monkeypatch, collector, caplog, variables, advice):
    for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **variables}.items():
        monkeypatch.setenv(name, value)
    if not variables:
        monkeypatch.delitem(sys.modules, "agentsite.otlp")
        monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    tracing.set_up()
    assert advice in caplog.text
    monkeypatch.undo()
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)

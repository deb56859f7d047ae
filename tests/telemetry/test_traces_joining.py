"""A run's trace joins that of the request which started it."""

import pytest
from django.test import Client
from mcp.shared import _otel as mcp_tracing
from opentelemetry import trace
from rest_framework.authtoken.models import Token

from agents_app.models import Run
from tests.chat.conftest import Customer
from tests.support.runs import work_off
from tests.support.traces import CALLER, TRACE_ID, TRACEPARENT, outline
from tests.telemetry.conftest import PLAIN

SERVED = 'agents = [{ name = "helper", provider = "openai", model = "helper", serve_mcp = true, chat = "public" }]'


def post(route, user, header):
    headers = {"traceparent": header, "tracestate": "shop=7", "Accept": "*/*"}
    if route == "widget":
        return Customer("/chat/helper/", user, headers=headers).send("Go.")
    client = Client(headers=headers)
    if route == "page":
        client.force_login(user)
        return client.post("/runs/", {"agent": "helper", "task": "Go."})
    call = {"name": "helper", "arguments": {"task": "Go."}}
    path, body = {
        "rest": ("/api/v1/runs/", {"agent": "helper", "task": "Go."}),
        "mcp": ("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}),
        "completions": (
            "/openai/v1/chat/completions",
            {"model": "helper", "stream": True, "messages": [{"role": "user", "content": "Go."}]},
        ),
    }[route]
    token = {"Authorization": f"Bearer {Token.objects.create(user=user).key}"}
    return client.post(path, body, content_type="application/json", headers=token)


@pytest.fixture
def served(load, settings, host):
    settings.AGENTS = {"MCP_WAIT_SECONDS": 0.01}
    load(SERVED)


@pytest.mark.parametrize("route", ["rest", "mcp", "widget", "completions", "page"])
def test_a_run_joins_the_trace_of_the_request_that_started_it(served, host, person, route, monkeypatch):
    monkeypatch.setattr(mcp_tracing, "_tracer", host.tracer)
    assert post(route, person("add_run"), TRACEPARENT).status_code < 400
    work_off()

    # Over MCP the call has failed, because no worker answered in time.
    lines = outline(host.spans, CALLER)
    assert lines == (["tools/call helper !tool_error", *(f"  {line}" for line in PLAIN)] if route == "mcp" else PLAIN)
    assert {(span.trace, span.raw.trace_state) for span in host.spans} == {(TRACE_ID, "shop=7")}
    assert not trace.get_current_span().get_span_context().is_valid


@pytest.mark.parametrize("header", ["", "nonsense", f"00-{'0' * 32}-{CALLER}-01", TRACEPARENT + "-" * 9999, "é\x00"])
def test_a_malformed_traceparent_is_ignored(served, host, person, header):
    assert post("rest", person("add_run"), header).status_code == 202
    work_off()
    assert outline(host.spans) == PLAIN


@pytest.mark.parametrize("flags", ["00", "01"])
def test_a_visitor_chooses_neither_the_trace_nor_its_sampling(served, host, flags):
    assert post("widget", None, TRACEPARENT[:-2] + flags).status_code < 400
    work_off()
    assert outline(host.spans) == PLAIN
    assert host.spans[0].trace != TRACE_ID


def test_the_hosts_own_span_comes_before_the_header(served, host, person):
    with host.tracer.start_as_current_span("server"):
        post("rest", person("add_run"), TRACEPARENT)
    work_off()
    assert outline(host.spans)[:2] == ["server", "  invoke_agent helper"]


def test_a_caller_that_does_not_sample_gets_no_spans(served, host, person):
    post("rest", person("add_run"), TRACEPARENT[:-2] + "00")
    work_off()
    assert (Run.objects.get().status, host.spans) == ("succeeded", [])

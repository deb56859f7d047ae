"""This app with more switched on. Each variant checks afterwards that it really was."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.loopback import Loopback, Raw, until

from ..rig import Rig, task
from ..systems import Ours

_ACCOUNT = "org:1"  # The one that account_settings.py gives.
_SET_LIMIT = "from agents_app import accounts; accounts.set_limit('{}', max_tokens={}, max_cost=10**6)"
_CHARGED = """SELECT run.account, allowance.tokens, allowance.cost, calls.tokens, calls.cost
    FROM agents_app_run run LEFT JOIN agents_app_allowance allowance ON allowance.run_id = run.id,
    LATERAL (SELECT sum(input_tokens + output_tokens) AS tokens, sum(cost) AS cost
        FROM agents_app_modelcall WHERE run_id = run.id) calls"""


class Limited(Ours):
    """Each run has a budget and its account has a limit, both on tokens and on cost. None is reached."""

    def __init__(self, rig: Rig, port: int | None = None) -> None:
        super().__init__(rig, port=port, DJANGO_SETTINGS_MODULE="benchmarks.speed.account_settings")
        self.site.manage("shell", "-c", _SET_LIMIT.format(_ACCOUNT, 10**12))

    def start(self, task: str) -> str:
        return str(self.site.start("bench", task, budget={"max_tokens": 10**8, "max_cost": 1000}))

    def check(self) -> None:
        spent = 0
        for account, charged_tokens, charged_cost, tokens, cost in self.query(_CHARGED):
            assert account == _ACCOUNT, f"A run had the account {account!r}."
            assert charged_tokens == tokens > 0, f"A budget was charged {charged_tokens} of {tokens} tokens."
            assert charged_cost == cost > 0, f"A budget was charged ${charged_cost} of ${cost}."
            spent += tokens
        # With room for only a few requests more, the limit must stop a run that is under way.
        self.query("UPDATE agents_app_accountlimit SET max_tokens = %s", spent + 1000)
        run = self.site.wait(self.start(task(100)))
        assert (run["error"] or {}).get("code") == "account_limit", f"The account's limit did not stop a run: {run}"


class Traced(Ours):
    """Exports its traces to a collector on loopback."""

    def __init__(self, rig: Rig) -> None:
        self._collector = Loopback(lambda seen: Raw(b"", content_type="application/x-protobuf"))
        rig.callback(self._collector.close)
        # After the usual delay, spans would be exported between the timed runs and seem to cost nothing.
        export = {"OTEL_EXPORTER_OTLP_ENDPOINT": self._collector.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
        super().__init__(rig, 200, None, OTEL_SDK_DISABLED="false", **export)

    def check(self) -> None:
        [[requests]] = self.query("SELECT count(*) FROM agents_app_modelcall")
        until(lambda: self._request_spans() >= requests, 10, f"a span of each of the {requests} requests")

    def _request_spans(self) -> int:
        exports = [ExportTraceServiceRequest.FromString(seen.content) for seen in self._collector.requests]
        scopes = [scope for export in exports for each in export.resource_spans for scope in each.scope_spans]
        return sum(span.name.startswith("chat ") for scope in scopes for span in scope.spans)

"""What has ever been run and spent, from the ledger's entries and its totals for all time.

A counter must never fall. Pruning and erasure leave the ledger alone, and each sum here is one query over entries and
totals together, so an entry that is folded meanwhile counts exactly once.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from django.db.models import F, Q, Sum
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from ..models import LedgerLine
from ..models.ledger import LATENCY_BOUNDS
from ..runtime.state.account_usage import dollars
from . import labels

Group = dict[str, Any]
"""The values of some labels, and the sums of the lines that have them."""
# A resume takes its run's failure back from the usage page, but a counter has to keep it.
_FAILURES = F("failed") + F("resumed")
_RUNS: dict[str, Any] = {name: name for name in ("runs", "succeeded", "cancelled", "resumed")} | {"failed": _FAILURES}
_SPEND = {name: name for name in ("requests", "request_errors", "unpriced", "input_tokens", "output_tokens", "cost")}


def read() -> Iterator[Metric]:
    usage = _sums(Q(), ["agent", "model", "purpose"], _RUNS | _SPEND)
    failures = _sums(~Q(error_code=""), ["error_code", "purpose"], {"failed": _FAILURES})
    times = _sums(
        Q(latency_bucket__gt=0), ["model", "latency_bucket"], {"requests": "requests", "micros": "request_micros"}
    )
    runs = [dict(group) for group in usage if any(group[name] for name in _RUNS)]
    requests = [{**group, "cost": dollars(group["cost"])} for group in usage if group["requests"]]
    failures = [{**group, "code": group["error_code"]} for group in failures]
    _bound(agent=[*runs, *requests], model=[*requests, *times], code=failures)
    yield from _of_runs(runs, failures)
    yield from _of_requests(requests)
    yield _latency(times)


def _of_runs(runs: list[Group], failures: list[Group]) -> Iterator[Metric]:
    by = ["agent", "purpose"]
    yield _counter("runs_started", "Runs that were started.", runs, by, "runs")
    outcomes = _split(runs, "outcome", {name: name for name in ("succeeded", "failed", "cancelled")})
    yield _counter("runs_finished", "Ends of runs. A resumed run ends again.", outcomes, [*by, "outcome"], "amount")
    yield _counter("runs_resumed", "Failed runs that were resumed.", runs, by, "resumed")
    yield _counter("run_failures", "Failures of runs, by error code.", failures, ["code", "purpose"], "failed")


def _of_requests(requests: list[Group]) -> Iterator[Metric]:
    by = ["agent", "model", "purpose"]
    yield _counter("model_requests", "Requests to models, with each retry.", requests, by, "requests")
    yield _counter("model_errors", "Requests to models that failed.", requests, by, "request_errors")
    tokens = _split(requests, "type", {"input": "input_tokens", "output": "output_tokens"})
    yield _counter("tokens", "Tokens, as providers reported them.", tokens, [*by, "type"], "amount")
    yield _counter("cost_dollars", "The known cost of requests, in US dollars.", requests, by, "cost")
    yield _counter("unpriced_replies", "Replies whose cost is unknown.", requests, by, "unpriced")


def _latency(times: list[Group]) -> Metric:
    bounds = [*map(floatToGoString, LATENCY_BOUNDS), "+Inf"]
    counts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(bounds))
    micros: Counter[str] = Counter()
    for group in times:
        counts[group["model"]][group["latency_bucket"] - 1] += group["requests"]
        micros[group["model"]] += group["micros"]
    text = "How long requests to models took, to the end of the reply or to the error."
    family = HistogramMetricFamily("agents_model_request_duration_seconds", text, labels=["model"])
    for model in sorted(counts):
        family.add_metric([model], list(zip(bounds, accumulate(counts[model]), strict=True)), micros[model] / 1e6)
    return family


def _sums(where: Q, by: list[str], amounts: Mapping[str, Any]) -> list[Group]:
    """The busiest groups come first, so that they are the first to get series of their own."""
    lines = LedgerLine.objects.filter(where, level__in=[LedgerLine.Level.ENTRY, LedgerLine.Level.ALL_TIME])
    rows = lines.values_list(*by).annotate(**{f"sum_{name}": Sum(amount) for name, amount in amounts.items()})
    groups = [dict(zip([*by, *amounts], row, strict=True)) for row in rows]
    return sorted(groups, key=lambda group: -group.get("requests", 0) - group.get("failed", 0))


def _bound(**groups_by_label: list[Group]) -> None:
    """In these groups, replace each value of the label that has no series of its own."""
    admitted = labels.admit({name: [group[name] for group in groups] for name, groups in groups_by_label.items()})
    for name, groups in groups_by_label.items():
        for group in groups:
            if group[name] not in admitted[name]:
                group[name] = labels.OTHER


def _split(groups: list[Group], label: str, columns: Mapping[str, str]) -> list[Group]:
    """Turn columns into the values of a label. Zeros stay, because `increase` misses the first sample of a series."""
    return [{**group, label: value, "amount": group[column]} for group in groups for value, column in columns.items()]


def _counter(name: str, text: str, groups: list[Group], by: list[str], column: str) -> Metric:
    totals: Counter[tuple[str, ...]] = Counter()
    for group in groups:
        totals[tuple(group[label] for label in by)] += group[column]
    family = CounterMetricFamily(f"agents_{name}", text, labels=by)
    for values, total in sorted(totals.items()):
        # Below zero only if the migration copied the resume of a failure that was never booked.
        family.add_metric(values, float(max(total, 0)))
    return family

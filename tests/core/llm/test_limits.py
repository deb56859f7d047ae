"""Servers that are slow, that send too much, or that ask us to wait."""

import gzip
import itertools
import json
import time
from decimal import Decimal

import pytest

from agents_app import AnthropicModel, LiteLLMModel, Message, ModelError, OpenAIModel, Reply, Request, Usage, runs
from agents_app.core.llm import reply_limits, transport
from agents_app.core.llm.scripted import ScriptedModel
from agents_app.models import Step
from tests.support.loopback import Raw
from tests.support.model_server import error, stream
from tests.support.wire import Say, sse

HELLO = Request(messages=(Message(role="user", text="Hello"),))
DIRECT = {
    "chat": lambda url, **options: OpenAIModel("m", endpoint="chat_completions", **options),
    "responses": lambda url, **options: OpenAIModel("m", endpoint="responses", **options),
    "messages": lambda url, **options: AnthropicModel("m", **options),
}
ALL = DIRECT | {
    "litellm-openai": lambda url, **options: LiteLLMModel("openai/m", base_url=url, **options),
    "litellm-anthropic": lambda url, **options: LiteLLMModel("anthropic/m", base_url=url, **options),
}
every_format = pytest.mark.parametrize("make", DIRECT.values(), ids=DIRECT)
every_client = pytest.mark.parametrize("make", ALL.values(), ids=ALL)


def failure(llm, answer, make=DIRECT["chat"], **options):
    llm.script(answer)
    with pytest.raises(ModelError) as raised:
        make(llm.url, **options).generate(HELLO)
    return raised.value


def dripping(part, first=b""):
    yield first
    while True:
        time.sleep(0.01)
        yield part


def gemini(delay, message="You exceeded your current quota."):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    return [{"error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}}]


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        (gemini("37s"), 37),
        (gemini({"seconds": 37}), 37),
        (gemini("0s", "Please retry in 412.5ms."), 0.4125),
        ({"error": {"message": "Provider returned error", "metadata": {"raw": json.dumps(gemini("37.5s"))}}}, 37.5),
        ({"error": {"message": "Please retry in 37.5s."}}, 37.5),
        ({"error": {"message": "Limit 30000. Please try again in 1m2.5s. Visit us."}}, 62.5),
        ({"error": {"message": "Please try again in 20ms."}}, 0.02),
        ({"error": {"message": "Please retry after 20 seconds."}}, 20),
        ({"detail": "Wait 1 minute and 5 seconds before retrying."}, 65),
        ({"error": "Slow down", "retry_after": 12}, 12),
        ({"error": {"retry_after_ms": 1500}}, 1.5),
        ("Try again in 2 minutes", 120),
        (gemini("99999999999999999999s"), 86_400),
        *((gemini(delay), None) for delay in ("nans", "infs", "-5s", "1e999s", "9" * 5000 + "s", "2031-01-01", [])),
        ({"error": {"message": "Try again in 3 months, or retry after 2031-01-01 10:00."}}, None),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_delay_in_the_body_of_a_429_is_read(llm, body, seconds):
    problem = failure(llm, Raw(body, 429))
    assert (problem.code, problem.retryable, problem.retry_after) == ("rate_limited", True, pytest.approx(seconds))


@pytest.mark.parametrize(
    "header", ["nan", "inf", "-5", "soon", "Mon, 01 Jan 2001 00:00:00 GMT", "1 Jan 9" + "9" * 30 + " 0:0"]
)
def test_an_unusable_retry_after_gives_way_to_the_body(llm, header):
    assert failure(llm, error(429, "Retry in 7s.", {"retry-after": header})).retry_after == 7


@every_client
def test_every_client_passes_the_delay_on(llm, make):
    problem = failure(llm, Raw(gemini("37s"), 429), make)
    assert (problem.code, problem.retry_after) == ("rate_limited", 37)


@every_format
@pytest.mark.parametrize(
    "event",
    [
        sse([{"error": {"status": "RESOURCE_EXHAUSTED", "message": "Retry in 9s."}}]),
        sse([{"error": {"code": 429, "message": "Retry in 9s."}}]),
        sse([{"type": "error", "error": {"type": "rate_limit_error", "message": "Retry in 9s."}}]),
        sse([{"type": "error", "code": "rate_limit_exceeded", "message": "Try again in 9s."}]),
        sse([gemini("9s")]),
        "event: error\ndata: Too many requests. Retry in 9s.\n\n",
        json.dumps(gemini("9s"), indent=2),
    ],
    ids=range(7),
)
def test_a_rate_limit_inside_a_stream_is_one(llm, make, event):
    problem = failure(llm, lambda turn: Raw(sse(turn.events(Say("Half"))[:1]) + event), make)
    assert (problem.code, problem.retryable, problem.retry_after) == ("rate_limited", True, 9)


DRIPS = {
    "error body": lambda turn: Raw(dripping(b" "), 503),
    "body": lambda turn: Raw(dripping(b" ", b"{")),
    "comments": lambda turn: Raw(dripping(b": wait\n\n"), content_type="text/event-stream"),
    "headers": lambda turn: Raw(dripping(b"a", b"HTTP/1.1 200 OK\r\nSlow: "), framed=False),
}


@pytest.mark.parametrize("client", ["chat", "messages", "litellm-openai", "litellm-anthropic"])
@pytest.mark.parametrize("answer", DRIPS.values(), ids=DRIPS)
def test_a_response_that_drips_times_out(llm, client, answer):
    problem = failure(llm, answer, ALL[client], timeout=0.1)
    assert (problem.code, problem.retryable) == ("model_timeout", True)


def test_a_reused_connection_follows_the_deadline_of_the_request_that_it_serves(llm):
    llm.first("Done.")
    OpenAIModel("m", timeout=600).generate(HELLO)
    assert failure(llm, DRIPS["headers"], timeout=0.1).code == "model_timeout"


ODD_ERRORS = {
    "endless": lambda turn: Raw(itertools.repeat("exceeds the " * 10_000), 503),
    "hex": Raw("Down", 503, content_type="text/plain; charset=hex"),
    "utf-16": Raw("Down", 503, content_type="text/plain; charset=utf-16"),
    "deep": Raw('{"error": {"message": ' + "[" * 500 + "]" * 500 + "}}", 503),
    "deeper": Raw("[" * 100_000, 503),
    "half a character": error(503, "\ud83d"),
}


@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize("answer", ODD_ERRORS.values(), ids=ODD_ERRORS)
def test_an_error_keeps_its_status_whatever_its_body(llm, client, answer):
    problem = failure(llm, answer, ALL[client])
    assert (problem.status, problem.code, problem.retryable) == (503, "model_error", True)
    assert len(problem.message.encode()) < 2100


def endless(say, repeated):
    """A stream that repeats, for ever, its first event that holds this text."""

    def answer(turn):
        events = turn.events(say)
        at = next(at for at, event in enumerate(events) if repeated in json.dumps(event))
        return Raw(itertools.chain([sse(events[:at])], itertools.repeat(sse([events[at]]))))

    return answer


LONG = "x" * 100_000
TOO_LARGE = {
    "text": endless(Say(LONG), "xxx"),
    "thinking": endless(Say(thinking=LONG), "xxx"),
    "arguments": endless(Say(calls=[("f", {"a": LONG})]), "xxx"),
    "calls": Say(calls=[("f", {})] * 1001),
    "id": lambda turn: Say(calls=[("f", {})], call_id=LONG * 41),
}


@every_format
@pytest.mark.parametrize("answer", TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_reply_that_is_too_large_is_refused(llm, make, answer):
    problem = failure(llm, answer, make)
    assert (problem.code, problem.retryable) == ("reply_too_large", False)


BODIES = {
    "one line": (lambda: itertools.chain(["data: "], itertools.repeat(LONG)), "10,000,000 bytes"),
    "one event": (lambda: itertools.repeat(f"data: {LONG}\n"), "10,000,000 bytes"),
    "unstreamed": (lambda: itertools.chain(["{"], itertools.repeat(f"{LONG}\n")), "10,000,000 bytes"),
    "comments": (lambda: itertools.repeat(f":{LONG}\n"), "100,000,000 bytes"),
    "blank lines": (lambda: itertools.repeat("\n" * 100_000), "2,000,000 lines"),
    "tiny values": (lambda: '{"a": [' + "[]," * 300_000 + "0]}", "500,000 commas and brackets"),
}


@pytest.mark.parametrize(("body", "limit"), BODIES.values(), ids=BODIES)
def test_a_body_that_is_too_large_is_refused_and_the_limit_named(llm, body, limit):
    assert f"larger than the limit of {limit}." in failure(llm, Raw(body())).message


@every_client
def test_a_compressed_body_counts_at_its_full_size(llm, make):
    bomb = Raw(gzip.compress(b"{" + b" " * 11_000_000, 1), headers={"Content-Encoding": "gzip"})
    assert failure(llm, bomb, make, stream=False).code == "reply_too_large"


@every_format
def test_a_reply_at_the_limit_is_read_whole(llm, make):
    llm.script(text := "x" * reply_limits.MAX_CHARACTERS)
    assert len(make(llm.url).generate(HELLO).text) == len(text)


@pytest.mark.parametrize("body", ["data: " + "[" * 100_000, '{"choices": ' + "[" * 100 + "]" * 100 + "}"], ids=len)
def test_a_deeply_nested_reply_is_malformed(llm, body):
    assert failure(llm, Raw(body)).kind == "malformed"


def test_a_run_neither_retries_nor_stores_a_reply_that_is_too_large(llm, agent):
    llm.script(TOO_LARGE["text"])
    run = runs.run(agent(), "Go")
    assert (run.error.code, len(llm.turns), Step.objects.count()) == ("reply_too_large", 1, 1)


def test_a_model_of_ones_own_has_the_same_limit():
    seen = []
    with pytest.raises(ModelError, match="4,000,000 characters"):
        ScriptedModel([LONG * 41]).generate(HELLO, on_text=seen.append)
    assert seen == []


@pytest.mark.parametrize("figure", [-5, 10**30, float("nan"), float("inf")])
def test_usage_that_cannot_be_real_is_ignored(llm, figure):
    usage = {"prompt_tokens": 7, "completion_tokens": figure, "cost": figure}
    llm.script(stream([{"choices": [{"finish_reason": "stop"}], "usage": usage}]))
    assert OpenAIModel("m").generate(HELLO).usage == Usage(input_tokens=7)
    own = Reply(usage=Usage(input_tokens=7, output_tokens=figure, cost=Decimal(figure)))
    assert reply_limits.checked(own).usage == Usage(input_tokens=7)


@every_client
def test_warming_up_sends_nothing(llm, make):
    make(llm.url).warm_up()
    assert llm.requests == []


def test_warming_up_builds_the_client_that_the_request_uses(llm):
    model = OpenAIModel("m")
    model.warm_up()
    built = transport._build_client.cache_info().misses
    model.generate(HELLO)
    assert transport._build_client.cache_info().misses == built


def test_warming_up_leaves_a_wrong_setting_for_the_request_to_report():
    OpenAIModel("m", base_url="http://127.0.0.1:port", api_key="\u00e9").warm_up()

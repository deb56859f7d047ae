"""What reaches each cloud, and what is made of its replies."""

import time
from decimal import Decimal
from types import SimpleNamespace

import anthropic
import pytest

from agents_app import ConfigurationError, Message, Request, runs, tool
from agents_app.core.llm import reply_limits
from agents_app.core.llm.formats.watching import watched_by
from agents_app.models import ModelProfile, Run
from agents_app.runtime.history.rebuild_request import rebuild
from tests.support.cloud_server import KEY, binary, chunk, exception, frame
from tests.support.loopback import Raw
from tests.support.model_server import stream
from tests.support.wire import Say, use

from .conftest import HELLO, every_library, every_login, every_route, failure, model

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
START = chunk({"type": "message_start", "message": {"usage": {}}})


@pytest.mark.parametrize("streamed", [True, False])
@every_login
def test_a_tool_loop_runs_is_priced_and_can_be_rebuilt(cloud, agent, route, login, streamed):
    @tool
    def stock(item: str) -> int:
        """Count an item."""
        return 7

    server = cloud(route, **login)
    server.script(use("stock", item="thé"), "Seven.")
    run = runs.run(agent(provider="mine", model=None, tools=[stock], options={"stream": streamed}), "Go")
    assert (run.output, server.turns[1].results, server.turns[1].body["stream"]) == ("Seven.", ["7"], streamed)
    assert route != "azure-responses" or server.turns[0].format == "responses"
    row = Run.objects.get()
    assert all(call.cost for call in row.model_calls.all())
    rebuilt = rebuild(row, 3)
    assert (rebuilt.exact, rebuilt.body) == (True, server.requests[1].body)
    assert len(cloud.tokens.issued) == (0 if login else 1)


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("route", ["bedrock-claude", "vertex-claude"])
def test_claude_gets_the_request_that_anthropics_own_client_sends(cloud, route, streamed):
    server = cloud(route)
    ours = model(stream=streamed, cache=False, max_tokens=50)
    ours.generate(HELLO)
    if route == "bedrock-claude":
        client = anthropic.AnthropicBedrock(api_key=KEY, aws_region="eu-west-1", base_url=server.url)
    else:
        place = {"region": "global", "project_id": "shop", "base_url": f"{server.url}/v1"}
        client = anthropic.AnthropicVertex(access_token=KEY, **place)
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    reply = client.messages.create(model=ours.model_id, max_tokens=50, messages=messages, stream=streamed)
    if streamed:  # The client can read the stand-in's stream too.
        assert [event.type for event in reply][-1] == "message_stop"
    mine, theirs = server.requests
    assert (mine.path, mine.body, mine.headers["accept"]) == (theirs.path, theirs.body, theirs.headers["accept"])


def test_a_deployment_is_fitted_and_priced_as_its_model(cloud):
    server = cloud("azure-responses", api_key=KEY, deployments={"gpt-5.6-sol": "production"})
    assert model().generate(HELLO).usage.cost > 0
    assert (server.requests[0].path, server.requests[0].body["model"]) == ("/openai/v1/responses", "production")


def test_an_inference_profiles_arn_is_escaped_and_signed(cloud):
    arn = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2"
    server = cloud("bedrock-claude", deployments={"anthropic.claude-sonnet-5-5": arn})
    assert model(name="anthropic.claude-sonnet-5-5").generate(HELLO).usage.cost > 0
    assert server.turns[0].body["model"] == arn


@pytest.mark.parametrize("route", ["bedrock-claude", "vertex-claude"])
def test_a_models_name_stays_one_part_of_the_path(cloud, route):
    server = cloud(route)
    model(name="../x y;é?a=#b").generate(HELLO)
    assert server.turns[0].body["model"] == "../x y;é?a=#b"
    with pytest.raises(ConfigurationError, match="not the name of a model"):
        model(name="..").generate(HELLO)


@pytest.mark.parametrize(("name", "dollars"), [("global.anthropic", "0.002"), ("eu.anthropic", "0.0022")])
def test_the_clouds_own_price_applies(cloud, name, dollars):
    cloud("bedrock-claude", api_key=KEY).script(Say("Hi", tokens=(1000, 0)))
    assert model(name=f"{name}.claude-sonnet-5-5").generate(HELLO).usage.cost == Decimal(dollars)


def test_gemini_may_be_named_with_its_publisher(cloud):
    server = cloud("vertex-gemini")
    assert model(name="google/gemini-2.5-flash").generate(HELLO).usage.cost == model().generate(HELLO).usage.cost > 0
    assert [turn.body["model"] for turn in server.turns] == ["google/gemini-2.5-flash"] * 2
    assert server.requests[0].headers["x-goog-user-project"] == "billed"


def test_the_cache_marker_goes_on_the_last_block_that_can_hold_it(cloud):
    cloud("vertex-claude")
    claude = model()
    thought = {"type": "thinking", "thinking": "Hm", "signature": "s"}
    blocks = [{"type": "text", "text": "So"}, thought]
    paused = Message(role="assistant", opaque=blocks, issuer=claude.fit(HELLO).issuer)
    first, last = claude.write(claude.fit(Request(messages=(*HELLO.messages, paused))))["messages"]
    assert last["content"] == [{"type": "text", "text": "So", "cache_control": {"type": "ephemeral"}}, thought]
    assert "cache_control" not in str([first, blocks, model(cache=False).write(model(cache=False).fit(HELLO))])


@every_route
def test_only_azure_openai_is_sent_an_output_schema(cloud, route):
    server = cloud(route)
    reply = model().generate(Request(messages=HELLO.messages, output_schema=SCHEMA))
    enforced = route in ("azure-chat", "azure-responses")
    assert ("json_schema" in server.turns[0].text) == enforced
    assert ("output_schema" in [decision.subject for decision in reply.decisions]) != enforced


def test_a_profile_can_switch_the_output_schema_on_and_the_clouds_price_stays(cloud, agent):
    server = cloud("mantle-claude", api_key=KEY)
    server.script(Say('{"n": 1}', tokens=(1000, 0)))
    ModelProfile.objects.create(provider="mine", pattern="*", structured_output=True)
    runs.run(agent(provider="mine", model="anthropic.claude-sonnet-5-5", output_schema=SCHEMA), "Go")
    assert "json_schema" in server.turns[0].text
    assert Run.objects.get().model_calls.get().cost == Decimal("0.0022")


def test_azures_content_filter_events_are_passed_over(cloud):
    verdict = {"content_filter_results": {"hate": {"filtered": False}}}
    words = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    events = [{"choices": [], "prompt_filter_results": [verdict]}, words, {"choices": [{"index": 0, **verdict}]}]
    cloud("azure-chat", api_key=KEY).script(stream(events))
    assert model().generate(HELLO).text == "Hi"


@every_login
def test_nothing_of_another_provider_is_sent(cloud, monkeypatch, route, login):
    names = "OPENAI_API_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN AZURE_OPENAI_API_KEY"
    for name in [*names.split(), "AZURE_OPENAI_AD_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "GEMINI_API_KEY"]:
        monkeypatch.setenv(name, "private-key")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "authorization: Bearer private-line\nX-Team: private-team\nx-api-key: private-x")
    server = cloud(route, headers={"X-Amz-Meta": "mine"}, **login)
    assert model().generate(HELLO).text == "Done."
    assert server.requests[0].headers["x-amz-meta"] == "mine"
    assert "private" not in str(server.requests)
    assert "no-key" not in str(server.requests)


@every_library
def test_a_redirect_is_not_followed(cloud, loopback, route):
    elsewhere = loopback()
    cloud(route).script(Raw(status=307, headers={"Location": elsewhere.url}))
    assert (failure().status, elsewhere.requests) == (307, [])


def _google(status, name):
    return Raw([{"error": {"code": status, "message": "Because.", "status": name}}], status)


@pytest.mark.parametrize(
    ("route", "answer", "code", "retryable"),
    [
        ("azure-chat", Raw({"error": {"code": "429", "message": "Because."}}, 429), "rate_limited", True),
        ("azure-chat", Raw({"statusCode": 401, "message": "Because."}, 401), "authentication", False),
        ("azure-chat", Raw({"error": {"code": "content_filter", "message": "Because."}}, 400), "model_error", False),
        ("bedrock-claude", Raw({"message": "Because."}, 429), "rate_limited", True),
        ("bedrock-claude", Raw({"Message": "Because."}, 403), "authentication", False),
        ("bedrock-claude", Raw({"message": "Because."}, 503), "model_error", True),
        ("vertex-gemini", _google(429, "RESOURCE_EXHAUSTED"), "rate_limited", True),
        ("vertex-claude", _google(401, "UNAUTHENTICATED"), "authentication", False),
        ("vertex-claude", _google(404, "NOT_FOUND"), "model_error", False),
    ],
)
def test_an_error_is_classified_and_not_retried_by_the_sdk(cloud, route, answer, code, retryable):
    server = cloud(route)
    server.script(answer)
    error = failure()
    assert (error.message, error.code, error.retryable, len(server.requests)) == ("Because.", code, retryable, 1)


@pytest.mark.parametrize(
    ("ending", "message", "code", "retryable"),
    [
        (exception("throttlingException", "Wait."), "Wait.", "rate_limited", True),
        (exception("modelStreamErrorException", "Broke."), "Broke.", "model_error", True),
        (exception("validationException", "No."), "No.", "model_error", False),
        (exception("validationException", "prompt is too long"), "too long", "context_overflow", False),
        (frame(b"", message_type="error", error_code="Internal", error_message="Oh."), "Oh.", "model_error", True),
        (
            chunk({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
            "Busy",
            "model_error",
            True,
        ),
        (b"", "ended before", "model_error", True),
        (START[:-9], "ended before", "model_error", True),
        (START[:-1] + b"?", "damaged", "model_error", True),
        (frame(b"[]", event_type="chunk"), "not a completion", "model_error", False),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_failure_inside_bedrocks_stream_is_classified(cloud, ending, message, code, retryable):
    cloud("bedrock-claude", api_key=KEY).script(binary([START, ending]))
    error = failure()
    assert (message in error.message, error.code, error.retryable) == (True, code, retryable)


def test_bedrocks_text_is_passed_on_as_it_arrives(cloud):
    heard = []

    def parts(turn):
        for event in turn.events(Say("One two")):
            yield chunk(event)
            if "One" in str(event):
                time.sleep(0.3)
                heard.append("pause over")

    cloud("bedrock-claude", api_key=KEY).script(lambda turn: binary(parts(turn)))
    model().generate(HELLO, on_text=heard.append)
    assert heard == ["One", "pause over", " two"]


def test_bedrocks_calls_are_passed_on_in_pieces(cloud):
    heard = []
    cloud("bedrock-claude", api_key=KEY).script(Say(calls=[("final_answer", {"answer": "One two"})]))
    with watched_by(SimpleNamespace(on_arguments=lambda call, name, piece: heard.append((name, piece)))):
        model().generate(HELLO, on_text=heard.append)
    assert heard == [("final_answer", '{"answer":'), ("final_answer", ' "One two"}')]


@pytest.mark.parametrize(
    ("limit", "parts"),
    [("MAX_JSON_BYTES", [frame(b"\n" * 300_000)]), ("MAX_STREAM_BYTES", [START] * 3000)],
    ids=["one frame", "many frames"],
)
def test_bedrocks_stream_is_limited_in_size(cloud, monkeypatch, limit, parts):
    monkeypatch.setattr(reply_limits, limit, 200_000)
    cloud("bedrock-claude", api_key=KEY).script(binary(parts))
    assert failure().code == "reply_too_large"


@every_library
def test_a_dripping_reply_ends_at_the_timeout(cloud, route):
    def drip():
        for _ in range(500):
            time.sleep(0.01)
            yield START if route == "bedrock-claude" else ": wait\n\n"

    server = cloud(route)
    model().generate(HELLO)
    server.script(Raw(drip()))
    started = time.monotonic()
    assert (failure(timeout=0.3).code, time.monotonic() - started < 2) == ("model_timeout", True)

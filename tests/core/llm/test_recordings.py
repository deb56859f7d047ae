"""Real providers' traffic, replayed through the real SDKs."""

import json

import pytest

from agents_app import AnthropicModel, Message, ModelError, OpenAIModel, Request
from agents_app.core.llm.providers import Provider
from tests.support.data import SHARED, needs_shared
from tests.support.loopback import Raw

pytestmark = needs_shared
RECORDINGS = {path.stem: json.loads(path.read_text()) for path in sorted(SHARED.glob("recordings/*.json"))}
ECHOED = {
    "signature",
    "data",
    "encrypted_content",
    "reasoning_content",
    "reasoning",
    "phase",
    "id",
    "call_id",
    "thinking",
}
HELLO = Message(role="user", text="Hello")


@pytest.fixture
def replay(loopback):
    def generate(recording, exchange, *messages):
        response, body = exchange["response"], exchange["request"]["body"]
        server = loopback(lambda seen: Raw(response["body"], response["status"], response["content_type"]))
        provider = Provider(name=recording["provider"], vendor=recording["provider"], base_url=server.url)
        cls = AnthropicModel if recording["wire"] == "messages" else OpenAIModel
        model = cls(body["model"], provider=provider, endpoint=recording["wire"], stream=bool(body.get("stream")))
        streamed = []
        reply = model.generate(Request(messages=(HELLO, *messages)), on_text=streamed.append)
        assert "".join(streamed) == (reply.text if body.get("stream") else "")
        return reply, server.requests[0].body

    return generate


@pytest.mark.parametrize("name", RECORDINGS)
def test_every_exchange_gives_what_is_expected(replay, name):
    for exchange in RECORDINGS[name]["exchanges"]:
        try:
            reply, _ = replay(RECORDINGS[name], exchange)
            calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
            tokens = {"input_tokens": reply.usage.input_tokens, "output_tokens": reply.usage.output_tokens}
            seen = {"text": reply.text, "tool_calls": calls, **tokens}
        except ModelError as error:
            message = None if error.kind == "malformed" else error.message
            seen = {"error": {"kind": error.kind, "status": error.status, "message": message}}
        assert seen == exchange["expect"]


def echoed(value):
    """Every signature, piece of reasoning and id in a request's history, in order."""
    if isinstance(value, list):
        return [pair for item in value for pair in echoed(item)]
    if not isinstance(value, dict):
        return []
    own = sorted((key, item) for key, item in value.items() if key in ECHOED and isinstance(item, str))
    return own + echoed([item for key, item in sorted(value.items()) if key != "input"])


def loops():
    for name, recording in RECORDINGS.items():
        for number, (before, after) in enumerate(zip(recording["exchanges"], recording["exchanges"][1:], strict=False)):
            # In two, the recorded client did not return the call id: it made one up, or sent the item's id.
            wanted = before["expect"].get("tool_calls") or "redacted" in name
            if wanted and name not in ("chat_gemini_empty_tool_id", "responses_openai_stream_tool_loop"):
                yield pytest.param(recording, before, after, id=f"{name}-{number}")


@pytest.mark.parametrize(("recording", "before", "after"), list(loops()))
def test_the_next_request_returns_what_the_recorded_one_did(replay, recording, before, after):
    reply, _ = replay(recording, before)
    results = [Message(role="tool", call_id=call.id, text="ok") for call in reply.calls] or [HELLO]

    _, sent = replay(recording, after, reply.as_message(), *results)

    key = "input" if recording["wire"] == "responses" else "messages"
    ours = sent[key][1:]
    theirs = after["request"]["body"][key][len(before["request"]["body"][key]) :]
    if recording["wire"] != "responses":
        ours, theirs = (next(each for each in side if each["role"] == "assistant") for side in (ours, theirs))
    if recording["provider"] == "groq":  # The recorded client rewrote its reasoning as text.
        assert ours.pop("reasoning") == reply.thinking
    assert echoed(ours) == echoed(theirs) != []


def test_streamed_reasoning_details_are_joined_without_damage(replay):
    recording = RECORDINGS["chat_openrouter_stream_comments_reasoning"]
    reply, _ = replay(recording, recording["exchanges"][0])
    [detail] = replay(recording, recording["exchanges"][0], reply.as_message(), HELLO)[1]["messages"][1][
        "reasoning_details"
    ]
    assert (detail["format"], detail["text"], detail["signature"][:4]) == (
        "anthropic-claude-v1",
        reply.thinking,
        "Et0B",
    )
    assert str(reply.usage.cost) == "0.000669"


@pytest.mark.parametrize("name", ["responses_openai_stream_phase_tool_loop", "chat_huggingface_length_think_tags"])
def test_commentary_and_inline_thinking_are_not_the_answer(replay, name):
    reply, _ = replay(RECORDINGS[name], RECORDINGS[name]["exchanges"][0])
    assert reply.text
    assert reply.text[reply.answer_start :] == ""


def test_thinking_that_gemini_leaves_out_of_its_count_is_still_priced(replay):
    recording = RECORDINGS["chat_gemini_empty_tool_id"]
    usage = replay(recording, recording["exchanges"][0])[0].usage
    assert (usage.input_tokens, usage.output_tokens, usage.tokens) == (35, 12, 109)

"""A new connection costs a TLS handshake, so requests share one."""

import threading

import pytest

from agents_app import AnthropicModel, Message, OpenAIModel, Request
from tests.support import wire
from tests.support.loopback import Raw

HELLO = Request(messages=(Message(role="user", text="Hello"),))
DONE = "data: [DONE]\n\n"
MODELS = {
    "chat": lambda **options: OpenAIModel("gpt-4o", **options),
    "responses": lambda **options: OpenAIModel("gpt-4o", endpoint="responses", **options),
    "messages": lambda **options: AnthropicModel("claude-haiku-4-5", **options),
}


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_requests_in_a_row_use_one_connection(llm, make, streamed, monkeypatch):
    monkeypatch.setattr("agents_app.core.llm.http_limits._DRAINING_SECONDS", 30)  # A busy machine may be late.
    serving = set()  # The server has a thread for each connection.

    def answer(turn):
        serving.add(threading.current_thread())
        if streamed and turn.format == "chat":
            return Raw(wire.sse(turn.events(wire.Say("Hi."))) + DONE, content_type="text/event-stream")
        return "Hi."

    llm.script(answer)

    assert [make(stream=streamed).generate(HELLO).text for _ in range(3)] == ["Hi."] * 3
    assert len(serving) == 1


@pytest.mark.parametrize("then", ["stays open", "goes on", "hangs up"])
def test_a_complete_reply_is_returned_whatever_its_stream_does_afterwards(llm, then):
    returned, gave_up = threading.Event(), threading.Event()

    def parts(events):
        yield wire.sse(events) + DONE
        for _ in range(3000):
            if then == "hangs up" or returned.wait(0.01):
                return
            yield ": ping\n\n" if then == "goes on" else ""
        gave_up.set()

    llm.script(lambda turn: Raw(parts(turn.events(wire.Say("Hi."))), content_type="text/event-stream", hang_up=True))

    reply = OpenAIModel("gpt-4o").generate(HELLO)
    returned.set()

    assert (reply.text, gave_up.is_set()) == ("Hi.", False)

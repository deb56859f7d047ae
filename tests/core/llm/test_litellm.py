import pytest

from agents_app import LiteLLMModel, Message, ModelError, Request, runs, tool
from tests.support.model_server import error, stream
from tests.support.wire import Say

HELLO = Request(messages=(Message(role="user", text="Hello"),))


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("model", ["openai/gpt-4o", "anthropic/claude-haiku-4-5"])
def test_a_tool_loop_runs_through_litellm(llm, agent, settings, model, streamed):
    settings.AGENTS = {"PROVIDERS": {"gateway": {"vendor": "litellm", "base_url": llm.url, "api_key": "own-key"}}}
    llm.script(
        Say(calls=[("double", {"n": 2}), ("double", {"n": 3})], thinking="Twice."), lambda turn: str(turn.results)
    )

    run = runs.run(
        agent(
            provider="gateway", model=model, options={"stream": streamed}, tools=[tool(lambda n: n * 2, name="double")]
        ),
        "Go",
    )

    assert (run.output, run.input_tokens, run.output_tokens) == ("['4', '6']", 200, 20)
    assert run.cost > 0
    assert "Twice." in llm.turns[1].text


@pytest.mark.parametrize(
    ("answer", "retryable"),
    [
        (error(429, "Slow down"), True),
        (error(401, "Bad key"), False),
        (lambda turn: stream(turn.events(Say("Half"))[:2]), True),
    ],
)
def test_failures_are_told_apart_and_not_retried_by_litellm(llm, answer, retryable):
    llm.script(answer)
    with pytest.raises(ModelError) as raised:
        LiteLLMModel("openai/m", base_url=llm.url).generate(HELLO)
    assert (raised.value.retryable, len(llm.turns)) == (retryable, 1)


def test_an_agents_options_are_not_litellms_own_keywords(llm):
    reply = LiteLLMModel("openai/m", base_url=llm.url).generate(
        Request(messages=HELLO.messages, options={"mock_response": "Fake"})
    )
    assert (reply.text, llm.turns[0].body["mock_response"]) == ("Done.", "Fake")


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_a_cut_off_or_refused_reply_is_no_answer_through_litellm(llm, streamed, stop):
    llm.script(Say("Half", stop=stop))
    assert LiteLLMModel("anthropic/m", base_url=llm.url, stream=streamed).generate(HELLO).stop == stop

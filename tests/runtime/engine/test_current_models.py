"""Thinking, corrections and context sizes over the steps of a run and the turns of a thread."""

import hashlib
import json

import pytest

from agents_app import runs, tool
from agents_app.checks import check_settings
from agents_app.models import ModelProfile
from agents_app.runtime.history.rebuild_request import rebuild
from tests.support.loopback import Raw
from tests.support.model_server import error
from tests.support.wire import Say, chat, use

echo = tool(lambda n: n, name="echo", read_only=True)
BOUND = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to another.")
UNVERIFIED = error(400, "The encrypted content for item rs_1 could not be verified.")


def thinks(n):
    return Say(calls=[("echo", {"n": n})], thinking=f"thought-{n}")


def thoughts(turn):
    return [n for n in range(1, 9) if f"thought-{n}" in turn.text]


def corrections(run):
    steps = run.steps.exclude(model_call=None)
    return [[each["subject"] for each in step.decisions if each["action"] == "self_correct"] for step in steps]


def is_rebuilt_exactly(run):
    return all(rebuild(run, step.number).exact for step in run.steps.exclude(model_call=None))


@pytest.fixture
def host(llm, settings):
    def host(vendor, **values):
        settings.AGENTS = {"PROVIDERS": {"host": {"vendor": vendor, "base_url": llm.url, "api_key": "k", **values}}}
        return "host"

    return host


@pytest.mark.parametrize(
    ("provider", "model", "refusal"),
    [
        ("anthropic", "claude-sonnet-5-5", BOUND),
        ("openai", "gpt-5.6-sol", UNVERIFIED),
        ("openai", "m", error(400, "Corrupted thought signature.")),
    ],
)
def test_refused_thinking_is_left_out_from_then_on_and_newer_thinking_is_kept(llm, agent, provider, model, refusal):
    llm.first(thinks(1), refusal, thinks(2), thinks(3), refusal, thinks(4), "Done.")
    run = runs.run(agent(tools=[echo], provider=provider, model=model), "Go")
    assert [thoughts(turn) for turn in llm.turns] == [[], [1], [], [2], [2, 3], [], [4]]
    assert corrections(run) == [[], ["signatures:3"], ["signatures:3"], ["signatures:7"], ["signatures:7"]]
    assert (run.output, is_rebuilt_exactly(run)) == ("Done.", True)


def test_refused_thinking_is_retried_only_once(llm, agent):
    llm.script(thinks(1), BOUND)
    run = runs.run(agent(tools=[echo], provider="anthropic", model="claude-sonnet-5-5"), "Go")
    assert (run.error_code, len(llm.turns)) == ("model_error", 3)


def test_a_thinking_budget_pauses_while_its_tool_loop_has_no_thinking(llm, agent):
    llm.first(thinks(1), BOUND, use("echo", n=2), "", "Done.")
    runs.run(agent(tools=[echo], provider="anthropic", model="claude-haiku-4-5", options={"thinking": True}), "Go")
    assert ["thinking" in turn.body for turn in llm.turns] == [True, True, False, False, True]


def test_after_a_summary_new_thinking_is_sent_and_other_corrections_still_hold(llm, agent):
    too_long, too_many = error(400, "prompt is too long"), error(400, "max_tokens: 32000 > 16000")
    llm.first(too_many, thinks(1), thinks(2), BOUND, thinks(3), too_long, "A summary.", thinks(4), "Done.")
    run = runs.run(agent(tools=[echo], provider="anthropic", model="claude-sonnet-5-5"), "Go")
    assert (thoughts(llm.turns[-1]), corrections(run)[-1]) == ([4], ["max_tokens:16000"])
    assert is_rebuilt_exactly(run)


def test_what_thinking_is_bound_to_stays_constant_through_plans_corrections_and_a_last_chance(llm, agent):
    def prefix(body, length):
        return hashlib.sha256(
            json.dumps([body["system"], body["tools"], body["messages"][:length]]).encode()
        ).hexdigest()

    def signed(**said):
        return lambda turn: Say(thinking=prefix(turn.body, None), **said)

    plan, calls = signed(text="A plan."), [signed(calls=[("echo", {"n": n})]) for n in range(2)]
    llm.first(plan, calls[0], signed(text="Cut", stop="length"), plan, calls[1], signed(text="Done."))
    helper = agent(
        tools=[echo],
        provider="anthropic",
        model="claude-sonnet-5-5",
        instructions="Hi",
        planning_interval=2,
        max_steps=3,
    )
    runs.run(helper, "Go")
    last = llm.turns[-1].body
    replies = [(at, each) for at, each in enumerate(last["messages"]) if each["role"] == "assistant"]
    assert len(replies) == 5
    assert [each["content"][0]["thinking"] for _, each in replies] == [prefix(last, at) for at, _ in replies]


def test_a_deployment_that_hides_its_model_is_corrected_once_for_the_whole_run(llm, agent, host):
    renamed = error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    llm.first(renamed, error(400, "Function tools with reasoning_effort are not supported"), thinks(1), "Done.")
    run = runs.run(agent(tools=[echo], provider=host("compatible"), model="prod", options={"max_tokens": 99}), "Go")
    assert [turn.format for turn in llm.turns] == ["chat", "chat", "responses", "responses"]
    assert corrections(run) == [["field:max_tokens", "tools_with_thinking"]] * 2
    assert (thoughts(llm.turns[-1]), is_rebuilt_exactly(run)) == ([1], True)


def test_deepseek_gets_its_reasoning_on_every_reply_of_earlier_turns(llm, agent, host):
    llm.first(thinks(1), use("echo", n=2), Say("Done.", thinking="thought-3"), "No thought.", "Done again.")
    helper = agent(tools=[echo], provider=host("deepseek"), model="deepseek-v4-pro")
    thread = runs.run(helper, "Go").thread
    runs.run(helper, "Again", thread=thread)
    run = runs.run(helper, "Once more", thread=thread)
    replies = [each for each in llm.turns[-1].body["messages"] if each["role"] == "assistant"]
    assert [each["reasoning_content"] for each in replies] == ["thought-1", "", "thought-3", ""]
    assert is_rebuilt_exactly(run)


def test_gemini_gets_its_signature_within_a_run_and_the_placeholder_on_a_later_turn_or_a_branch(llm, agent, host):
    signed = chat(use("echo", n=1), "m", False)
    signed["choices"][0]["message"]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "own"}}
    llm.first(Raw(signed))
    values = {"tools": [echo], "provider": host("gemini"), "model": "gemini-3.8-flash"}
    first = runs.run(agent(**values), "Go")
    runs.run("helper", "Again", thread=first.thread)
    agent(**values, instructions="Changed.")
    runs.finish(runs.branch(first, step=2, latest=True))
    calls = [next(m for m in turn.body["messages"] if "tool_calls" in m)["tool_calls"][0] for turn in llm.turns[1:]]
    placeholder = "skip_thought_signature_validator"
    assert [call["extra_content"]["google"]["thought_signature"] for call in calls] == ["own", placeholder, placeholder]


@pytest.mark.parametrize(
    ("variable", "on_provider", "in_profile", "on_agent", "size"),
    [
        ("5000", None, None, None, "5,000"),
        ("5000", 6000, None, None, "6,000"),
        ("5000", 6000, 7000, None, "7,000"),
        ("5000", 6000, 7000, 8000, "8,000"),
    ],
)
def test_the_most_specific_context_size_wins(
    llm, agent, host, monkeypatch, variable, on_provider, in_profile, on_agent, size
):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", variable)
    ModelProfile.objects.create(pattern="*", context_size=in_profile)
    llm.script(error(400, "the input length exceeds the context length"))
    provider = host("ollama", options={"context_size": on_provider})
    run = runs.run(agent(provider=provider, options={"context_size": on_agent} if on_agent else {}), "Go")
    assert f"does not fit in {size} tokens" in run.error.message


def test_ollama_without_a_context_size_gets_a_system_check(host):
    for options, warned in (({}, True), ({"context_size": 32_768}, False)):
        host("ollama", model="qwen3", options=options)
        assert ("agents_app.W008" in [each.id for each in check_settings()]) == warned


def test_a_profile_in_the_admin_sets_the_maximum_output_and_the_files(llm, agent, admin_client):
    values = {"pattern": "claude-*", "max_output_tokens": 9000, "images": "false", "pdf": "false"}
    assert admin_client.post("/admin/agents_app/modelprofile/add/", values).status_code == 302
    run = runs.run(agent(provider="anthropic", model="claude-sonnet-5-5"), "Go")
    assert llm.turns[0].body["max_tokens"] == 9000
    assert list(run.pins["profiles"].values()) == [{"images": False, "max_output_tokens": 9000, "pdf": False}]

import itertools
import time
from datetime import timedelta
from decimal import Decimal
from email.utils import format_datetime

import pytest
from django.utils import timezone

from agents_app import Compatibility, ModelError, OpenAIModel, delegate_to, runs, tool
from agents_app.models import ModelProfile
from agents_app.runtime.engine import backoff
from tests.support.formats import every_format, every_format_streamed_or_not
from tests.support.loopback import Raw
from tests.support.model_server import error, stream
from tests.support.runs import calls, expire_leases, fresh, outcomes, work_off
from tests.support.wire import Say, use

NOW = {"retry-after-ms": "1"}


@pytest.fixture
def refunds():
    made = []
    return made, tool(lambda order: made.append(order), name="refund")


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(backoff.random, "uniform", lambda low, high: 0)


def decisions(run):
    return [[(each["action"], each["subject"]) for each in step.decisions] for step in run.steps.filter(kind="action")]


def trickle(turn):
    return Raw((time.sleep(0.05) or ": keep-alive\n\n" for _ in range(200)), content_type="text/event-stream")


PASSING = {
    "rate limit": error(429, "Slow down"),
    "overload": error(529, "Overloaded", type="overloaded_error"),
    "gateway page": Raw("<html>Bad gateway</html>", 502, "text/html"),
    "no answer": Raw(hang_up=True),
    "broken stream": lambda turn: stream(turn.events(use("refund", order=9))[:3], hang_up=True),
    "stream that ends early": lambda turn: stream(
        turn.events(use("refund", order=9))[: -2 if turn.format != "responses" else -1]
    ),
    "error in a stream": stream([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]),
    "only keep-alives": trickle,
}


@every_format
@pytest.mark.parametrize("fault", PASSING.values(), ids=PASSING)
def test_a_passing_failure_after_a_refund_is_retried_without_repeating_it(
    llm, agent, served, refunds, no_waiting, fault
):
    made, refund = refunds
    llm.first(use("refund", order=7), fault, "Refunded.")
    options = {**served["options"], "timeout": 1 if fault is trickle else 60}

    run = runs.run(agent(tools=[refund], provider=served["provider"], options=options), "Go")

    assert (run.output, made) == ("Refunded.", [7])
    assert [bool(attempt.error_code) for attempt in run.model_calls.all()] == [False, True, False]
    assert run.model_calls.filter(error_code="model_timeout").exists() == (fault is trickle)


@every_format
@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (error(401, "The reason"), "authentication"),
        (error(429, "The reason", code="insufficient_quota"), "quota_exhausted"),
        (error(429, "The reason", details={"error_code": "enforced_spend_limit_reached"}), "quota_exhausted"),
        (error(402, "The reason"), "quota_exhausted"),
        (error(400, "The reason", code="context_length_exceeded"), "context_overflow"),
        (error(500, "The reason", {"x-should-retry": "false"}), "model_error"),
        (error(429, "The reason", {"retry-after": "4000000"}), "rate_limited"),
    ],
)
def test_what_waiting_cannot_fix_fails_at_once_with_the_providers_message(llm, agent, served, answer, code):
    llm.script(answer)
    run = runs.run(agent(**served), "Go")
    assert (run.error.code, len(llm.turns)) == (code, 1)
    assert run.error.message.endswith("The reason")


def test_retries_are_limited_and_the_waits_double(llm, agent):
    llm.script(error(503, "Down", NOW))
    assert (runs.run(agent(), "Go").error.code, len(llm.turns)) == ("model_error", 6)
    waits = [
        backoff.delay(ModelError("", retryable=True), failures, 0, None, has_fallback=False) for failures in range(1, 6)
    ]
    assert all(0.75 * full <= wait <= full for wait, full in zip(waits, (0.5, 1, 2, 4, 8), strict=True))


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_is_obeyed_and_holds_no_worker(llm, agent, as_date):
    until = timezone.now() + timedelta(seconds=600)
    llm.first(error(429, "Later", {"retry-after": format_datetime(until, usegmt=True) if as_date else "600"}))
    run = runs.start(agent(), "Go")

    work_off()

    assert (fresh(run).status, fresh(run).waiting_for) == ("waiting", "retry")
    assert abs(fresh(run).due_at - until) < timedelta(seconds=30)
    expire_leases()
    work_off()
    assert fresh(run).output == "Done."


@every_format
def test_a_rejected_sampling_parameter_is_dropped_once_and_remembered(llm, agent, served, refunds):
    refusal = error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    llm.script(lambda turn: refusal if "temperature" in turn.body else use("refund", order=1), "Done.")
    options = {**served["options"], "temperature": 0, "top_p": 0.5}

    run = runs.run(agent(tools=[refunds[1]], provider=served["provider"], options=options), "Go")

    assert [("temperature" in turn.body, "top_p" in turn.body) for turn in llm.turns] == [
        (True, True),
        (False, True),
        (False, True),
    ]
    assert decisions(run) == [[("self_correct", "temperature")]] * 2


@pytest.mark.parametrize(
    ("message", "requests"), [("Unsupported parameter: 'temperature'", 2), ("Unsupported parameter: 'tools'", 1)]
)
def test_self_correction_does_not_loop_or_guess(llm, agent, message, requests):
    llm.script(error(400, message))
    assert (runs.run(agent(options={"temperature": 0}), "Go").status, len(llm.turns)) == ("failed", requests)


def test_a_call_that_the_host_rejects_goes_back_to_the_model(llm, agent, refunds):
    attempt = '{"name": "refund", "arguments": {"order": 1}}'
    llm.script(error(400, "Did not match", code="tool_use_failed", failed_generation=attempt), "Sorry.")
    run = runs.run(agent(tools=[refunds[1]]), "Go")
    assert (run.output, refunds[0]) == ("Sorry.", [])
    assert "Did not match" in llm.turns[1].results[0]


@every_format_streamed_or_not
@pytest.mark.parametrize(
    ("reply", "code", "requests"),
    [
        (Say("I will not.", stop="refusal"), "refused", 1),
        (Say("The answer is", stop="length"), "length", 3),
        (Say(thinking="Hm", stop="length"), "length", 3),
        (Say(""), "empty_reply", 3),
    ],
)
def test_a_refusal_a_length_stop_or_silence_is_no_answer(llm, agent, served, reply, code, requests):
    llm.script(reply)
    run = runs.run(agent(**served), "Go")
    assert (run.status, run.error.code, len(llm.turns)) == ("failed", code, requests)


@every_format_streamed_or_not
def test_a_call_in_a_cut_off_reply_never_runs_even_if_it_parses(llm, agent, served, refunds):
    llm.script(Say(calls=[("refund", {"order": 4})], stop="length"), use("refund", order=42), "Done.")
    run = runs.run(agent(tools=[refunds[1]], **served), "Go")
    assert (refunds[0], outcomes(run)[0]) == ([42], ("refund", "cut_off"))


def test_a_paused_turn_is_sent_back_as_it_is_and_a_withdrawn_one_runs_nothing(llm, agent, refunds):
    withdrawn = Say(calls=[("refund", {"order": 1})], stop="schema_enforcement_failed")
    llm.first(Say("Searching", stop="pause_turn"), withdrawn, "Found.")
    run = runs.run(agent(provider="anthropic", tools=[refunds[1]]), "Go")
    assert (run.output, refunds[0], llm.turns[1].body["messages"][-1]["role"]) == ("Found.", [], "assistant")


SIGNERS = [{"provider": "anthropic", "model": "claude-opus-5"}, {"provider": "anthropic", "model": "claude-haiku-4-5"}]
SIGNERS += [{"provider": "openai", "model": "gpt-5.5"}, {"provider": "openai", "model": "reasoner"}]


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(SIGNERS, 2)), ids=lambda each: each["model"])
def test_a_fallback_takes_over_and_reasoning_goes_only_to_its_issuer(llm, agent, refunds, first, second):
    llm.script(
        Say(calls=[("refund", {"order": 1})], thinking="First thoughts"), error(529, "Busy", NOW), model=first["model"]
    )
    llm.script(None, Say(calls=[("refund", {"order": 2})], thinking="Second thoughts"), "Done.", model=second["model"])

    run = runs.run(agent(tools=[refunds[1]], options={"thinking": True}, fallbacks=[second], **first), "Go")

    assert (run.output, run.model, refunds[0]) == ("Done.", second["model"], [1, 2])
    assert ["First thoughts" in turn.text for turn in llm.turns_of(first["model"])] == [False, True, True, True]
    assert [("First" in turn.text, "Second" in turn.text) for turn in llm.turns_of(second["model"])] == [
        (False, False),
        (False, True),
    ]
    assert decisions(run)[1][0] == ("fallback", f"{second['provider']}:{second['model']}")


def test_a_backends_fallbacks_replace_the_agents_and_the_last_failure_is_reported(llm, agent):
    llm.script(lambda turn: error(401, f"No {turn.body['model']}"))
    run = runs.run(agent(fallbacks=[{"model": "unused"}]), "Go", backend={"model": "a", "fallbacks": [{"model": "b"}]})
    assert ([turn.body["model"] for turn in llm.turns], run.error.message[-4:]) == (["a", "b"], "No b")


def test_after_a_backend_swap_a_dropped_tool_is_not_offered_and_cannot_be_called(llm, agent, client, admin_user):
    picky = tool(lambda: pytest.fail("It ran."), name="picky", compatible_with=Compatibility.parse("openai"))
    child = agent("child", tools=[picky], options={"temperature": 0})
    llm.script(use("child", task="x"), "Done.", model="helper")
    llm.script(use("picky"), "Without it.")

    run = runs.run(agent(delegations=[delegate_to(child, backend="anthropic")]), "Go")

    child_run = calls(run)[0].child_run
    assert llm.turns[1].tools == ["final_answer", "read_result"]
    assert outcomes(child_run) == [("picky", "unknown_tool")]
    assert decisions(child_run)[0] == [("drop_tool", "picky"), ("drop_parameter", "temperature")]
    client.force_login(admin_user)
    assert "It does not work on anthropic" in client.get(run.get_absolute_url()).text


def test_routing_can_be_switched_off(llm, agent, settings):
    runs.run(agent(model="gpt-5.5"), "Go")
    settings.AGENTS = {"ROUTING": "off"}
    runs.run(agent(model="gpt-5.5"), "Go")
    assert [turn.format for turn in llm.turns] == ["responses", "chat"]


def test_deepseek_gets_its_reasoning_field_on_every_tool_turn(llm, agent, refunds, settings):
    settings.AGENTS = {"PROVIDERS": {"deepseek": {"base_url": llm.url, "api_key": "k"}}}
    llm.script(Say(calls=[("refund", {"order": 1})], thinking=" as is\n"), use("refund", order=2), "Done.")
    runs.run(agent(provider="deepseek", tools=[refunds[1]]), "Go")
    assert [m["reasoning_content"] for m in llm.turns[2].body["messages"] if m["role"] == "assistant"] == [
        " as is\n",
        "",
    ]


@every_format
def test_cached_tokens_are_counted_and_priced_once(llm, agent, served):
    ModelProfile.objects.create(pattern="help*", input_price=10, output_price=100, cache_read_price=1)
    llm.script(Say("Done.", tokens=(1000, 10), cached=900))
    run = runs.run(agent(**served), "Go")
    assert (run.input_tokens, run.cost) == (1000, Decimal("0.0029"))


def test_listed_prices_apply_and_an_unknown_one_makes_the_total_unknown(llm, agent):
    llm.script(use("child", task="x"), Say("Done.", tokens=(1000, 0), cached=900), model="gpt-4o")
    run = runs.run(agent(model="gpt-4o", delegations=[delegate_to(agent("child"))]), "Go")
    assert (run.cost, run.total_cost) == (Decimal("0.00035") + Decimal("0.001375"), None)


def test_the_most_specific_profile_wins_field_by_field(llm, agent):
    ModelProfile.objects.create(pattern="gpt-4o*", temperature="never")
    ModelProfile.objects.create(pattern="*", temperature="always", stop=False)
    ModelProfile.objects.create(pattern="gpt-4o", provider="anthropic", stop=True)
    run = runs.run(agent(model="gpt-4o", options={"temperature": 0, "stop": ["x"]}), "Go")
    assert decisions(run) == [[("drop_parameter", "temperature"), ("drop_parameter", "stop")]]


def test_the_old_providers_model_does_not_carry_over_as_a_fallback(llm, agent):
    llm.script(error(401, "No"))
    runs.run(agent(fallbacks=[{"model": "mini"}, {"provider": "openai", "model": "spare"}]), "Go", backend="anthropic")
    assert [turn.body["model"] for turn in llm.turns] == ["claude-sonnet-5-5", "spare"]


@every_format
def test_a_tool_is_forced_only_until_it_has_been_called(llm, agent, served, refunds):
    llm.script(
        lambda turn: use("refund", order=turn.number) if "refund" in str(turn.body.get("tool_choice")) else "Done."
    )
    options = {**served["options"], "tool_choice": "refund"}
    assert (
        runs.run(agent(tools=[refunds[1]], provider=served["provider"], options=options), "Go").output,
        refunds[0],
    ) == ("Done.", [0])


def test_gemini_gets_a_stand_in_signature_for_another_models_calls(llm, agent, refunds, settings):
    settings.AGENTS = {"PROVIDERS": {"gemini": {"base_url": llm.url, "api_key": "k"}}}
    llm.first(use("refund", order=1), error(401, "No"))
    runs.run(agent(tools=[refunds[1]], fallbacks=["gemini"]), "Go")
    assert "skip_thought_signature_validator" in llm.turns[2].text


def test_an_empty_list_switches_the_agents_fallbacks_off(llm, agent):
    llm.script(error(401, "No"))
    runs.run(agent(fallbacks=["anthropic"]), "Go", backend={"fallbacks": []})
    assert len(llm.turns) == 1


def test_a_swap_records_the_options_left_behind_and_keeps_a_model_objects_portable_ones(llm, agent):
    helper = agent(model=OpenAIModel("gpt-4o", max_tokens=50), options={"service_tier": "flex"})
    run = runs.run(helper, "Go", backend="anthropic")
    assert (decisions(run), llm.turns[0].body["max_tokens"]) == ([[("drop_parameter", "service_tier")]], 50)


@pytest.mark.parametrize(
    "message", ["Invalid parameter: top_p", "top_p is not a valid parameter", "This model does not accept top_p"]
)
def test_self_correction_reads_plain_wordings(llm, agent, message):
    llm.first(error(400, message))
    assert runs.run(agent(options={"top_p": 1}), "Go").status == "succeeded"


def test_a_profile_decides_on_encrypted_reasoning_and_names_the_context_size(llm, agent):
    ModelProfile.objects.create(pattern="helper", thinking="none", endpoint="responses", context_size=8000)
    llm.script(error(400, "Too long", code="context_length_exceeded"))
    assert "does not fit in 8,000 tokens" in runs.run(agent(), "Go").error.message
    assert (llm.turns[0].format, "include" in llm.turns[0].body) == ("responses", False)

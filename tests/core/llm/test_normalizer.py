"""What is sent to each model, as the server sees it."""

import pytest

from agents_app import AnthropicModel, CallRequest, Compatibility, Media, Message, OpenAIModel, Request, ToolSchema
from agents_app.core.llm.profiles import builtin_profile
from agents_app.core.llm.providers import Provider
from tests.support.files import PNG

HELLO = Message(role="user", text="Hello")
TOOL = ToolSchema(name="plain")
ONLY_RESPONSES = ToolSchema(name="new", compatibility=Compatibility.parse(openai="responses"))
ONLY_CHAT = ToolSchema(name="old", compatibility=Compatibility.parse(openai="chat_completions"))
CLOSED = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
SHOWN = {"type": "adaptive", "display": "summarized"}
IMAGE, SOUND = Media.from_bytes(PNG, "image/png"), Media(media_type="audio/mpeg", data="c25k")


@pytest.fixture
def send(llm):
    def send(name, options=(), *, routing=True, messages=(HELLO,), **request):
        model = (AnthropicModel if "claude" in name else OpenAIModel)(name, **dict(options))
        reply = model.generate(Request(messages=messages, **request), routing=routing)
        return llm.turns[-1], [(decision.action, decision.subject) for decision in reply.decisions]

    return send


@pytest.mark.parametrize(
    ("model", "thinking", "temperature", "forced"),
    [
        ("claude-3-5-haiku-20241022", "none", "always", "always"),
        ("claude-sonnet-4-20250514", "budget", "without_thinking", "without_thinking"),
        ("claude-haiku-4-5", "budget", "without_thinking", "without_thinking"),
        ("anthropic/claude-sonnet-4.6", "adaptive", "without_thinking", "always"),
        ("claude-opus-4-7", "adaptive", "never", "always"),
        ("claude-sonnet-5", "adaptive", "never", "always"),
        ("claude-fable-5", "adaptive", "never", "never"),
        ("claude-haiku-5-5", "adaptive", "never", "never"),
        ("claude-opus-12", "adaptive", "never", "never"),
        ("claude-next", "adaptive", "never", "never"),
        ("gpt-4o-2024-08-06", "none", "always", "always"),
        ("ft:gpt-4.1-mini:org::x", "none", "always", "always"),
        ("o3-mini", "effort", "never", "always"),
        ("gpt-5-2025-08-07", "effort", "never", "always"),
        ("gpt-5.2", "effort", "without_thinking", "always"),
        ("gpt-5.10", "effort", "never", "always"),
        ("gpt-9-nova", "effort", "never", "always"),
        ("openai/gpt-oss-120b", "effort", "always", "always"),
    ],
)
def test_rules_go_by_family_and_a_newer_model_gets_the_most_cautious(model, thinking, temperature, forced):
    profile = builtin_profile("any", "compatible", model)
    assert (profile.thinking, profile.temperature, profile.forced_tool) == (thinking, temperature, forced)


@pytest.mark.parametrize(
    ("model", "options", "sent", "action"),
    [
        (
            "claude-haiku-4-5",
            {"thinking": "high"},
            {"thinking": {"type": "enabled", "budget_tokens": 12288}},
            "translate",
        ),
        ("claude-haiku-4-5", {"thinking": 5000}, {"thinking": {"type": "enabled", "budget_tokens": 5000}}, None),
        (
            "claude-haiku-4-5",
            {"thinking": 5000, "max_tokens": 3000},
            {"thinking": {"type": "enabled", "budget_tokens": 1500}},
            "translate",
        ),
        ("claude-haiku-4-5", {"thinking": True, "max_tokens": 1000}, {}, "drop_parameter"),
        ("claude-opus-5", {"thinking": 2000}, {"thinking": SHOWN, "output_config": {"effort": "low"}}, "translate"),
        (
            "claude-opus-4-6",
            {"thinking": "xhigh"},
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
            "translate",
        ),
        ("claude-opus-5", {"thinking": {"type": "adaptive"}}, {"thinking": SHOWN}, None),
        ("claude-opus-5", {"thinking": False}, {"thinking": {"type": "disabled"}}, None),
        ("claude-fable-5", {"thinking": False}, {"thinking": SHOWN, "output_config": {"effort": "low"}}, "translate"),
        ("claude-opus-5-5", {"thinking": False}, {"thinking": SHOWN, "output_config": {"effort": "low"}}, "translate"),
        ("claude-sonnet-5-5", {"thinking": False}, {"thinking": {"type": "between_tools"}}, "translate"),
        (
            "us.anthropic.claude-sonnet-5-6-v1:0",
            {"thinking": "none"},
            {"thinking": {"type": "between_tools"}},
            "translate",
        ),
        ("claude-haiku-5-5", {"thinking": False}, {"thinking": {"type": "disabled"}}, None),
        ("claude-sonnet-5-5", {"thinking": "xhigh"}, {"thinking": SHOWN, "output_config": {"effort": "xhigh"}}, None),
        ("claude-sonnet-5-5", {}, {"thinking": SHOWN}, None),
        ("claude-opus-4-8@20260101", {}, {}, None),
        ("claude-opus-4-8@20260101", {"thinking": True}, {"thinking": SHOWN}, None),
        ("qwen3", {"thinking": False}, {"reasoning_effort": "none"}, None),
        ("o3", {"thinking": False}, {"reasoning_effort": "low"}, "translate"),
        ("gpt-4o", {"thinking": "high"}, {}, "drop_parameter"),
        ("gpt-5.2", {"thinking": 4000}, {"reasoning_effort": "medium"}, "translate"),
        ("gpt-5.2", {"reasoning_effort": "none"}, {"reasoning_effort": "none"}, None),
        (
            "gpt-5.6-sol",
            {"thinking": "minimal", "endpoint": "responses"},
            {"reasoning": {"effort": "low"}},
            "translate",
        ),
    ],
)
def test_thinking_is_translated_to_the_models_shape(send, model, options, sent, action):
    turn, decisions = send(model, options)
    assert {
        key: value
        for key, value in turn.body.items()
        if key in ("thinking", "output_config", "reasoning", "reasoning_effort")
    } == sent
    assert decisions == ([(action, "thinking")] if action else [])


@pytest.mark.parametrize(
    ("model", "extra", "kept"),
    [
        ("gpt-4o", {}, {"temperature", "stop"}),
        ("gpt-4o", {"endpoint": "responses"}, {"temperature"}),
        ("gpt-5.2", {}, {"temperature"}),
        ("gpt-5.2", {"thinking": "low"}, set()),
        ("gpt-6-luna", {"endpoint": "chat_completions"}, set()),
        ("claude-haiku-4-5", {}, {"temperature", "stop"}),
        ("claude-sonnet-5", {}, {"stop"}),
    ],
)
def test_a_parameter_that_the_model_rejects_is_left_out_and_recorded(send, model, extra, kept):
    turn, decisions = send(model, {"temperature": 0, "stop": "END", **extra})
    assert {key.removesuffix("_sequences") for key in turn.body} & {"temperature", "stop"} == kept
    assert set(decisions) == {("drop_parameter", name) for name in {"temperature", "stop"} - kept}


@pytest.mark.parametrize(
    ("model", "options", "routing", "tools", "format", "offered", "actions"),
    [
        ("gpt-5.4", {}, True, [TOOL], "chat", ["plain"], []),
        ("gpt-5.4", {"thinking": "low"}, True, [TOOL], "responses", ["plain"], ["route"]),
        ("gpt-5.4", {"thinking": "low"}, False, [TOOL], "chat", ["plain"], ["translate"]),
        ("gpt-5.6-sol", {}, True, [TOOL, ONLY_CHAT], "responses", ["plain"], ["route", "drop_tool"]),
        ("gpt-5.6-sol", {}, False, [ONLY_CHAT, ONLY_RESPONSES], "chat", ["old"], ["drop_tool", "translate"]),
        ("gpt-4o", {}, True, [TOOL, ONLY_RESPONSES], "responses", ["plain", "new"], ["route"]),
        ("gpt-4o", {}, False, [ONLY_RESPONSES], "chat", [], ["drop_tool"]),
        ("gpt-4o", {"endpoint": "chat_completions"}, True, [TOOL, ONLY_RESPONSES], "chat", ["plain"], ["drop_tool"]),
        ("gpt-4o", {"endpoint": "responses"}, False, [ONLY_RESPONSES], "responses", ["new"], []),
        ("claude-opus-5", {}, True, [TOOL, ONLY_RESPONSES], "messages", ["plain"], ["drop_tool"]),
    ],
)
def test_a_tool_passes_routes_the_request_or_is_dropped(send, model, options, routing, tools, format, offered, actions):
    turn, decisions = send(model, options, routing=routing, tools=tuple(tools))
    assert (turn.format, turn.tools, [action for action, _ in decisions]) == (format, offered, actions)
    if "translate" in actions:
        assert turn.body["reasoning_effort"] == "none"


@pytest.mark.parametrize(
    ("model", "thinking", "sent"),
    [
        ("claude-haiku-4-5", None, "any"),
        ("claude-haiku-4-5", True, "auto"),
        ("claude-opus-4-6", True, "any"),
        ("claude-mythos-5", None, "auto"),
    ],
)
def test_a_tool_is_forced_only_where_the_model_takes_that(send, model, thinking, sent):
    turn, _ = send(model, {"thinking": thinking, "tool_choice": "required"}, tools=(TOOL,))
    assert turn.body["tool_choice"] == {"type": sent}


def test_each_format_names_the_output_cap_its_own_way(send):
    assert send("o3", {"max_tokens": 7})[0].body["max_completion_tokens"] == 7
    assert send("o3", {"max_tokens": 7, "endpoint": "responses"})[0].body["max_output_tokens"] == 7
    assert send("claude-opus-5", {"max_tokens": 50_000, "stream": False})[0].body["max_tokens"] == 50_000


def test_an_output_schema_is_strict_only_where_it_qualifies(send):
    loose = {**CLOSED, "required": []}
    assert send("gpt-4o", output_schema=CLOSED)[0].body["response_format"]["json_schema"]["strict"] is True
    assert send("gpt-5.5", output_schema=loose)[0].body["text"]["format"] == {
        "type": "json_schema",
        "name": "answer",
        "schema": loose,
        "strict": False,
    }
    assert send("claude-opus-5", output_schema=CLOSED)[0].body["output_config"]["format"]["schema"] == CLOSED
    for model, schema in (
        ("claude-opus-5", {"type": "object"}),
        ("gpt-4o", {"type": "array"}),
        ("gpt-3.5-turbo", CLOSED),
    ):
        assert send(model, output_schema=schema)[1] == [("drop_parameter", "output_schema")]


def test_anthropics_cache_is_on_unless_switched_off(send):
    assert send("claude-opus-5")[0].body["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in send("claude-opus-5", {"cache": False})[0].body


def test_images_take_each_formats_shape_and_audio_goes_only_where_it_is_heard(send):
    messages = (Message(role="user", text="Look", media=(IMAGE, SOUND)),)
    url = f"data:image/png;base64,{IMAGE.data}"
    assert send("gpt-4o-audio-preview", messages=messages)[0].body["messages"][0]["content"][1:] == [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "input_audio", "input_audio": {"data": "c25k", "format": "mp3"}},
    ]
    assert send("gpt-5.5", messages=messages)[0].body["input"][0]["content"][1:] == [
        {"type": "input_image", "image_url": url, "detail": "auto"}
    ]
    turn, decisions = send("claude-opus-5", messages=messages)
    assert turn.body["messages"][0]["content"][1:] == [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE.data}}
    ]
    assert decisions == [("drop_parameter", "audio")]


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-5.5", "claude-opus-5"])
def test_a_foreign_history_with_odd_ids_and_an_image_result_is_accepted(send, model):
    ids = ("functions.look:0", "x" * 80)
    reply = Message(
        role="assistant", calls=tuple(CallRequest(id=each, name="look") for each in ids), issuer="else", opaque=[1]
    )
    results = [Message(role="tool", call_id=each, text="A picture", media=(IMAGE,)) for each in ids]
    turn, _ = send(model, messages=(HELLO, reply, *results))
    assert (len(turn.results), turn.text.count(IMAGE.data)) == (2, 2)


def test_a_model_without_a_system_role_gets_its_instructions_from_the_user(send):
    turn, _ = send("o1-mini", instructions="Be brief.")
    assert [message["role"] for message in turn.body["messages"]] == ["user", "user"]


def test_options_of_chat_completions_follow_a_request_to_responses(send):
    turn, decisions = send(
        "gpt-5.5", {"verbosity": "low", "response_format": {"type": "json_object"}, "logit_bias": {"1": 1}}
    )
    assert turn.body["text"] == {"verbosity": "low", "format": {"type": "json_object"}}
    assert not turn.body.keys() & {"verbosity", "response_format", "logit_bias"}
    assert ("drop_parameter", "logit_bias") in decisions


def test_a_compatible_host_is_routed_to_responses_by_a_tool_that_names_it_and_gets_calls_together(llm):
    model = OpenAIModel("m", provider=Provider(name="deepseek", vendor="deepseek", base_url=llm.url))
    tool = ToolSchema(name="t", compatibility=Compatibility.parse(deepseek="responses"))
    between = [{"type": "function_call"}, {"type": "message", "role": "assistant"}, {"type": "function_call"}]
    reply = Message(
        role="assistant",
        calls=tuple(CallRequest(id=n, name="t") for n in "ab"),
        issuer="deepseek/responses/m",
        opaque=between,
    )
    model.generate(Request(messages=(HELLO, reply, *(Message(role="tool", call_id=n) for n in "ab")), tools=(tool,)))
    assert [item["type"] for item in llm.turns[0].body["input"][1:4]] == ["message", "function_call", "function_call"]

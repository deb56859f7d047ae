"""What each family is known to take, as the server sees it."""

import pytest

from agents_app import AnthropicModel, Message, OpenAIModel, Request, ToolSchema
from agents_app.core.llm.profiles import builtin_profile
from agents_app.core.llm.providers import Provider

HELLO = (Message(role="user", text="Hello"),)


@pytest.fixture
def send(llm):
    def send(vendor, name, tools=(), messages=HELLO, **options):
        cls = AnthropicModel if vendor == "anthropic" else OpenAIModel
        model = cls(name, provider=Provider(name="host", vendor=vendor, base_url=llm.url), **options)
        reply = model.generate(Request(messages=messages, tools=tools))
        return llm.turns[-1].body, [(each.action, each.subject) for each in reply.decisions]

    return send


@pytest.mark.parametrize(
    ("vendor", "model", "asked", "sent"),
    [
        ("groq", "openai/gpt-oss-120b", "none", "low"),
        ("groq", "openai/gpt-oss-120b", "minimal", "low"),
        ("groq", "openai/gpt-oss-20b", "max", "high"),
        ("openai", "openai.gpt-oss-120b-1:0", "xhigh", "high"),
        ("ollama", "gpt-oss:20b", False, "low"),
        ("ollama", "qwen3", "minimal", "low"),
        ("groq", "qwen/qwen3-32b", "high", None),
        ("groq", "qwen/qwen3-32b", "none", "none"),
        ("groq", "llama-3.3-70b-versatile", "low", None),
        ("gemini", "gemini-2.0-flash", "low", None),
        ("gemini", "models/gemini-2.5-flash", "none", "none"),
        ("gemini", "gemini-2.5-pro", False, "minimal"),
        ("gemini", "google/gemini-3-pro", "medium", "low"),
        ("gemini", "gemini-3.8-flash", "minimal", "low"),
        ("gemini", "gemini-pro-latest", "max", "high"),
        ("deepseek", "deepseek-v4-pro", "minimal", "low"),
        ("openrouter", "openai/gpt-6.2-sol", "max", "max"),
        ("openrouter", "openai/gpt-6.2-sol", False, "low"),
        ("openrouter", "openai/gpt-5.4-pro", "low", "medium"),
        ("compatible", "us.openai.gpt-6-luna", "none", "none"),
        *(("compatible", name, "low", "low") for name in ("gpt-5.4-prod", "gpt-5.4-chatbot")),
        *(("compatible", name, "low", None) for name in ("gpt-4.1-prod", "gpt-41-mini")),
    ],
)
def test_a_level_is_fitted_and_each_change_is_recorded(send, vendor, model, asked, sent):
    body, decisions = send(vendor, model, thinking=asked)
    assert body.get("reasoning_effort") == sent
    assert [subject for _, subject in decisions] == ([] if sent == asked else ["thinking"])


@pytest.mark.parametrize(
    ("model", "options", "cap"),
    [
        ("claude-sonnet-5-5", {}, 32_000),
        ("claude-sonnet-5-5", {"thinking": "xhigh"}, 64_000),
        ("claude-sonnet-5-5", {"thinking": False}, 8192),
        ("claude-sonnet-5-5", {"stream": False}, 21_333),
        ("claude-sonnet-5-5", {"stream": False, "timeout": 1800}, 32_000),
        ("claude-sonnet-5-5", {"thinking": "max", "context_size": 200_000}, 50_000),
        ("claude-sonnet-5-5", {"max_tokens": 500}, 500),
        ("claude-opus-4-6", {}, 8192),
        ("claude-opus-4-6", {"thinking": True}, 32_000),
        ("claude-haiku-4-5", {"thinking": 4000}, 12_192),
        ("claude-opus-4-1@20250805", {"thinking": "max"}, 32_000),
        ("claude-haiku-4-5", {"thinking": 100_000}, 40_192),
        ("anthropic.claude-3-haiku-20240307-v1:0", {}, 4096),
    ],
)
def test_the_cap_leaves_room_for_thinking_within_the_models_maximum(send, model, options, cap):
    body, _ = send("anthropic", model, **options)
    assert (body["max_tokens"], "context_size" in body) == (cap, False)


def test_a_cap_above_the_models_maximum_is_lowered(send):
    body, decisions = send("openai", "gpt-4o", max_tokens=100_000)
    assert (body["max_completion_tokens"], decisions) == (16_384, [("translate", "max_tokens")])


@pytest.mark.parametrize(
    ("vendor", "model", "field"),
    [
        ("compatible", "gpt-5.6-sol", "max_completion_tokens"),
        ("compatible", "azure/o4-mini", "max_completion_tokens"),
        ("compatible", "gpt-35-turbo", "max_tokens"),
        ("compatible", "gpt-oss-120b", "max_tokens"),
        ("openrouter", "openai/gpt-5.6-sol", "max_tokens"),
    ],
)
def test_a_gateway_gets_the_caps_name_that_its_model_takes(send, vendor, model, field):
    assert [key for key in send(vendor, model, max_tokens=9)[0] if key.startswith("max_")] == [field]


def test_a_gateway_with_a_new_gpt_is_routed_for_tools_and_asked_for_its_reasoning(send):
    body, decisions = send("compatible", "gpt-5.6-sol", (ToolSchema(name="t"),))
    assert (body["include"], decisions) == (["reasoning.encrypted_content"], [("route", "responses")])
    assert send("openrouter", "openai/gpt-5.6-sol", (ToolSchema(name="t"),))[1] == []


@pytest.mark.parametrize(
    ("vendor", "model", "images", "pdf"),
    [
        ("anthropic", "us.anthropic.claude-sonnet-5-5-v1:0", True, True),
        ("anthropic", "claude-3-haiku-20240307", True, False),
        ("anthropic", "glm-5", True, False),
        ("openai", "gpt-5.4", True, True),
        ("openai", "gpt-4-32k", False, False),
        ("openai", "o3-mini", False, False),
        ("groq", "openai/gpt-oss-120b", False, False),
        ("deepseek", "deepseek-v4-pro", False, False),
        ("gemini", "gemini-pro-latest", True, False),
        ("openrouter", "google/gemini-3-pro", True, True),
        ("compatible", "gpt-5.4", True, False),
        ("ollama", "gemma3", True, False),
    ],
)
def test_who_takes_images_and_pdf_files(vendor, model, images, pdf):
    profile = builtin_profile("host", vendor, model)
    assert (profile.images, profile.pdf) == (images, pdf)


@pytest.mark.parametrize(
    ("vendor", "characters", "options", "warned"),
    [
        ("ollama", 20_000, {}, True),
        ("ollama", 2000, {}, False),
        ("ollama", 20_000, {"context_size": 32_768}, False),
        ("ollama", 200_000, {"context_size": 32_768}, True),
        ("compatible", 20_000, {}, False),
    ],
)
def test_a_request_that_ollama_may_cut_gets_a_warning(send, vendor, characters, options, warned):
    _, decisions = send(vendor, "qwen3", messages=(Message(role="user", text="x" * characters),), **options)
    assert decisions == ([("warning", "context_size")] if warned else [])

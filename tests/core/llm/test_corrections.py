"""A request that a provider refuses is corrected and sent again."""

import itertools
from base64 import b64encode
from dataclasses import replace

import pytest

from agents_app import (
    AnthropicModel,
    CallRequest,
    LiteLLMModel,
    Media,
    Message,
    Model,
    ModelError,
    OpenAIModel,
    Reply,
    Request,
    ToolSchema,
)
from agents_app.core.llm.providers import Provider
from tests.support.files import PNG, pdf
from tests.support.model_server import error, stream

HELLO = Message(role="user", text="Hello")
ASK = Request(messages=(HELLO,), tools=(ToolSchema(name="look"),))
CLOSED = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
NO_TOOLS = "Function tools with reasoning_effort are not supported for x in /v1/chat/completions. Use /v1/responses."
SHOWN = {"type": "adaptive", "display": "summarized"}
BUDGET = {"type": "enabled", "budget_tokens": 2048, "display": "summarized"}


def subjects(reply):
    return [each.subject for each in reply.decisions if each.action == "self_correct"]


@pytest.fixture
def hosted(llm):
    def hosted(name="m", vendor="compatible", **options):
        cls = AnthropicModel if vendor == "anthropic" else OpenAIModel
        return cls(name, provider=Provider(name="host", vendor=vendor, base_url=llm.url), **options)

    return hosted


@pytest.fixture
def corrected(llm):
    def corrected(model, *refusals, request=ASK, **arguments):
        """Return the body that was accepted, after checking that the decisions alone lead to it."""
        llm.first(*(error(400, each) if isinstance(each, str) else each for each in refusals))
        reply = model.generate(request, **arguments)
        learned = tuple(each for each in reply.decisions if each.action == "self_correct")
        model.generate(replace(request, corrections=learned), **arguments)
        assert len(llm.turns) == len(refusals) + 2
        assert llm.turns[-1].body == llm.turns[-2].body
        return llm.turns[-1].body

    return corrected


@pytest.mark.parametrize(
    ("asked", "refusals", "sent"),
    [
        ("max", ["`reasoning_effort` must be one of `low`, `medium`, or `high`"], "high"),
        (False, ["'reasoning_effort' does not support 'none'. Supported values are: 'low' and 'high'."], "low"),
        ("minimal", ["Thinking level MINIMAL is not supported for this model."], "low"),
        ("max", ["Invalid reasoning effort: max", "Invalid reasoning effort: xhigh"], "high"),
        (False, ["Reasoning is mandatory for this endpoint and cannot be disabled."], "minimal"),
        ("high", ["`reasoning_effort` must be one of `none` or `default`"], None),
        ("high", ['"llama3.2" does not support thinking'], None),
        ("low", ["Unrecognized request argument supplied: reasoning_effort"], None),
        ("high", [error(500, "Unexpected reasoning effort high. Supported types are xhigh, medium, low.")], "medium"),
    ],
)
def test_an_unknown_model_gets_the_nearest_level_that_it_takes(hosted, corrected, asked, refusals, sent):
    assert corrected(hosted(thinking=asked), *refusals).get("reasoning_effort") == sent


@pytest.mark.parametrize(
    ("model", "asked", "refusal", "sent"),
    [
        ("prod", "low", '"thinking.type.enabled" is not supported. Use "thinking.type.adaptive"', SHOWN),
        ("prod", False, '"thinking.type.disabled" is not supported. Use "between_tools"', {"type": "between_tools"}),
        ("claude-sonnet-6", False, "thinking.type: between_tools is not supported", {"type": "disabled"}),
        ("claude-haiku-6", False, '"thinking.type.disabled" is not supported for this model', SHOWN),
        ("claude-opus-5", None, "thinking.adaptive.display: Extra inputs are not permitted", None),
        ("claude-next", 2048, "adaptive thinking is not supported", BUDGET),
        ("claude-haiku-4-5", True, "Expected `thinking` or `redacted_thinking`, but found `tool_use`", None),
    ],
)
def test_claude_gets_the_type_of_thinking_that_it_takes(hosted, corrected, model, asked, refusal, sent):
    assert corrected(hosted(model, "anthropic", thinking=asked), refusal).get("thinking") == sent


@pytest.mark.parametrize(
    ("refusal", "cap"),
    [
        ("max_tokens is too large: 100000. This model supports at most 16384 completion tokens", 16_384),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("Error code: 400. The maximum tokens you requested exceeds the model limit of 4,096", 4096),
        ("maxOutputTokens is 100000, but the range is from 1 (inclusive) to 65537 (exclusive)", 65_536),
        ("The maximum context length is 100000 tokens. You requested 101463 (100000 in the output).", 25_000),
    ],
)
def test_a_cap_is_lowered_to_the_limit_that_the_error_names(hosted, corrected, refusal, cap):
    assert corrected(hosted(max_tokens=100_000), refusal)["max_tokens"] == cap


def test_a_default_cap_is_lowered_and_the_thinking_budget_stays_below_it(hosted, corrected):
    refusal = "max_tokens: 20480 > 8192, which is the maximum allowed number of output tokens for x-20250514"
    body = corrected(hosted("prod", "anthropic", thinking="high"), refusal)
    assert (body["max_tokens"], body["thinking"]["budget_tokens"]) == (8192, 4096)


@pytest.mark.parametrize(
    ("vendor", "refusal", "field"),
    [
        ("compatible", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.", "max_completion_tokens"),
        ("openai", "Unrecognized request argument supplied: max_completion_tokens", "max_tokens"),
    ],
)
def test_the_cap_takes_its_other_name(hosted, corrected, vendor, refusal, field):
    assert [key for key in corrected(hosted("prod", vendor, max_tokens=9), refusal) if "max_" in key] == [field]


@pytest.mark.parametrize(
    ("model", "options", "routing", "refusals", "formats", "effort"),
    [
        ("prod", {}, True, [NO_TOOLS], ["chat", "responses"], None),
        ("prod", {}, True, [error(404, "This model is only supported in v1/responses")], ["chat", "responses"], None),
        ("prod", {}, False, [NO_TOOLS], ["chat", "chat"], "none"),
        ("prod", {"endpoint": "chat_completions"}, True, [NO_TOOLS], ["chat", "chat"], "none"),
        ("prod", {}, True, [NO_TOOLS, error(404, "Not Found")], ["chat", "responses", "chat"], "none"),
        ("gpt-5.6-sol", {"thinking": "high"}, True, [error(404, "Not Found")], ["responses", "chat"], "high"),
        ("gpt-5.6-sol", {}, True, [error(405, "No"), NO_TOOLS], ["responses", "chat", "chat"], "none"),
    ],
)
def test_a_gateway_is_led_to_the_endpoint_that_works(
    llm, hosted, corrected, model, options, routing, refusals, formats, effort
):
    body = corrected(hosted(model, **options), *refusals, routing=routing)
    assert ([turn.format for turn in llm.turns[:-1]], body.get("reasoning_effort")) == (formats, effort)


@pytest.mark.parametrize(
    ("model", "vendor", "refusal", "key"),
    [
        ("gpt-4o", "openai", "Invalid schema for response_format 'answer'", "response_format"),
        ("gpt-5.5", "openai", error(400, "Invalid schema", param="text.format.schema"), "text"),
        ("claude-opus-5", "anthropic", "output_config.format: Extra inputs are not permitted", "output_config"),
        ("claude-opus-5", "anthropic", "The compiled grammar is too large", "output_config"),
        ("m", "compatible", error(422, "stream_options: Extra inputs are not permitted"), "stream_options"),
        ("m", "compatible", "Thinking mode does not support this tool_choice", "tool_choice"),
        ("m", "openrouter", error(404, "No endpoints found that support the 'tool_choice' value"), "tool_choice"),
        ("m", "openrouter", error(400, "Provider error", metadata={"raw": "Unknown: tool_choice"}), "tool_choice"),
    ],
)
def test_what_the_run_can_do_without_is_left_out(llm, hosted, corrected, model, vendor, refusal, key):
    request = replace(ASK, output_schema=CLOSED, tool_choice="required")
    body = corrected(hosted(model, vendor), refusal, request=request)
    assert llm.turns[0].body.keys() - body.keys() == {key}


@pytest.mark.parametrize(
    ("refusal", "fact"),
    [
        (error(400, "unknown variant `image_url`, expected `text`"), "images"),
        (error(404, "No endpoints found that support image input"), "images"),
        (error(500, "image input is not supported - hint: you may need to provide the mmproj"), "images"),
        (stream([{"error": {"code": "invalid_request_error", "message": "Image input is off"}}]), "images"),
        (error(400, "unknown variant `file`, expected `text` or `image_url`"), "pdf"),
        (error(400, "A maximum of 100 PDF pages may be provided."), "pdf"),
    ],
)
def test_a_refused_kind_of_file_is_taken_out_of_the_profile(llm, hosted, refusal, fact):
    contents = {"image/png": PNG, "application/pdf": pdf("Hello")}
    files = tuple(Media(media_type=kind, data=b64encode(each).decode()) for kind, each in contents.items())
    model, request = hosted("gpt-4o", "openai"), Request(messages=(replace(HELLO, media=files),))
    llm.first(refusal)
    reply = model.generate(request)
    profile = model.fit(replace(request, corrections=reply.decisions)).profile
    assert (subjects(reply), profile.images, profile.pdf) == ([fact], fact != "images", fact != "pdf")


@pytest.mark.parametrize(
    ("refusal", "sent"),
    [
        ("Function call is missing a thought_signature in functionCall parts.", "skip_thought_signature_validator"),
        ("The `reasoning_content` in the thinking mode must be passed back to the API.", "'reasoning_content': ''"),
    ],
)
def test_a_field_that_a_hidden_model_needs_is_filled_in(llm, hosted, corrected, refusal, sent):
    turn = Message(role="assistant", calls=(CallRequest(id="a", name="look"),)), Message(role="tool", call_id="a")
    assert sent in str(corrected(hosted(), refusal, request=replace(ASK, messages=(HELLO, *turn))))
    assert sent not in str(llm.turns[0].body)


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({}, error(400, "Invalid `signature` in `thinking` block")),
        ({}, error(400, "This model does not support image input")),
        ({}, error(400, "Unsupported: response_format, tool_choice, reasoning_effort, max_tokens")),
        ({"thinking": "low"}, error(401, "Your key does not allow reasoning_effort")),
        ({"thinking": "low"}, error(503, "The reasoning service is unavailable")),
        ({"max_tokens": 100}, error(400, "The maximum context length is 4096 tokens. You requested 4000 + 100.")),
        ({"endpoint": "responses"}, error(404, "Not Found")),
        ({"thinking": "low", "name": "gpt-5.6-sol"}, error(404, "The model `x` does not exist")),
    ],
)
def test_an_error_that_no_correction_answers_is_raised_at_once(llm, hosted, options, refusal):
    llm.script(refusal)
    with pytest.raises(ModelError):
        hosted(**options).generate(ASK)
    assert len(llm.turns) == 1


def test_corrections_end_although_the_provider_keeps_asking_for_more(llm, hosted):
    limits = itertools.count(9000, -1)
    llm.script(lambda turn: error(400, f"max_tokens must be at most {next(limits)}"))
    with pytest.raises(ModelError, match="8990"):
        hosted(max_tokens=10_000).generate(ASK)


def test_a_model_class_that_fits_in_its_own_way_is_still_corrected():
    class Own(Model):
        def fit(self, request, *, profile=None, routing=True):
            return super().fit(Request(messages=request.messages, tools=request.tools, options={"seed": 1}))

        def send(self, fitted, on_text):
            if "seed" in fitted.request.options:
                raise ModelError("seed is not supported", status=400)
            return Reply(text=str(fitted.request.options))

    reply = Own("gpt-5.6-sol").generate(ASK)
    assert (reply.text, subjects(reply)) == ("{}", ["seed"])


def test_a_refusal_through_litellm_is_corrected(llm):
    llm.first(error(400, "`reasoning_effort` must be one of `low`, `medium`, or `high`"))
    LiteLLMModel("openai/gpt-5.2", base_url=llm.url, thinking="xhigh").generate(Request(messages=(HELLO,)))
    assert [turn.body["reasoning_effort"] for turn in llm.turns] == ["xhigh", "high"]

"""Providers' own words for an error, as public reports give them."""

from typing import get_args

import pytest
from openai.types.responses import ResponseError

from agents_app import Message, ModelError, OpenAIModel, Request
from tests.support.model_server import error, stream

TOO_LONG = {
    "llama.cpp": "the request exceeds the available context size, try increasing it",
    "llama.cpp, in a slot": "Context size has been exceeded.",
    "llama.cpp, older": "input is too large to process. increase the physical batch size",
    "llama-cpp-python": "Requested tokens (5000) exceed context window of 4096",
    "LM Studio": "Trying to keep the first 9 tokens when context the overflows.",
    "LM Studio, loaded": "The model is loaded with context length of only 4096 tokens",
    "LM Studio, n_keep": "The number of tokens to keep from the initial prompt is greater than the context length",
    "vLLM": "You passed 9001 input tokens. However, the model's context length is only 8192 tokens",
    "vLLM, engine": "The decoder prompt (length 9001) is longer than the maximum model length of 8192.",
    "vLLM, older": "max_tokens must be at least 1, got -809.",
    "SGLang": "The input (61709 tokens) is longer than the model's context length (40960 tokens).",
    "SGLang, memory": "Input length (160062 tokens) exceeds the maximum allowed length (59862 tokens).",
    "TGI": "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
    "Together": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.",
    "Ollama": "prompt too long; exceeded max context length by 120 tokens",
    "Gemini": "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
    "Bedrock": "Input is too long for requested model.",
    "Anthropic": "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000",
    "Mistral": "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
    "xAI": "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "OpenRouter": "This endpoint's maximum context length is 131072 tokens.",
    "OpenAI": "Your input exceeds the context window of this model.",
    "Groq": "Please reduce the length of the messages or completion.",
    "Qwen": "Range of input length should be [1, 30720]",
    "Moonshot": "Your request exceeded model token limit: 262144",
}
OTHER = [
    error(500, "context deadline exceeded"),
    error(500, "The request exceeded the context deadline"),
    error(429, "Too many input tokens, please wait before trying again."),
    error(400, "Invalid 'tools[0].function.name': string too long. Expected a string with maximum length 64"),
    error(400, "The maximum value for `max_tokens` is less than the `context_window` for this model"),
    error(400, "The number of tools exceeds the limit of 128"),
    error(400, "image exceeds 5 MB maximum"),
    error(400, "Failed to call a function", code="tool_use_failed", failed_generation="The prompt is too long"),
    error(422, "[{'type': 'string_type', 'input': 'What is the maximum context length?'}]"),
]


@pytest.fixture
def failure(llm):
    def failure(answer, **options):
        llm.script(answer)
        with pytest.raises(ModelError) as raised:
            OpenAIModel("m", **options).generate(Request(messages=(Message(role="user", text="Hello"),)))
        return raised.value

    return failure


@pytest.mark.parametrize("words", TOO_LONG.values(), ids=TOO_LONG)
def test_a_history_that_is_too_long_is_recognised_and_not_sent_again(failure, words):
    for answer in (error(400, words), error(500, words), stream([{"error": {"message": words}}])):
        raised = failure(answer)
        assert (raised.code, raised.retryable) == ("context_overflow", False)


@pytest.mark.parametrize("answer", OTHER)
def test_other_limits_are_not_mistaken_for_it(failure, answer):
    assert failure(answer).code != "context_overflow"


def test_an_error_in_a_stream_is_retried_only_if_its_code_blames_the_provider(failure):
    for code in get_args(ResponseError.model_fields["code"].annotation):
        body = {"code": code, "message": "No."}
        for event in ({"type": "error", **body}, {"type": "response.failed", "response": {"error": body}}):
            retried = failure(stream([event]), endpoint="responses").retryable
            assert retried == (code in ("server_error", "rate_limit_exceeded", "vector_store_timeout")), code

"""Opt in with `-m live`. The server must speak all three formats, as llama.cpp does."""

import os

import pytest

from agents_app import runs, tool
from tests.support.formats import every_format_streamed_or_not
from tests.support.runs import calls

pytestmark = pytest.mark.live


@every_format_streamed_or_not
def test_a_real_model_calls_a_tool_and_answers_from_its_result(agent, settings, served):
    if not (url := os.environ.get("AGENTS_LIVE_URL")):
        pytest.skip("Set AGENTS_LIVE_URL to the server's address, without /v1.")
    vendor = served["provider"]
    host = {"vendor": vendor, "base_url": url if vendor == "anthropic" else f"{url}/v1"}
    settings.AGENTS = {"PROVIDERS": {"live": {**host, "api_key": os.environ.get("AGENTS_LIVE_KEY", "none")}}}

    @tool(read_only=True)
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return "It is 17 degrees."

    options = {**served["options"], "temperature": 0, "max_tokens": 300}
    live = agent(
        provider="live", model=os.environ.get("AGENTS_LIVE_MODEL", "local"), options=options, tools=[get_weather]
    )

    run = runs.run(live, "What is the weather in Oslo?")

    assert (run.status, run.error) == ("succeeded", None)
    assert (calls(run)[0].name, calls(run)[0].arguments) == ("get_weather", {"city": "Oslo"})
    assert "17" in run.output
    assert run.input_tokens > 0

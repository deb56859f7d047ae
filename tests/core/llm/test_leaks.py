"""One provider's key or headers never reach another's host."""

import pytest

from agents_app import AnthropicModel, LiteLLMModel, Message, ModelError, OpenAIModel, Request, runs
from tests.support.loopback import Raw
from tests.support.model_server import ModelServer, error

HELLO = Request(messages=(Message(role="user", text="Hello"),))
PRIVATE = [
    "OPENAI_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_ORG_ID",
    "OPENAI_PROJECT_ID",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
]


@pytest.fixture
def foreign(llm, monkeypatch):
    for name in PRIVATE:
        monkeypatch.setenv(name, f"private-{name}")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "authorization: Bearer private-line\nX-Team: private-team\nX-Api-Key: private-x")
    server = ModelServer()
    yield server
    server.close()
    assert server.requests
    assert "private" not in str(server.requests)


@pytest.mark.parametrize("key", [None, "own-key"])
@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (OpenAIModel, "m"),
        (AnthropicModel, "m"),
        (LiteLLMModel, "openai/m"),
        (LiteLLMModel, "anthropic/m"),
        (LiteLLMModel, "deepinfra/m"),
        (LiteLLMModel, "groq/m"),
        (LiteLLMModel, "scaleway/m"),
        (LiteLLMModel, "mistral/m"),
        (LiteLLMModel, "azure/m"),
    ],
)
def test_a_model_on_another_host_sends_only_its_own_key(foreign, cls, name, key):
    assert cls(name, base_url=foreign.url, api_key=key).generate(HELLO).text == "Done."
    assert (key or "no-key") in str(foreign.requests[0].headers)


@pytest.mark.parametrize("name", ["groq", "deepseek", "openrouter", "gemini", "ollama"])
def test_a_preset_is_switched_on_by_its_variable_and_sends_only_its_own_key(foreign, agent, monkeypatch, name):
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", foreign.url)
    monkeypatch.setenv(f"{name.upper()}_API_KEY", "own-key")
    assert runs.run(agent(options={"max_tokens": 5}), "Go", backend={"provider": name, "model": "m"}).output == "Done."
    assert (foreign.requests[0].headers["authorization"], foreign.turns[0].body["max_tokens"]) == ("Bearer own-key", 5)


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_a_provider_in_settings_inherits_nothing_from_its_vendors_variables(foreign, agent, settings, vendor):
    settings.AGENTS = {
        "PROVIDERS": {"mine": {"vendor": vendor, "base_url": foreign.url, "headers": {"x-team": "mine"}}}
    }
    assert runs.run(agent(provider="mine"), "Go").output == "Done."
    assert foreign.requests[0].headers["x-team"] == "mine"


def test_the_providers_own_host_does_get_its_variables(llm, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    OpenAIModel("m").generate(HELLO)
    assert llm.requests[0].headers["openai-organization"] == "org-1"


@pytest.mark.parametrize("cls", [OpenAIModel, AnthropicModel])
def test_a_redirect_is_not_followed(llm, loopback, cls):
    elsewhere = loopback()
    llm.script(Raw(status=307, headers={"Location": elsewhere.url}))
    with pytest.raises(ModelError, match="307"):
        cls("m").generate(HELLO)
    assert elsewhere.requests == []


def test_a_key_that_the_host_quotes_is_masked(llm):
    llm.script(error(401, "Incorrect API key: openai-test-key"))
    with pytest.raises(ModelError, match=r"^Incorrect API key: \[secret\]$"):
        OpenAIModel("m").generate(HELLO)


def test_a_built_in_provider_that_settings_move_leaves_its_variables_behind(foreign, agent, settings):
    settings.AGENTS = {"PROVIDERS": {"openai": {"base_url": foreign.url, "api_key": "own-key"}}}
    runs.run(agent(), "Go")
    assert foreign.requests[0].headers["authorization"] == "Bearer own-key"

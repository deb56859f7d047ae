"""The keys that put a provider on a cloud."""

import re

import pytest
from django.urls import reverse

from agents_app import ConfigurationError, runs
from agents_app.admin import fields
from agents_app.core.llm.providers import load_providers
from tests.support.cloud_server import KEY

from .conftest import every_library

AZURE = {"cloud": "azure", "base_url": "https://shop.openai.azure.com"}
BEDROCK = {"cloud": "bedrock", "vendor": "anthropic", "region": "us-east-1"}
VERTEX = {"cloud": "vertex", "vendor": "gemini", "region": "global", "project": "shop"}


@pytest.mark.parametrize(
    ("keys", "url"),
    [
        (AZURE, "https://shop.openai.azure.com/openai/v1"),
        (AZURE | {"base_url": "https://shop.openai.azure.com/"}, "https://shop.openai.azure.com/openai/v1"),
        (AZURE | {"base_url": "https://shop.openai.azure.com/openai/v1/"}, "https://shop.openai.azure.com/openai/v1"),
        (BEDROCK, "https://bedrock-runtime.us-east-1.amazonaws.com"),
        (BEDROCK | {"vendor": "openai"}, "https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1"),
        (BEDROCK | {"cloud": "bedrock-mantle"}, "https://bedrock-mantle.us-east-1.api.aws/anthropic"),
        (VERTEX, "https://aiplatform.googleapis.com/v1"),
        (VERTEX | {"region": "eu"}, "https://aiplatform.eu.rep.googleapis.com/v1"),
        (VERTEX | {"region": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
    ],
)
def test_the_address_follows_from_the_keys(keys, url):
    assert load_providers({"mine": keys})["mine"].base_url == url


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"vendor": "azure"}, 'write "cloud": "azure", with "vendor": "openai"'),
        ({"vendor": "aws"}, 'write "cloud": "bedrock", with "vendor": "anthropic"'),
        ({"vendor": "vertex_ai"}, 'write "cloud": "vertex", with "vendor": "gemini"'),
        ({"clod": "azure"}, 'Did you mean "cloud"?'),
        ({"cloud": "bedrok"}, 'Did you mean "bedrock"?'),
        ({"cloud": "GCP"}, 'write "cloud": "vertex"'),
        ({"cloud": "azure"}, 'needs a "base_url"'),
        ({"vendor": "anthropic", "region": "us-east-1"}, '"region" needs a "cloud"'),
        (AZURE | {"vendor": "azure"}, 'write "vendor": "openai" or "vendor": "anthropic"'),
        (AZURE | {"api_version": "2024-10-21"}, "Leave it out"),
        (AZURE | {"azure_deployment": "x"}, 'Write "deployments"'),
        (AZURE | {"base_url": "https://x.test/openai/deployments/a"}, "name no deployment"),
        (AZURE | {"base_url": "https://x.test?api-version=1"}, "no query"),
        (AZURE | {"region": "westeurope"}, 'takes no "region"'),
        (AZURE | {"api_key": "k", "credentials": dict}, "not both"),
        (AZURE | {"credentials": "secret-text"}, "give a function"),
        (AZURE | {"headers": {"authorization": "secret-text"}}, "set the Authorization header"),
        (BEDROCK | {"vendor": None}, 'write "vendor": "anthropic" or "vendor": "openai"'),
        (BEDROCK | {"region": None}, 'needs a "region", such as "us-east-1"'),
        (BEDROCK | {"region": "x.test/"}, 'needs a "region"'),
        (BEDROCK | {"aws_secret_access_key": "secret-text"}, 'give "credentials"'),
        (VERTEX | {"location": "global"}, 'Write "region"'),
        (VERTEX | {"project_id": "shop"}, 'Did you mean "project"?'),
        (VERTEX | {"project": "../x"}, 'needs a "project"'),
        (VERTEX | {"api_key": "secret-text"}, 'Leave "api_key" out'),
    ],
)
def test_a_mistake_is_answered_with_what_to_write(keys, advice):
    with pytest.raises(ConfigurationError, match=rf'^AGENTS\["PROVIDERS"\]\["mine"\]: .*{re.escape(advice)}') as raised:
        load_providers({"mine": keys})
    assert "secret-text" not in raised.value.message


@pytest.mark.parametrize("name", ["azure", "bedrock", "vertex"])
def test_a_clouds_name_alone_puts_no_provider_on_it(llm, agent, settings, name):
    settings.AGENTS = {"PROVIDERS": {name: {"base_url": f"{llm.url}/gateway", "api_key": "own-key"}}}
    assert runs.run(agent(provider=name), "Go").output == "Done."
    seen = llm.requests[0]
    assert (seen.path, seen.headers["authorization"]) == ("/gateway/chat/completions", "Bearer own-key")
    with pytest.raises(ConfigurationError, match=f'write "cloud": "{name}"'):
        load_providers({name: {"api_key": "own-key"}})


def test_a_built_in_provider_that_moves_to_a_cloud_leaves_its_key_behind(llm):
    moved = load_providers({"anthropic": {"cloud": "bedrock", "region": "us-east-1"}})["anthropic"]
    assert (moved.vendor, moved.api_key, moved.ambient, moved.model) == ("anthropic", "", False, "")


def test_an_empty_key_does_not_fall_back_on_the_machines_identity(cloud, agent):
    cloud("azure-chat", api_key=None)
    assert not load_providers(cloud.settings.AGENTS["PROVIDERS"])["mine"].is_set_up
    with pytest.raises(ConfigurationError, match="has no API key"):
        runs.run(agent(provider="mine"), "Go")
    assert cloud.tokens.requests == []


@every_library
def test_the_aliases_use_a_cloud_that_has_a_model(cloud, agent, route):
    server = cloud(route, fast_model="small")
    assert runs.run(agent(provider="fast", model=None), "Go").output == "Done."
    assert server.turns[0].body["model"].endswith("small")


@pytest.mark.parametrize(("login", "shown"), [({}, "AWS credentials, found when"), ({"api_key": KEY}, "<td>Set</td>")])
def test_the_providers_page_shows_and_tries_a_cloud(cloud, transactional_db, admin_client, login, shown):
    cloud("bedrock-claude", deployments={"claude-x": "arn"}, **login)
    url = reverse("admin:agents_app_provider_changelist")
    page = admin_client.get(url).text
    assert ("mine (anthropic on bedrock, eu-west-1)" in page, shown in page, cloud.tokens.requests) == (True, True, [])
    assert fields.known_models()["mine"] == ["eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-x"]
    page = admin_client.post(url, {"provider": "mine", "prompt": "Hello"}).text
    assert ("<pre>Done.</pre>" in page, KEY in page, "issued-token" in page) == (True, False, False)

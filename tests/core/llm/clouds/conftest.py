"""Puts each cloud and its credential library on loopback, and keeps the libraries from looking anywhere else."""

import json
import os
import socket
from dataclasses import dataclass
from functools import cache

import pytest

from agents_app import Message, ModelError, Request, conf
from agents_app.core.llm.clouds import credentials
from agents_app.core.llm.sdk_models import model_class_for
from tests.support.cloud_server import KEY, CloudServer, TokenServer

HELLO = Request(messages=(Message(role="user", text="Hello"),))
_AWS = {"region": "eu-west-1"}
_GOOGLE = {"cloud": "vertex", "region": "global", "project": "shop"}
ROUTES = {
    "azure-chat": {"cloud": "azure", "model": "gpt-4.1"},
    "azure-responses": {"cloud": "azure", "model": "gpt-5.6-sol"},
    "azure-claude": {"cloud": "azure", "vendor": "anthropic", "model": "claude-sonnet-4-6"},
    "bedrock-claude": {
        **_AWS,
        "cloud": "bedrock",
        "vendor": "anthropic",
        "model": "eu.anthropic.claude-haiku-4-5-20251001-v1:0",
    },
    "bedrock-openai": {**_AWS, "cloud": "bedrock", "vendor": "openai", "model": "openai.gpt-oss-120b-1:0"},
    "mantle-claude": {**_AWS, "cloud": "bedrock-mantle", "vendor": "anthropic", "model": "anthropic.claude-opus-4-8"},
    "mantle-openai": {**_AWS, "cloud": "bedrock-mantle", "vendor": "openai", "model": "openai.gpt-5.5"},
    "vertex-claude": {**_GOOGLE, "vendor": "anthropic", "model": "claude-haiku-4-5@20251001"},
    "vertex-gemini": {**_GOOGLE, "vendor": "gemini", "model": "gemini-2.5-flash"},
}
every_route = pytest.mark.parametrize("route", ROUTES)
every_library = pytest.mark.parametrize("route", ["azure-chat", "bedrock-claude", "vertex-gemini"])
every_login = pytest.mark.parametrize(
    ("route", "login"),
    [
        pytest.param(route, login, id=f"{route}-{'key' if login else 'identity'}")
        for route in ROUTES
        for login in ({}, {"api_key": KEY})
        if not (login and route.startswith("vertex"))
    ],
)


def model(**options):
    provider = conf.providers()["mine"]
    return model_class_for(provider.vendor)(options.pop("name", provider.model), provider=provider, **options)


def failure(**options):
    with pytest.raises(ModelError) as raised:
        model(**options).generate(HELLO)
    return raised.value


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption()).decode()


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCE_", "GCLOUD_", "IDENTITY_", "MSI_", "IMDS_")):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    # The variable is read once, at import, and another test may have imported the library.
    monkeypatch.setattr("google.auth.compute_engine._metadata._NO_GCE_CHECK", True)
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(credentials, "_logins", {})
    strays, look_up = [], socket.getaddrinfo

    def only_loopback(host, *args, **options):
        if host != "127.0.0.1":
            strays.append(host)
            raise socket.gaierror(host)
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert strays == []


@dataclass
class Clouds:
    tokens: TokenServer
    monkeypatch: pytest.MonkeyPatch
    settings: object
    folder: object
    server: CloudServer | None = None

    def __call__(self, route, *, signed_in=True, **keys):
        """Make "mine" a provider on the route's stand-in, and return that."""
        self.server = CloudServer(ROUTES[route]["cloud"], self.tokens)
        self.settings.AGENTS = {"PROVIDERS": {"mine": {**ROUTES[route], "base_url": self.server.url, **keys}}}
        if signed_in:
            self.sign_in()
        return self.server

    def sign_in(self):
        """Set the variables that App Service, ECS and a Google service account have."""
        account = {"type": "service_account", "client_email": "agent@shop.test", "project_id": "shop"}
        account |= {"private_key": _private_key(), "token_uri": self.tokens.url}
        (file := self.folder / "account.json").write_text(json.dumps(account))
        variables = {
            "IDENTITY_ENDPOINT": self.tokens.url,
            "IDENTITY_HEADER": "identity-header",
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": self.tokens.url,
            "GOOGLE_APPLICATION_CREDENTIALS": str(file),
            "GOOGLE_CLOUD_QUOTA_PROJECT": "billed",
        }
        for name, value in variables.items():
            self.monkeypatch.setenv(name, value)


@pytest.fixture
def cloud(_only_loopback, monkeypatch, settings, tmp_path):
    # The libraries pause for seconds between their own few tries.
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.RETRY_ATTEMPTS", 1)
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    monkeypatch.setattr("google.auth._exponential_backoff.ExponentialBackoff.__iter__", lambda self: iter([1]))
    clouds = Clouds(TokenServer(), monkeypatch, settings, tmp_path)
    yield clouds
    clouds.tokens.close()
    if clouds.server:
        clouds.server.close()
        assert clouds.server.rejections == []

"""The clouds' real credential libraries, against a token service on loopback."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.apps import apps

from agents_app import ConfigurationError, conf, runs
from agents_app.core.llm.clouds.libraries import LIBRARIES
from agents_app.runtime.engine import backoff
from tests.support.cloud_server import KEY
from tests.support.loopback import Raw

from .conftest import HELLO, ROUTES, every_library, failure, model


def token_of(seen):
    return seen.headers.get("x-amz-security-token") or seen.headers["authorization"].removeprefix("Bearer ")


@every_library
def test_a_token_near_its_end_is_replaced(cloud, route):
    server = cloud(route)
    cloud.tokens.lifetime = 100
    model().generate(HELLO)
    cloud.tokens.lifetime = 7200
    model().generate(HELLO)
    model().generate(HELLO)
    first, second, third = map(token_of, server.requests)
    assert first != second == third == cloud.tokens.issued[-1]


@every_library
def test_requests_at_one_time_share_one_token(cloud, route):
    cloud(route)
    shared = model()
    with ThreadPoolExecutor(6) as pool:
        assert {reply.text for reply in pool.map(shared.generate, [HELLO] * 6)} == {"Done."}
    assert len(cloud.tokens.requests) == 1


@pytest.mark.parametrize("fault", [Raw({"error": "server_error"}, 503), Raw(hang_up=True)], ids=["503", "hang-up"])
@pytest.mark.parametrize("refreshing", [False, True], ids=["first", "refresh"])
@every_library
def test_a_run_outlasts_an_outage_of_the_token_service(cloud, agent, monkeypatch, route, refreshing, fault):
    # Azure's library repeats a 503 from its cache for five seconds, which the real delays must outlast.
    if not (route == "azure-chat" and refreshing and fault.status == 503):
        monkeypatch.setattr(backoff.random, "uniform", lambda low, high: 0.01)
    cloud(route)
    if refreshing:
        cloud.tokens.lifetime = 0 if route == "azure-chat" else 100
        model().generate(HELLO)
    cloud.tokens.faults, cloud.tokens.lifetime = [fault], 7200
    assert runs.run(agent(provider="mine", model=None), "Go").output == "Done."
    calls = apps.get_model("agents_app.ModelCall").objects.all()
    codes = {call.error_code for call in calls}
    # botocore goes on with credentials that it could not refresh.
    assert codes == ({""} if route == "bedrock-claude" and refreshing else {"authentication", ""})
    assert cloud.tokens.faults == []


@every_library
def test_a_token_service_that_hangs_costs_one_timeout(cloud, route):
    cloud(route)
    model().warm_up()
    assert cloud.tokens.requests == []
    over = threading.Event()
    cloud.tokens.faults = [lambda: over.wait(20) and Raw(status=503)]
    started = time.monotonic()
    try:
        error = failure(timeout=0.7)
        assert (error.code, error.retryable, time.monotonic() - started < 1.8) == ("model_timeout", True, True)
        assert model(timeout=10).generate(HELLO).text == "Done."
    finally:
        over.set()


@pytest.mark.parametrize(
    ("route", "advice", "retryable"),
    [
        ("azure-chat", "AZURE_CLIENT_ID", True),
        ("bedrock-claude", "AWS_ACCESS_KEY_ID", False),
        ("vertex-gemini", "GOOGLE_APPLICATION_CREDENTIALS", False),
    ],
)
def test_missing_credentials_are_named_and_then_found_without_a_restart(cloud, monkeypatch, route, advice, retryable):
    server = cloud(route, signed_in=False)
    error = failure()
    assert (error.code, advice in error.message, error.retryable) == ("authentication", True, retryable)
    assert server.requests == []
    cloud.sign_in()
    assert model().generate(HELLO).text == "Done."


@pytest.mark.parametrize(
    ("route", "said", "shown"),
    [("azure-chat", "AADSTS7000222: hidden", "AADSTS7000222"), ("vertex-gemini", "hidden", "invalid_grant")],
)
def test_a_refusal_is_final_and_only_its_code_is_shown(cloud, route, said, shown):
    cloud(route)
    code = "invalid_grant" if route == "vertex-gemini" else "refused"
    cloud.tokens.faults = [Raw({"error": code, "error_description": said, "statusCode": 400, "message": said}, 400)]
    error = failure()
    assert (error.code, error.retryable, shown in error.message) == ("authentication", False, True)
    assert "hidden" not in error.message


@pytest.mark.parametrize(("status", "code", "retryable"), [(403, "AccessDenied", False), (400, "Throttling", True)])
def test_a_role_that_cannot_be_assumed_is_classified(cloud, monkeypatch, tmp_path, status, code, retryable):
    cloud("bedrock-claude", signed_in=False)
    (file := tmp_path / "token").write_text("web-identity")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(file))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/agents")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", cloud.tokens.url)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    cloud.tokens.faults = [Raw(f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>", status)]
    error = failure()
    assert (error.code, error.retryable, len(cloud.tokens.requests)) == ("authentication", retryable, 1)


def test_aws_keys_in_the_environment_sign_and_are_masked(cloud, monkeypatch):
    server = cloud("bedrock-claude", signed_in=False)
    variables = {"ACCESS_KEY_ID": "AKIDTEST", "SECRET_ACCESS_KEY": "secret-session-1", "SESSION_TOKEN": "session-1"}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert conf.secrets().redact("secret-session-1 session-1") == "[secret] [secret]"
    assert model().generate(HELLO).text == "Done."
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    server.first(Raw({"message": "The security token included in the request is expired"}, 403))
    assert failure().code == "authentication"
    # The keys are read again, and the stand-in can tell that these are wrong.
    assert (failure().code, server.rejections.pop()) == ("authentication", "The credentials are not valid.")


def _own_credentials(route):
    if route == "azure-chat":
        from azure.identity import ManagedIdentityCredential

        return ManagedIdentityCredential(client_id="second-identity")
    if route == "bedrock-claude":
        from botocore.credentials import Credentials

        return Credentials("AKIDTEST", "secret-own-token", "own-token")
    from google.oauth2.service_account import Credentials

    return Credentials.from_service_account_file(os.environ["GOOGLE_APPLICATION_CREDENTIALS"])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@every_library
def test_each_process_makes_its_own_credentials_once(cloud, route):
    made = []
    server = cloud(route, credentials=lambda: made.append(os.getpid()) or _own_credentials(route))
    model().generate(HELLO)
    if not (child := os.fork()):
        try:
            model(timeout=20).generate(HELLO)
        finally:
            os._exit(0 if made == [os.getppid(), os.getpid()] else 1)
    assert os.waitpid(child, 0)[1] == 0
    model().generate(HELLO)
    assert (made, len(server.turns)) == ([os.getpid()], 3)


@every_library
def test_a_function_that_returns_no_credentials_is_named(cloud, route):
    cloud(route, credentials=lambda: "a-token-as-text")
    error = failure()
    assert (error.retryable, 'Check the provider\'s "credentials"' in error.message) == (False, True)


@pytest.mark.parametrize("padding", ["", "x" * 3000], ids=["short", "longer than a message"])
@every_library
def test_a_token_that_the_cloud_quotes_is_never_stored(cloud, agent, route, padding):
    server = cloud(route)
    cloud.tokens.padding = padding
    server.script(lambda turn: Raw({"message": f"Refused: {token_of(server.requests[-1])}"}, 403))
    error = failure()
    assert error.message.startswith("Refused: [secret]")
    assert "issued-token" not in str(error.details)
    assert runs.run(agent(provider="mine", model=None), "Go").status == "failed"
    rows = [list(table.objects.values()) for table in apps.get_app_config("agents_app").get_models()]
    assert ("Refused: [secret]" in str(rows), "issued-token" in str(rows)) == (True, False)
    assert conf.secrets().redact(cloud.tokens.issued) == ["[secret]"] * 2


@every_library
def test_a_missing_library_is_reported_before_a_run_starts(cloud, agent, monkeypatch, route):
    cloud(route)
    name = ROUTES[route]["cloud"]
    monkeypatch.setitem(sys.modules, LIBRARIES[name].module, None)
    with pytest.raises(ConfigurationError, match=rf'pip install "django-agents-app\[{name}\]"'):
        runs.start(agent(provider="mine", model=None), "Go")


@pytest.mark.parametrize("route", ["azure-chat", "bedrock-openai", "mantle-claude"])
def test_a_key_needs_no_library(cloud, monkeypatch, route):
    cloud(route, api_key=KEY)
    monkeypatch.setitem(sys.modules, LIBRARIES[ROUTES[route]["cloud"]].module, None)
    assert model().generate(HELLO).text == "Done."

import base64
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_app import ConfigurationError, OutcomeUnknown, ToolContext, ToolError
from agents_app.connectors.urls import fill_path
from tests.support.loopback import Raw

TEXT = [{"name": "id"}, {"name": "q"}]


@pytest.fixture
def service(declare, loopback):
    def make(*answers, backend={}, method="GET", path="/x", **entry):  # noqa: B006
        queue = list(answers or [{"ok": True}])
        server = loopback(lambda seen: queue.pop(0) if len(queue) > 1 else queue[0])
        settings = {"base_url": f"{server.url}/v1/", "http": {"retry_backoff_ms": 0}, **backend}
        return declare({"backend": settings}, method=method, path=path, **entry), server.requests

    return make


def test_a_get_puts_arguments_in_the_path_and_the_query(service):
    parameters = [
        *TEXT,
        {"name": "tags", "type": "array"},
        {"name": "on", "type": "boolean", "default": True},
        {"name": "v"},
    ]
    get, seen = service(path="/orders/{id}/?v=1", parameters=parameters)
    assert get(id="a b", q="x&y=1#", tags=["a", 2], v="9") == {"ok": True}
    url = urlsplit(seen[0].path)
    assert url.path == "/v1/orders/a%20b/"
    assert parse_qs(url.query) == {"v": ["1"], "q": ["x&y=1#"], "tags": ["a,2"], "on": ["true"]}


def test_a_post_sends_json_with_the_calls_id_as_its_idempotency_key(service):
    post, seen = service(method="POST", path="/orders/{id}", parameters=TEXT)
    post(id="7", q='", "admin": true', context=ToolContext(idempotency_key="call-1"))
    assert (seen[0].body, seen[0].headers["idempotency-key"]) == ({"q": '", "admin": true'}, "call-1")


@pytest.mark.parametrize(
    "value", ["", ".", "..", "a/b", "a%2Fb", "%2e%2e", "%252e", "a?b", "a#b", "a\\b", "a\nb", "x" * 257]
)
def test_a_path_value_cannot_change_the_path(service, value):
    get, seen = service(path="/orders/{id}", parameters=TEXT)
    with pytest.raises(ToolError, match='Invalid argument "id"'):
        get(id=value)
    assert seen == []


@given(st.text() | st.text("./%2eF?#\\a@:"))
def test_any_accepted_value_is_exactly_one_segment(value):
    try:
        path = fill_path("/a/{id}/b", {"id": value})
    except ToolError:
        return
    assert [unquote(part) for part in urlsplit(f"http://127.0.0.1{path}").path.split("/")] == ["", "a", value, "b"]


def test_only_requests_that_are_safe_to_repeat_are_retried(service):
    get, seen = service(Raw(status=503), Raw(hang_up=True), [1])
    assert (get(), len(seen)) == ([1], 3)
    put, seen = service(Raw(status=503), [1], method="PUT", annotations={"idempotent_hint": True})
    assert put() == [1]
    assert seen[0].headers["idempotency-key"] == seen[1].headers["idempotency-key"]
    post, seen = service(Raw(status=503), [1], method="POST")
    with pytest.raises(ToolError, match="HTTP 503"):
        post()
    assert len(seen) == 1


@pytest.mark.parametrize("answer", [Raw(hang_up=True), Raw("{", hang_up=True), Raw(status=504)])
def test_a_write_without_a_whole_answer_has_an_unknown_outcome(service, answer):
    post, seen = service(answer, method="POST")
    with pytest.raises(OutcomeUnknown):
        post()
    assert len(seen) == 1


def test_replies_that_are_text_empty_or_too_large(service):
    get, _ = service(Raw("plain", content_type="text/plain"), Raw(""), Raw("x" * 6_000_000))
    assert (get(), get(), get()["truncated"]) == ("plain", None, True)


def test_a_redirect_is_not_followed(service, loopback):
    elsewhere = loopback()
    get, _ = service(Raw(status=302, headers={"Location": elsewhere.url}))
    with pytest.raises(ToolError, match="redirect"):
        get()
    assert elsewhere.requests == []


def test_credentials_are_sent_and_masked_when_the_service_quotes_them(service, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_X", "long-password")
    encoded = base64.b64encode(b"me:long-password").decode()
    basic = {"type": "basic", "username": "me", "password": "${AGENTS_SECRET_X}"}
    get, seen = service(Raw(f"No such order. You sent {encoded}", 404), backend={"auth": basic})
    with pytest.raises(ToolError, match=r"HTTP 404: No such order\. You sent \[secret\]"):
        get()
    assert seen[0].headers["authorization"] == f"Basic {encoded}"
    get, seen = service(
        backend={"auth": {"type": "api_key", "query_params": {"q": "env:AGENTS_SECRET_X"}}}, parameters=TEXT
    )
    get(q="mine")
    assert seen[0].path == "/v1/x?q=long-password"


@pytest.mark.parametrize(("name", "said"), [("AGENTS_SECRET_UNSET", "is not set"), ("PATH", "may not be read")])
def test_a_credential_that_is_unset_or_not_allowed_stops_the_request(service, name, said):
    get, seen = service(backend={"auth": {"type": "bearer", "token": f"${{{name}}}"}})
    with pytest.raises(ConfigurationError, match=f"{name} {said}"):
        get()
    assert seen == []

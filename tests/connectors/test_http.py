import base64
from urllib.parse import parse_qs, parse_qsl, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_app import ConfigurationError, OutcomeUnknown, ToolContext, ToolError
from agents_app.connectors import http
from agents_app.connectors.auth import Credentials
from agents_app.connectors.urls import fill_path
from agents_app.core.declared.connections import Service
from tests.support.loopback import Raw

TEXT = [{"name": "id"}, {"name": "q"}]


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
    with pytest.raises(ToolError, match=r'Invalid argument( "id"|s for "t": id):'):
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


def test_strings_in_a_url_have_a_default_length_and_formats_are_enforced(service):
    parameters = [{"name": "id"}, {"name": "text"}, {"name": "at", "format": "date-time"}]
    post, _ = service(method="POST", path="/{id}", parameters=parameters)
    assert [each.get("maxLength") for each in post.tool.input_schema["properties"].values()] == [256, None, None]
    with pytest.raises(ToolError, match="is not a 'date-time'"):
        post(id="1", at="yesterday")


def test_an_oauth_token_is_kept_and_renewed_when_it_expires_or_is_refused(service, loopback, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_X", "client secret")
    lifetimes = [0.001, 3600, 3600]
    issuer = loopback(lambda seen: {"access_token": f"token-{4 - len(lifetimes)}", "expires_in": lifetimes.pop(0)})
    auth = {"type": "o_auth2_client_credentials", "token_url": issuer.url, "client_id": "me", "scopes": ["a", "b"]}
    post, seen = service(
        1, 2, 3, Raw(status=401), 4, method="POST", backend={"auth": {**auth, "client_secret": "${AGENTS_SECRET_X}"}}
    )

    assert [post() for _ in range(4)] == [1, 2, 3, 4]

    assert [each.headers["authorization"][-1] for each in seen] == ["1", "2", "2", "2", "3"]
    assert parse_qs(issuer.requests[0].body) == {
        "grant_type": ["client_credentials"],
        "client_id": ["me"],
        "client_secret": ["client secret"],
        "scope": ["a b"],
    }


def test_passthrough_asks_the_hook_for_the_run_users_token(service, settings):
    get, seen = service(backend={"auth": {"type": "oauth_passthrough", "target_header": "X-User"}})
    with pytest.raises(ConfigurationError, match="OAUTH_TOKEN_HOOK"):
        get(context=ToolContext(user="one"))
    settings.AGENTS = {"OAUTH_TOKEN_HOOK": lambda user, url: url.endswith("/v1/") and {"one": "token-of-one"}.get(user)}
    for user in (None, "two"):
        with pytest.raises(ToolError, match="no token for them"):
            get(context=ToolContext(user=user))
    get(context=ToolContext(user="one"))
    assert [each.headers["x-user"] for each in seen] == ["Bearer token-of-one"]


@given(st.dictionaries(st.text(min_size=1), st.text(), max_size=3))
def test_any_query_arrives_as_it_was_given(values):
    call = http.Call(method="GET", path="/a?fixed=1", query=list(values.items()), body=None, repeatable=True)
    url = http._build(Service(base_url="http://127.0.0.1/v1"), call, Credentials(), ToolContext()).url
    assert (url.host, url.path) == ("127.0.0.1", "/v1/a")
    assert dict(parse_qsl(url.query.decode(), keep_blank_values=True)) == {**values, "fixed": "1"}


def test_leaving_out_the_body_does_not_move_other_arguments_into_it(service):
    post, seen = service(
        Raw(b"\x89PNG", content_type="image/png"), method="POST", parameters=[{"name": "body"}, {"name": "q"}]
    )
    assert post(q="1") == {"media_type": "image/png", "base64": "iVBORw=="}
    assert (seen[0].path, seen[0].body) == ("/v1/x?q=1", None)


@pytest.mark.parametrize(
    ("content", "content_type", "expected"),
    [
        ('{"city": "Köln"}'.encode(), "application/json", {"city": "Köln"}),
        ('{"city": "Köln"}'.encode("utf-8-sig"), "application/json", {"city": "Köln"}),
        ('{"city": "Köln"}'.encode("utf-8-sig"), "application/json; charset=utf-8", {"city": "Köln"}),
        ('{"city": "Köln"}'.encode("utf-16"), "application/json; charset=utf-16", {"city": "Köln"}),
        ("Köln".encode("latin-1"), "text/plain; charset=iso-8859-1", "Köln"),
        ("Köln".encode("latin-1"), "text/plain; charset=utf-8", "K\ufffdln"),
        ("Köln".encode(), "text/plain; charset=unheard-of", "Köln"),
        ("K\ufffdln".encode(), "text/plain", "K\ufffdln"),
        ("Köln".encode("latin-1"), "text/plain", {"media_type": "text/plain", "base64": "S/Zsbg=="}),
    ],
)
def test_a_reply_is_read_in_its_stated_charset_or_as_utf8_or_kept_as_bytes(service, content, content_type, expected):
    get, _ = service(Raw(content, content_type=content_type))
    assert get() == expected


def test_an_error_whose_body_is_not_text_is_still_an_error(service):
    get, _ = service(Raw(b"K\xf6ln", 404, "text/plain"))
    with pytest.raises(ToolError, match="HTTP 404: K\ufffdln"):
        get()

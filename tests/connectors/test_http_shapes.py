"""The requests of real APIs, declared by hand."""

import base64
import time
from urllib.parse import parse_qs, parse_qsl, unquote

import pytest

from agents_app import ConfigurationError, ToolContext, ToolError, runs
from agents_app.connectors import http
from tests.support.formats import every_format
from tests.support.loopback import Raw
from tests.support.wire import use

FORM = {"content-type": "application/x-www-form-urlencoded; charset=utf-8"}
LIST = {"name": "tag", "type": "array"}


def test_a_slot_may_share_its_segment_but_still_cannot_change_the_path(service):
    get, seen = service(path="/files/{id}.{kind}:get", parameters=[{"name": "id"}, {"name": "kind"}])
    get(id="5:delete", kind="json")
    assert seen[0].path == "/v1/files/5%3Adelete.json:get"
    with pytest.raises(ToolError, match="Invalid argument"):
        get(id=".", kind="a")


def test_a_query_takes_commas_unless_another_style_is_declared(service):
    parameters = [LIST, {**LIST, "name": "each", "sent_as": "id[]", "explode": True}, {"name": "page[size]"}]
    parameters.append({"name": "where", "type": "object", "style": "deepObject"})
    get, seen = service(parameters=parameters)
    get(tag=["a", "b"], each=[1, 2], where={"a": {"in": [1]}, "b": [{"c": None}]}, **{"page[size]": "5"})
    assert unquote(seen[0].path) == "/v1/x?tag=a,b&id[]=1&id[]=2&page[size]=5&where[a][in][]=1&where[b][0][c]="


@every_format
def test_an_agent_uses_a_name_that_a_provider_would_refuse(service, llm, agent, served):
    _, seen = service(parameters=[{"name": "page[size]", "type": "integer"}])
    llm.script(lambda turn: use("t", **{"page_size" if turn.format == "messages" else "page[size]": 5}), "Done.")
    runs.run(agent(tools=["t"], **served), "Go")
    assert seen[0].path == "/v1/x?page%5Bsize%5D=5"


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_objects_keys_cannot_pose_as_another_argument(service, method):
    parameters = [{"name": "extra", "type": "object", "explode": True}, {"name": "amount", "in": "query"}]
    parameters.append({"name": "sum", "in": "body", "sent_as": ["refund", "sum"]})
    call, _ = service(method=method, headers=FORM, parameters=parameters)
    for key in ("amount", "amount[]", "refund[sum]"):
        with pytest.raises(ToolError, match="is an argument of its own"):
            call.tool.validate({"extra": {key: 500}})


def test_a_required_filter_cannot_vanish_and_an_emptied_field_does_not(service):
    delete, _ = service(method="DELETE", parameters=[{**LIST, "required": True, "explode": True}])
    for empty in ([], [None]):
        with pytest.raises(ToolError, match="may not be empty"):
            delete.tool.validate({"tag": empty})
    post, seen = service(method="POST", headers=FORM, parameters=[{**LIST, "style": "deepObject"}])
    post(tag=[])
    assert seen[0].body == "tag="


def test_a_file_is_decoded_only_from_a_base64_data_url_and_a_bad_body_is_refused_before_approval(service):
    put, seen = service(
        method="PUT", headers={"Content-Type": "a/b"}, parameters=[{"name": "body", "format": "binary"}]
    )
    put(body="data: hello, world")
    assert seen[0].body == "data: hello, world"
    with pytest.raises(ToolError, match="not valid base64"):
        put.tool.validate({"body": "data:image/png;base64,%"})
    post, _ = service(method="POST", headers={"Content-Type": "text/xml"}, parameters=[{"name": "a"}])
    with pytest.raises(ToolError, match="text/xml is built from one text"):
        post.tool.validate({"a": "b"})


def test_a_value_that_spans_segments_may_hold_dots_but_cannot_climb(service):
    get, seen = service(path="/{a}{b}", parameters=[{"name": "a", "allow_slash": True}, {"name": "b", "default": "F"}])
    get(a="heads/main...dev")
    assert seen[0].path == "/v1/heads/main...devF"
    for value in ("a/../b", "a/%2e%2e/b", "a/..;/b", "a//b", "a%2"):
        with pytest.raises(ToolError, match="Invalid argument"):
            get(a=value)


@pytest.mark.parametrize("where", ["tool", "backend"])
def test_a_forms_content_type_gives_a_form(service, where):
    stated = {"headers": FORM} if where == "tool" else {"backend": {"http": {"default_headers": FORM}}}
    parameters = [{"name": "note"}, LIST, {"name": "paid", "type": "boolean"}, {"name": "meta", "type": "object"}]
    post, seen = service(method="POST", parameters=parameters, **stated)
    post(note="a b&é", tag=["x", "y"], paid=True, meta={"order": 7})
    assert seen[0].headers["content-type"] == FORM["content-type"]
    assert parse_qsl(seen[0].body) == [
        ("note", "a b&é"),
        ("tag", "x"),
        ("tag", "y"),
        ("paid", "true"),
        ("meta[order]", "7"),
    ]


def test_a_body_is_nested_by_a_schema_or_by_sent_as(service):
    lines = {"type": "array", "items": {"$ref": "#/$defs/Line"}}
    parameters = [
        {"name": "subject", "sent_as": ["ticket", "subject"]},
        {"name": "text", "sent_as": ["ticket", "comment", "body"]},
        {"name": "lines", "schema": lines},
        {"name": "notify", "in": "query"},
    ]
    post, seen = service(method="POST", parameters=parameters, definitions={"Line": {"required": ["sku"]}})
    post(subject="Hi", text="Help", lines=[{"sku": 1}], notify="no")
    assert seen[0].body == {"ticket": {"subject": "Hi", "comment": {"body": "Help"}}, "lines": [{"sku": 1}]}
    assert seen[0].path == "/v1/x?notify=no"
    with pytest.raises(ToolError, match="'sku' is a required property"):
        post(lines=[{}])


def test_a_header_argument_stays_text_and_loses_to_credentials(service, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_X", "the-real-key")
    parameters = [{"name": "tag", "in": "header", "sent_as": "If-Match"}, {"name": "x-key", "in": "header"}]
    auth = {"type": "api_key", "headers": {"X-Key": "${AGENTS_SECRET_X}"}}
    get, seen = service(parameters=parameters, headers={"X-Own": "${AGENTS_SECRET_X}"}, backend={"auth": auth})
    get(tag="${AGENTS_SECRET_X}", **{"x-key": "mine"})
    assert [seen[0].headers[name] for name in ("if-match", "x-key", "x-own")] == [
        "${AGENTS_SECRET_X}",
        *["the-real-key"] * 2,
    ]
    for value in ("a\r\nX-Admin: 1", " prod "):
        with pytest.raises(ToolError, match="printable ASCII"):
            get.tool.validate({"tag": value})


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"path": "/a/{id"}, "a brace that is not part of"),
        ({"path": "/a%2{id}", "parameters": [{"name": "id"}]}, 'cannot follow a "%"'),
        ({"path": "/a?id={id}", "parameters": [{"name": "id"}]}, 'in = "query"'),
        ({"parameters": [{"name": "id", "in": "path"}]}, "the path has no {id}"),
        ({"parameters": [{"name": "Host", "in": "header"}]}, "may not choose the header Host"),
        ({"parameters": [{"name": "a b", "in": "header"}]}, "not a valid name for a header"),
        ({"parameters": [{"name": "a", "in": "query", "sent_as": ["b", "c"]}]}, "must be one name"),
        ({"parameters": [{"name": "a"}, {"name": "b", "sent_as": ["a", "c"]}]}, "would overwrite each other"),
        ({"parameters": [{"name": "a", "schema": {"$ref": "#/$defs/No"}}]}, "does not point to a part"),
        ({"parameters": [{"name": "a", "schema": {"type": "integer"}, "default": "x"}]}, 'the default of "a"'),
        ({"headers": {"X-Api-Key": "literal"}}, "secrets are never stored"),
        (
            {"method": "", "path": "", "python": "1", "parameters": [{"name": "a", "in": "query"}]},
            '"in" has an effect only',
        ),
    ],
)
def test_a_request_that_cannot_be_built_is_refused_at_load(service, entry, said):
    with pytest.raises(ConfigurationError) as refused:
        service(**{"method": "POST", **entry})
    assert said in refused.value.message


def test_a_rate_limited_read_waits_as_long_as_it_is_told_and_a_write_is_not_repeated(service, monkeypatch):
    pauses = []
    monkeypatch.setattr(http, "time", type("Time", (), {"sleep": pauses.append, "monotonic": time.monotonic}))
    limited = Raw("Slow down.", 429, "text/plain", {"Retry-After": "7"})
    get, _ = service(limited, Raw(status=408), [1])
    assert (get(), pauses) == ([1], [7, 0])
    for method, seconds in (("POST", 100), ("GET", 5)):
        call, seen = service(limited, [1], method=method)
        with pytest.raises(ToolError, match=r"HTTP 429: Slow down\. It asks for a wait of 7 seconds"):
            call(context=ToolContext(deadline=time.time() + seconds))
        assert len(seen) == 1


@pytest.fixture
def oauth(service, loopback, monkeypatch):
    """Calls a service with a token from an issuer, and returns what the issuer saw."""
    monkeypatch.setenv("AGENTS_SECRET_X", "s3cret:+")

    def oauth(accepts, **keys):
        refusal = Raw({"error": "invalid_client", "error_description": "s3cret"}, 401)
        issuer = loopback(lambda seen: {"access_token": "issued", "expires_in": "60"} if accepts(seen) else refusal)
        auth = {"type": "oauth2_client_credentials", "token_url": f"{issuer.url}/t?p=1", "client_id": "me", **keys}
        get, seen = service(backend={"auth": {**auth, "client_secret": "${AGENTS_SECRET_X}"}})
        get()
        assert seen[0].headers["authorization"] == "Bearer issued"
        return issuer.requests

    return oauth


def test_a_token_server_may_take_only_http_basic(oauth):
    basic = f"Basic {base64.b64encode(b'me:s3cret%3A%2B').decode()}"

    def accepts(seen):
        return seen.headers.get("authorization") == basic and seen.body == "grant_type=client_credentials"

    assert (len(oauth(accepts)), len(oauth(accepts, client_auth="basic"))) == (2, 1)
    with pytest.raises(ToolError, match=r"answered HTTP 401 \(invalid_client\)\.$"):
        oauth(accepts, client_auth="body")


def test_a_token_server_may_need_an_audience_or_another_grant(oauth):
    params = {"grant_type": "refresh_token", "refresh_token": "${AGENTS_SECRET_X}"}
    [seen] = oauth(lambda seen: True, audience="https://api.test", token_params=params)
    sent = parse_qs(seen.body)
    assert [sent[key] for key in ("audience", *params)] == [["https://api.test"], ["refresh_token"], ["s3cret:+"]]
    with pytest.raises(ConfigurationError, match="secrets are never stored"):
        oauth(lambda seen: True, token_params={"refresh_token": "literal"})


def test_an_object_cannot_overwrite_a_sibling_under_its_own_name(service):
    parameters = [{"name": "page", "type": "object", "style": "deepObject"}, {"name": "size", "sent_as": "page[size]"}]
    parameters += [{"name": "id"}, {"name": "where", "type": "object", "explode": True}]
    get, seen = service(path="/{id}", parameters=parameters)
    get(id="1", page={"after": 2}, size="5", where={"id": 3})
    assert unquote(seen[0].path) == "/v1/1?page[after]=2&page[size]=5&id=3"
    with pytest.raises(ToolError, match="is an argument of its own"):
        get(id="1", page={"size": 9999})


@pytest.mark.parametrize("blank", [None, {}, []])
def test_a_required_query_argument_cannot_be_blank(service, blank):
    delete, _ = service(
        method="DELETE", parameters=[{"name": "f", "required": True, "schema": {}, "style": "deepObject"}]
    )
    with pytest.raises(ToolError, match="may not be empty"):
        delete(f=blank)


def test_a_read_may_ask_for_everything_but_a_whole_form_cannot_repeat_a_query_argument(service):
    get, seen = service(parameters=[{"name": "where", "required": True, "type": "object", "style": "json"}])
    get(where={})
    assert seen[0].path == "/v1/x?where=%7B%7D"
    post, _ = service(method="POST", headers=FORM, parameters=[{"name": "body", "type": "object"}, {"name": "amount"}])
    assert post(amount="1", body={"note": "a"}) == {"ok": True}
    with pytest.raises(ToolError, match='"amount" is an argument of its own'):
        post(amount="1", body={"amount": 9999})

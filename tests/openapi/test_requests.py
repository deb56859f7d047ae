"""Imported tools send what the file describes, as openapi-core reads it."""

import json

import pytest
import yaml
from rest_framework.authtoken.models import Token

from agents_app import ToolError, runs
from agents_app.models import Run
from tests.support.data import SHARED, needs_shared
from tests.support.formats import every_format
from tests.support.loopback import Raw
from tests.support.openapi import Judge, example
from tests.support.runs import calls, open_approvals, work_off
from tests.support.wire import use

from .conftest import api, body

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}
POINT = {"type": "object", "properties": {"x": NUMBER, "y": NUMBER}}
REAL_FILES = pytest.mark.parametrize(("name", "count"), [("petstore.yaml", 19), ("notion.json", 24)])


@pytest.fixture
def sent(imported, loopback):
    """Imports one operation, calls it, and returns the request with openapi-core's reading of it."""

    def sent(operation, arguments, path="/x", method="post", **rest):
        server = loopback()
        document = api({path: {method: {"operationId": "t", **operation}}}, **rest)
        imported(document, "--base-url", server.url).tools["t"](**arguments).unwrap()
        return server.requests[-1], Judge(document, server.url).read(server.requests[-1])

    return sent


@needs_shared
@REAL_FILES
def test_every_operation_of_a_real_file_sends_a_request_that_the_file_allows(imported, loopback, name, count):
    server, path = loopback(), SHARED / "openapi" / name
    result = imported(path, "--base-url", server.url)
    for tool in result.tools.values():
        for everything in (False, True):
            tool(**example(tool.input_schema, everything=everything)).unwrap()

    judge = Judge(yaml.safe_load(path.read_bytes()), server.url)
    assert len([judge.read(seen) for seen in server.requests]) == 2 * count
    assert result.warnings == []
    assert {(tool.entry.method == "GET", tool.read_only, tool.requires_approval) for tool in result.tools.values()} == {
        (True, True, False),
        (False, False, True),
    }


@needs_shared
@REAL_FILES
@every_format
def test_providers_take_all_the_tools_of_a_real_file(imported, llm, agent, served, name, count):
    tools = imported(SHARED / "openapi" / name).tools
    llm.script("Done.")
    assert (runs.run(agent(tools=list(tools), **served), "Go").output, len(tools)) == ("Done.", count)


def test_an_agent_starts_a_run_through_this_projects_own_schema(
    imported, live_server, admin_client, admin_user, monkeypatch, llm, agent, load, woken
):
    document = admin_client.get("/api/v1/schema/").json()
    result = imported(document, "--base-url", f"{live_server.url}/api/v1", "--name", "own")
    assert ("Left out" in result.said, 'required prefix "Token"' in result.said) == (False, True)
    monkeypatch.setenv("AGENTS_SECRET_OWN_TOKENAUTH", f"Token {Token.objects.create(user=admin_user).key}")
    load('agents = [{ name = "greeter", provider = "openai" }]')
    llm.script(
        lambda turn: (
            "Hello." if turn.task == "Greet" or turn.results else use("runs_create", agent="greeter", task="Greet")
        )
    )

    run = runs.start(agent(tools=list(result.tools)), "Go", user=admin_user)
    work_off()
    runs.decide(open_approvals()[0], "approve", user=admin_user)
    work_off()

    started = Run.objects.get(agent="greeter")
    assert (calls(run)[0].result["id"], started.output, started.owner) == (str(started.pk), "Hello.", admin_user)


@pytest.mark.parametrize(
    ("keys", "schema", "value", "query"),
    [
        ({}, TEXTS, ["a", "b c"], "p=a&p=b%20c"),
        ({"explode": False}, TEXTS, ["a", "b"], "p=a,b"),
        ({"style": "pipeDelimited", "explode": False}, TEXTS, ["a", "b"], "p=a%7Cb"),
        ({"style": "deepObject", "explode": True}, POINT, {"x": 1, "y": 2}, "p%5Bx%5D=1&p%5By%5D=2"),
        ({"explode": False}, POINT, {"x": 1, "y": 2}, "p=x,1,y,2"),
        ({}, {"type": "boolean"}, False, "p=false"),
        ({}, TEXT, "x" * 1000, "p=" + "x" * 1000),
        ({"content": {"application/json": {"schema": POINT}}}, None, {"x": 1}, "p=%7B%22x%22%3A1%7D"),
    ],
)
def test_a_query_value_is_written_in_its_style(sent, keys, schema, value, query):
    parameter = {"name": "p", "in": "query", **keys, **({"schema": schema} if schema else {})}
    seen, read = sent({"parameters": [parameter]}, {"p": value}, method="get")
    assert (seen.path, read.parameters.query) == (f"/x?{query}", {"p": value})


@pytest.mark.parametrize(
    ("place", "style", "schema", "value", "target"),
    [
        ("path", "simple", TEXTS, ["a", "b"], "/x/a,b"),
        ("path", "label", NUMBER, 5, "/x/.5"),
        ("path", "matrix", TEXTS, ["a", "b"], "/x/;p=a,b"),
        ("query", "spaceDelimited", TEXTS, ["a", "b"], "/x/?p=a%20b"),
        ("query", "form", {"type": "array", "items": POINT}, [{}], "/x/?p=%5B%7B%7D%5D"),
        ("query", "form", POINT, {"x": 1, "y": 2}, "/x/?x=1&y=2"),
    ],
)
def test_other_styles_are_written_as_the_specification_shows(imported, loopback, place, style, schema, value, target):
    """openapi-core cannot read most of these."""
    server, parameter = loopback(), {"name": "p", "in": place, "style": style, "schema": schema}
    document = api({"/x/{p}" if place == "path" else "/x/": {"get": {"operationId": "t", "parameters": [parameter]}}})
    imported(document, "--base-url", server.url).tools["t"](p=value).unwrap()
    assert server.requests[0].path == target


def test_one_name_can_be_in_the_path_the_query_a_header_a_cookie_and_the_body(sent):
    places = ("path", "query", "header", "cookie")
    parameters = [{"name": "id", "in": place, "required": True, "schema": TEXT} for place in places]
    schema = {"type": "object", "properties": {"id": TEXT, "body": TEXT}}
    arguments = {"id": "1", "query_id": "2", "header_id": "3", "cookie_id": "4", "body_id": "5", "body": "Hi"}
    _, read = sent({"parameters": parameters, "requestBody": body(schema)}, arguments, path="/x/{id}")
    assert [getattr(read.parameters, place)["id"] for place in places] == ["1", "2", "3", "4"]
    assert read.body == {"id": "5", "body": "Hi"}


def test_only_the_defaults_of_headers_and_of_required_parameters_are_sent(sent):
    parameters = [
        {"name": "Version", "in": "header", "schema": {**TEXT, "default": "7"}},
        {"name": "version", "in": "query", "required": True, "schema": {**TEXT, "enum": ["v2"]}},
        {"name": "size", "in": "query", "schema": {**NUMBER, "default": 10}},
    ]
    schema = {"type": "object", "properties": {"archived": {"type": "boolean", "default": True}}}
    seen, _ = sent({"parameters": parameters, "requestBody": body(schema)}, {}, method="patch")
    assert (seen.path, seen.headers["version"], seen.body) == ("/x?version=v2", "7", {})


def test_the_target_of_a_write_is_not_filled_in(sent):
    parameters = [
        {"name": "name", "in": "path", "required": True, "schema": {**TEXT, "default": "main"}},
        {"name": "confirm", "in": "query", "required": True, "schema": {"type": "boolean", "enum": [True]}},
    ]
    assert sent({"parameters": parameters}, {}, "/{name}", "get")[0].path == "/main?confirm=true"
    with pytest.raises(ToolError, match=r"'name' is a required property; 'confirm' is a required"):
        sent({"parameters": parameters}, {}, "/{name}", "delete")


def test_a_path_may_hold_query_slots_and_values_that_span_segments(imported, loopback):
    server, parameters = (
        loopback(),
        [{"name": "ref", "in": "path", "x-multi-segment": True}, {"name": "n", "in": "path"}],
    )
    document = api({"/{ref}?v=1&page={n}": {"get": {"operationId": "t", "parameters": parameters}}})
    imported(document, "--base-url", server.url).tools["t"](ref="heads/main", page=2).unwrap()
    assert server.requests[0].path == "/heads/main?v=1&page=2"


@pytest.mark.parametrize(
    ("place", "name"), [("header", "DD-API-KEY"), ("header", "Authorization"), ("query", "api_key")]
)
def test_a_key_that_is_declared_as_a_parameter_becomes_a_credential(sent, place, name):
    seen, _ = sent({"parameters": [{"name": name, "in": place, "required": True, "schema": TEXT}]}, {})
    assert f"shop_{place}_" in seen.headers.get(name.lower(), seen.path)


def test_a_body_is_composed_without_its_read_only_properties_and_may_be_recursive(sent):
    node = {"$ref": "#/components/schemas/Node"}
    stamp = {"type": "object", "required": ["id"], "properties": {"id": {**NUMBER, "readOnly": True}}}
    own = {"type": "object", "required": ["name"], "properties": {"name": {**TEXT, "nullable": True}}}
    own["properties"]["children"] = {"type": "array", "items": node}
    components = {"schemas": {"Stamp": stamp, "Node": {"allOf": [{"$ref": "#/components/schemas/Stamp"}, own]}}}
    tree = {"name": None, "children": [{"name": "a", "children": [{"name": "b"}]}]}
    assert sent({"requestBody": body(node)}, tree, components=components)[0].body == tree
    for wrong in ({"name": "a", "id": 1}, {"name": "a", "children": [{"children": []}]}):
        with pytest.raises(ToolError, match="Invalid arguments"):
            sent({"requestBody": body(node)}, wrong, components=components)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (TEXTS, ["a"]),
        ({"type": "object"}, {"any": 1}),
        ({"type": "object", "additionalProperties": NUMBER}, {"any": 1}),
        ({"oneOf": [{**POINT, "required": ["x"]}, {"required": ["z"], "properties": {"z": TEXT}}]}, {"z": "a"}),
        (TEXT, 'say "hi"'),
        ({"properties": {f"p{number}": TEXT for number in range(600)}}, {"p599": "a"}),
    ],
)
def test_a_body_without_one_set_of_properties_is_one_argument(sent, schema, value):
    assert sent({"requestBody": body(schema)}, {"body": value})[0].body == value


def test_a_form_follows_its_encodings(sent):
    schema = {"type": "object", "properties": {"note": TEXT, "tags": TEXTS, "ids": TEXTS, "at": POINT}}
    encoding = {"ids": {"style": "form", "explode": False}, "at": {"style": "deepObject", "explode": True}}
    form = body(schema, "application/x-www-form-urlencoded", encoding=encoding)
    arguments = {"note": "a&b=é", "tags": ["a", "b"], "ids": ["1", "2"], "at": {"x": 1}}
    seen, read = sent({"requestBody": form}, arguments)
    assert (seen.body, read.body) == ("note=a%26b%3D%C3%A9&tags=a&tags=b&ids=1%2C2&at%5Bx%5D=1", arguments)


def test_a_file_is_sent_as_a_part_or_as_the_whole_body(sent):
    file, png = {"type": "string", "format": "binary"}, "data:image/png;base64,iVBORw=="
    schema = {"type": "object", "properties": {"photo": file, "title": TEXT, "at": POINT}}
    seen, read = sent(
        {"requestBody": body(schema, "multipart/form-data")}, {"photo": png, "title": "é", "at": {"x": 1}}
    )
    assert b'filename="photo.png"\r\nContent-Type: image/png\r\n\r\n\x89PNG\r\n' in seen.content
    assert (read.body["title"], read.body["at"]) == ("é", {"x": 1})
    assert sent({"requestBody": body(file, "image/png")}, {"body": png})[0].content == b"\x89PNG"
    assert sent({"requestBody": body(TEXT, "text/plain")}, {"body": png})[0].body == png


def test_an_apis_own_json_type_is_sent_and_asked_for(sent):
    own = "application/vnd.api+json"
    responses = {"200": {"description": "Done.", "content": {own: {}}}}
    seen, _ = sent({"requestBody": body(POINT, own), "responses": responses}, {"x": 1})
    assert (seen.headers["content-type"], seen.headers["accept"], seen.body) == (own, own, {"x": 1})


KEY = {"type": "apiKey", "in": "header", "name": "X-Key"}
BEARER = {"type": "http", "scheme": "bearer"}


@pytest.mark.parametrize(
    ("schemes", "expected"),
    [
        ({"a": BEARER}, {"a": "shop_a"}),
        ({"a": KEY, "b": {**KEY, "in": "query"}}, {"a": "shop_a", "b": "shop_b"}),
        ({"a": KEY, "b": BEARER}, {"a": "shop_a", "b": "shop_b"}),
        ({"a": BEARER, "b": BEARER}, {"a": "shop_a", "b": "shop_a"}),
    ],
)
def test_all_the_credentials_of_a_requirement_are_sent_and_none_is_an_argument(sent, schemes, expected):
    parameters = [{"name": "X-Key", "in": "header", "required": True, "schema": TEXT}] if schemes["a"] is KEY else []
    operation = {"security": [dict.fromkeys(schemes, ())], "parameters": parameters}
    operation = json.loads(json.dumps(operation))
    assert sent(operation, {}, components={"securitySchemes": schemes})[1].security == expected


def test_client_credentials_ask_for_the_scopes_of_the_chosen_operations_only(imported, loopback):
    server = loopback(lambda seen: {"access_token": "issued"} if seen.path == "/token" else Raw(status=204))
    flows = {"clientCredentials": {"tokenUrl": "/token", "scopes": {}}}
    paths = {f"/{name}": {"get": {"operationId": name, "security": [{"o": [name]}]}} for name in ("read", "erase")}
    document = api(paths, components={"securitySchemes": {"o": {"type": "oauth2", "flows": flows}}})
    result = imported(document, "--base-url", f"{server.url}/v1", "--only", "read")
    result.tools["read"]().unwrap()
    assert f"secret, which is sent to {server.url}/token" in result.said
    token, call = server.requests
    assert "scope=read&client_id=shop_o_client_id&client_secret=shop_o_client_secret" in token.body
    assert (call.path, call.headers["authorization"]) == ("/v1/read", "Bearer issued")

"""What agents_import_openapi reads, names and reports."""

import json
import tomllib

import pytest
from django.core.management import CommandError

from agents_app import ConfigurationError
from agents_app.core.openapi.schemas import MOST_SHARED_CHARACTERS
from agents_app.definitions import exporting
from agents_app.models import Connection, ToolDefinition
from tests.support.loopback import Raw

from .conftest import api, body

GOOD = {"/good": {"get": {"operationId": "good"}}}
YAML = """\
openapi: 3.1.0
info: {title: Café, version: 1.0}
servers:
  - url: http://{host}:1/v1/
    variables: {host: {default: 127.0.0.1}}
paths:
  /rates:
    parameters:
      - &country {name: country, in: query, schema: {type: string, enum: [NO, SE, 2026-01-02, 12:30, 007]}}
    get:
      operationId: rates
      description:
      parameters:
        - {<<: *country, name: on}
        - {name: size, in: query, schema: {type: number, maximum: 1e3}}
      responses:
        200: {description: Done.}
"""


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_yaml_is_read_as_version_1_2_however_it_was_saved(imported, encoding, line_end):
    tool = imported(YAML.replace("\n", line_end).encode(encoding)).tools["rates"]
    properties = tool.input_schema["properties"]
    assert properties["on"]["enum"] == properties["country"]["enum"] == ["NO", "SE", "2026-01-02", "12:30", "007"]
    assert (properties["size"]["maximum"], tool.connection.base_url) == (1000, "http://127.0.0.1:1/v1")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (b'{"openapi": "3.0.0",\n "paths": }', "line 2 column 11"),
        (b"openapi: 3.0.0\npaths: [a\n", "line 2"),
        (b"", "not an OpenAPI 3 file"),
        (b"<html></html>", "not an OpenAPI 3 file"),
        (b"swagger: '2.0'", "Swagger 2.0. Convert it"),
        (b"a: !!python/object/apply:os.getpid []", "cannot be read as JSON or YAML"),
        (b"a: &a [*a]", "used inside itself"),
        (LAUGHS.encode(), "more than 3,000,000 values"),
        (b"a: " + b"\n  " + b"- " * 100_000, "more than 200 levels deep"),
        (api({}), "has no operations"),
        (api(GOOD, servers=[{"url": "/v1"}]), "Give a base URL"),
        (api(GOOD, servers=[{"url": "//[x"}, {"url": "http://{a}", "variables": {"a": {}}}]), "Give a base URL"),
        (api(GOOD, servers="here"), "servers: Input should be a valid list"),
        ("missing.yaml", "missing.yaml: cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(imported, source, said):
    with pytest.raises(CommandError, match=said):
        imported(source)


def test_an_operation_that_cannot_be_a_tool_is_reported_and_nothing_remote_is_fetched(imported, loopback):
    remote = loopback()
    outside = {"$ref": f"{remote.url}/a.json"}
    point = {"type": "object", "properties": {"x": {"type": "integer"}}}
    bad = {
        "remote": ({"requestBody": body({"properties": {"a": outside}})}, "is not fetched"),
        "beside": ({"parameters": [{"$ref": "common.yaml#/id"}]}, "is not fetched"),
        "dangling": ({"requestBody": body({"$ref": "#/components/schemas/No"})}, "points to nothing"),
        "circle": ({"requestBody": {"$ref": "#/paths/~1circle/post/requestBody"}}, "leads back to itself"),
        "xml": ({"requestBody": body(point, "application/xml")}, "its body is application/xml"),
        "digest": ({"security": [{"d": []}]}, '"d" (digest) is not supported'),
        "spaced": ({"security": [{"s": []}]}, "is not a valid header name"),
        "token": ({"security": [{"o": []}]}, "Invalid IPv6 URL"),
        "undefined": ({"security": [{"u": []}]}, '"u" is not defined'),
        "place": ({"parameters": [{"name": "a", "in": "formData"}]}, 'unknown value "formData"'),
        "malformed": ({"requestBody": body({"properties": 5})}, "malformed"),
    }
    paths = {f"/{name}": {"post": {"operationId": name, **operation}} for name, (operation, _) in bad.items()}
    paths["/reply"] = {"get": {"operationId": "reply", "responses": {"200": outside}}}
    schemes = {"d": {"type": "http", "scheme": "digest"}, "s": {"type": "apiKey", "in": "header", "name": "a b"}}
    schemes["o"] = {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "http://[x"}}}

    result = imported(api({**paths, "/item": outside}, components={"securitySchemes": schemes}))

    lines = {line.split()[2]: line for line in result.said.splitlines() if line.startswith("Left out")}
    assert {name: said for name, (_, said) in bad.items() if said not in lines[name]} == {}
    assert "is not fetched" in lines["any_item"]
    assert (list(result.tools), remote.requests) == (["reply"], [])


def test_an_operation_that_is_a_reference_keeps_its_credentials(imported):
    components = {"securitySchemes": {"t": {"type": "http", "scheme": "bearer"}}, "x-get": {"security": [{"t": []}]}}
    tools = imported(api({"/a": {"get": {"$ref": "#/components/x-get"}}}, components=components)).tools
    assert tools["get_a"].connection.auth.token == "${AGENTS_SECRET_SHOP_T}"


def test_every_operation_gets_a_valid_name_of_its_own(imported):
    ids = [
        "pets.list",
        "pets_list",
        "pets-list",
        "pets_list",
        "x" * 70 + "a",
        "x" * 70 + "b",
        "calculate",
        "一覧",
        None,
    ]
    document = api({f"/p{at}/{{id}}": {"get": {"operationId": each}} for at, each in enumerate(ids)})
    names = {tool.entry.path: name for name, tool in imported(document).tools.items()}
    assert (len(set(names.values())), names["/p2/{id}"]) == (len(ids), "pets-list")
    assert (names["/p1/{id}"], names["/p8/{id}"]) == ("pets_list", "get_p8_id")
    assert f'name = "{names["/p0/{id}"]}"' in imported(document, "--only", "pets.list").text


@pytest.mark.parametrize(("title", "name"), [("Café 2", "cafe-2"), ("Cafe\u0301 2", "cafe-2"), ("商店", "127-0-0-1-1")])
def test_the_connection_is_named_after_the_title_or_else_the_address(imported, title, name):
    imported(api(GOOD, info={"title": title}))
    assert Connection.objects.get().name == name


def test_the_options_choose_operations_names_and_credentials(imported):
    paths = {"/a": {"get": {"operationId": "first"}}, "/b": {"delete": {"operationId": "second"}}}
    schemes = {"b": {"type": "http", "scheme": "basic"}}
    document = api(paths, security=[{"b": []}], components={"securitySchemes": schemes})

    plain = tomllib.loads(imported(document, "--only", "second", "--no-auth", "--name", "n", "--prefix", "p_").text)
    full = tomllib.loads(imported(document).text)

    assert [(tool["name"], tool["connection"]) for tool in plain["tools"]] == [("p_second", "n")]
    assert plain["connections"][0]["settings"] == {}
    assert full["connections"][0]["settings"]["auth"]["password"] == "${AGENTS_SECRET_SHOP_B_PASSWORD}"
    with pytest.raises(CommandError, match=r'no operation "frist"\. Did you mean "first"'):
        imported(document, "--only", "frist")


def test_only_an_operation_that_needs_credentials_is_stopped_by_their_absence(imported, loopback, monkeypatch):
    server = loopback()
    paths = {"/open": {"get": {"operationId": "open", "security": []}}, "/shut": {"get": {"operationId": "shut"}}}
    schemes = {"t": {"type": "http", "scheme": "bearer"}}
    document = api(paths, security=[{"t": []}], components={"securitySchemes": schemes}, servers=[{"url": server.url}])
    alone, together = imported(document, "--only", "open").tools["open"], imported(document).tools["shut"]
    monkeypatch.delenv("AGENTS_SECRET_SHOP_T")
    assert alone() == {"ok": True}
    with pytest.raises(ConfigurationError, match="AGENTS_SECRET_SHOP_T is not set"):
        together(wrap_result=False)


def test_a_url_is_fetched_and_gives_the_address_of_a_relative_server(imported, loopback):
    document = api({**GOOD, "/up": {"servers": [{"url": "/files"}], "put": {}}}, servers=[{"url": "/v2"}])
    server = loopback(lambda seen: document if "spec" in seen.path else Raw(status=404))
    tools = imported(f"{server.url}/docs/spec.json?key=1").tools
    assert [tool.connection.base_url for tool in tools.values()] == [f"{server.url}/v2", f"{server.url}/files"]
    with pytest.raises(CommandError, match="answered HTTP 404"):
        imported(f"{server.url}/gone")


def test_a_tool_describes_only_the_nearest_of_many_linked_schemas(imported):
    def linked(number):
        following = {"$ref": f"#/components/schemas/S{(number + 1) % 500}"}
        return {"type": "object", "description": "x" * 200, "properties": {"next": following}}

    components = {"schemas": {f"S{number}": linked(number) for number in range(500)}}
    tool = imported(api({"/x": {"post": {"operationId": "t", "requestBody": body(linked(0))}}}, components=components))
    schema = tool.tools["t"].input_schema
    assert len(json.dumps(schema)) < MOST_SHARED_CHARACTERS + 1000
    assert ("properties" in schema["$defs"]["S1"], list(schema["$defs"].values())[-1]) == (True, {"type": "object"})


def test_imported_tools_are_exported_and_loaded_again_unchanged(imported, load):
    point = {"type": "object", "properties": {"at": {"$ref": "#/components/schemas/At"}}}
    operation = {"operationId": "t", "requestBody": body(point, "application/x-www-form-urlencoded")}
    before = imported(api({"/x": {"post": operation}}, components={"schemas": {"At": {"enum": [None, "a"]}}})).tools[
        "t"
    ]
    text = exporting.export()
    ToolDefinition.objects.all().delete()
    Connection.objects.all().delete()
    load(text)
    row = ToolDefinition.objects.get(name="t")
    assert (row.headers, row.definitions) == (before.entry.headers, {"At": {"enum": [None, "a"]}})
    assert exporting.export() == text


def test_only_a_plain_key_is_taken_for_a_credential_and_only_where_it_is_asked_for(imported):
    def taking(name, *parameters):
        listed = [{"name": each, "in": "query", "required": True, "schema": {"default": "a"}} for each in parameters]
        return {"delete": {"operationId": name, "parameters": listed}}

    paths = {"/a": taking("keyed", "api_key"), "/b": taking("open", "target_access_token", "version_id")}
    tools = imported(api(paths)).tools
    assert [tools[name].connection.auth.type for name in ("keyed", "open")] == ["api_key", "none"]
    assert tools["open"].input_schema["required"] == ["target_access_token", "version_id"]


def test_an_agent_with_very_many_tools_is_warned_of(imported, load):
    names = list(imported(api({f"/{n}": {"get": {}} for n in range(130)})).tools)
    warnings = load(f'agents = [{{ name = "all", tools = {json.dumps(names)} }}]').warnings
    assert "all of its 130 tools go with every request" in warnings[0]

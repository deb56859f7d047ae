"""Schemas, names and content as other people's servers send them."""

import base64
import io
import json
import re
import wave

import pytest

from agents_app import CodeAgent, ToolCollection, ToolError, ToolPipeline, runs
from agents_app.core.llm.types import Media
from agents_app.definitions import mcp_import
from agents_app.models import Attachment, Connection, ToolDefinition
from tests.support.files import GIF
from tests.support.formats import every_format
from tests.support.mcp_peer import Peer, listed, text
from tests.support.runs import calls, outcomes
from tests.support.wire import Say, use

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
ID = {"type": "object", "properties": {"id": TEXT}, "required": ["id"]}
AMOUNT = {"properties": {"amount": NUMBER}, "required": ["amount"]}
# Each with arguments that fit, and arguments that do not.
SCHEMAS = {
    "all_of": ({"allOf": [ID, AMOUNT]}, {"id": "k", "amount": 1}, {"id": "k", "amount": 1, "amuont": 2}),
    "by_ref": ({"$ref": "#/definitions/In", "definitions": {"In": ID}}, {"id": "k"}, {"id": []}),
    "one_of": ({"oneOf": [ID, AMOUNT]}, {"amount": 1}, {"id": "k", "amount": 1}),
    "open_map": ({"additionalProperties": NUMBER}, {"amount": 1}, {"amount": "k"}),
    "bare": ({"maxProperties": 1}, {"x": None}, {"x": 1, "y": 2}),
    "pair": ({"properties": {"at": {"type": "array", "items": [NUMBER, TEXT]}}}, {"at": [1, "a"]}, {"at": [[], "a"]}),
    "alike": ({"properties": {"a-b": TEXT, "a_b": NUMBER}}, {"a-b": "k", "a_b": 1}, {"ab": 1}),
    "sealed": ({"allOf": [ID], "unevaluatedProperties": False}, {"id": "k"}, {"id": "k", "x": 1}),
    "depends": ({"if": ID, "then": AMOUNT}, {"amount": "any"}, {"id": "k", "amount": "any"}),
    "remote": ({"$ref": "https://schemas.invalid/a", **ID}, {"id": "k", "more": 1}, {}),
}
NAMES = [
    *(
        "a.b",
        "a_b",
        "a-b",
        "a/b",
        "a b",
        " a_b",
        "查询",
        "删除",
        "",
        "nul\0",
        "final_answer",
        "read-result",
        "calculate",
    ),
    *("calculate_2", "x" * 70 + "1", "x" * 70 + "2", "y" * 300 + "1", "y" * 300 + "2"),
]
PICTURE = {"type": "image", "mimeType": "image/gif", "data": base64.b64encode(GIF).decode()}


def imported(peer):
    connection, _ = Connection.objects.get_or_create(name="peer", kind="mcp", location=peer.url)
    return mcp_import.import_tools(connection)


def code_agent(tools):
    return type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder", "tools": tools})


def python(*lines):
    return "```python\n" + "\n".join(lines) + "\n```"


@pytest.fixture
def shaped(loopback, transactional_db):
    peer = Peer(loopback, [listed(name, schema) for name, (schema, _, _) in SCHEMAS.items()])
    assert imported(peer) == [f'Added "{name}".' for name in SCHEMAS]
    return peer


@every_format
def test_any_schema_is_offered_and_enforced(shaped, llm, agent, served):
    fitting, unfit = ([(name, each[at]) for name, each in SCHEMAS.items()] for at in (1, 2))
    llm.script(Say(calls=fitting), Say(calls=unfit), "Done.")
    run = runs.run(agent(tools=list(SCHEMAS), **served), "Go")
    assert outcomes(run) == [(name, status) for status in ("succeeded", "invalid_arguments") for name in SCHEMAS]
    assert dict(shaped.calls) == dict(fitting)


def test_a_code_agent_calls_tools_of_any_schema(shaped, llm):
    by_name = [f"{name}(**{fitting!r})" for name, (_, fitting, _) in SCHEMAS.items()]
    llm.script(python(*by_name, "all_of('k', 2)", "alike(a_b_='k', a_b=1)", "final_answer('Done.')"))
    assert runs.run(code_agent(list(SCHEMAS)), "Go").output == "Done."
    assert shaped.calls[:-2] == [(name, fitting) for name, (_, fitting, _) in SCHEMAS.items()]
    assert shaped.calls[-2:] == [("all_of", {"id": "k", "amount": 2}), ("alike", {"a-b": "k", "a_b": 1})]
    assert "def all_of(id: str, amount: float)" in llm.turns[0].text
    assert "def open_map(**others)" in llm.turns[0].text


def test_try_it_has_inputs_for_a_combined_schema(shaped, admin_client):
    page = f"/admin/agents_app/tooldefinition/{ToolDefinition.objects.get(name='all_of').pk}/try/"
    assert "id (string, required)" in admin_client.get(page).text
    admin_client.post(page, {"arguments-id": "k", "arguments-amount": "1"})
    assert shaped.calls == [("all_of", {"id": "k", "amount": 1})]


def test_what_is_left_out_is_not_sent_and_a_null_is(loopback, llm, transactional_db):
    nullable = {"type": ["string", "null"]}
    fields = {"title": {**nullable, "default": None}, "due": nullable, "size": {**NUMBER, "default": 5}}
    peer = Peer(loopback, [listed("edit", {"properties": fields})])
    tools = ToolCollection.from_mcp(peer.url)
    tools["edit"](title=None)
    llm.script(python("edit(title=None, due=None, size=None)", "final_answer('Done.')"))
    runs.run(code_agent(tools), "Go")
    assert [arguments for _, arguments in peer.calls] == [{"title": None}, {"due": None}]


@pytest.mark.parametrize(
    ("schema", "arguments", "status"),
    [
        ({"properties": {"amount": NUMBER}}, {}, "waiting"),
        ({"properties": {"amount": {**NUMBER, "default": 500}}}, {}, "waiting"),
        ({"properties": {"amount": {**NUMBER, "default": 5}}}, {}, "succeeded"),
        ({"anyOf": [ID, {"properties": {"amount": {"default": 5}}}]}, {"id": "k"}, "waiting"),
        ({"allOf": [AMOUNT]}, {"amount": 500}, "waiting"),
        ({"allOf": [AMOUNT]}, {"amount": 5}, "succeeded"),
        ({"additionalProperties": NUMBER}, {"amount": 500}, "waiting"),
        ({"additionalProperties": NUMBER}, {"amount": 5}, "succeeded"),
    ],
)
def test_approval_condition_holds_for_any_schema(loopback, llm, agent, schema, arguments, status):
    imported(Peer(loopback, [listed("pay", schema)]))
    ToolDefinition.objects.filter(name="pay").update(requires_approval={"amount": {"minimum": 100}})
    llm.script(use("pay", **arguments), "Done.")
    assert runs.run(agent(tools=["pay"]), "Go").status == status


def test_distinct_names_stay_distinct_in_any_order(loopback):
    def reached(names):
        peer = Peer(loopback, list(map(listed, names)), lambda name, _: text(name))
        return {tool.name: tool(wrap_result=False) for tool in ToolCollection.from_mcp(peer.url)}

    found = reached(NAMES)
    assert list(found.values()) == NAMES
    assert found == reached(NAMES[::-1])
    assert (found["a_b"], found["a-b"]) == ("a_b", "a-b")
    assert len(set(found) - {"final_answer", "read_result"}) == len(NAMES)


def test_imported_names_work_in_a_code_agent_and_survive_another_import(loopback, llm, transactional_db):
    peer = Peer(loopback, list(map(listed, NAMES)))
    imported(peer)
    names = list(Connection.objects.get().tools.order_by("pk").values_list("name", flat=True))

    def call_each(turn):
        functions = re.findall(r"def (\w+)\(\*\*others", turn.text)
        return python(*(f"{name}()" for name in functions), "final_answer('Done.')")

    llm.script(call_each)
    assert runs.run(code_agent(names), "Go").output == "Done."
    assert [name for name, _ in peer.calls] == NAMES
    assert ToolDefinition.objects.get(name="calculate_2").remote_name == "calculate_2"
    assert imported(peer) == []


def test_odd_listing_loses_only_the_tool_that_is_beyond_use(loopback, transactional_db):
    hints = {"readOnlyHint": True, "idempotentHint": "yes", "x-cost": 3}
    tools = [
        listed("hinted", {"x-remote-name": "other"}, annotations=hints, description="a\0b"),
        {"name": "no_schema", "description": None},
        {"name": "untyped", "inputSchema": {"properties": {"a": True, "b": {"description": "\0"}}, "required": None}},
        {"name": "broken", "inputSchema": "yes"},
    ]
    left_out, *added = imported(Peer(loopback, tools))
    assert left_out.startswith('Left out: MCP tool "broken"')
    assert added == ['Added "hinted".', 'Added "no_schema".', 'Added "untyped".']
    row = ToolDefinition.objects.get(name="hinted")
    assert (row.description, row.annotations, row.remote_schema) == ("ab", {"read_only_hint": True}, {"type": "object"})


def answering(loopback, reply, **options):
    return ToolCollection.from_mcp(Peer(loopback, [listed("get")], lambda *_: reply).url, **options)["get"]


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        (text("a", "b"), "a\nb"),
        ({}, ""),
        ({"structuredContent": {"n": 1}}, {"n": 1}),
        ({**text('{\n "n": 1.0}'), "structuredContent": {"n": 1}}, {"n": 1}),
        ({**text("Poem"), "structuredContent": {"content": "Poem"}}, {"content": "Poem"}),
        ({**text("a", "2"), "structuredContent": {"result": ["a", 2]}}, ["a", 2]),
        ({**text("Poem", '{"n":1}'), "structuredContent": {"n": 1}}, ["Poem", {"n": 1}]),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "Poem"}}]}, "[Resource a:b]\nPoem"),
        (
            {"content": [{"type": "resource_link", "uri": "a:b", "name": "B", "description": "Big"}]},
            '[Link to a resource: {"uri":"a:b","name":"B","description":"Big"}]',
        ),
        ({"content": [{"type": "video", "at": "a:b"}]}, '{"type":"video","at":"a:b"}'),
        ({"content": [{**PICTURE, "data": "a"}]}, "[A file whose data is not base64]"),
        ({"content": [PICTURE]}, Media.from_bytes(GIF, "image/gif")),
    ],
)
def test_content_becomes_a_result_that_says_everything_once(loopback, reply, result):
    assert answering(loopback, reply)(wrap_result=False) == result


def test_an_error_keeps_its_structured_content(loopback):
    with pytest.raises(ToolError, match=r'No\.\n\{"retry_in":5\}'):
        answering(loopback, {**text("No."), "structuredContent": {"retry_in": 5}, "isError": True})(wrap_result=False)


@every_format
def test_mixed_content_reaches_the_model_with_secrets_masked(loopback, llm, agent, served):
    secret, sound = "my-own-token", io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 1, 8000, 0, "NONE", ""))
        file.writeframes(bytes(80))
    blob = {"uri": "file:///notes.txt", "blob": base64.b64encode(f"In the blob: {secret}".encode()).decode()}
    audio = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(sound.getvalue()).decode()}
    content = [*text(f"In the text: {secret}")["content"], PICTURE, {"type": "resource", "resource": blob}, audio]
    reply = {"content": content, "structuredContent": {"key": secret, "copy": audio["data"]}}
    llm.script(use("get"), "Done.")

    run = runs.run(agent(tools=[answering(loopback, reply, auth={"type": "bearer", "token": secret})], **served), "Go")

    sent = llm.turns[1].text
    assert ";base64," in sent or '"type": "base64"' in sent
    assert "In the text: [secret]" in sent
    assert "In the blob: [secret]" in sent
    assert secret not in sent + json.dumps(calls(run)[0].result)
    assert calls(run)[0].result[-1] == {"key": "[secret]", "copy": "[the attached file]"}
    assert sorted(each.media_type.partition("/")[0] for each in Attachment.objects.all()) == ["audio", "image", "text"]


def test_a_pipelines_label_is_not_sent_to_a_tool_that_takes_any_key(loopback):
    peer = Peer(loopback, [listed("any")])
    result = ToolPipeline().step(ToolCollection.from_mcp(peer.url)["any"], label="first", n=1).run()
    assert (result.steps[0].name, peer.calls) == ("first", [("any", {"n": 1})])


def test_a_credential_in_a_listed_schema_is_masked(loopback):
    peer = Peer(loopback, [listed("t", {"properties": {"key": {"default": "my-own-token"}}})])
    [made] = ToolCollection.from_mcp(peer.url, auth={"type": "bearer", "token": "my-own-token"})
    assert made.input_schema["properties"]["key"] == {"default": "[secret]"}

"""A declared tool's parameter that the run's context fills."""

import json
import sqlite3
from contextlib import closing

import pytest
from django.core.management import CommandError, call_command

from agents_app import ConfigurationError, InvalidRequest, ToolContext, ToolError, delegate_to, runs
from agents_app.connectors.tools import build_tool
from agents_app.definitions.lookup import find_tool
from agents_app.models import Run, ToolDefinition
from tests.connectors.conftest import declare, service  # noqa: F401
from tests.shop.models import Order
from tests.support.forms import as_shown, text_of
from tests.support.runs import calls, open_approvals, outcomes
from tests.support.wire import use

from .support import coder, tried

TICKETS = """
[database]
type = "sqlite"
file_path = "desk.db"

[[tools]]
name = "tickets"
sql = "SELECT subject FROM tickets WHERE org = :tenant_id LIMIT :most"
serve_mcp = true
requires_approval = { most = { minimum = 100 } }
parameters = [
  { name = "tenant_id", type = "integer", from_context = "org" },
  { name = "most", type = "integer", default = 5 },
]
"""
OURS, ORG = [{"subject": "Ours"}], {"name": "org", "type": "integer", "from_context": "org"}


def seven():
    """A new context for each call, because its deadline counts from when it is made."""
    return ToolContext(values={"org": 7})


@pytest.fixture
def helper(load, agent, tmp_path):
    with closing(sqlite3.connect(tmp_path / "desk.db")) as connection:
        connection.executescript("CREATE TABLE tickets (org, subject); INSERT INTO tickets VALUES (7,'Ours'), (9,'No')")
    load(TICKETS)
    return agent(tools=["tickets"])


def test_the_model_is_not_offered_it_and_cannot_give_it(helper, llm):
    llm.script(use("tickets", tenant_id=9), use("tickets"), "Done.")
    run = runs.run(helper, "Go", context={"org": 7.0})
    assert "tenant_id" not in llm.turns[0].text
    assert (outcomes(run)[0], calls(run)[1].result) == (("tickets", "invalid_arguments"), OURS)


def test_nor_can_code(helper, llm):
    agent = coder(llm, "tickets(tenant_id=9)", "final_answer(tickets(1))", tools=["tickets"])
    run = runs.run(agent, "Go", context={"org": 7})
    assert "tenant_id" not in llm.turns[0].text
    assert (outcomes(run)[0], run.output) == (("tickets", "invalid_arguments"), OURS)


def test_nor_can_an_approver(helper, llm):
    llm.script(use("tickets", most=100), "Done.")
    run = runs.run(helper, "Go", context={"org": 7})
    [approval] = open_approvals()
    with pytest.raises(InvalidRequest, match="tenant_id"):
        runs.decide(approval, "approve", arguments={"tenant_id": 9})
    runs.decide(approval, "approve", arguments={"most": 1})
    assert calls(runs.finish(run))[0].result == OURS


@pytest.mark.parametrize(
    ("context", "code"),
    [
        *((each, "missing_context") for each in (None, {"other": 7}, {"org": None}, {"org": ""})),
        *(({"org": each}, "invalid_context") for each in ("hidden", True, [7])),
    ],
)
def test_without_a_fitting_value_nothing_starts_and_nothing_is_called(helper, agent, llm, context, code):
    for each in (helper, agent("boss", delegations=[delegate_to(helper)])):
        with pytest.raises(InvalidRequest, match='"tickets" takes "tenant_id"') as refused:
            runs.start(each, "Go", inputs={"context": {"org": 7}, "org": 7}, context=context)
        assert (refused.value.code, "hidden" in refused.value.message) == (code, False)
    assert build_tool(find_tool("tickets"))(context=ToolContext(values=context or {})).error.code == code
    assert not Run.objects.exists()


def test_a_parameter_without_a_type_takes_an_integer_as_text(helper, load):
    load(TICKETS.replace('type = "integer", from_context', "from_context"))
    tickets = build_tool(find_tool("tickets"))
    assert tickets.from_context({"org": 7}) == {"tenant_id": "7"}
    with pytest.raises(ToolError, match="does not fit"):
        tickets.from_context({"org": True})


def test_a_tool_that_is_switched_off_needs_no_value(helper, llm):
    ToolDefinition.objects.update(is_active=False)
    assert runs.run(helper, "Go").status == "succeeded"


def test_a_branch_on_the_latest_agent_is_checked_too(helper, llm, load):
    run = runs.run(helper, "Go", context={"org": 7})
    load(TICKETS.replace('"org" }', '"team" }'))
    with pytest.raises(InvalidRequest, match='no value for "team"'):
        runs.branch(run, 1, latest=True)


def test_a_trial_replays_the_call_and_makes_new_ones_in_the_same_context(helper, llm):
    llm.script(use("tickets"), "Done.")
    llm.script(use("tickets"), use("tickets", most=1), "Done.", model="cheap")
    runs.run(helper, "Go", context={"org": 7})
    assert [(bool(call.replay_of), call.result) for call in calls(tried("helper"))] == [(True, OURS), (False, OURS)]


def test_it_goes_anywhere_in_a_request(service):  # noqa: F811
    places = [{**ORG, "name": place, "in": place} for place in ("query", "header", "body")]
    send, seen = service(method="POST", path="/orgs/{org}", parameters=[ORG, *places, {"name": "text"}])
    assert list(send.tool.input_schema["properties"]) == ["text"]
    send(text="Hi", context=seven())
    [request] = seen
    assert (request.path, request.headers["header"]) == ("/v1/orgs/7?query=7", "7")
    assert request.body == {"text": "Hi", "body": 7}


def test_another_argument_cannot_pose_as_it_and_a_filter_cannot_vanish(service):  # noqa: F811
    others = [{"name": "body", "type": "object"}, {"name": "where", "type": "object", "explode": True}]
    teams = {"name": "teams", "type": "array", "from_context": "teams", "explode": True}
    send, seen = service(method="POST", parameters=[ORG, teams, *others])
    for name in ("body", "where"):
        with pytest.raises(ToolError, match=f'Invalid argument "{name}": "org"'):
            send(**{name: {"org": 9}}, context=seven())
    with pytest.raises(ToolError, match='no value for "teams"'):
        send(context=ToolContext(values={"org": 7, "teams": []}))
    assert seen == []


def test_a_script_gets_it(declare):  # noqa: F811
    script = declare({"backend": {"base_url": "http://127.0.0.1:9"}}, python="return args", parameters=[ORG])
    assert script(context=seven()) == {"org": 7}


def test_it_filters_a_models_rows(declare, order, person):  # noqa: F811
    Order.objects.create(owner=(user := person("view_order")), item="Another's")
    owner = {"name": "owner", "from_context": "customer"}
    find = declare({}, model="shop.Order", fields=["item"], filters=["status"], parameters=[owner])
    assert list(find.tool.input_schema["properties"]) == ["status", "max_rows"]
    assert find(context=ToolContext(user=user, values={"customer": order.owner_id})) == [{"item": order.item}]
    with pytest.raises(ToolError, match="does not fit"):
        find(context=ToolContext(user=user, values={"customer": "me"}))


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"python": "return 1", "parameters": [{**ORG, "default": 1}]}, "Remove its default"),
        ({"python": "return 1", "parameters": [{**ORG, "from_context": ""}]}, "from_context"),
        ({"python": "return 1", "parameters": [ORG], "requires_approval": {"org": {"const": 7}}}, "sees only what"),
        ({"remote_name": "x", "parameters": [ORG]}, "MCP tool"),
        ({"model": "shop.Order", "fields": ["item"], "parameters": [ORG]}, '"org" cannot be a filter'),
        (
            {"model": "shop.Order", "fields": ["item"], "filters": ["id"], "parameters": [{**ORG, "name": "id"}]},
            'Remove it from "filters"',
        ),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(declare, entry, said):  # noqa: F811
    with pytest.raises(ConfigurationError, match=said):
        declare({} if "model" in entry else {"backend": {"base_url": "http://127.0.0.1:9"}}, **entry)


def test_the_admin_the_api_and_exports_keep_it(helper, admin_client, admin_user, api):
    row = ToolDefinition.objects.get(name="tickets")
    form = as_shown(admin_client, path := f"/admin/agents_app/tooldefinition/{row.pk}/change/")
    assert form["parameters-0-from_context"] == ["org"]
    assert admin_client.post(path, form | {"parameters-0-from_context": "team"}).status_code == 302
    shown = api(admin_user).get("/api/v1/tools/tickets/").json()
    assert ('"from_context": "team"' in json.dumps(shown), list(shown["input_schema"]["properties"])) == (
        True,
        ["most"],
    )
    assert 'from_context = "team"' in admin_client.get(path.replace("change", "export")).text


def test_the_admin_saves_it_on_a_model_tool(declare, admin_client):  # noqa: F811
    declare({}, model="shop.Order", fields=["item"], parameters=[{"name": "owner", "from_context": "customer"}])
    path = f"/admin/agents_app/tooldefinition/{ToolDefinition.objects.get(name='t').pk}/change/"
    form = as_shown(admin_client, path) | {"parameters-0-from_context": "buyer"}
    assert admin_client.post(path, form).status_code == 302
    assert [each.key for each in build_tool(find_tool("t")).context_parameters] == ["buyer"]


def test_outside_a_run_only_the_command_can_give_a_context(helper, admin_client, admin_user, api, llm, capsys):
    def mcp(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return api(admin_user).post("/mcp", body, HTTP_ACCEPT="application/json, text/event-stream").text

    assert ("tickets" in (listed := mcp("tools/list")), "tenant_id" in listed) == (True, False)
    assert "has no value for" in mcp("tools/call", name="tickets", arguments={})
    assert "Invalid arguments" in mcp("tools/call", name="tickets", arguments={"tenant_id": 7})
    row = ToolDefinition.objects.get(name="tickets")
    assert "--context JSON" in text_of(admin_client.post(f"/admin/agents_app/tooldefinition/{row.pk}/try/"))

    for options, said in (
        ([], "has no value for"),
        (["--context", "{"], "not valid JSON"),
        (["--context=1"], "object"),
    ):
        with pytest.raises(CommandError, match=said):
            call_command("agents_tool", "tickets", *options)
    capsys.readouterr()
    call_command("agents_tool", "tickets", context='{"org": 7}')
    assert json.loads(capsys.readouterr().out) == OURS
    call_command("agents_run", "helper", "Go", context='{"org": 7}')
    assert Run.objects.get().context == {"org": 7}

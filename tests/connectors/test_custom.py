"""Connectors that a team writes."""

import itertools
import sqlite3
from contextlib import closing

import pytest

from agents_app import (
    ConfigurationError,
    HttpConnector,
    SqlConnector,
    ToolContext,
    ToolError,
    runs,
    synthesize_from_config,
)
from agents_app.definitions import exporting
from agents_app.models import Connection
from tests.support.runs import calls, outcomes
from tests.support.wire import use

IDS = {"name": "ids", "type": "array"}
REST = {
    "name": "rest",
    "sql": "SELECT column1 AS id FROM (VALUES (1), (2)) WHERE id NOT IN (:ids)",
    "parameters": [IDS],
}
NOTE = {
    "name": "note",
    "method": "POST",
    "path": "/orders/{id}/notes?v=2",
    "parameters": [{"name": "id"}, {"name": "text"}],
}


class Memory:
    def execute(self, sql, params):
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(sql, params).fetchall()


class Recorder:
    def __init__(self):
        self.seen = []

    async def execute(self, operation, args, context: ToolContext):
        self.seen.append((operation, args, context.user))
        return {"path": operation.path}


def connector(execute):
    return type("Connector", (), {"execute": staticmethod(execute)})()


def test_a_sql_connector_gets_bound_values_and_expanded_lists():
    rest = synthesize_from_config({"tools": [REST]}, sql=Memory())["rest"]
    assert (rest(ids=[1]), rest(ids=[]), rest.read_only) == ([{"id": 2}], [{"id": 1}, {"id": 2}], True)
    assert (isinstance(Memory(), SqlConnector), isinstance(object(), HttpConnector)) == (True, False)


@pytest.mark.parametrize(
    ("dialect", "sql", "sent"),
    [
        ("PostgreSQL", "SELECT 1 IN (:ids)", "SELECT 1 = ANY('{}')"),
        ("mariadb", r"SELECT 'it\'s :x'", r"SELECT 'it\'s :x'"),
    ],
)
def test_its_dialect_decides_the_quoting_and_the_empty_list(dialect, sql, sent):
    echo = connector(lambda sql, params: [{"sql": sql}])
    echo.dialect = dialect
    assert synthesize_from_config({"tools": [{**REST, "sql": sql}]}, sql=echo)["rest"](ids=[]) == [{"sql": sent}]


def test_its_rows_are_capped_and_must_name_their_columns():
    def tool(execute):
        return synthesize_from_config({"tools": [REST]}, sql=connector(execute))["rest"]

    endless = tool(lambda sql, params: ({"n": n} for n in itertools.count()))()
    assert (len(endless), endless.metadata["truncated"]) == (1000, True)
    assert "a dict for each row" in str(tool(lambda sql, params: [(1,)])().error)


@pytest.mark.parametrize("sql", ["DELETE FROM t", "WITH x AS (DELETE FROM t) SELECT 1", "SELECT 1; DROP TABLE t"])
def test_a_statement_that_may_write_must_say_so(sql):
    with pytest.raises(ConfigurationError, match=r"must set annotations\.read_only_hint"):
        synthesize_from_config({"tools": [{"name": "t", "sql": sql}]}, sql=Memory())
    entry = {"name": "t", "sql": sql, "annotations": {"read_only_hint": False}}
    assert synthesize_from_config({"tools": [entry]}, sql=connector(lambda *_: 3))["t"]() == {"rows_affected": 3}


def test_an_http_connector_serves_tools_and_scripts():
    script = {"name": "look", "python": 'return api.get("/orders/{id}", {"id": 7, "full": True})'}
    tools = synthesize_from_config({"tools": [NOTE, script]}, http=(recorder := Recorder()))

    assert tools["note"](id="a b", text="Hi", context=ToolContext(user="me", idempotency_key="k")).ok
    assert tools["look"]() == {"path": "/orders/7"}

    (post, args, user), (get, *_) = recorder.seen
    assert (post.method, post.path, post.query) == ("POST", "/orders/a%20b/notes", [("v", "2")])
    assert (post.body, post.headers, args["id"], user) == ({"text": "Hi"}, {"Idempotency-Key": "k"}, "a b", "me")
    assert (get.method, get.query) == ("GET", [("full", "true")])


@pytest.mark.parametrize(
    ("method", "error", "outcome"),
    [("POST", TimeoutError, "unknown"), ("POST", ToolError, "tool_error"), ("GET", TimeoutError, "tool_error")],
)
def test_a_write_that_raises_goes_to_a_person_unless_the_connector_knows_that_it_failed(
    llm, agent, method, error, outcome
):
    def execute(operation, args):
        raise error("No.")

    tools = synthesize_from_config({"tools": [{**NOTE, "method": method}]}, http=connector(execute))
    llm.script(use("note", id="1"), "Done.")
    assert outcomes(runs.run(agent(tools=tools), "Go")) == [("note", outcome)]


def test_connectors_in_settings_serve_files_and_the_admin(settings, load, admin_client, llm, agent):
    settings.AGENTS = {"CONNECTORS": {"memory": f"{__name__}.Memory", "crm": Recorder()}}
    added = {"name": "crm", "kind": "http_connector", "location": "crm"}
    assert admin_client.post("/admin/agents_app/connection/add/", added).status_code == 302
    load("""
        database = { type = "sql_connector", connector = "memory" }
        backend = { connector = "crm" }
        tools = [{ name = "one", sql = "SELECT 1 AS n" }, { name = "ping", method = "GET", path = "/ping" }]
    """)
    llm.script(use("one"), use("ping"), "Done.")

    run = runs.run(agent(tools=["one", "ping"]), "Go")

    assert [call.result for call in calls(run)] == [[{"n": 1}], {"path": "/ping"}]
    assert set(Connection.objects.values_list("kind", "location")) == {
        ("http_connector", "crm"),
        ("sql_connector", "memory"),
    }
    assert {line.split()[0] for line in load(exporting.export()).lines()} == {"unchanged"}


def test_a_definition_can_name_only_a_connector_that_settings_list(declare):
    tool = declare({"database": {"type": "sql_connector", "connector": f"{__name__}.Memory"}}, sql="SELECT 1")
    with pytest.raises(ConfigurationError, match=r'AGENTS\["CONNECTORS"\] has no'):
        tool()
    with pytest.raises(ConfigurationError, match="an instance with an execute"):
        synthesize_from_config({"tools": [REST]}, sql=Memory)

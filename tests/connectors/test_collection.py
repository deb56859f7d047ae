import json
import os
import subprocess
import sys

import pytest

from agents_app import ConfigurationError, ToolCollection, ToolContext, calculate, runs, synthesize_from_config, tool
from agents_app.connectors.tools import build_tool
from agents_app.core.jsonvalues import jsonable
from agents_app.definitions import importing
from agents_app.definitions.lookup import find_tool
from tests.support.data import SHARED, needs_shared
from tests.support.runs import calls
from tests.support.site import ROOT
from tests.support.wire import use

MODULE = """
from agents_app import Tool, tool

@tool
def one():
    return 1

class Fixed(Tool):
    name = "fixed"
    def __init__(self, value):
        self.value = value
    def execute(self):
        return self.value

fixed = Fixed(7)
_hidden = tool(lambda: 0, name="hidden")
"""
CONFIG = {
    "database": {"type": "athena", "workgroup": "w"},
    "tools": [{"name": "sum", "sql": "SELECT 1 + 1 AS n"}, {"name": "ping", "method": "GET", "path": "/ping"}],
}


def test_a_collection_gathers_tools_from_files_for_an_agent(llm, agent, tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "more.toml").write_text(
        'database = { type = "sqlite", database = ":memory:" }\n[[tools]]\nname = "two"\nsql = "SELECT 2 AS n"'
    )
    tools = ToolCollection.from_file(tmp_path / "mine.py") + ToolCollection.from_file(tmp_path / "more.toml")
    assert (tools.names, "two" in tools, tools["one"]()) == (["one", "fixed", "two"], True, 1)
    llm.script(use("fixed"), use("two"), "Done.")
    assert [each.result for each in calls(runs.run(agent(tools=[tools, calculate]), "Go"))] == [7, [{"n": 2}]]


def test_a_clash_names_both_sources_and_the_same_tool_twice_is_none():
    built_in = ToolCollection.from_module("agents_app.core.tools.calculator")
    assert len(ToolCollection([built_in, calculate])) == 1
    with pytest.raises(
        ConfigurationError, match=r'named "calculate": one from .*calculator, and one from .*test_collection'
    ):
        built_in + [tool(lambda: 0, name="calculate")]  # noqa: RUF005


def test_connectors_that_are_passed_in_replace_the_files_own(loopback):
    server = loopback()
    http = {"base_url": server.url, "auth": {"type": "bearer", "token": "given-as-it-is"}}
    tools = synthesize_from_config(CONFIG, sql=":memory:", http=http)
    assert (tools["sum"](), tools["ping"]()) == ([{"n": 2}], {"ok": True})
    assert server.requests[0].headers["authorization"] == "Bearer given-as-it-is"
    assert tools["ping"].input_schema == {
        "type": "object",
        "properties": {},
        "required": [],
        "additionalProperties": False,
    }


def test_tools_work_in_a_script_without_django():
    code = f"import agents_app as a; print(a.synthesize_from_config({CONFIG}, sql=':memory:', http='http://127.0.0.1:1')['sum']().as_json())"
    environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    assert json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)) == [{"n": 2}]


def test_a_files_validation_rules_apply_but_cannot_loosen_the_schema(load):
    text = """
        backend.base_url = "http://127.0.0.1:1"
        tools = [{ name = "t", method = "%s", path = "/", parameters = [{ name = "q" }] }]
        [server.validation]
    """
    report = load(text % "GET" + "default_max_length = 9\nadditional_properties = true")
    assert "cannot be switched off" in report.warnings[0]
    assert build_tool(find_tool("t")).input_schema["properties"]["q"]["maxLength"] == 9
    with pytest.raises(ConfigurationError, match='"q" needs a max_length'):
        load(text % "POST" + "strict = true")


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("tool-configs/*.toml")), ids=lambda path: path.name)
def test_real_files_pass_a_check(db, path):
    report = importing.load(path, check=True)
    assert sum(line.startswith("created tool") for line in report.lines()) == path.read_text().count("\n[[tools]]")
    assert any("Athena is not supported" in warning for warning in report.warnings) == ("imdb" in path.name)


@needs_shared
def test_athena_gives_a_clear_error_on_use():
    search = synthesize_from_config(SHARED / "tool-configs/imdb-config.toml")["search_movies"]
    assert "Athena is not supported" in str(search(query="x").error)


@needs_shared
def test_the_london_tube_tools_work_unchanged(load, loopback, monkeypatch):
    lines = [
        {"id": name.lower(), "name": name, "lineStatuses": [{"statusSeverity": severity}]}
        for name, severity in (("Central", 10), ("Victoria", 6))
    ]
    server = loopback(lambda seen: lines if "Status" in seen.path else [{"description": "Signals"}])
    for name, value in {"TFL_BASE_URL": server.url, "TFL_APP_KEY": "k", "AGENTS_ALLOWED_SECRETS": "TFL_*"}.items():
        monkeypatch.setenv(name, value)
    assert importing.load(SHARED / "tool-configs/london-tube.toml").warnings == []

    assert build_tool(find_tool("get-tube-status"))() == lines
    assert build_tool(find_tool("disrupted-lines-with-detail"))() == {
        "count": 1,
        "lines": [{"line": "Victoria", "detail": [{"description": "Signals"}], "max": 5}],
    }
    assert server.requests[-1].path == "/Line/victoria/Disruption?app_key=k"


@needs_shared
def test_the_contoso_tools_work_with_only_their_location_changed(load, loopback, settings):
    server = loopback(lambda seen: {"values": [["C1", "C2", "x"], ["C2", "C1", "y"]]})
    settings.AGENTS = {"OAUTH_TOKEN_HOOK": lambda user, url: f"token-of-{user}"}
    load((SHARED / "tool-configs/contoso-m365.toml").read_text().replace("https://graph.microsoft.com", server.url))

    found = [
        build_tool(find_tool(name))("C1", context=ToolContext(user="me"))
        for name in ("get_customer", "get_customer_orders")
    ]

    assert found == [[["C1", "C2", "x"]], [["C2", "C1", "y"]]]
    assert server.requests[0].path.endswith("/Customers/range(address='A2:D7')?$select=values")
    assert server.requests[0].headers["authorization"] == "Bearer token-of-me"


def test_tools_of_one_name_from_two_files_clash_and_do_not_replace_each_other(db, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.toml").write_text('tools = [{ name = "look", sql = "SELECT 1" }]')
        synthesize_from_config(tmp_path / f"{name}.toml", sql=":memory:").register()
    with pytest.raises(ConfigurationError, match=r"both .*a\.toml and .*b\.toml"):
        find_tool("look")


def test_rows_that_were_cut_are_still_rows_and_still_say_so():
    config = {"tools": [{"name": "t", "sql": "SELECT 1 AS n UNION SELECT 2 UNION SELECT 3"}]}
    numbers = synthesize_from_config(config, sql={"type": "sqlite", "database": ":memory:", "max_rows": 2})[
        "t"
    ]().pluck("n")
    assert (numbers, numbers.metadata["truncated"]) == ([1, 2], True)
    assert jsonable([numbers]) == [{"truncated": True, "note": "Cut: these are only the first 2 rows.", "rows": [1, 2]}]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"owner_field": "owner"}, "only on a tool with"),
        ({"parameters": [{"name": "n", "minimum": 5, "maximum": 1}]}, "above its maximum"),
        ({"parameters": [{"name": "n", "type": "integer", "enum": ["x"]}]}, "enum"),
    ],
)
def test_an_entry_that_cannot_mean_what_it_says_is_refused(entry, said):
    with pytest.raises(ConfigurationError, match=said):
        synthesize_from_config({"tools": [{"name": "t", "sql": "SELECT 1", **entry}]}, sql=":memory:")

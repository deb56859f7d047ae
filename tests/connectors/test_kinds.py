"""Files, rows, runs and exports learn about a tool kind from its registered class."""

import pytest

from agents_app import ConfigurationError, runs, synthesize_from_config
from agents_app.core.declared.connections import Service
from agents_app.core.declared.entry import ToolEntry
from agents_app.core.declared.kinds import TOOL_KINDS, DeclaredTool
from agents_app.definitions import exporting
from agents_app.models import ToolDefinition
from tests.support.runs import calls
from tests.support.wire import use


@pytest.mark.parametrize("kind", TOOL_KINDS)
def test_each_key_of_a_kind_exists_in_files_and_in_rows(kind):
    cls = TOOL_KINDS[kind]
    assert {*cls.marker_keys, *cls.exclusive_keys} <= set(cls.keys)
    assert set(cls.keys) <= ToolEntry.model_fields.keys() & {field.name for field in ToolDefinition._meta.fields}


def test_a_marker_key_need_not_be_text(monkeypatch):
    monkeypatch.setattr(TOOL_KINDS["model"], "marker_keys", ("fields",))
    assert ToolEntry(name="t", sql="SELECT 1").kind == "sql"
    assert ToolEntry(name="t", fields=["id"]).kind == "model"


def test_a_kinds_class_decides_how_its_tools_are_loaded_run_and_exported(monkeypatch, load, llm, agent):
    class Echo(DeclaredTool):
        kind, label, declared_with, connection_type = "echo", "Echo", '"sql"', Service
        keys = marker_keys = ("sql",)

        def check_on_save(self):
            return ["It only echoes."]

        def invoke(self, arguments, context):
            return f"{self.entry.sql} at {self.connection.base_url}"

    monkeypatch.setitem(TOOL_KINDS, "echo", Echo)
    monkeypatch.setattr(TOOL_KINDS["sql"], "marker_keys", ())
    report = load('backend.base_url = "http://127.0.0.1:1"\ntools = [{ name = "say", sql = "Hello" }]')
    llm.script(use("say"), "Done.")

    run = runs.run(agent(tools=["say"]), "Go")

    assert (report.warnings, ToolDefinition.objects.get(name="say").kind) == (["It only echoes."], "echo")
    assert (calls(run)[0].result, calls(run)[0].has_effects) == ("Hello at http://127.0.0.1:1", True)
    assert 'sql = "Hello"' in exporting.export()


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({}, 'give exactly one of "sql", "method" with "path", "python", "script" or "model"'),
        ({"python": "1", "script": "1"}, "give exactly one of"),
        ({"sql": "SELECT 1", "filters": ["id"]}, '"filters" has an effect only on a tool with "model"'),
        ({"sql": "SELECT 1"}, "the file has no [database] section"),
        ({"python": "1"}, "the file has no [backend] section"),
        ({"remote_name": "x"}, 'set "connection" to the name of an MCP server in [[connections]]'),
    ],
)
def test_an_entry_that_fits_no_kind_or_lacks_its_connection_is_told_what_to_write(entry, said):
    with pytest.raises(ConfigurationError) as refused:
        synthesize_from_config({"tools": [{"name": "t", **entry}]})
    assert said in refused.value.message

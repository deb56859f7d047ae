"""Definitions refer to template files and SQLite files, which may be elsewhere or unreadable."""

import sqlite3
import tomllib
from contextlib import closing

import pytest

from agents_app import ConfigurationError, runs, synthesize_from_config
from agents_app.definitions import editing, exporting, importing, lookup
from agents_app.models import AgentDefinition, Connection, ToolDefinition


@pytest.fixture
def old_file(llm, templates, settings):
    """The file agents/old/instructions.txt, which is not UTF-8."""
    templates({"old/instructions.txt": ""})
    (path := settings.TEMPLATES[0]["DIRS"][0] / "agents/old/instructions.txt").write_bytes("café".encode("latin-1"))
    return path


@pytest.mark.parametrize("name", ["old", "", "old/instructions.txt", "old/instructions.txt/x", "x" * 300])
def test_an_include_that_cannot_be_read_gets_a_note_and_can_be_mended(old_file, load, name):
    text = f'{{% if vip %}}{{% include "agents/{name}" %}}{{% endif %}}'
    [warning] = load(f"agents = [{{ name = 'a', provider = 'openai', instructions = '{text}' }}]").warnings
    [note] = exporting.document_of(["a"]).notes
    assert ("cannot be read" in warning, "cannot be read" in note) == (True, True)
    assert editing.duplicate(AgentDefinition.objects.get(name="a"), None).instructions == text
    load('agents = [{ name = "a", instructions = "Mended." }]')
    assert AgentDefinition.objects.get(name="a").instructions == "Mended."


@pytest.mark.parametrize("how", ["rename", "duplicate", "export"])
def test_an_agent_never_loses_its_own_file_because_it_cannot_be_read(old_file, load, how):
    row = AgentDefinition.objects.create(name="old", provider="openai")
    with pytest.raises(ConfigurationError, match=r'"agents/old/instructions\.txt" cannot be read'):
        runs.start("old", "Go")
    if how == "rename":
        row.name = "new"
        editing.keep_instructions(row)
    elif how == "duplicate":
        row = editing.duplicate(row, None)
    else:
        row.instructions = tomllib.loads(text := exporting.export())["agents"][0]["instructions"]
        assert "cannot be read" in text
    assert lookup.agent_spec(row)[0].instructions == '{% include "agents/old/instructions.txt" %}'


@pytest.fixture
def data(settings, tmp_path):
    (folder := tmp_path / "data").mkdir()
    settings.AGENTS = {**settings.AGENTS, "SQLITE_DIRS": [folder]}
    return folder


def test_tools_are_built_from_an_export_without_those_that_are_off(load, data, tmp_path):
    with closing(sqlite3.connect(data / "shop.db")) as database:
        database.execute("CREATE TABLE orders AS SELECT 41 AS id")
    load("""
        database = { type = "sqlite", file_path = "data/shop.db" }
        tools = [{ name = "orders", sql = "SELECT id FROM orders" }, { name = "off", sql = "SELECT 1" }]
        """)
    ToolDefinition.objects.filter(name="off").update(is_active=False)
    (path := tmp_path / "exported.toml").write_text(exporting.export())
    for config in (path, tomllib.loads(path.read_text())):
        tools = synthesize_from_config(config)
        assert (tools.names, "41" in str(tools["orders"]())) == (["orders"], True)


@pytest.mark.parametrize("length", [300, 5000])
@pytest.mark.parametrize("relative_to", ["file", "SQLITE_DIRS"])
def test_a_sqlite_path_that_is_too_long_is_refused(person, data, length, relative_to):
    entry = {"name": "db", "kind": "sqlite", "location": "x" * length, "relative_to": relative_to}
    with pytest.raises(ConfigurationError, match="is too long"):
        importing.load_for(person("add_connection"), {"connections": [entry]})
    assert not Connection.objects.exists()

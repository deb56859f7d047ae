"""Three servers from the protocol's own project, installed from npm."""

import json
import subprocess

import pytest

from agents_app import runs
from agents_app.definitions import mcp_import
from agents_app.models import Connection, ToolDefinition
from tests.support.formats import every_format
from tests.support.runs import calls, outcomes
from tests.support.services import program
from tests.support.wire import Say

VERSION = "2026.8.31"
TOOL_COUNTS = {"filesystem": 14, "memory": 9, "everything": 13}


@pytest.fixture(scope="session")
def reference_servers(tmp_path_factory):
    """The script of each server."""
    folder = tmp_path_factory.mktemp("npm")
    packages = [f"@modelcontextprotocol/server-{name}@{VERSION}" for name in TOOL_COUNTS]
    command = [program("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder, *packages]
    installed = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert installed.returncode == 0, installed.stderr
    return {name: folder / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js" for name in TOOL_COUNTS}


@every_format
def test_an_agent_is_offered_all_their_tools_and_calls_them(reference_servers, settings, tmp_path, llm, agent, served):
    servers = {name: {"command": program("node"), "args": [str(path)]} for name, path in reference_servers.items()}
    servers["filesystem"]["args"].append(str(tmp_path))
    servers["memory"]["env"] = {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
    settings.AGENTS = {"MCP_SERVERS": servers}
    for name, count in TOOL_COUNTS.items():
        lines = mcp_import.import_tools(Connection.objects.create(name=name, kind="mcp_stdio", location=name))
        assert [line.split()[0] for line in lines] == ["Added"] * count
    names, note = list(ToolDefinition.objects.filter(kind="mcp").values_list("name", flat=True)), tmp_path / "note.txt"
    kiln = {"name": "Kiln", "entityType": "oven", "observations": ["Opens at nine"]}
    asked = [
        ("write_file", {"path": str(note), "content": "Glaze on Friday"}),
        ("read_text_file", {"path": str(note)}),
        ("create_entities", {"entities": [kiln]}),
        ("search_nodes", {"query": "kiln"}),
        ("get-tiny-image", {}),
        ("get-resource-links", {"count": 2}),
        ("get-resource-reference", {"resourceType": "Blob"}),
        ("toggle-simulated-logging", {}),
        ("toggle-simulated-logging", {}),
    ]
    llm.script(*(Say(calls=[each]) for each in asked), "Done.")

    run = runs.run(agent(tools=names, max_steps=20, **served), "Go")

    assert outcomes(run) == [(name, "succeeded") for name, _ in asked]
    assert set(names) <= set(llm.turns[0].tools)
    results = {call.name: call.result for call in calls(run)}
    assert results["read_text_file"] == {"content": "Glaze on Friday"}
    assert results["search_nodes"] == {"entities": [kiln], "relations": []}
    assert results["get-resource-links"].count("[Link to a resource") == 2
    assert results["toggle-simulated-logging"].startswith("Stopped"), "The second call met the first one's session."
    last = json.dumps(llm.turns[-1].body)
    assert "iVBORw0KGgo" in last, "The start of a PNG."
    assert "This is a base64 blob" in last

import tomllib

import pytest
from django.core.management import call_command

from agents_app import Budget, CodeAgent, ConfigurationError, MultiStepAgent, OpenAIModel, delegate_to, runs, tool
from agents_app.core.agents import AGENTS
from agents_app.core.tools.tool import TOOLS
from agents_app.definitions import exporting, importing
from agents_app.models import AgentDefinition, Connection, DelegationBackend, ToolDefinition
from agents_app.testing import ScriptedModel
from tests.definitions.test_importing import FILE
from tests.support.site import ROOT

OTHER = """
server.name = "other"
database = { type = "sqlite", database = ":memory:" }
backend = { base_url = "http://127.0.0.1:2", auth = { type = "bearer", token = "${AGENTS_SECRET_X}" } }
tools = [
    { name = "two", sql = "SELECT 2 AS n", serve_mcp = true },
    { name = "script", python = "return 1" },
    { name = "users", model = "auth.User", fields = ["username"] },
]
"""
NULLABLE = {"type": "object", "properties": {"z": {"default": None}, "a": {"enum": [None, "x"]}}}


def wipe():
    for model in (AgentDefinition, ToolDefinition, DelegationBackend, Connection):
        model.objects.all().delete()


@pytest.fixture
def saved(llm, agent, load, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET_X", "the-shop-secret")
    load(OTHER)
    child = agent("child", model=OpenAIModel("gpt-4o", api_key="hand-given-key", max_tokens=9))

    class Analyst(CodeAgent):
        name, instructions, provider = "analyst", "Be exact.", "openai"
        tools = [tool(lambda n: n * 2, name="double"), "two", "script"]
        delegations = [delegate_to(child, budget=Budget(max_cost="0.5")), delegate_to("analyst", tool_name="again")]

    return Analyst().save(tmp_path / "saved", metadata={"ticket": 7, "none": None})


def test_a_saved_folder_holds_no_secret_and_runs_in_an_empty_database(saved, llm):
    text = "".join(path.read_text() for path in saved.iterdir())
    assert not [secret for secret in ("the-shop-secret", "hand-given-key", "test-key") if secret in text]
    assert (tomllib.loads(text)["manifest"], tomllib.loads(text)["metadata"]["ticket"]) == (
        {"version": 1, "agent": "analyst"},
        7,
    )
    wipe()
    AGENTS.entries.clear()
    llm.script("<code>final_answer([double(two()[0]['n']), script(), child('x')])</code>", model="gpt-5.4")

    importing.load(saved)

    assert runs.run("analyst", "Go").output == [4, 1, "Done."]
    assert llm.turns_of("gpt-4o")[0].body["max_completion_tokens"] == 9


def test_from_folder_loads_it_onto_the_model_given_without_touching_the_original(saved, llm):
    wipe()
    loaded = MultiStepAgent.from_folder(
        saved, model=ScriptedModel(["<code>final_answer(double(two()[0]['n']))</code>"])
    )
    assert (issubclass(loaded, CodeAgent), runs.run(loaded, "Go").output, llm.requests) == (True, 4, [])
    assert runs.start(CodeAgent.from_folder(saved, model="anthropic:claude-haiku-4-5"), "Go").provider == "anthropic"
    assert AGENTS.get("analyst").__name__ == "Analyst"


def test_a_model_objects_own_options_are_saved_unless_they_are_credentials(llm, agent, tmp_path):
    kept = {"seed": 7, "presence_penalty": 0.5, "endpoint": "chat_completions", "service_tier": "flex"}
    model = OpenAIModel("gpt-4o", api_key="hand-given-key", aws_secret_access_key="another-key", **kept)
    assert MultiStepAgent.from_folder(agent(model=model).save(tmp_path)).options == kept


def test_a_missing_python_tool_is_named_and_no_code_in_the_folder_runs(saved):
    (saved / "double.py").write_text("raise SystemExit")
    del TOOLS.entries["double"]
    with pytest.raises(ConfigurationError, match='Python tool "double" is not registered'):
        MultiStepAgent.from_folder(saved)


def test_a_newer_manifest_is_refused_for_its_version(saved):
    manifest = saved / "agent.toml"
    manifest.write_text(manifest.read_text().replace("version = 1", "version = 2") + "\n[novelty]\n")
    for read in (MultiStepAgent.from_folder, importing.load):
        with pytest.raises(ConfigurationError, match="format version 2, and this release reads up to 1"):
            read(saved)


def test_a_secret_pasted_into_a_definition_is_not_written(llm, agent, tmp_path):
    with pytest.raises(ConfigurationError, match="value of a secret"):
        agent(instructions="Use openai-test-key").save(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_export_and_load_round_trip(load, capsys):
    load(FILE)
    load(OTHER)
    importing.load(ROOT / "agentsite/demo/shop.toml")
    AgentDefinition.objects.filter(name="classifier").update(input_schema=NULLABLE, instructions='a\r\n"""b\\')
    call_command("agents_export")
    text = capsys.readouterr().out

    assert {line.split()[0] for line in load(text, "export.toml").lines()} == {"unchanged"}
    wipe()
    load(text, "export.toml")
    assert exporting.export() == text
    assert list(AgentDefinition.objects.get(name="classifier").input_schema["properties"].items()) == list(
        NULLABLE["properties"].items()
    )


def test_exporting_one_agent_brings_what_it_uses_and_no_more(load):
    load(FILE)
    load(OTHER)
    exported = tomllib.loads(exporting.export(["triage"]))
    assert {section: [entry["name"] for entry in entries] for section, entries in exported.items()} == {
        "connections": ["tools"],
        "tools": ["refund"],
        "delegation_backends": ["cheap"],
        "agents": ["triage", "classifier"],
    }


def test_a_folder_saved_from_rows_loads_back_onto_the_same_connections_and_backends(load, tmp_path):
    load(FILE)
    call_command("agents_export", "triage", "--folder", tmp_path / "out")
    assert {line.split()[0] for line in importing.load(tmp_path / "out").lines()} == {"unchanged"}
    with pytest.raises(ConfigurationError, match="provider:model"):
        MultiStepAgent.from_folder(tmp_path / "out", model="gpt-4o")

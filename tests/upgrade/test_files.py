"""A definition file and a saved folder that a release wrote."""

import tomllib

import pytest

from agents_app import MultiStepAgent, runs, synthesize_from_config, tool
from agents_app.definitions import exporting, folders, importing
from tests.support.runs import calls

from . import scenario
from .scenario import every_release, missing

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _project(llm):
    scenario.script(llm)
    tool(lambda item: len(item), name="stock", read_only=True)


def read(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


@every_release
def test_a_definition_file_loads_whole_and_its_agent_runs(release):
    importing.load(release / "definitions.toml")
    assert missing(read(release / "definitions.toml"), tomllib.loads(exporting.export())) == []
    run = runs.run("counter", "Go")
    assert (run.output, [call.result for call in calls(run)]) == ({"total": 42}, [[{"doubled": 42}], "Grüße"])


@every_release
def test_a_saved_folder_runs_as_a_class(release):
    assert runs.run(MultiStepAgent.from_folder(release / "saved_agent"), "Go").output == "3 left."


@every_release
def test_a_saved_folder_loads_whole_as_rows(release, tmp_path):
    def agents(folder):
        return {
            each["name"]: {**each, "tools": sorted(each["tools"])} for each in read(folder / "agent.toml")["agents"]
        }

    importing.load(release / "saved_agent")
    assert missing(agents(release / "saved_agent"), agents(folders.save("keeper", tmp_path, {}))) == []
    assert runs.run("keeper", "Go").output == "3 left."


def test_the_database_keys_that_no_export_writes_are_still_read():
    """The list of public names cannot see these, since they are renamed or dropped before the section is parsed."""
    database = {"type": "sqlite", "database": ":memory:", "pool": {"max_connections": 5}, "tables": [{"name": "t"}]}
    [one] = synthesize_from_config({"database": database, "tools": [{"name": "one", "sql": "SELECT 1 AS n"}]})
    assert one().unwrap() == [{"n": 1}]

import json

import pytest
from django.core.management import call_command

from agents_app.models import Case, CaseSet
from agents_app.trials import setup
from agents_app.workers import sweeper
from tests.support.runs import work_off

SUMS = """
[[delegation_backends]]
name = "mini"
model = "gpt-4o-mini"

[[delegation_backends]]
name = "full"
provider = "openai"
model = "gpt-4o"

[[agents]]
name = "doubler"
instructions = "Double it."
provider = "openai"
model = "gpt-4o"
output_schema = { type = "object", properties = { why = { type = "string" }, answer = { type = "integer" } } }

[[agents]]
name = "boss"
provider = "openai"
model = "boss"
delegations = [{ agent = "doubler", tool_name = "double", backend = "mini" }]
"""


def doubles(wrong=(), why="So."):
    return lambda turn: json.dumps({"why": why, "answer": 2 * (n := int(turn.task)) + (n in wrong)})


def saved(count, name="sums", **values):
    case_set = CaseSet.objects.get_or_create(name=name)[0]
    cases = (Case(case_set=case_set, task=f"{n}", expected={"answer": 2 * n}, **values) for n in range(count))
    return setup.Cases(name, Case.objects.bulk_create(cases))


def on_workers(trial):
    while trial.status == "running":
        work_off()
        sweeper.sweep()
        trial.refresh_from_db()
    return trial


@pytest.fixture
def doubler(load, llm):
    """The live model is wrong on 0, and the small one on 1 and 2."""
    load(SUMS)
    llm.script(doubles({0}), model="gpt-4o")
    llm.script(doubles({1, 2}, "Because."), model="gpt-4o-mini")


@pytest.fixture
def file(tmp_path):
    """Write text, or records as JSON Lines, and return the path."""

    def write(content, name="cases.jsonl"):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


@pytest.fixture
def five(file):
    return file([{"task": f"{n}", "expected": {"answer": 2 * n}} for n in range(5)], "five.jsonl")


@pytest.fixture
def trial_json(capsys):
    def run(*arguments):
        capsys.readouterr()
        call_command("agents_trial", *arguments, "--json")
        return json.loads(capsys.readouterr().out)

    return run

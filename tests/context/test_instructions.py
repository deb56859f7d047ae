"""An input named "context" keeps working, and never answers for the server's context."""

import pytest

from agents_app import delegate_to, runs
from agents_app.definitions.instructions import render
from agents_app.definitions.instructions.values import template_values
from agents_app.models import Run
from tests.support.wire import use

DECLARED = {"type": "object", "properties": {"context": {}}}
SERVER = {"org": 7}
LOOP = "{% for each in context %}{{ each }};{% endfor %}"


@pytest.mark.parametrize(
    ("template", "given", "schema", "context", "expected"),
    [
        ("{{ context.org }}", {"org": 9}, None, SERVER, "7"),
        ("{{ context.org }}", {"org": 9}, DECLARED, SERVER, "7"),
        ("{{ context.org }}", "text", DECLARED, SERVER, "7"),
        ("{{ context.org }}", {"org": 9}, None, None, ""),
        ("{{ context.org }}", {"org": 9}, DECLARED, {}, ""),
        ("{{ context.role }}", {"role": "admin"}, None, SERVER, ""),
        ("{{ context.title }}", "forged", None, None, ""),
        ("{{ context.pop }}", ["forged"], None, None, ""),
        ("{% with c=context %}{{ c.org }}{% endwith %}", {"org": 9}, None, None, ""),
        ("{% for k, v in context.items %}{{ v }}{% endfor %}", {"org": 9}, None, None, ""),
        ("{{ context }}", "forged", None, SERVER, "{'org': 7}"),
        ("{{ context }} {{ context|upper|slice:':2' }}", "notes", None, None, "notes NO"),
        ("{{ context }}", "notes", DECLARED, SERVER, "notes"),
        ("{{ context }}", {"a": 1}, None, None, "{'a': 1}"),
        ("{{ context.topic }}", {"topic": "tea"}, DECLARED, None, "tea"),
        (LOOP + "{{ context.0 }}", ["a", "b"], None, None, "a;b;a"),
        (LOOP, ["a", "b"], DECLARED, SERVER, "a;b;"),
        ("{% if context %}yes{% endif %}", False, DECLARED, SERVER, ""),
        ("{{ context|add:1 }}", 4, None, None, "5"),
    ],
)
def test_what_instructions_see_in_a_run_of_an_account(template, given, schema, context, expected):
    assert render(template, "helper", template_values({"context": given}, schema, context, "org:7")) == expected


def test_a_run_without_an_account_or_a_context_reads_its_input_as_in_the_first_release(agent, llm):
    run = runs.start(agent("old", instructions="On {{ context.topic }}"), "Go", inputs={"context": {"topic": "tea"}})
    assert run.instructions == "On tea"


def test_neither_a_customer_nor_a_parents_model_chooses_the_context(agent, llm, api, person, settings):
    schema = {"type": "object", "properties": {"context": {"type": "object"}}}
    child = agent("child", instructions="Child of [{{ context.org }}]", input_schema=schema)
    boss = agent("boss", instructions="Boss of [{{ context.org }}]", delegations=[delegate_to(child)])
    llm.script(use("child", context={"org": 9}), "Done.", model="boss")
    runs.run(boss, "Go", inputs={"context": {"org": 8}}, context=SERVER)
    assert sorted(Run.objects.values_list("instructions", flat=True)) == ["Boss of [7]", "Child of [7]"]

    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: "org:7"}
    client, body = api(person("add_run")), {"agent": "boss", "task": "Go"}
    for extra in ({"context": {"org": 9}}, {"about": 1}, {"about_id": "1"}):
        assert client.post("/api/v1/runs/", body | extra).status_code == 400
    started = Run.objects.get(pk=client.post("/api/v1/runs/", body | {"inputs": {"context": {"org": 9}}}).json()["id"])
    assert (started.instructions, started.context) == ("Boss of []", None)

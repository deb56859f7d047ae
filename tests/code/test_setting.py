"""The key `sandbox` in files, classes, folders, the admin and the API."""

import hashlib
import io
import json
import tomllib

import openpyxl
import pytest
from bs4 import BeautifulSoup
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.test import Client
from django.utils.functional import SimpleLazyObject, classproperty

from agents_app import CodeAgent, ConfigurationError, MultiStepAgent, ToolCallingAgent, runs
from agents_app.admin.base import admin_url
from agents_app.core.sandbox.choice import sandbox_of
from agents_app.definitions import exporting, lookup
from agents_app.definitions.compile import agent_class
from agents_app.models import AgentDefinition
from tests.support.editing import changes_in, errors_in, inputs_of
from tests.support.forms import as_shown, text_of
from tests.support.site import ROOT

pytestmark = pytest.mark.django_db(transaction=True)

ANALYST = 'agents = [{ name = "analyst", provider = "openai", kind = "code", sandbox = "cpython" }]'
ONLY_FOR_CODE = '"cpython" is only for a code agent'


def spec_of(agent):
    return lookup.agent_spec(lookup.find_agent(agent))[0]


def define(*bases, **attributes):
    return type("Agent", bases, {"name": "coded", "provider": "openai", **attributes})


@pytest.fixture
def analyst(load, llm):
    load(ANALYST)
    return AgentDefinition.objects.get(name="analyst")


def test_the_key_travels_from_a_file_to_an_export_a_folder_and_a_class(analyst, load, tmp_path):
    assert tomllib.loads(exporting.export(["analyst"]))["agents"][0]["sandbox"] == "cpython"
    assert agent_class(spec_of("analyst")).sandbox == "cpython"

    folder = define(CodeAgent, sandbox="cpython").save(tmp_path / "saved")

    assert MultiStepAgent.from_folder(folder).sandbox == "cpython"
    load(ANALYST.replace(', sandbox = "cpython"', ""))
    assert spec_of("analyst").sandbox == "monty"


def test_the_default_changes_no_digest_and_no_export(load, llm):
    load(ANALYST.replace("cpython", "monty"))
    released = b'{"name":"analyst","provider":"openai","kind":"code"}'
    assert spec_of("analyst").digest == hashlib.sha256(released).hexdigest()
    assert "sandbox" not in exporting.export()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('sandbox = "cpython"', ONLY_FOR_CODE),
        ('kind = "code", sandbox = "CPython"', 'Did you mean "cpython"'),
        ('kind = "code", sandbox = "docker"', 'unknown value "docker".*monty'),
        ('kind = "code", sandbox = true', "'monty' or 'cpython'"),
    ],
)
def test_a_file_with_a_wrong_sandbox_is_refused(load, keys, said):
    with pytest.raises(ConfigurationError, match=f'agent "a": sandbox: .*{said}'):
        load(f'agents = [{{ name = "a", provider = "ollama", {keys} }}]')


@pytest.mark.parametrize(
    ("base", "value", "said"),
    [
        (ToolCallingAgent, "cpython", ONLY_FOR_CODE),
        *((CodeAgent, value, 'Did you mean "cpython"') for value in ("CPython", "python", "cpyhton", " cpython")),
        (CodeAgent, "Monty", 'Did you mean "monty"'),
    ],
)
def test_a_class_with_a_wrong_sandbox_is_refused_where_it_is_defined(base, value, said):
    with pytest.raises(ConfigurationError, match=f'Agent "coded": sandbox: .*{said}'):
        define(base, sandbox=value)


def test_a_row_written_past_the_checks_cannot_start(analyst):
    AgentDefinition.objects.update(kind="tool_calling")
    with pytest.raises(ConfigurationError, match=ONLY_FOR_CODE):
        runs.start("analyst", "Go")


def never(*_):
    raise AssertionError("It was evaluated.")


OWN = {"method": never, "object": object(), "flag": True, "none": None, "text": "staging", "table": {"on": 1}}
OWN |= {"property": property(never), "classproperty": classproperty(never), "lazy": SimpleLazyObject(never)}


@pytest.mark.parametrize("kind", OWN)
@pytest.mark.parametrize("base", [CodeAgent, ToolCallingAgent])
def test_an_older_class_keeps_its_own_member_named_sandbox(llm, base, kind):
    mixin = type("Mixin", (), {"sandbox": OWN[kind]})
    for cls in (define(base, sandbox=OWN[kind]), define(mixin, base), define(base, mixin)):
        compiled = agent_class(spec := spec_of(cls))
        assert next(vars(each)["sandbox"] for each in compiled.__mro__ if "sandbox" in vars(each)) is OWN[kind]
        assert (sandbox_of(compiled), "sandbox" in spec.to_dict()) == ("monty", False)


def test_an_older_class_runs_on_monty_with_its_own_attribute(llm, caplog):
    class Older(CodeAgent):
        name, provider, sandbox = "older", "openai", "staging"

        def __init__(self):
            super().__init__()
            self.instructions, self.sandbox = f"Work in {self.sandbox}.", "cpython"

        def system_prompt(self, *parts):
            return super().system_prompt(*parts, f"Class: {type(self).sandbox}.")

    llm.script("<code>import sys\nfinal_answer(sys.platform)</code>")
    assert runs.run(Older, "Go").output == "monty"
    assert "Class: staging." in llm.turns[0].text
    assert caplog.text.count('Older.sandbox is neither "monty" nor "cpython"') == 1


@pytest.mark.parametrize(("pinned", "today"), [("monty", "cpython"), ("cpython", "monty")])
def test_a_run_keeps_its_sandbox_when_the_class_changes(llm, pinned, today):
    spec = spec_of(define(CodeAgent, sandbox=pinned))
    define(CodeAgent, sandbox=today)
    assert sandbox_of(agent_class(spec)()) == pinned


def test_the_api_reads_writes_and_resets_the_key(analyst, admin_client):
    def patch(**keys):
        return admin_client.patch("/api/v1/agents/analyst/", keys, content_type="application/json")

    assert patch(description="Counts.").json()["definition"]["sandbox"] == "cpython"
    refused = patch(kind="tool_calling")
    assert (refused.status_code, "is only for a code agent" in refused.text) == (400, True)
    assert patch(sandbox="cpyton").status_code == 400
    assert "sandbox" not in patch(sandbox=None).json()["definition"]
    shapes = admin_client.get("/api/v1/schema/").json()["components"]["schemas"]
    assert "SandboxEnum" in str(shapes["AgentEntryRequest"]["properties"]["sandbox"])
    assert shapes["SandboxEnum"]["enum"] == ["monty", "cpython"]


def test_choosing_a_sandbox_that_cannot_start_here_is_saved_with_a_warning(load, llm, admin_client, settings, tmp_path):
    settings.AGENTS = {"SANDBOX_PYTHON": str(tmp_path / "absent")}
    said = 'Workers that are set up like this process cannot run the agent "analyst"'

    def warnings(**keys):
        return admin_client.patch("/api/v1/agents/analyst/", keys, content_type="application/json").json()["warnings"]

    assert [said in line and "SANDBOX_PYTHON" in line for line in load(ANALYST).warnings] == [True]
    assert (warnings(description="Counts."), warnings(sandbox="monty")) == ([], [])
    assert said in warnings(sandbox="cpython")[0]
    warnings(sandbox="monty")
    path = admin_url(AgentDefinition.objects.get(name="analyst"))
    assert said in text_of(admin_client.post(path, {**as_shown(admin_client, path), "sandbox": "cpython"}, follow=True))


def test_the_admin_versions_restores_and_copies_the_key(analyst, admin_client):
    path = admin_url(analyst)
    opened = as_shown(admin_client, path)
    assert ONLY_FOR_CODE in errors_in(admin_client.post(path, {**opened, "kind": "tool_calling"}))["sandbox"]

    assert admin_client.post(path, {**opened, "sandbox": "monty"}).status_code == 302

    assert spec_of("analyst").sandbox == "monty"
    assert '-sandbox = "cpython"' in text_of(admin_client.get(admin_url(analyst, "history")))
    admin_client.post(f"/admin/agents_app/agentdefinition/{analyst.pk}/restore/1/")
    admin_client.post(admin_url(analyst, "duplicate"))
    assert [spec_of(name).sandbox for name in ("analyst", "analyst_copy")] == ["cpython"] * 2


def test_a_post_without_the_field_keeps_the_sandbox(analyst, admin_client):
    sent = {**as_shown(admin_client, admin_url(analyst)), "description": "Counts."}
    del sent["sandbox"]
    assert admin_client.post(admin_url(analyst), sent).status_code == 302
    assert spec_of("analyst").sandbox == "cpython"


def test_two_editors_keep_both_changes(analyst, admin_client):
    path = admin_url(analyst)
    opened = as_shown(admin_client, path)
    admin_client.post(path, {**opened, "sandbox": "monty"})

    refused = admin_client.post(path, {**opened, "description": "Counts."})

    assert list(changes_in(refused)) == ["Sandbox"]
    admin_client.post(path, inputs_of(refused))
    assert (spec_of("analyst").sandbox, spec_of("analyst").description) == ("monty", "Counts.")


def test_a_reader_sees_the_sandbox_only_of_a_code_agent(analyst, load, person):
    load('agents = [{ name = "plain", provider = "openai" }]', "plain.toml")
    (client := Client()).force_login(person("view_agentdefinition", is_staff=True))
    page = BeautifulSoup(client.get(admin_url(analyst)).text, "html.parser")
    assert page.select_one(".field-sandbox .readonly").text == "CPython"
    assert "Sandbox:" not in text_of(client.get(admin_url(AgentDefinition.objects.get(name="plain"))))


def test_a_trial_of_a_definition_file_may_change_the_sandbox(bubblewrap, load, llm, tmp_path, capsys):
    load(ANALYST.replace("cpython", "monty"))
    (edit := tmp_path / "edit.toml").write_text(ANALYST)
    (cases := tmp_path / "cases.jsonl").write_text('{"task": "Where?", "expected": "linux"}')
    llm.script("<code>import sys\nfinal_answer(sys.platform)</code>")

    call_command("agents_trial", "analyst", "--cases", cases, "--definition", edit, "--json")

    found = json.loads(capsys.readouterr().out)
    assert (found["original"]["accuracy"], found["candidates"][0]["accuracy"]) == (0, 1)
    assert spec_of("analyst").sandbox == "monty"


def test_the_manuals_data_agent_reads_a_workbook_and_saves_a_chart(bubblewrap, load, llm):
    section = (ROOT / "docs/agents.md").read_text().partition("### A data agent")[2]
    load(section.partition("```toml")[2].partition("```")[0])
    book = openpyxl.Workbook()
    for row in (["region", "amount"], ["North", 3], ["South", 4], ["North", 2]):
        book.active.append(row)
    book.save(content := io.BytesIO())
    llm.script("""<code>
import pandas as pd
totals = pd.read_excel("sales.xlsx").groupby("region").amount.sum()
totals.plot.bar().figure.savefig("totals.png")
final_answer(totals.idxmax())
</code>""")

    run = runs.run("analyst", "Which region sells most?", files=[SimpleUploadedFile("sales.xlsx", content.getvalue())])

    assert (run.output, run.attachments.get(name="totals.png").media_type) == ("North", "image/png")

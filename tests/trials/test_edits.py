import json

import pytest
from bs4 import BeautifulSoup
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from agents_app.definitions import exporting
from agents_app.models import AgentDefinition, DelegationBackend, Revision, Run, ToolDefinition, Trial
from tests.support.wire import use
from tests.trials.conftest import SUMS, doubles, on_workers, saved

START = "/admin/agents_app/trial/add/"


@pytest.fixture
def careful(doubler, llm):
    """With the word "carefully" in its instructions, the live model gets 0 right and 3 wrong."""
    llm.script(lambda turn: doubles({3} if "carefully" in json.dumps(turn.body) else {0})(turn), model="gpt-4o")


def definitions():
    return [
        exporting.agent_entry(row) for row in AgentDefinition.objects.exclude(kind="python")
    ], Revision.objects.count()


@pytest.mark.parametrize(
    ("option", "content", "name"),
    [
        ("--instructions", "Double it carefully.", "instructions"),
        ("--definition", SUMS.replace("it.", "it carefully."), "edit.toml"),
    ],
    ids=["instructions", "definition"],
)
def test_an_edit_is_compared_with_the_live_agent_which_stays_as_it_is(
    careful, five, file, capsys, option, content, name
):
    before = definitions()

    with pytest.raises(CommandError, match=rf"^{name}: its accuracy of 0\.800 \(4 of 5\) is below 0\.9\.$"):
        call_command(
            "agents_trial", "doubler", "--cases", five, option, file(content, "edit.toml"), "--min-accuracy=0.9"
        )

    printed = capsys.readouterr().out
    assert f"{name} got worse on 1 case:\n  3: expected" in printed
    assert f"{name} got better on 1 case:\n  0: expected" in printed
    assert definitions() == before


def test_the_estimate_counts_one_case_in_the_singular(doubler, file, capsys):
    call_command("agents_trial", "doubler", "--cases", file([{"task": "1"}]), "--backend=mini", "--estimate")

    assert capsys.readouterr().out.startswith("1 case for each candidate: ")


def test_a_definitions_new_tools_backends_and_prices_are_tried_and_not_kept(
    doubler, llm, loopback, five, file, trial_json
):
    shop = loopback(lambda seen: "6")
    edit = f"""
        backend.base_url = "{shop.url}"
        tools = [{{ name = "look", method = "GET", path = "/look" }}, {{ name = "pay", method = "POST", path = "/" }}]
        model_profiles = [{{ pattern = "new", input_price = 10, output_price = 0 }}]
    """
    edit += SUMS.replace('"gpt-4o-mini"', '"new"').replace("instructions =", 'tools = ["look", "pay"]\ninstructions =')
    llm.script(use("look"), use("pay"), doubles(), model="new")

    found = trial_json("boss", "--delegation=double", "--cases", five, "--definition", file(edit, "edit.toml"))

    [edited] = found["candidates"]
    assert (edited["model"], edited["edit"], edited["better"], edited["cost"]) == ("openai:new", "definition", 2, 0.015)
    assert ({seen.path for seen in shop.requests}, edited["diverged"]) == ({"/look"}, 5)
    assert not ToolDefinition.objects.filter(name="look").exists()
    assert DelegationBackend.objects.get(name="mini").model == "gpt-4o-mini"


def test_a_definition_of_an_agent_that_is_not_live_yet_is_gated(transactional_db, llm, five, file, trial_json):
    llm.script(doubles())
    found = trial_json("doubler", "--cases", five, "--definition", file(SUMS, "new.toml"), "--min-accuracy=1")
    assert (found["original"], found["candidates"][0]["accuracy"]) == (None, 1)
    assert not AgentDefinition.objects.filter(name="doubler").exists()


def test_an_edit_that_takes_other_inputs_is_checked_and_gets_its_own(doubler, file, trial_json):
    schema = 'input_schema = { type = "object", properties.n = { type = "integer" } }\ninstructions ='
    edit = ["--definition", file(SUMS.replace("instructions =", schema), "edit.toml")]
    with pytest.raises(CommandError, match=r"case 1 .*The inputs do not fit"):
        trial_json("doubler", "--cases", file([{"task": "1", "inputs": {"n": "x"}}]), *edit)
    trial_json("doubler", "--cases", file([{"task": "1", "inputs": {"n": "7"}}]), *edit)
    assert [row.run.inputs for row in Trial.objects.get().cases.all()] == [{"n": 7}, {"n": "7"}]


@pytest.mark.parametrize("edit", [{"instructions": "Carefully."}, {"definition": SUMS.replace("it.", "it carefully.")}])
def test_an_edit_needs_the_permission_to_make_it(doubler, client, person, edit):
    saved(1)
    body, statuses = {"agent": "doubler", "cases": "sums", **edit}, []
    for more in ((), ("change_agentdefinition",)):
        client.force_login(person("add_run", "add_trial", "view_caseset", *more))
        statuses.append(client.post("/api/v1/trials/", body, content_type="application/json").status_code)
    assert (statuses, Trial.objects.count()) == ([403, 202], 1)


def posted_again(response, **changes):
    """The values that a browser would send from this page."""
    form = BeautifulSoup(response.text, "html.parser").select_one("#content form")
    values = {
        each["name"]: each.get("value", "") for each in form.select("input[name]:not([type=checkbox], [type=submit])")
    }
    values |= {each["name"]: each.text.removeprefix("\n") for each in form.select("textarea")}
    values |= {each.find_parent("select")["name"]: each["value"] for each in form.select("option[selected]")}
    return values | changes


def test_the_admin_tries_changed_instructions_and_an_upload_on_a_set(careful, admin_client):
    saved(5)
    page = admin_client.get(START, {"target": "doubler", "cases": "sums"})
    assert posted_again(page)["instructions"] == "Double it."
    unchanged = admin_client.post(START, posted_again(page))
    assert [each.name for each in unchanged.context["plan"].entrants] == ["live"]

    upload = SimpleUploadedFile("edit.toml", SUMS.replace('"gpt-4o"', '"gpt-4o-mini"').encode())
    estimate = admin_client.post(START, posted_again(page, instructions="Do it\r\ncarefully.", definition_file=upload))
    url = admin_client.post(START, posted_again(estimate, start="1"))["Location"]

    trial = on_workers(Trial.objects.get())
    assert [(each["name"], each.get("instructions")) for each in trial.entrants] == [
        ("instructions", "Do it\ncarefully."),
        ("edit.toml", None),
        ("original", None),
    ]
    worse = admin_client.get(url, {"backend": "edit.toml", "change": "worse"})
    assert [each.task for each in worse.context["differences"]] == ["1", "2"]
    assert Run.objects.count() == 15

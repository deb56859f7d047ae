"""The search for a cascade, and applying what it finds, through the command, the API and the admin."""

import json
import tomllib

import pytest
from bs4 import BeautifulSoup
from django.core.management import CommandError, call_command

from agents_app import runs
from agents_app.admin.base import admin_url
from agents_app.models import AgentDefinition, Delegation, DelegationBackend, Run, Trial
from agents_app.trials.cascades import choosing
from tests.support.forms import text_of
from tests.support.model_server import error
from tests.support.wire import use
from tests.trials.conftest import SUMS, doubles

NANO = "openai:gpt-4.1-nano"
CASES = 12
# With so few cases, only a wide margin can be met.
ARGUMENTS = ["--backend=mini", f"--backend={NANO}", "--margin=0.1"]


@pytest.fixture
def dozen(doubler, llm, file, monkeypatch):
    """Each small model is wrong on a quarter of the cases, but never on the same one. The live one is always right."""
    monkeypatch.setattr(choosing, "MIN_CASES", CASES)
    llm.script(doubles(), model="gpt-4o")
    llm.script(doubles(range(0, CASES, 4), "Mini."), model="gpt-4o-mini")
    llm.script(doubles(range(1, CASES, 4), "Nano."), model="gpt-4.1-nano")
    return file([{"task": f"{n}", "expected": {"answer": 2 * n}} for n in range(CASES)])


def post(client, **body):
    return client.post(f"/api/v1/trials/{Trial.objects.get().pk}/apply/", body, content_type="application/json")


def page_of(client, **query):
    return BeautifulSoup(client.get(admin_url(Trial.objects.get()), query).text, "html.parser")


def test_the_applied_cascade_answers_and_costs_what_was_worked_out(dozen, trial_json, llm, monkeypatch):
    mini = doubles(range(0, CASES, 4), "Mini.")
    llm.script(lambda turn: error(400, "No.") if turn.task == "2" else mini(turn), model="gpt-4o-mini")

    found = trial_json("doubler", "--cases", dozen, *ARGUMENTS, "--apply")

    best = found["recommended"]
    assert (best["first"], best["final"], best["accuracy"], best["proven"]) == (["mini", NANO], "original", 1, False)
    assert best["audit_cost"] == pytest.approx(0.02 * 5 / CASES * found["original"]["cost"])
    assert (best["held_out"]["cases"], best["held_out"]["difference"]) == (4, 0)
    assert "too few cases to prove it" in found["verdict"]
    assert (len(found["cascades"]), len(llm.turns)) == (9, 3 * CASES)
    assert [each["backend"] for each in found["applied"]] == ["doubler_cascade"]

    monkeypatch.setattr("agents_app.runtime.engine.cascade.deciding.random.random", lambda: 1)  # No audit is drawn.
    served = [runs.run("doubler", f"{n}") for n in range(CASES)]
    assert [run.output["answer"] for run in served] == [2 * n for n in range(CASES)]
    assert sum(run.cascade["outcome"] == "accepted" for run in served) / CASES == best["accepted"]
    assert float(sum(run.total_cost for run in served)) == pytest.approx(best["cost"])


@pytest.mark.parametrize(("wrong", "least"), [((), None), ((2, 3), 0.6)])
def test_audits_are_set_to_expect_the_agreement_that_the_trial_saw(dozen, trial_json, llm, wrong, least):
    llm.script(doubles(wrong), model="gpt-4o")
    best = trial_json("doubler", "--cases", dozen, *ARGUMENTS)["recommended"]
    assert (best["first"], best["accepted"]) == (["mini", NANO], 0.5)
    assert best["backend"]["cascade"].get("min_agreement") == least


def test_the_button_applies_once_under_a_free_name_and_can_be_undone(dozen, trial_json, load, admin_client):
    load('delegation_backends = [{ name = "doubler_cascade", model = "other" }]')
    trial_json("doubler", "--cases", dozen, *ARGUMENTS)
    page = page_of(admin_client)
    assert [len(page.select(f".plot .{kind}")) for kind in ("full", "recommended", "single", "cascade")] == [1, 1, 2, 8]
    [entry] = tomllib.loads(page.select_one("#recommendation pre").text)["delegation_backends"]
    assert entry["cascade"]["agree_on"] == ["answer"]
    form = page.select_one("#recommendation form[method=post]")
    sent = {each["name"]: each["value"] for each in form.select("[name]")}

    stale = admin_client.post(form["action"], {**sent, "recommended": "another"}, follow=True)
    assert "has changed since the page was shown" in text_of(stale)
    for _ in range(2):
        assert "is now served by doubler_cascade_2" in text_of(admin_client.post(form["action"], sent, follow=True))

    agent = AgentDefinition.objects.get(name="doubler")
    assert (agent.default_backend, agent.revisions.count()) == ("doubler_cascade_2", 2)
    saved = DelegationBackend.objects.filter(name__startswith="doubler")
    assert dict(saved.values_list("name", "model")) == {"doubler_cascade": "other", "doubler_cascade_2": "gpt-4o"}
    admin_client.post(f"/admin/agents_app/agentdefinition/{agent.pk}/restore/1/")
    assert runs.run("doubler", "3").cascade is None


def test_the_margin_changes_the_choice_without_another_request(dozen, trial_json, llm, admin_client):
    url = f"/api/v1/trials/{trial_json('doubler', '--cases', dozen, *ARGUMENTS)['id']}/"

    wide, narrow = (admin_client.get(url, {"margin": margin}).json() for margin in (0.7, 0.01))

    assert (wide["recommended"]["first"], wide["recommended"]["final"]) == ([], NANO)
    assert (narrow["recommended"], narrow["search"]["status"]) == (None, "too_few_cases")
    assert "it may take about 430 different ones" in page_of(admin_client, points=1).text
    assert post(admin_client, recommended=True, margin=0.01).status_code == 409
    for bad in ("nan", "-1", "2", "much"):
        assert admin_client.get(url, {"margin": bad}).status_code == 400
        assert "must be from 0 to 100 points" in page_of(admin_client, margin=bad).text
    assert [post(admin_client, **body).status_code for body in ({}, {"backend": "mini", "recommended": True})] == [
        400
    ] * 2
    assert post(admin_client, recommended=True, margin=0.7).json()["definition"]["default_backend"] == "doubler_backend"
    assert len(llm.turns) == 3 * CASES


@pytest.mark.parametrize("fault", ["unlike", "alike"])
def test_useless_cheap_models_are_not_recommended(dozen, llm, capsys, fault):
    for wrong, model in enumerate(["gpt-4o-mini", "gpt-4.1-nano"], 1):
        answer = json.dumps({"answer": -wrong if fault == "unlike" else -1})
        llm.script(answer, model=model)

    with pytest.raises(CommandError, match="no recommendation to apply"):
        call_command("agents_trial", "doubler", "--cases", dozen, *ARGUMENTS, "--apply")

    assert "Keep original: nothing cheaper was shown to be within the margin of 10 points" in capsys.readouterr().out
    assert AgentDefinition.objects.get(name="doubler").default_backend is None


def test_a_delegation_gets_the_backends_as_they_were_measured(dozen, trial_json, load, llm, admin_client):
    load("""
        [[delegation_backends]]
        name = "strong"
        provider = "anthropic"
        model = "claude-sonnet-4-5"
        fallbacks = [{ provider = "openai", model = "gpt-4o" }]
    """)
    AgentDefinition.objects.filter(name="doubler").update(options={"seed": 7})
    llm.script(doubles(), model="claude-sonnet-4-5")
    trial_json("boss", "--delegation=double", "--cases", dozen, *ARGUMENTS, "--backend=strong")
    DelegationBackend.objects.filter(name="mini").update(model="changed")

    assert post(admin_client, recommended=True).status_code == 200

    backend = Delegation.objects.get().backend
    assert (backend.model, backend.fallbacks) == ("claude-sonnet-4-5", [{"provider": "openai", "model": "gpt-4o"}])
    assert runs.run("doubler", "3", backend=backend.name).cascade["outcome"] == "accepted"
    tried, *_, served = llm.turns_of("gpt-4o-mini")
    assert (served.task, served.body["seed"], served.body.keys()) == ("3", 7, tried.body.keys())


def test_nothing_is_saved_if_other_models_would_answer_or_a_permission_is_missing(dozen, trial_json, person, client):
    trial_json("doubler", "--cases", dozen, *ARGUMENTS)
    client.force_login(person("view_run", "change_agentdefinition"))
    assert post(client, recommended=True).status_code == 403

    AgentDefinition.objects.filter(name="doubler").update(provider="anthropic")
    refused = post(client, recommended=True)

    assert "would now get anthropic:gpt-4o" in refused.json()["error"]["message"]
    assert DelegationBackend.objects.count() == 2


def test_recorded_runs_are_the_full_model_and_a_side_effect_escalates(load, llm, loopback, trial_json):
    load(f"""
        backend.base_url = "{loopback(lambda seen: '"paid"').url}"
        tools = [{{ name = "pay", method = "POST", path = "/pay" }}]
        [[agents]]
        name = "payer"
        provider = "openai"
        model = "gpt-4o"
        tools = ["pay"]
        output_schema = {{ type = "object" }}
    """)
    llm.script(lambda turn: use("pay") if turn.task == "0" else '{"done": true}', '{"done": true}')
    for task in "0123":
        runs.run("payer", task)

    found = trial_json("payer", "--backend=openai:gpt-4o-mini")

    [cascade] = [each for each in found["cascades"] if each["final"] == "original"]
    assert (cascade["accepted"], cascade["agreement"], cascade["accuracy"]) == (0.75, 1, None)
    assert (found["search"]["full"], found["search"]["status"]) == ("original", "too_few_cases")


def test_free_text_and_unknown_prices_say_so(load, llm, trial_json, file):
    load('agents = [{ name = "writer", provider = "openai", model = "gpt-4o" }]')
    arguments = ["--cases", file([{"task": "Go", "expected": "Done."}]), "--backend=openai:homemade"]

    found = trial_json("writer", *arguments)

    assert (found["cascades"], found["recommended"]) == ([], None)
    assert "the answers are free text" in found["verdict"]
    assert "the price is unknown: openai:homemade" in found["verdict"]
    verdict = trial_json("writer", *arguments, "--full=openai:homemade")["verdict"]
    assert "the price of the full model, openai:homemade, is unknown" in verdict


def test_an_agent_in_python_gets_a_line_to_paste(dozen, agent, trial_json, admin_client):
    coded = agent("coded", model="gpt-4o", output_schema={"type": "object", "properties": {"answer": {}}})
    with pytest.raises(CommandError, match="written in Python"):
        trial_json("coded", "--cases", dozen, *ARGUMENTS, "--apply")
    assert not Run.objects.exists()
    trial_json("coded", "--cases", dozen, *ARGUMENTS)

    page, pasted = page_of(admin_client), {}
    exec(page.select_one("#recommendation pre").text, pasted)
    coded.default_backend = pasted["default_backend"]

    assert not page.select("#recommendation form[method=post]")
    assert runs.run(coded, "3").cascade["outcome"] == "accepted"


def test_a_cascade_becomes_the_default_backend_and_a_plain_candidate_clears_it(
    doubler, five, load, trial_json, admin_client
):
    load('delegation_backends = [{ name = "thrifty", cascade.first = ["mini"] }]')
    trial_json("doubler", "--cases", five, "--backend=thrifty", "--backend=mini")

    assert post(admin_client, backend="thrifty").json()["definition"]["default_backend"] == "thrifty"
    assert post(admin_client, backend="mini").status_code == 200

    run = runs.run("doubler", "3")
    assert (run.model, run.cascade) == ("gpt-4o-mini", None)


def test_instructions_are_applied_to_the_sub_agent_unless_they_changed(doubler, five, file, trial_json, admin_client):
    edits = ["--instructions", file("Twice.", "new.md"), "--definition", file(SUMS, "new.toml")]
    trial_json("boss", "--delegation=double", "--cases", five, *edits)
    row = AgentDefinition.objects.filter(name="doubler")

    assert "Load the file" in post(admin_client, backend="new.toml").json()["error"]["message"]
    row.update(instructions="Someone else's.")
    assert "have been changed since" in post(admin_client, backend="instructions").json()["error"]["message"]
    row.update(instructions="Double it.")
    assert [post(admin_client, backend="instructions").status_code for _ in range(2)] == [200, 200]

    assert row.get().instructions == "Twice."
    assert "as version 2 of doubler" in page_of(admin_client).text

import pytest

from agents_app import ConfigurationError, ToolCallingAgent, guard, redact_cards, runs
from agents_app.core.guards.guard import GUARDS
from agents_app.core.spec import AgentSpec
from agents_app.definitions import exporting
from agents_app.models import AgentDefinition
from agents_app.runtime.engine import loop
from tests.support.editing import errors_in
from tests.support.forms import as_shown
from tests.support.runs import fresh

FILE = '[[agents]]\nname = "clerk"\nguards = ["shout", "redact_cards"]'


@guard(on="answer")
def shout(answer):
    """Makes it loud."""
    return answer.upper()


def test_a_file_names_guards_which_are_exported_and_pinned(load, llm, woken):
    load(FILE)
    exported, started = exporting.export(), runs.start("clerk", "Hi")
    load('[[agents]]\nname = "clerk"')
    assert (runs.finish(started).output, runs.run("clerk", "Hi").output) == ("DONE.", "Done.")
    load(exported)
    assert AgentDefinition.objects.get(name="clerk").guards == ["shout", "redact_cards"]


def test_a_spec_without_guards_does_not_mention_them():
    assert AgentSpec.parse({"name": "clerk", "guards": []}).to_dict() == {"name": "clerk"}


def test_an_unknown_name_is_refused_in_a_file_in_the_api_and_in_a_class(load, agent, llm, admin_client):
    said = 'Unknown guard "redact_card". Did you mean "redact_cards"?'
    with pytest.raises(ConfigurationError, match=said):
        load(FILE.replace("redact_cards", "redact_card"))
    with pytest.raises(ConfigurationError, match=said):
        runs.start(agent(guards=["redact_card"]), "Hi")

    def post(name):
        return admin_client.post("/api/v1/agents/", {"name": "clerk", "guards": [name]}, "application/json")

    assert ((refused := post("redact_card")).status_code, said in refused.json()["error"]["message"]) == (400, True)
    assert post("shout").json()["definition"]["guards"] == ["shout"]


def test_the_admin_offers_guards_and_keeps_their_order(load, llm, admin_client):
    load(FILE)
    row = AgentDefinition.objects.get(name="clerk")
    path = f"/admin/agents_app/agentdefinition/{row.pk}/change/"
    assert "<strong>shout</strong> (answer) Makes it loud." in admin_client.get(path).text

    def save(*names):
        response = admin_client.post(path, {**as_shown(admin_client, path), "guards": names})
        row.refresh_from_db()
        return response

    save("redact_cards", "redact_emails", "shout")
    assert row.guards == ["shout", "redact_cards", "redact_emails"]
    assert "guards" in errors_in(save("made_up"))
    del GUARDS.entries["shout"]
    assert 'Unknown guard "shout"' in errors_in(save("shout"))["guards"]
    save()
    assert row.guards is None


def test_a_saved_agent_keeps_its_guards(agent, llm, tmp_path):
    folder = agent(guards=[shout, "redact_cards"]).save(tmp_path / "saved")
    assert runs.run(ToolCallingAgent.from_folder(folder), "Hi").output == "DONE."
    del GUARDS.entries["shout"]
    with pytest.raises(ConfigurationError, match='Unknown guard "shout"'):
        ToolCallingAgent.from_folder(folder)


def test_a_class_uses_its_own_guard_although_a_later_one_has_the_name(agent, llm, tmp_path):
    first, _ = (guard(on="answer", name="say")(lambda answer, word=word: word) for word in ("one", "two"))
    helper = agent(guards=[first])
    assert runs.run(helper, "Hi").output == "one"
    with pytest.raises(ConfigurationError, match="cannot be saved"):
        helper.save(tmp_path)


def test_a_worker_that_lacks_a_guard_leaves_the_run_to_another(load, llm, monkeypatch, woken):
    load(FILE)
    run = runs.start("clerk", "Hi")
    with monkeypatch.context() as patch:
        patch.delitem(GUARDS.entries, "shout")
        loop.advance(run.pk)
    assert (fresh(run).status, fresh(run).missing["code"], llm.turns) == ("queued", "unknown_guard", [])
    assert runs.finish(run).output == "DONE."


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: guard(lambda value: value), "Say what the guard checks"),
        (lambda: guard(on="output"), "Say what the guard checks"),
        (lambda: guard(on="input", name="two")(lambda value, other: value), r"must take \(value\)"),
        (lambda: type("A", (ToolCallingAgent,), {"guards": [len]}), "is not a guard"),
        (lambda: type("A", (ToolCallingAgent,), {"guards": redact_cards}), "must be a list"),
        (lambda: AgentSpec.parse({"name": "a", "guards": ["x", "x"]}), 'two guards are named "x"'),
    ],
)
def test_a_mistake_in_writing_one_is_explained(mistake, said):
    with pytest.raises(ConfigurationError, match=said):
        mistake()

import pytest
from django.conf import settings as site_settings

from agents_app import runs, tool
from agents_app.models import AgentDefinition, Connection, DelegationBackend, ToolDefinition
from tests.support.wire import use

ADMIN = "/admin/agents_app/"
AGENT = {"name": "boss", "max_steps": 5, "max_corrections": 2, "max_repeats": 5, "is_active": "on"}
AGENT |= {"delegations-TOTAL_FORMS": 0, "delegations-INITIAL_FORMS": 0}
TOOL = {"name": "t", "kind": "sql", "sql": "SELECT 1", "on_unknown": "ask", "is_active": "on"}

pytestmark = pytest.mark.django_db(transaction=True)


def problems(response):
    assert response.status_code == 200, "It was saved."
    return str(response.context["errors"]).replace("&quot;", '"').replace("&#x27;", "'")


def test_an_agent_made_in_the_admin_delegates_through_its_backend(admin_client, llm):
    tool(lambda: 1, name="from_code")
    admin_client.post(f"{ADMIN}agentdefinition/add/", {**AGENT, "name": "clerk"})
    admin_client.post(f"{ADMIN}delegationbackend/add/", {"name": "cheap", "provider": "anthropic", "model": "small"})
    row = {"agent": AgentDefinition.objects.get().pk, "backend": DelegationBackend.objects.get().pk}
    form = {**AGENT, "delegations-TOTAL_FORMS": 2, **{f"delegations-0-{key}": value for key, value in row.items()}}
    admin_client.post(
        f"{ADMIN}agentdefinition/add/", {**form, "tools": ToolDefinition.objects.get(name="from_code").pk}
    )
    llm.script(use("clerk", task="x"), "Done.", model="gpt-5.4")

    assert runs.run("boss", "Go").status == "succeeded"

    assert llm.turns[0].tools == ["from_code", "clerk", "final_answer", "read_result"]
    assert (llm.turns[1].format, llm.turns[1].body["model"]) == ("messages", "small")


@pytest.mark.parametrize(
    ("model", "data", "said"),
    [
        ("agentdefinition", {**AGENT, "name": "a b"}, "letters, digits"),
        ("agentdefinition", {**AGENT, "options": "{"}, "not valid JSON"),
        ("agentdefinition", {**AGENT, "options": '{"api_key": "x"}'}, "hosts and keys"),
        ("agentdefinition", {**AGENT, "options": "[1]"}, "options"),
        ("agentdefinition", {**AGENT, "options-temperature": "warm"}, 'Temperature: "warm" is not a number'),
        ("agentdefinition", {**AGENT, "options-temperature": "3"}, "temperature"),
        (
            "agentdefinition",
            {**AGENT, "options-stream": "true", "options": '{"stream": false}'},
            "also set in the JSON",
        ),
        ("agentdefinition", {**AGENT, "budget-max_cost": "-1"}, "max_cost"),
        ("agentdefinition", {**AGENT, "budget": '{"max_token": 1}'}, 'Did you mean "max_tokens"'),
        ("agentdefinition", {**AGENT, "output_schema": '{"type": "thing"}'}, "not a valid JSON Schema"),
        ("agentdefinition", {**AGENT, "instructions": "{% load static %}"}, "not a valid template"),
        ("agentdefinition", {**AGENT, "fallbacks-0-provider": "acme"}, 'Unknown provider "acme"'),
        ("agentdefinition", {**AGENT, "max_steps": 0}, "max_steps"),
        ("delegationbackend", {"name": "b", "provider": "acme"}, "valid choice"),
        ("delegationbackend", {"name": "b", "options": "3"}, "JSON object"),
        ("tooldefinition", TOOL, "Choose the connection"),
        ("connection", {"name": "c", "kind": "sqlite", "location": "/etc/other.db"}, "SQLITE_DIRS"),
        ("connection", {"name": "c", "kind": "sqlite", "location": "../other.db"}, "SQLITE_DIRS"),
        ("connection", {"name": "c", "kind": "postgres", "location": "postgresql://a:b@127.0.0.1/c"}, "never stored"),
        ("connection", {"name": "c", "kind": "http", "location": "file:///etc"}, "http://"),
        ("modelprofile", {"pattern": "*", "input_price": 1}, "both an input and an output price"),
        ("modelprofile", {"pattern": "*", "efforts": "low, huge"}, "not a level of effort"),
    ],
)
def test_a_form_says_what_is_wrong(admin_client, model, data, said):
    assert said in problems(admin_client.post(f"{ADMIN}{model}/add/", data))


def test_a_connection_cannot_be_the_projects_own_sqlite_file(admin_client):
    if "sqlite" not in site_settings.DATABASES["default"]["ENGINE"]:
        pytest.skip("The project's own database is no file.")
    form = {"name": "c", "kind": "sqlite", "location": "test.sqlite3"}
    assert "own database" in problems(admin_client.post(f"{ADMIN}connection/add/", form))


def test_a_tool_is_checked_like_one_in_a_file(admin_client):
    admin_client.post(f"{ADMIN}connection/add/", {"name": "c", "kind": "sqlite", "location": "shop.db"})
    connection = Connection.objects.get()
    assert connection.location == str(site_settings.DATA_DIR / "shop.db")
    data = {**TOOL, "connection": connection.pk, "sql": "SELECT :id"}
    assert ":id, which is not declared" in problems(admin_client.post(f"{ADMIN}tooldefinition/add/", data))
    assert admin_client.post(f"{ADMIN}tooldefinition/add/", {**data, "parameters-0-name": "id"}).status_code == 302
    assert ToolDefinition.objects.get(name="t").requires_approval is False


def test_two_delegations_cannot_share_a_name(admin_client):
    clerk = AgentDefinition.objects.create(name="clerk")
    form = {**AGENT, "delegations-TOTAL_FORMS": 2, "delegations-0-agent": clerk.pk, "delegations-1-agent": clerk.pk}
    assert '"clerk" is taken' in problems(admin_client.post(f"{ADMIN}agentdefinition/add/", form))


def test_code_is_listed_read_only_and_can_be_switched_off(admin_client, agent):
    agent(description="From code")
    assert "From code" in admin_client.get(f"{ADMIN}agentdefinition/").text
    row = AgentDefinition.objects.get()
    admin_client.post(f"{ADMIN}agentdefinition/{row.pk}/change/", {"name": "renamed"})
    assert list(AgentDefinition.objects.values_list("name", "is_active")) == [("helper", False)]


def test_what_an_agent_uses_cannot_be_deleted(admin_client, load):
    load(
        """
        backend.base_url = "http://127.0.0.1:1"
        tools = [{ name = "t", method = "GET", path = "/" }]
        delegation_backends = [{ name = "b" }]
        agents = [
            { name = "clerk" },
            { name = "boss", tools = ["t"], delegations = [{ agent = "clerk", backend = "b" }] },
        ]
        """
    )
    for model, name in (
        (ToolDefinition, "t"),
        (DelegationBackend, "b"),
        (AgentDefinition, "clerk"),
        (Connection, "tools"),
    ):
        row = model.objects.get(name=name)
        assert admin_client.get(f"{ADMIN}{model._meta.model_name}/{row.pk}/change/").status_code == 200
        admin_client.post(f"{ADMIN}{model._meta.model_name}/{row.pk}/delete/", {"post": "yes"})
        assert model.objects.filter(pk=row.pk).exists()


def test_runs_are_read_only_and_follow_the_one_rule(admin_client, client, person, llm, agent):
    staff = person("add_run", is_staff=True)
    mine, theirs = runs.run(agent(), "Mine", user=staff), runs.run(agent(), "Theirs")
    client.force_login(staff)
    listed = client.get(f"{ADMIN}run/").text
    assert (str(mine.pk) in listed, str(theirs.pk) in listed) == (True, False)
    assert client.get(f"{ADMIN}run/{theirs.pk}/change/").status_code == 302
    assert "Done." in admin_client.get(f"{ADMIN}run/{theirs.pk}/change/").text
    assert str(theirs.pk) in admin_client.get(f"{ADMIN}run/", {"q": "Theirs"}).text
    assert [admin_client.post(f"{ADMIN}run/{mine.pk}/{action}/").status_code for action in ("change", "delete")] == [
        403,
        403,
    ]

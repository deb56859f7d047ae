import pytest
from django.contrib.auth.models import Group

from agents_app import runs
from agents_app.models import AgentDefinition, Connection, Delegation, Run
from tests.support.wire import use

API = "/api/v1/"


@pytest.fixture
def client(api, person, llm):
    return api(person(is_superuser=True))


def test_a_delegating_agent_is_built_changed_and_deleted(client, llm, loopback):
    shop = loopback(lambda seen: {"path": seen.path})
    Connection.objects.create(name="shop", kind="http", location=shop.url)
    tool = {"name": "look", "connection": "shop", "method": "GET", "path": "/look"}
    boss = {"name": "boss", "tools": ["look"], "delegations": [{"agent": "clerk", "backend": "cheap"}]}
    for kind, body in (
        ("tools", tool),
        ("backends", {"name": "cheap", "provider": "anthropic"}),
        ("agents", {"name": "clerk"}),
        ("agents", boss),
    ):
        created = client.post(f"{API}{kind}/", body)
        assert (created.status_code, created.json()["definition"].items() >= body.items()) == (201, True)
    llm.script(use("look"), lambda turn: turn.results[0])
    assert runs.run("boss", "Go").output == '{"path":"/look"}'

    assert client.post(f"{API}agents/", boss).status_code == 409
    changed = client.patch(f"{API}agents/boss/", {"max_steps": 3, "tools": None}).json()["definition"]
    assert (changed["max_steps"], "tools" in changed, changed["delegations"]) == (3, False, boss["delegations"])
    assert client.delete(f"{API}agents/clerk/").json()["error"]["message"] == '"clerk" is used by: boss.'
    assert client.put(f"{API}agents/boss/", {}).json()["definition"] == {"name": "boss", "kind": "tool_calling"}
    assert [client.delete(f"{API}agents/{name}/").status_code for name in ("clerk", "boss")] == [204, 204]
    assert Run.objects.get().steps.count() == 4


@pytest.mark.parametrize(
    ("kind", "body", "said"),
    [
        ("agents", {"name": "a", "max_step": 1}, 'Did you mean "max_steps"'),
        ("agents", {"name": "a", "tools": ["nope"]}, 'unknown tool "nope"'),
        ("agents", {"name": "a", "groups": ["nope"]}, 'unknown group "nope"'),
        ("agents", [], "JSON object"),
        ("tools", {"name": "t", "sql": "SELECT 1"}, "saved connection"),
        ("backends", {"name": "b", "provider": "acme"}, "Unknown provider"),
    ],
)
def test_a_bad_definition_is_refused_with_its_cause(client, kind, body, said):
    response = client.post(f"{API}{kind}/", body)
    assert (response.status_code, said in response.json()["error"]["message"]) == (400, True), response.text
    assert not AgentDefinition.objects.exists()


def test_python_code_cannot_be_replaced(client, agent):
    agent(output_schema={"type": "integer"})
    shown = client.get(f"{API}agents/helper/").json()
    assert (shown["definition"], shown["output_schema"]) == (None, {"type": "integer"})
    assert [each(f"{API}agents/helper/", {}).status_code for each in (client.put, client.delete)] == [409, 409]


def test_someone_who_may_only_run_an_agent_does_not_read_its_instructions(api, person, load, llm):
    load('[[agents]]\nname = "a"\ninstructions = "Private"')
    assert "Private" not in api(person("add_run")).get(f"{API}agents/").text
    assert "Private" in api(person("view_agentdefinition")).get(f"{API}agents/").text


def test_an_agent_that_is_limited_to_groups_is_closed_to_others_on_every_way_in(api, person, load, llm):
    group, member, outsider = Group.objects.create(name="support"), person("add_run"), person("add_run")
    member.groups.add(group)
    load('[[agents]]\nname = "a"\ngroups = ["support"]\nserve_mcp = true')
    load('[[agents]]\nname = "a"\nserve_mcp = true')  # A file that says nothing of groups opens nothing up.

    def ways_in(user):
        (client := api(user)).force_login(user)
        earlier, body = runs.run("a", "Go", user=user), {"agent": "a", "task": "Go"}
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        return [
            client.post(f"{API}runs/", body).status_code,
            client.post(f"{API}runs/{earlier.pk}/resume/").status_code,
            client.post("/runs/", body, format="multipart").status_code,
            client.post(f"/runs/{earlier.pk}/reply/", body, format="multipart").status_code,
            len(client.get(f"{API}agents/").json()["results"]),
            len(client.post("/mcp", listing, headers={"Accept": "application/json"}).json()["result"]["tools"]),
        ]

    assert ways_in(member) == [202, 409, 302, 302, 1, 1]
    assert ways_in(outsider) == [403, 403, 403, 403, 0, 0]
    group.delete()
    assert ways_in(member) == [403, 403, 403, 403, 0, 0]


def test_renaming_an_agent_does_not_open_its_old_runs(api, person, load, llm):
    load('[[agents]]\nname = "a"\ngroups = []')
    run = runs.run("a", "Go", user=(user := person("add_run")))
    AgentDefinition.objects.update(name="b")
    assert [api(user).post(f"{API}runs/{run.pk}/{way}/", {}).status_code for way in ("resume", "branch")] == [403, 403]


def test_an_agent_is_switched_off_and_its_groups_are_lifted_only_when_a_body_says_so(client):
    Group.objects.create(name="support")
    client.post(f"{API}agents/", {"name": "a", "groups": ["support"]})
    off = client.put(f"{API}agents/a/", {"is_active": False}).json()
    assert (off["is_active"], off["definition"]["groups"]) == (False, ["support"])
    assert "groups" not in client.patch(f"{API}agents/a/", {"groups": None}).json()["definition"]


def test_each_change_to_the_delegations_needs_its_own_permission_and_keeps_the_other_rows(api, person, load, llm):
    load('agents = [{ name = "b" }, { name = "a", delegations = [{ agent = "b" }] }]')
    client, first = api(person("change_agentdefinition", "change_delegation")), Delegation.objects.get().pk
    bodies = ([], [{"agent": "b"}, {"agent": "a"}], [{"agent": "b", "tool_name": "c"}])
    assert [client.patch(f"{API}agents/a/", {"delegations": each}).status_code for each in bodies] == [403, 403, 200]
    assert Delegation.objects.get(tool_name="c").pk == first

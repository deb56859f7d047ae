"""A group that is granted single agents may run those, and nothing else."""

import pytest
from django.contrib.auth.models import Group

from agents_app import tool
from agents_app.definitions import lookup
from agents_app.models import AgentDefinition, Run, ToolDefinition
from tests.support.model_server import error
from tests.support.runs import work_off

AGENTS = """
delegation_backends = [{ name = "dear", model = "gpt-4o" }]
agents = [
    { name = "triage", provider = "openai", model = "small", serve_mcp = true },
    { name = "payroll", provider = "openai", model = "small", serve_mcp = true },
]
"""
RUNS = "/api/v1/runs/"


@pytest.fixture
def group(load, llm):
    load(AGENTS)
    AgentDefinition.objects.get(name="triage").granted_groups.add(group := Group.objects.create(name="service"))
    return group


@pytest.fixture
def member(person, group):
    def make(*permissions, **fields):
        (user := person(*permissions, **fields)).groups.add(group)
        return user

    return make


def start(client, agent="triage", **more):
    return client.post(RUNS, {"agent": agent, "task": "Go", **more})


def test_it_starts_follows_resumes_branches_and_cancels_its_agents_runs(api, member, llm):
    client = api(member())
    llm.first(error(401, "No"))
    run = f"{RUNS}{start(client).json()['id']}/"
    work_off()
    assert client.post(f"{run}resume/", {}).status_code == 202
    work_off()
    assert client.get(run).json()["output"] == "Done."
    branch = client.post(f"{run}branch/", {"step": 1}).json()["id"]
    assert client.post(f"{RUNS}{branch}/cancel/").json()["status"] == "cancelled"


def test_it_neither_starts_nor_learns_of_another_agent(api, member):
    client = api(member())
    refusals = [start(client, name) for name in ("payroll", "payrol")]

    assert [each.status_code for each in refusals] == [403, 403]
    assert refusals[0].json() == refusals[1].json()
    assert "You may run only: triage." in refusals[0].json()["error"]["message"]
    assert [each["name"] for each in client.get("/api/v1/agents/").json()["results"]] == ["triage"]
    assert client.get("/api/v1/agents/payroll/").status_code == 404
    assert [client.get(f"/api/v1/{kind}/").status_code for kind in ("tools", "backends")] == [403, 403]


@pytest.mark.parametrize("backend", ["dear", "anthropic", "openai:gpt-4o", {"model": "gpt-4o"}, {"max_tokens": 9}])
def test_it_cannot_choose_a_backend_in_any_way(api, member, backend):
    client = api(member("add_trial"))
    run = start(client).json()["id"]
    work_off()

    refusals = [
        start(client, backend=backend),
        client.post(f"{RUNS}{run}/branch/", {"step": 1, "backend": backend}),
        client.post("/api/v1/trials/", {"agent": "triage", "backends": [backend]}),
    ]

    assert [each.status_code for each in refusals] == [403, 403, 403]
    assert "Choosing a backend needs the permission agents_app.add_run" in refusals[0].json()["error"]["message"]
    assert Run.objects.count() == 1


def test_over_mcp_it_is_offered_its_agents_and_no_tool(api, member):
    tool(lambda: 1, name="pay")
    lookup.mirror_python()
    ToolDefinition.objects.filter(name="pay").update(serve_mcp=True)

    def ask(user, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return api(user).post("/mcp", body, HTTP_ACCEPT="*/*").json()["result"]

    assert [each["name"] for each in ask(member(), "tools/list")["tools"]] == ["triage"]
    assert ask(member(), "tools/call", name="pay")["isError"]
    assert len(ask(member("add_run"), "tools/list")["tools"]) == 3


def test_being_in_an_agents_groups_still_grants_nothing(api, person, group):
    (payroll := AgentDefinition.objects.get(name="payroll")).groups.add(reviewers := Group.objects.create(name="hr"))
    AgentDefinition.objects.filter(pk=payroll.pk).update(is_restricted=True)
    (user := person()).groups.add(reviewers)
    assert start(api(user), "payroll").status_code == 403


def test_a_grant_holds_for_an_agent_that_is_limited_to_other_groups(api, member, person):
    AgentDefinition.objects.update(is_restricted=True)
    found = [start(api(user)).status_code for user in (member(), member("add_run"), person("add_run"))]
    assert found == [202, 202, 403]


def test_it_ends_with_the_membership(api, member, llm):
    llm.first(error(401, "No"))
    run = start(client := api(user := member())).json()["id"]
    work_off()
    user.groups.clear()
    assert [start(client).status_code, client.post(f"{RUNS}{run}/resume/", {}).status_code] == [403, 403]


def test_staff_with_only_a_grant_find_their_runs_in_the_admin(client, member):
    client.force_login(member(is_staff=True))
    [app] = client.get("/admin/").context["app_list"]
    assert {model["name"] for model in app["models"]} == {"Runs", "Usage"}
    assert client.get("/admin/agents_app/").status_code == 200

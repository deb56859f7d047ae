import pytest
from django.contrib.auth.models import Group
from django.urls import reverse

from agents_app import ask_user, delegate_to, runs, tool
from agents_app.models import Run
from tests.support.runs import calls, open_approvals, work_off
from tests.support.wire import use

APPROVALS = "/api/v1/approvals/"


@pytest.fixture
def owner(person):
    return person("add_run")


@pytest.fixture
def waiting(llm, agent, owner):
    """A run whose child waits for approval."""
    child = agent("child", tools=[tool(lambda amount: amount, name="pay", requires_approval=True)])
    llm.script(use("child", task="x"), "Done.", model="helper")
    llm.script(use("pay", amount=5), "Paid.", model="child")
    return runs.run(agent(delegations=[delegate_to(child)]), "Go", user=owner)


def reads(run):
    return [f"/api/v1/runs/{run.pk}/{tail}" for tail in ("", "steps/", "events/")] + [f"/runs/{run.pk}/"]


def test_the_health_check_needs_no_login(api, transactional_db):
    idle = {"status": "ok", "worker": False, "broker": None, "queued": 0, "oldest_queued_seconds": 0, "paced": 0}
    assert api().get("/healthz").json() == idle


def test_people_see_their_own_runs_and_others_only_with_the_permission(api, person, owner, waiting):
    for user, status, count in (
        (owner, 200, 2),
        (person("add_run", "decide_approval", is_staff=True), 404, 0),
        (person("view_run"), 200, 2),
    ):
        client = api(user)
        client.force_login(user)
        paths = [path for run in Run.objects.all() for path in reads(run)] + [f"{APPROVALS}{open_approvals()[0].pk}/"]
        assert {client.get(path).status_code for path in paths} == {status}
        assert len(client.get("/api/v1/runs/").json()["results"]) == count
        assert len(client.get(APPROVALS).json()["results"]) == count // 2
        assert (str(waiting.pk) in client.get("/runs/").text) == bool(count)


def test_starting_steering_and_deciding_are_separate_rights(api, person, owner, waiting):
    watcher, [approval] = person("view_run"), open_approvals()
    client = api(watcher)
    client.force_login(watcher)
    body = {"agent": "helper", "task": "Go"}
    assert client.post("/api/v1/runs/", body).status_code == 403
    assert client.post("/runs/", body, format="multipart").status_code == 403
    for path in (f"/api/v1/runs/{waiting.pk}/cancel/", f"/runs/{waiting.pk}/cancel/", f"/runs/{waiting.pk}/resume/"):
        assert client.post(path).status_code == 403
    assert client.post(reverse("agents_app:decide", args=[approval.pk])).status_code == 403
    assert [client.get(f"/api/v1/{name}/").status_code for name in ("agents", "tools", "backends")] == [403] * 3
    assert api(owner).post(f"{APPROVALS}{approval.pk}/", {"decision": "approve"}).status_code == 403
    assert (
        api(person("view_run", "change_run")).post(f"/api/v1/runs/{waiting.pk}/cancel/").json()["status"] == "cancelled"
    )


def test_a_decision_is_taken_once_and_keeps_who_took_it(api, person, waiting):
    client = api(decider := person("view_run", "decide_approval"))
    [listed] = client.get(APPROVALS).json()["results"]
    assert (listed["kind"], listed["tool"], listed["arguments"]) == ("approval", "pay", {"amount": 5})
    path = f"{APPROVALS}{listed['id']}/"
    assert client.post(path, {"decision": "retry"}).status_code == 400
    assert client.post(path, {"decision": "approve", "arguments": {"other": 1}}).status_code == 400

    decided = client.post(path, {"decision": "approve", "arguments": {"amount": 3}, "note": "Less"}).json()

    assert (decided["decided_by"], decided["note"], bool(decided["decided_at"])) == (decider.username, "Less", True)
    assert client.post(path, {"decision": "deny"}).status_code == 409
    work_off()
    assert [each.result for each in calls(Run.objects.get(pk=listed["run"]))] == [3]


def test_an_owner_answers_a_question_without_the_permission(api, llm, agent, owner):
    llm.script(use("ask_user", question="Which?"), lambda turn: f"You said {turn.results[0]}")
    run = runs.run(agent(tools=[ask_user]), "Go", user=owner)
    [question] = api(owner).get(APPROVALS).json()["results"]
    assert (question["kind"], question["arguments"]) == ("question", {"question": "Which?"})
    assert api(owner).post(f"{APPROVALS}{question['id']}/", {"decision": "resolve", "result": "red"}).status_code == 200
    assert runs.finish(run).output == "You said red"


def test_a_session_needs_a_csrf_token(api, owner, waiting):
    client = api()
    client.handler.enforce_csrf_checks = True
    client.force_login(owner)
    assert client.post("/api/v1/runs/", {"agent": "helper", "task": "Go"}).status_code == 403


def test_mcp_needs_a_token_and_the_right_to_start_runs_and_serves_nothing_by_default(api, person, owner, waiting):
    def ask(client):
        accept = {"Accept": "application/json, text/event-stream"}
        return client.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=accept)

    browser = api()
    browser.force_login(owner)
    assert [ask(client).status_code for client in (api(), browser, api(person("view_run")))] == [401, 401, 403]
    assert ask(api(owner)).json()["result"]["tools"] == []


def test_tools_publish_their_schemas_and_annotations(api, person, waiting):
    pay = api(person("view_tooldefinition")).get("/api/v1/tools/pay/").json()
    assert (pay["input_schema"]["required"], pay["annotations"]["read_only_hint"], pay["problem"]) == (
        ["amount"],
        False,
        None,
    )


@pytest.mark.parametrize("asked", ["payrol", "zzz"])
def test_the_hint_for_an_unknown_agent_names_only_agents_that_the_user_may_run(api, person, load, llm, agent, asked):
    agent("in_python")
    group = Group.objects.create(name="finance")
    load('agents = [{ name = "payroll", groups = ["finance"] }, { name = "greeter" }]')
    (member := person("add_run")).groups.add(group)

    def error(user):
        return api(user).post("/api/v1/runs/", {"agent": asked, "task": "Go"}).json()["error"]

    message = f'Unknown agent "{asked}". Choose from: greeter, in_python.'
    assert error(person("add_run")) == {"code": "unknown_agent", "message": message}
    assert "payroll" in error(member)["message"]

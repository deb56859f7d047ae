import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import delegate_to, runs, tool
from agents_app.models import DelegationBackend, Run
from agents_app.runtime.infra import wakeups
from tests.support.files import GIF
from tests.support.model_server import error
from tests.support.runs import in_a_worker, work_off
from tests.support.wire import Say, use

RUNS = "/api/v1/runs/"
GO = {"agent": "helper", "task": "Go"}


@pytest.fixture
def client(api, person, llm, agent):
    agent(tools=[tool(lambda n: {"n": n}, name="echo")], delegations=[delegate_to(agent("child"))], model="gpt-4o")
    return api(person("add_run"))


def test_a_run_is_accepted_and_reads_back_with_its_steps(client, llm):
    llm.script(use("echo", n=1), use("final_answer", answer=[1, {"a": None}]))
    accepted = client.post(RUNS, GO)
    assert (accepted.status_code, accepted.json()["status"]) == (202, "queued")
    assert "manage.py agents_serve" in accepted.json()["notice"]
    work_off()

    run = client.get(f"{RUNS}{accepted.json()['id']}/").json()

    assert run["url"] == f"http://testserver/runs/{run['id']}/"
    assert (run["output"], run["error"], run["parent"], run["notice"]) == ([1, {"a": None}], None, None, None)
    assert run["usage"] == run["total_usage"] == {"input_tokens": 200, "output_tokens": 20, "cost": 0.0007}
    steps = client.get(f"{RUNS}{run['id']}/steps/").json()["results"]
    assert [step["kind"] for step in steps] == ["task", "action", "action", "final_answer"]
    assert steps[1]["usage"] == {"input_tokens": 100, "output_tokens": 10, "cost": 0.00035}
    assert (
        steps[1]["tool_calls"][0].items()
        >= {"name": "echo", "result": {"n": 1}, "error": None, "child_run": None}.items()
    )


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ({**GO, "agent": "helpr"}, "unknown_agent", 'Did you mean "helper"?'),
        ({**GO, "task": "  "}, "empty_task", "The task is empty"),
        ({"agent": "helper"}, "empty_task", "The task is empty"),
        ({"task": "Go"}, "invalid", "agent: This field is required."),
        ({**GO, "task": 5}, "invalid", "task: Must be a string."),
        ({**GO, "input": {}}, "invalid", 'Did you mean "inputs"?'),
        ({**GO, "inputs": [1]}, "invalid", "inputs:"),
        ({**GO, "backend": "acme"}, "unknown_provider", "acme"),
        ({**GO, "backend": "groq"}, "missing_key", "GROQ_API_KEY"),
        ({**GO, "backend": 7}, "configuration", "not 7"),
        ({**GO, "backend": {"base_url": "http://127.0.0.1:1"}}, "configuration", "hosts and keys"),
        ({**GO, "backend": {"service_tier": "priority"}}, "invalid", "cannot be set in a request"),
        ([GO], "invalid", "Expected a dictionary"),
    ],
)
def test_bad_input_gets_one_message_and_starts_nothing(client, body, code, said):
    response = client.post(RUNS, body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, code)
    assert said in response.json()["error"]["message"]
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    ("content", "content_type", "status"),
    [
        ("{", "application/json", 400),
        ("[" * 9999, "application/json", 400),
        (b"\xff", "application/json", 400),
        (" " * 2_500_001, "application/json", 413),
        ("a=b", "application/x-www-form-urlencoded", 415),
    ],
    ids=["cut", "deep", "bytes", "large", "form"],
)
def test_a_bad_body_is_refused_in_the_same_shape(client, content, content_type, status):
    response = client.post(RUNS, content, content_type=content_type)
    assert (response.status_code, set(response.json()["error"])) == (status, {"code", "message"})


def test_a_request_can_name_a_saved_backend(client):
    DelegationBackend.objects.create(name="cheap", provider="anthropic", model="small")
    run = client.post(RUNS, {**GO, "backend": "cheap"}).json()
    assert (run["provider"], run["model"]) == ("anthropic", "small")


def test_the_same_idempotency_key_returns_the_same_run_or_a_conflict(client):
    key = {"Idempotency-Key": "k"}
    first, again = (client.post(RUNS, body, headers=key) for body in (GO, dict(reversed(GO.items()))))
    assert (again.status_code, again.json()["id"]) == (202, first.json()["id"])
    assert client.post(RUNS, {**GO, "task": "Other"}, headers=key).status_code == 409
    assert Run.objects.count() == 1


def test_runs_are_filtered_and_paged(client, llm):
    llm.script(use("child", task="x"), "Done.", model="gpt-4o")
    parent = client.post(RUNS, GO).json()["id"]
    work_off()
    client.post(RUNS, GO)

    def agents(**filters):
        return [run["agent"] for run in client.get(RUNS, filters).json()["results"]]

    assert (agents(parent=parent), agents(status="queued"), agents(agent="helper")) == (
        ["child"],
        ["helper"],
        ["helper"] * 2,
    )
    page = client.get(RUNS, {"limit": 2}).json()
    assert [run["id"] for run in client.get(page["next"]).json()["results"]] == [parent]
    assert [client.get(RUNS, bad).status_code for bad in ({"status": "odd"}, {"parent": "x"}, {"agent": "\0"})] == [
        400
    ] * 3
    assert client.get(f"{RUNS}not-an-id/").status_code == 404


def test_events_follow_a_cursor_as_json_and_as_a_polled_stream(client):
    path = f"{RUNS}{client.post(RUNS, GO).json()['id']}/events/"
    work_off()
    events = client.get(path).json()["results"]
    assert [(event["kind"], event["status"] or event["step"]) for event in events] == [
        ("run", "queued"),
        ("step", 1),
        ("run", "running"),
        ("step", 2),
        ("step", 3),
        ("run", "succeeded"),
    ]
    assert client.get(path, {"after": 4}).json()["results"] == events[4:]
    polled = client.get(path, headers={"Accept": "text/event-stream", "Last-Event-ID": "5"})
    assert (polled["Content-Type"], polled.text.count("data: "), "id: 6\n" in polled.text) == (
        "text/event-stream",
        1,
        True,
    )
    assert client.get(path, {"after": "x"}).status_code == 400


def test_a_run_is_cancelled_and_a_failed_one_resumed(client, llm):
    cancelled = f"{RUNS}{client.post(RUNS, GO).json()['id']}/"
    assert [client.post(f"{cancelled}cancel/").json()["status"] for _ in range(2)] == ["cancelled"] * 2
    assert client.post(f"{cancelled}resume/").status_code == 409
    llm.first(error(401, "Bad key"))
    failed = f"{RUNS}{client.post(RUNS, GO).json()['id']}/"
    work_off()
    assert client.post(f"{failed}resume/", {"budget": {"max_tokens": 10**9}}).status_code == 403
    assert client.post(f"{failed}resume/").status_code == 202
    work_off()
    assert client.get(failed).json()["status"] == "succeeded"


@pytest.mark.parametrize("path", [RUNS, RUNS + "{}/steps/", "/runs/", "/runs/{}/"])
def test_queries_do_not_grow_with_the_run(client, llm, person, path):
    client.force_login(user := person("view_run"))
    client.force_authenticate(user)
    counts = []
    for size in (1, 1, 4):
        llm.script(*(Say(calls=[("child", {"task": f"{n}"})] * size) for n in range(size)), "Done.", model="gpt-4o")
        run = runs.run("helper", "Go")
        with CaptureQueriesContext(connection) as queries:
            assert client.get(path.format(run.pk)).status_code == 200
        counts.append(len(queries))
    assert counts[1] == counts[2]


def test_a_conversation_takes_uploads_which_only_those_who_see_the_run_can_fetch(client, api, person):
    first = client.post(RUNS, GO).json()
    upload = SimpleUploadedFile("evil.html", GIF + b"<script>", "text/html")
    body = {**GO, "thread": first["thread"], "inputs": '{"n": 1}', "files": [upload]}
    second = client.post(RUNS, body, format="multipart").json()
    assert (second["inputs"], len(client.get(RUNS, {"thread": first["thread"]}).json()["results"])) == ({"n": 1}, 2)

    path = f"{RUNS}{second['id']}/files/{second['files'][0]['attachment']}/"
    served = client.get(path, headers={"Accept": "image/*"})

    assert (served.content, served["Content-Type"]) == (GIF + b"<script>", "image/gif")
    other = api(person("add_run"))
    assert (other.get(path).status_code, api().get(path).status_code) == (404, 401)
    assert other.post(RUNS, {**GO, "thread": first["thread"]}).status_code == 404
    assert client.get(path.replace(second["id"], first["id"])).status_code == 404


def test_threads_list_their_latest_run(client):
    first, other = (client.post(RUNS, GO).json() for _ in range(2))
    latest = client.post(RUNS, {**GO, "thread": first["thread"]}).json()
    listed = client.get("/api/v1/threads/").json()["results"]
    assert [(each["id"], each["turns"], each["latest_run"]) for each in listed] == [
        (first["thread"], 2, latest["id"]),
        (other["thread"], 1, other["id"]),
    ]
    assert client.get(f"/api/v1/threads/{first['thread']}/").json() == listed[0]


def test_a_client_can_wait_for_the_answer_even_under_atomic_requests(client, llm, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    early = client.post(RUNS, GO, headers={"Prefer": "wait=0"})
    assert (early.status_code, early.json()["status"]) == (202, "queued")
    monkeypatch.setattr(wakeups, "wake", lambda ids: [in_a_worker(Run(pk=each)) for each in ids])

    done = client.post(RUNS, GO, headers={"Prefer": "respond-async, wait=9999"})

    assert (done.status_code, done.json()["output"], done["Preference-Applied"]) == (200, "Done.", "wait=120")


def test_a_wait_ends_when_a_person_is_needed(client, llm, agent):
    llm.script(use("pay"))
    agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)])
    run_id = client.post(RUNS, GO).json()["id"]
    work_off()
    assert client.get(f"{RUNS}{run_id}/", headers={"Prefer": "wait=9999"}).json()["waiting_for"] == "person"


@pytest.mark.parametrize(
    "path", ["runs", "nothing/", "runs/?cursor=x", "runs/?cursor=cD14", "runs/?created_after=1", "runs/?statuss=failed"]
)
def test_a_wrong_address_gets_the_one_error_shape(client, path):
    response = client.get(f"/api/v1/{path}")
    assert (response.status_code in (400, 404), set(response.json()["error"])) == (True, {"code", "message"})
